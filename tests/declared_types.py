"""Every type that a model file can hold, by tag."""

from diffident.core.stored_types import ESTIMATOR_MODULES, STORED_TYPES, type_tagged

for tag in ESTIMATOR_MODULES:
    type_tagged(tag)

__all__ = ["STORED_TYPES"]
