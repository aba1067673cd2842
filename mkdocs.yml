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
theme:
  name: material
  font: false  # a page then loads nothing from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, toggle: {icon: material/weather-night, name: Use the dark theme}}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, toggle: {icon: material/weather-sunny, name: Use the light theme}}
extra_css: [manual.css]
extra_javascript: [manual.js]
markdown_extensions: [attr_list, mkdocs-click, pymdownx.highlight, pymdownx.superfences, tables, {toc: {permalink: true}}]
plugins:
  - search:
      # Hyphens and underscores part words alike, so that --max-error finds max_error too.
      separator: '[\s\-_,:!=\[\]()"`/]+|\.(?!\d)|&[lg]t;'
      # By default any heading with "error" would outrank the pages that have both words.
      fields: {title: {boost: 4}}
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {docstring_style: numpy, docstring_options: {warnings: false}, docstring_section_style: list, inherited_members: true, show_root_heading: true, show_source: false, show_bases: false, heading_level: 3, filters: ["!^_"]}
nav:
  - Home: index.md
  - glossary.md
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
      - serve.md
      - compare.md
      - model-file.md
      - onnx.md
      - api.md
  - benchmarks.md
  - development.md
