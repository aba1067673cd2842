site_name: diffident
site_description: Small models that know when they are wrong.
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__
validation:
  anchors: warn
  omitted_files: warn
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [mkdocs-click, {pymdownx.highlight: {noclasses: true}}, pymdownx.superfences, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {docstring_style: numpy, docstring_options: {warnings: false}, docstring_section_style: list, inherited_members: true, show_root_heading: true, show_source: false, show_bases: false, heading_level: 3, filters: ["!^_"]}
nav:
  - index.md
  - Guides:
      - guides/small-model.md
      - guides/text.md
      - guides/existing-model.md
      - guides/prediction-log.md
      - guides/rare-class.md
      - guides/hand-offs.md
      - guides/annotate.md
      - guides/production.md
      - audit.md
      - streams.md
      - cascades.md
  - Methods:
      - promise.md
      - confidence.md
      - differential-learning.md
  - Reference:
      - command-line.md
      - classifier.md
      - tables.md
      - scale.md
      - report.md
      - model-file.md
      - onnx.md
      - api.md
  - benchmarks.md
  - development.md
