"""Reading the target column, and deciding whether it holds classes or amounts."""

import numpy as np
import polars as pl

from diffident.store.spellings import NumberColumn, Spellings
from diffident.table.kinds import NUMBER
from diffident.table.labels import as_values

_SURELY_CLASSES = 20  # whole numbers with at most this many values
_MAYBE_CLASSES = 200


def is_regression(column: pl.Series, task: str | None, tolerance: float | None) -> bool:
    if task == "classification" and tolerance is not None:
        raise ValueError("--tolerance is for numeric targets. Leave it out, or pass --task regression.")
    if task is not None or tolerance is not None:
        return task != "classification"
    if column.dtype == pl.String:
        read = NumberColumn(column)
        if not read.is_meant_as_numbers():
            return False
        column = read.with_comma if read.says_comma else read.with_point
    if not column.dtype.is_numeric():
        return False
    values = column.cast(pl.Float64).drop_nulls().drop_nans()
    n_distinct, is_whole = values.n_unique(), (values == values.round()).all()
    if n_distinct <= 2 or (is_whole and n_distinct <= _SURELY_CLASSES):
        return False
    if n_distinct > (_MAYBE_CLASSES if is_whole else _SURELY_CLASSES) or len(values) < 5 * n_distinct:
        return True
    raise ValueError(
        f"The target {column.name!r} has {n_distinct} distinct numbers, which could be classes or amounts. "
        "Say which with --task classification or --task regression."
    )


def read_amounts(column: pl.Series, spellings: Spellings) -> np.ndarray:
    if not column.dtype.is_numeric():
        column = spellings.give_types(column.cast(pl.String).to_frame(), {column.name: NUMBER}).to_series()
    return column.cast(pl.Float64).to_numpy()


def read_labels(column: pl.Series) -> np.ndarray:
    """Labels as typed. Among numbers, NA and its like are gaps; among words they are classes."""
    if column.dtype.is_float() and not (column.drop_nans() == column.drop_nans().round()).all():
        column = column.fill_nan(None).cast(pl.String)
    if column.dtype != pl.String:
        return as_values(
            column if column.dtype.is_numeric() or column.dtype == pl.Boolean else column.cast(pl.String), "y"
        )
    column = column.str.strip_chars()
    read = NumberColumn(column)
    if read.with_point.count() == read.present.sum() and read.with_point.drop_nulls().n_unique() >= 2:
        column = column.set(~read.present, None)
        whole = column.cast(pl.Int64, strict=False)
        if whole.cast(pl.String).equals(column):
            return as_values(whole, "y")
        # 1 and 1.0 are one class, spelled as it first appears.
        spellings = pl.DataFrame({"text": column, "value": read.with_point})
        column = spellings.select(pl.col("text").first().over("value")).to_series()
    return as_values(column, "y")
