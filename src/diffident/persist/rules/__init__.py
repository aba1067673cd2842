"""What each stored part must satisfy. Importing a file here makes its rules known."""

import importlib
import pkgutil

for _rules in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_rules.name}")
