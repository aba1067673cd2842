"""Handing a frame to another library's model with its columns in the order of training."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw

from diffident.table.cells import loose_index, loosely


def in_column_order(X: Any, names: Sequence[str] | None) -> Any:
    """The columns of X that have these names, in this order. X as it is, unless it is a frame with all of them."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if names is None or not isinstance(frame, nw.DataFrame) or (columns := frame.columns) == list(names):
        return X
    # LightGBM spells a space as an underscore.
    position = {str(name).replace(" ", "_"): at for at, name in enumerate(columns)}
    position |= {name: at for at, name in enumerate(columns)}
    if not all(name in position for name in names):
        return X
    order = [position[name] for name in names]
    return X if order == list(range(len(columns))) else frame[:, order].to_native()


def as_in_training(X: Any, names: list[str]) -> Any:
    """A frame with those of the training columns that it has, in their order and spelled as they were."""
    frame = nw.from_native(X, eager_only=True)
    columns = frame.columns
    exact, loose, claimed = {name: at for at, name in enumerate(columns)}, loose_index(columns), set(names)
    loose = {key: at for key, at in loose.items() if columns[at] not in claimed}
    found = {name: at for name in names if (at := exact.get(name, loose.get(loosely(name)))) is not None}
    return frame[:, list(found.values())].rename({columns[at]: name for name, at in found.items()}).to_native()
