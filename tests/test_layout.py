import ast
from pathlib import Path

import diffident

LAYERS = ["__version__", "core", "metrics", "table", "trees", "differential", "guarantee", "monitor"]
LAYERS += [
    "confidence",
    "models",
    "stream",
    "persist",
    "onnx",
    "io",
    "annotating",
    "out_of_core",
    "report",
    "serve",
    "dask",
    "cli",
    "torch",
    "__main__",
    "__init__",
]


def test_a_layer_imports_only_from_those_before_it():
    package = Path(diffident.__file__).parent
    for path in package.rglob("*.py"):
        layer = LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("diffident"):
                assert LAYERS.index(f"{node.module}.{node.names[0].name}".split(".")[1]) <= layer, (path, node.module)
