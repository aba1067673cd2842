"""Reading the target column, and deciding whether it holds classes or amounts."""

import numpy as np
import polars as pl

from diffident.io.cell_formats import CellFormats
from diffident.io.numbers import NumberColumn
from diffident.table.cells import CellError, as_answer, as_text, factorize, loosely
from diffident.table.kinds import NUMBER
from diffident.table.labels import as_values
from diffident.table.vocabulary import merge_slips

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
        column = read.numbers(bool(read.says_comma))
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


def read_amounts(column: pl.Series, formats: CellFormats) -> np.ndarray:
    if not column.dtype.is_numeric():
        column = formats.give_types(column.cast(pl.String).to_frame(), {column.name: NUMBER}).to_series()
    amounts = column.cast(pl.Float64).to_numpy()
    if (is_infinite := np.isinf(amounts)).any():
        row = int(is_infinite.argmax())
        raise CellError(column.name, row, amounts[row], "where a finite number is due. Correct it or leave it empty.")
    return amounts


def read_labels(column: pl.Series) -> np.ndarray:
    counts = count_labels(column)
    return labels_of(column, name_labels(counts))


def count_labels(column: pl.Series) -> pl.DataFrame:
    """Each distinct `cell` of a target, in order of appearance, with its number of rows `n`."""
    return _plain(column).to_frame("cell").group_by("cell", maintain_order=True).agg(n=pl.len().cast(pl.Int64))


def labels_of(column: pl.Series, names: pl.DataFrame) -> np.ndarray:
    """The labels of some rows, given `name_labels` of the whole file."""
    labels = _plain(column).to_frame("cell").join(names, "cell", how="left", maintain_order="left")["label"]
    return as_values(labels, "y")


def _plain(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
        raise ValueError(f"The target {column.name!r} has the type {column.dtype}. It needs one word or number a row.")
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column if column.dtype.is_integer() or column.dtype == pl.Boolean else column.cast(pl.String)


def name_labels(counts: pl.DataFrame, is_all_text: bool = True) -> pl.DataFrame:
    """The `label` for each distinct `cell`: as typed, in the usual spelling of its class.

    Among numbers, NA and its like are gaps; among words they are classes. In a file that `is_all_text`, whole
    numbers become numbers.
    """
    cells = counts["cell"]
    if cells.dtype != pl.String:
        is_whole = not cells.dtype.is_float() or (cells.is_finite() & (cells == cells.round())).all()
        return pl.DataFrame({"cell": cells, "label": cells if is_whole else cells.cast(pl.String)})
    typed = cells.str.strip_chars()
    read = NumberColumn(typed)
    numbers = read.numbers(bool(read.says_comma))
    if numbers.count() == read.present.sum() and numbers.drop_nulls().n_unique() >= 2:
        typed = typed.set(~read.present, None)
        if is_all_text and (whole := typed.cast(pl.Int64, strict=False)).cast(pl.String).equals(typed):
            return pl.DataFrame({"cell": cells, "label": whole})
    codes, answers = factorize([as_answer(as_text(cell)) for cell in typed])  # 1 and 1.0 are one class
    n_rows = np.bincount(codes, counts["n"].to_numpy())
    # A rare slip, such as "STAY" among "stay", joins its class.
    usual = {loosely(answers[at]): at for at in np.argsort(-n_rows, kind="stable")[::-1].tolist()}
    is_slip = merge_slips(answers, n_rows) == 0
    classes = [usual[loosely(answers[code])] if is_slip[code] else code for code in codes.tolist()]
    formats = counts.with_columns(label=typed, of=pl.Series(classes, dtype=pl.Int64))
    return formats.select("cell", pl.col("label").get(pl.col("n").arg_max()).over("of"))
