"""People as the labeller: a round is a table for them to fill in."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from diffident.annotating.classes import Classes
from diffident.annotating.labeller import Answer, Labeller, Replies
from diffident.io.batches import Reader
from diffident.io.data_files import DataFile
from diffident.io.table_writing import write_table
from diffident.table.cells import as_text, loosely
from diffident.table.source import Table, find_column, quoted

ROW_KEY = "row_key"
CANNOT_TELL = "?"


class WaitingForLabels(Exception):
    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows


@dataclass
class People(Labeller):
    path: Path
    label: str  # the column to fill in
    like: Reader  # the file that the rows came from

    fewest_per_round = 100  # each is a trip to a spreadsheet

    def prepare(self, table: Table, classes: list[Answer] | None, replies: Replies) -> None:
        """Take what has been filled in. Rows are known by their keys, so they may have been sorted."""
        self._blank: set[int] = set()
        self._mark = replies.rows_hash[:6]
        if not self.path.exists():
            return
        file, known = DataFile(self.path, [ROW_KEY, self.label]), Classes(classes)
        if ROW_KEY not in file.names:
            raise ValueError(f"{self.path} has no column {ROW_KEY!r}, so it is no batch. Move it, or name another.")
        label, answers = file.names[find_column(self.label, file.names)], dict[int, Answer]()
        # Without a list, a class is spelled as it was first typed.
        spellings = {loosely(each): each for each in [*replies.answers.values()][::-1] if isinstance(each, str)}
        for batch in file.batches():
            for at, (key, cell) in enumerate(batch.frame.select(ROW_KEY, label).iter_rows()):
                mark, _, number = as_text(key).partition("_row")
                if mark != self._mark or not number.isdecimal() or not 0 < int(number) <= table.n_rows:
                    raise ValueError(
                        f"The key {key!r:.40} {batch.place_of(at)} is of no row of this table. "
                        "Restore it; or if the batch is of another table, move it away."
                    )
                row, text = int(number) - 1, str(cell).strip() if isinstance(cell, str) else as_text(cell)
                if not text:
                    self._blank.add(row)
                elif text == CANNOT_TELL and known.of(text if classes else None) is None:
                    answers[row] = None
                elif known.of(text) is None:
                    raise ValueError(
                        f"{text!r:.60} {batch.place_of(at)} is no class. Write one of {quoted(classes or [])}; "
                        f"or {CANNOT_TELL} where none can be told."
                    )
                else:
                    answers[row] = text if classes else spellings.setdefault(loosely(text), text)
        for row, answer in answers.items():
            if row not in replies.answers or replies.answers[row] != answer:
                replies.answer(row, answer)

    def ask(self, table: Table, rows: np.ndarray, replies: Replies) -> None:
        """A batch that is half done is left as it is. The model's guesses stay out: they would sway a labeller."""
        if set(rows.tolist()) != self._blank:
            keys = pl.Series(ROW_KEY, [f"{self._mark}_row{row + 1}" for row in rows.tolist()])
            frame = table.take(rows).as_given().with_columns(pl.lit(None, pl.String).alias(self.label), keys)
            write_table([frame], self.path, self.like)
        raise WaitingForLabels(len(rows))
