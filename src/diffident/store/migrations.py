"""Bringing the tree of an older file to the present format. A new field of a dataclass needs only a default."""

from typing import Any

_NO_LOOKS = {"type": "Looks", "fields": {}}
_ONE_LOOK = {"type": "Looks", "fields": {"count": 1, "share": 0.8, "left": 0.2}}


def _from_format_1(tree: Any) -> None:
    """Modules gain no gate and no sketch, which only their training rows could give."""
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        _from_format_1(child)
    if not isinstance(tree, dict) or not isinstance(fields := tree.get("fields"), dict):
        return
    if tree.get("type") == "ConfidenceModule" and "learner_" in fields:
        looks = _NO_LOOKS if fields.get("certificate_") is None else _ONE_LOOK
        fields |= {"gate_": None, "sketch_": None, "reference_": None, "related_": None}
        fields |= {"inflation_": 1.0, "looks_": looks}
    elif tree.get("type") == "Cascade" and "issued_" in fields:
        fields["looks_"] = _ONE_LOOK


def migrate(tree: Any, version: int) -> None:
    """In place."""
    if version < 2:
        _from_format_1(tree)
