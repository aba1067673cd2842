"""The kinds of promise. Each file here is one kind, and importing it makes that kind known."""

import importlib
import pkgutil

for _kind in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_kind.name}")
