"""JSON Lines: one object to a line."""

import json
from collections.abc import Iterator

import numpy as np
import polars as pl

from diffident.store.batches import BATCH_BYTES, Batch, check_width
from diffident.store.delimited import TextReader
from diffident.store.sources import Source


class JsonLinesReader(TextReader):
    piped_as = ".jsonl"

    def __init__(self, source: Source) -> None:
        """One pass finds the columns, since a key or a fraction may first appear on the last line."""
        super().__init__(source)
        empty = pl.DataFrame()
        for text, line in self._blocks():
            empty = pl.concat([empty, self._parse(text, line, None).clear()], how="diagonal_relaxed")
            check_width(empty.width, source)
        self._schema, self.names = empty.schema, empty.columns

    def _blocks(self) -> Iterator[tuple[str, int]]:
        line = 1
        with self._open() as file:
            while text := self._block(file, BATCH_BYTES):
                if not text.isspace():
                    yield text, line
                line += text.count("\n")

    def _parse(self, text: str, line: int, schema: pl.Schema | None) -> pl.DataFrame:
        try:
            return pl.read_ndjson(text.encode(), schema=schema, infer_schema_length=None)
        except pl.exceptions.PolarsError:
            for number, record in enumerate(text.split("\n"), line):
                self._check(record, number)
            raise

    def _check(self, record: str, line: int) -> None:
        def refuse(constant: str) -> None:
            raise ValueError(f"{constant} should be null")

        try:
            if record.strip() and not isinstance(json.loads(record, parse_constant=refuse), dict):
                raise ValueError("it is another kind of value")
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"Line {line} of {self.source} is not one JSON object: {getattr(error, 'msg', error)}. "
                "JSON Lines has one whole object on each line."
            ) from None

    def read(self) -> Iterator[Batch]:
        for text, line in self._blocks():
            lines = np.flatnonzero([bool(record.strip()) for record in text.split("\n")]) + line
            yield Batch(self._parse(text, line, self._schema), lines, ("on line", str(self.source)))
