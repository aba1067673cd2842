"""Writing a table a batch at a time, whole or not at all."""

import datetime
import itertools
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING

import polars as pl

from diffident.core.writing import PathLike, check_destination, naming_full_disk, replacing
from diffident.io.batches import Reader
from diffident.io.extension_types import without_extension
from diffident.io.sources import COMPRESSED, STANDARD, format_suffix

if TYPE_CHECKING:
    from xlsxwriter import Workbook

_UNWRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".dfd", ".onnx", ".tar")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767

# A spreadsheet runs a cell that starts with one of these signs, unless it is a number or a sign alone.
_FORMULA = r"^\s*[=+\-@]\s*\S"
_SIGNED_NUMBER = r"^\s*([+-][\p{Sc}]?[\d.,' \u00a0\u202f]+([eE][+-]?\d+)?\s*[%\p{Sc}]?|-+|[+-](?i:inf(inity)?))\s*$"


def check_table_destination(path: PathLike, *inputs: PathLike) -> None:
    """Refuse, before any work is done, a table that cannot or must not be written. `-` is standard output."""
    if os.fspath(path) == STANDARD:
        return
    check_destination(path, *inputs)
    suffix, is_compressed = format_suffix(path), Path(path).suffix.lower() in COMPRESSED
    if suffix in _UNWRITTEN:
        raise ValueError(f"{path} cannot be written: tables go to a .csv, .tsv, .parquet, .jsonl or .xlsx file.")
    if is_compressed and suffix in (".parquet", ".pq", ".xlsx"):
        raise ValueError(f"A {suffix} file is compressed already. Leave {Path(path).suffix} off {path}.")


def write_table(
    frames: Iterable[pl.DataFrame], path: PathLike, like: Reader, decimal_comma: Callable[[], bool] = bool
) -> None:
    """Write by the path's suffix. Text follows the conventions of `like`, the file that the rows came from.

    `decimal_comma` is asked once the first frame is there, by when that file has shown its decimal mark.
    """
    frames = iter(frames)
    frames = itertools.chain([next(frames)], frames)  # most mistakes show here, before anything is opened
    suffix, compression = format_suffix(path), Path(path).suffix.lower()
    with ExitStack() as stack:
        file: IO[bytes]
        if os.fspath(path) == STANDARD:
            file, suffix = sys.stdout.buffer, like.piped_as
            stack.enter_context(naming_full_disk("standard output"))
            stack.callback(file.flush)
        else:
            file = stack.enter_context(replacing(path))
        if compression == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            name = Path(path).stem + ("" if suffix else ".csv")
            file = stack.enter_context(archive.open(name, "w", force_zip64=True))
        elif compression in COMPRESSED:
            from xopen import xopen

            file = stack.enter_context(xopen(file, "wb", threads=0, format=compression[1:]))

        if suffix in (".parquet", ".pq"):
            _write_parquet(frames, file, like)
        elif suffix == ".xlsx":
            _write_workbook(frames, file, path, like)
        elif suffix in (".jsonl", ".ndjson"):
            for frame in map(_without_extensions, frames):
                _check_types(frame, "JSON", lambda dtype: dtype == pl.Binary)
                file.write(frame.write_ndjson().encode())
        else:
            was_tsv = suffix == ".csv" and format_suffix(like.source) == ".tsv"
            separator = "\t" if suffix == ".tsv" else like.separator if like.separator and not was_tsv else ","
            _write_delimited(frames, file, separator, decimal_comma() and separator != ",", like.encoding)


def _check_types(frame: pl.DataFrame, holder: str, is_unfit: Callable[[pl.DataType], bool]) -> None:
    if unfit := [name for name, dtype in frame.schema.items() if is_unfit(dtype)]:
        raise ValueError(f"The column {unfit[0]!r} has a type that {holder} cannot hold. Write a .parquet file.")


def _without_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    names = [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Extension)]
    return frame.with_columns(without_extension(frame[name]) for name in names)


def as_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame in the types that a spreadsheet's cells have."""
    frame = _without_extensions(frame)
    _check_types(frame, "a cell", lambda dtype: dtype == pl.Binary)
    as_json = (
        pl.when(pl.nth(at).is_not_null())
        .then(pl.struct(v=pl.nth(at)).struct.json_encode().str.slice(5).str.head(-1))
        .alias(name)
        for at, (name, dtype) in enumerate(frame.schema.items())
        if dtype.is_nested()
    )
    categories, durations = pl.selectors.by_dtype(pl.Categorical, pl.Enum), pl.selectors.duration()
    return frame.with_columns(categories.cast(pl.String), durations.dt.to_string(), *as_json)


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes], like: Reader) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    tables = (frame.to_arrow() for frame in frames)
    first = next(tables)
    schema = pa.schema(field.with_type(like.stored_types.get(field.name, field.type)) for field in first.schema)
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(schema) if like.stored_types else table)


