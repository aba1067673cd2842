"""Reading tables from files as people save them, and writing them back."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from diffident.store.writing import PathLike, replacing
from diffident.table.cells import loosely

_PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson")
_UNREAD = (".xlsx", ".xls", ".ods", ".json", ".gz", ".zip", ".bz2", ".xz", ".zst", ".dfd")
_SAMPLE_CHARACTERS = 20_000
_MOST_TITLE_ROWS = 100

# A spreadsheet runs a cell that starts with one of these signs, unless it is a number or a sign alone.
_FORMULA = r"^\s*[=+\-@]\s*\S"
_SIGNED_NUMBER = r"^\s*([+-][\p{Sc}]?[\d., ]+([eE][+-]?\d+)?\s*[%\p{Sc}]?|-+)\s*$"


@dataclass
class DataFile:
    """A file's columns. Those of a text file are all text, exactly as typed."""

    path: Path
    frame: pl.DataFrame
    separator: str | None = None  # None unless it is a text file
    encoding: str = "utf-8"
    header_line: int = 0  # the lines above the header

    def place_of(self, row: int) -> str:
        """Where a row of `frame` is, as the user's editor counts."""
        if self.separator is None:
            return f"in row {row + 1} of {self.path}"
        records = _records(self.path.read_bytes().decode(self.encoding), self.separator)
        lines = (line for line, cells in records if line > self.header_line + 1 and any(map(str.strip, cells)))
        return f"on line {next(itertools.islice(lines, row, None), '?')} of {self.path}"


def read_table(path: PathLike, wanted: Sequence[str]) -> DataFile:
    """`wanted` are names that the header should have, by which it is told from a title above it."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise ValueError(f"{path} is a {suffix} file. Data is read from CSV, TSV, Parquet and JSON Lines files.")
    try:
        if suffix in _PARQUET:
            data = DataFile(path, pl.read_parquet(path, glob=False))
        elif suffix in _JSON_LINES:
            data = DataFile(path, pl.read_ndjson(path.read_bytes(), infer_schema_length=None))
        else:
            data = _read_text(path, wanted)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not text. Data is read from CSV, TSV, Parquet and JSON Lines files.") from None
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from None
    if data.frame.is_empty():
        raise ValueError(f"{path} has no rows.")
    return data


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of the line that it starts on."""
    reader, line = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _read_text(path: Path, wanted: Sequence[str]) -> DataFile:
    import chardet
    import clevercsv

    content = path.read_bytes()
    if not content.strip():
        raise ValueError(f"{path} is empty.")
    encoding = chardet.detect(content, max_bytes=len(content))["encoding"] or "utf-8"
    text = io.TextIOWrapper(io.BytesIO(content), encoding, newline=None).read().lstrip("\ufeff")
    del content
    end = text.find("\n", _SAMPLE_CHARACTERS)
    dialect = clevercsv.Detector().detect(text[: end if end > 0 else None].replace("\0", ""), delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","

    csv.field_size_limit(1 << 30)
    top = [
        record
        for record in itertools.islice(_records(text[:10_000_000], separator), _MOST_TITLE_ROWS)
        if any(record[1])
    ]
    if not top:
        raise ValueError(f"{path} has no header row.")
    keys = {loosely(name) for name in wanted}
    line, header = max(top, key=lambda record: (len(keys & set(map(loosely, record[1]))), len(record[1]) > 1))
    data = DataFile(path, pl.DataFrame(), separator, encoding, line - 1)
    try:
        frame = pl.read_csv(
            text.encode(), separator=separator, skip_lines=line - 1, has_header=False, infer_schema=False
        )[1:]
    except pl.exceptions.PolarsError:
        _name_the_bad_line(data, text, len(header))
        raise
    is_blank = pl.all().is_null() | (pl.all().str.strip_chars() == "") if frame.width > 1 else pl.all().is_null()
    data.frame = _named(frame.filter(~pl.all_horizontal(is_blank)), header, path)
    return data


def _name_the_bad_line(data: DataFile, text: str, n_columns: int) -> None:
    assert data.separator is not None
    for line, cells in _records(text, data.separator):
        if line > data.header_line and len(cells) > n_columns:
            raise ValueError(
                f"Line {line} of {data.path} has {len(cells)} cells, but the header has {n_columns}. "
                f"Put quotes around a cell that contains {data.separator!r}."
            ) from None


def _named(frame: pl.DataFrame, header: list[str], path: Path) -> pl.DataFrame:
    """Drop the empty columns that spreadsheets leave, and name those whose heading is blank."""
    columns = {}
    for position, (name, column) in enumerate(zip(header, frame, strict=True)):
        if name.strip() or column.str.strip_chars().str.len_bytes().sum():
            name = name.strip() or f"Unnamed: {position}"
            if name in columns:
                raise ValueError(f"{path} has two columns named {name!r}. Rename one.")
            columns[name] = column
    return pl.DataFrame(columns)


def check_table_destination(path: PathLike) -> None:
    if Path(path).suffix.lower() in _UNREAD:
        raise ValueError(f"{path} cannot be written: answers go to a .csv, .tsv, .parquet or .jsonl file.")


def write_table(frame: pl.DataFrame, path: PathLike, like: DataFile, decimal_comma: bool) -> None:
    """Write by the path's suffix. A text file follows the conventions of the file that the rows came from."""
    suffix = Path(path).suffix.lower()
    with replacing(path) as file:
        if suffix in _PARQUET:
            frame.write_parquet(file)
        elif suffix in _JSON_LINES:
            frame.write_ndjson(file)
        else:
            if unfit := [
                name for name, dtype in frame.schema.items() if dtype.is_nested() or dtype in (pl.Binary, pl.Duration)
            ]:
                raise ValueError(f"The column {unfit[0]!r} has a type that text cannot hold. Write a .parquet file.")
            is_tsv = like.path.suffix.lower() == ".tsv"
            separator = "\t" if suffix == ".tsv" else like.separator if like.separator and not is_tsv else ","
            columns = [
                column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column for column in frame
            ]
            names = _as_text(pl.Series(frame.columns))
            safe = [_as_text(column) if column.dtype == pl.String else column for column in columns]
            pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv(
                file,
                separator=separator,
                decimal_comma=decimal_comma and separator != ",",
                include_bom=like.encoding.lower() not in ("ascii", "utf-8"),  # Excel wrote it, and will need this
            )


def _as_text(cells: pl.Series) -> pl.Series:
    """An apostrophe before each cell that a spreadsheet would run as a formula."""
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells)
