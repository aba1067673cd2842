"""JSON Lines: one object to a line. One array of objects is read too, but whole."""

import json
from collections.abc import Iterator

import numpy as np
import polars as pl

from diffident.io.batches import BATCH_BYTES, Batch, check_width
from diffident.io.sources import Source
from diffident.io.text_files import TextReader


class JsonLinesReader(TextReader):
    piped_as = ".jsonl"

    def __init__(self, source: Source) -> None:
        """One pass finds the columns, since a key or a fraction may first appear on the last line."""
        super().__init__(source)
        with self._open() as file:
            self._is_array = file.read(1000).lstrip("\ufeff \t\n").startswith("[")
        empty = pl.DataFrame()
        for text, line in self._blocks():
            empty = pl.concat([empty, self._parse(text, line, None).clear()], how="diagonal_relaxed")
            check_width(empty.width, source)
        self._schema, self.names = empty.schema, empty.columns

    def _blocks(self) -> Iterator[tuple[str, int]]:
        line = 1
        with self._open() as file:
            if self._is_array and (records := self._load(file.read().lstrip("\ufeff"), 1, list)):
                yield "\n".join(map(json.dumps, records)), 1
            while text := self._block(file, BATCH_BYTES):
                if not text.isspace():
                    yield text, line
                line += text.count("\n")

    def _parse(self, text: str, line: int, schema: pl.Schema | None) -> pl.DataFrame:
        try:
            return pl.read_ndjson(text.encode(), schema=schema, infer_schema_length=None)
        except pl.exceptions.PolarsError:  # Python's parser names the line, and takes the NaN that Python writes
            lines = enumerate(text.split("\n"), line)
            records = [json.dumps(self._load(record, number, dict)) for number, record in lines if record.strip()]
            return pl.read_ndjson("\n".join(records).encode(), schema=schema, infer_schema_length=None)

    def _load[T](self, text: str, line: int, kind: type[T]) -> T:
        try:
            value = json.loads(text, parse_constant={"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}.get)
        except (ValueError, RecursionError) as error:
            value, line, problem = None, line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        else:
            problem = "Expecting an object"
        if not isinstance(value, kind):
            raise ValueError(
                f"Line {line} of {self.source} is not valid: {problem}. "
                "Write one whole JSON object on each line, or one array of objects."
            )
        return value

    def read(self) -> Iterator[Batch]:
        place = "in object" if self._is_array else "on line", str(self.source)
        for text, line in self._blocks():
            lines = np.flatnonzero([bool(record.strip()) for record in text.split("\n")]) + line
            yield Batch(self._parse(text, line, self._schema), lines, place)