def _write_delimited(
    frames: Iterator[pl.DataFrame], file: IO[bytes], separator: str, decimal_comma: bool, encoding: str
) -> None:
    if encoding.lower() not in ("ascii", "utf-8"):  # Excel wrote the input, and will need the mark to read UTF-8
        file.write("\ufeff".encode())
    for number, frame in enumerate(frames):
        safe = as_cells(frame)
        safe = safe.with_columns(_as_text(pl.selectors.by_name(_with_formulas(safe))))
        if not number:  # as a row, since the apostrophe could make two names equal
            header = pl.DataFrame({"names": frame.columns}).select(_as_text(pl.col("names"))).transpose()
            file.write(header.write_csv(include_header=False, separator=separator).encode())
        file.write(safe.write_csv(include_header=False, separator=separator, decimal_comma=decimal_comma).encode())


def _is_formula[Cells: (pl.Series, pl.Expr)](cells: Cells) -> Cells:
    return cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)


def _with_formulas(frame: pl.DataFrame) -> list[str]:
    """The columns that have one, found in a single search, which is far quicker in a wide table."""
    texts = [column for column in frame if column.dtype == pl.String]
    found = _is_formula(pl.concat(texts)).arg_true() // frame.height if texts else pl.Series([])
    return [texts[at].name for at in found.unique()]


def _as_text(cells: pl.Expr) -> pl.Expr:
    """An apostrophe before each cell that a spreadsheet would run as a formula."""
    return pl.when(_is_formula(cells)).then("'" + cells).otherwise(cells).name.keep()


def _write_workbook(frames: Iterator[pl.DataFrame], file: IO[bytes], path: PathLike, like: Reader) -> None:
    """Text is written as text, so nothing in it is run."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    with (
        naming_full_disk(f"{path}, or its parts in {tempfile.gettempdir()} (set by TMPDIR)"),
        tempfile.TemporaryDirectory(prefix="diffident-", ignore_cleanup_errors=True) as parts,
    ):
        # Not `with`, which would still pack up the rows after a failure.
        book = Workbook(file, options | {"use_zip64": True, "tmpdir": parts})
        _fill_sheet(book, frames, like)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError


def _fill_sheet(book: Workbook, frames: Iterator[pl.DataFrame], like: Reader) -> None:
    sheet, row, typed_in = book.add_worksheet(), 0, set(like.names if like.separator else ())
    styles = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
    formats: dict[object, object] = {dtype: book.add_format({"num_format": style}) for dtype, style in styles.items()}
    for frame in map(as_cells, frames):
        lengths = frame.select(pl.col(pl.String).str.len_chars().max().fill_null(0))
        is_too_long = any(column[0] > _SHEET_CELL for column in lengths)
        if row + frame.height >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS or is_too_long:
            raise ValueError(
                f"A sheet holds {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and {_SHEET_CELL:,} characters "
                "in a cell, and this table has more. Write a .csv or .parquet file."
            )
        if not row:
            for at, name in enumerate(frame.columns):
                sheet.write_string(0, at, name)
        column_formats = [formats.get(dtype.base_type()) for dtype in frame.dtypes]
        was_typed_in = [name in typed_in for name in frame.columns]
        for cells in frame.iter_rows():
            row += 1
            for at, cell in enumerate(cells):
                value = _as_number(cell) if was_typed_in[at] and cell else cell
                if _needs_text(value):
                    sheet.write_string(row, at, f"{value:f}" if isinstance(value, Decimal) else str(value))
                elif value is not None:
                    sheet.write(row, at, value, column_formats[at])


def _needs_text(value: object) -> bool:
    """A sheet keeps 15 digits and has no NaN. Its calendar starts in 1900, and is a day off until that March."""
    match value:
        case int() | float():
            return not abs(value) < 1e15
        case Decimal():
            return not abs(value) < 10**15 or Decimal(f"{value:.15g}") != value
        case datetime.date():
            return (value.year, value.month) < (1900, 3)
    return isinstance(value, str)


def _as_number(text: str) -> float | str:
    """The number, if it would be spelled in the same way again: 007 and 1.50 stay text."""
    try:
        number = float(text)
    except ValueError:
        return text
    return number if text in (repr(number), repr(number).removesuffix(".0")) and abs(number) < 1e15 else text
