"""The server's log as a table, in which only the rows of a random sample have a label.

People label the rows that were handed off, and report the mistakes that they notice. Neither kind of label says how
the model does on the rest. The server marks rows for a spot check by lot, whatever it decided, so those do.
"""

import copy
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import polars as pl

from diffident.io.batches import BATCH_BYTES, Batch, Reader
from diffident.io.decision_log import (
    ID,
    IN_SAMPLE,
    OWN_COLUMNS,
    SPOT_CHECK,
    TIME,
    explaining_sqlite,
    read_columns,
    timestamp,
)
from diffident.io.sources import Source

_SHORTEST_RUN = 100  # of rows that all have a label. A shorter one could be of the same mistake, reported each time.
_ROWS = """(
    SELECT *, (
        SELECT label FROM labels WHERE decision = decisions.number AND number <= :last_label
        ORDER BY number DESC LIMIT 1
    ) AS label
    FROM decisions WHERE number > :after AND number <= :last AND time >= :since
)"""
_FIELDS = {
    "number": pl.Int64,
    "id": pl.String,
    "time": pl.String,
    "model": pl.String,
    "accept": pl.Int8,
    "spot_check": pl.Int8,
    "label": pl.String,
    "inputs": pl.String,
}


class DecisionLogReader(Reader):
    """The inputs, as text, and the labels. It shows the log as it was when this was made, while a server writes on."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._bounds: dict[str, int | str] = {"after": 0, "since": timestamp(source.since) if source.since else ""}
        with explaining_sqlite(source), self._connect() as connection:
            connection.execute("BEGIN")
            self._inputs, self.target, dates = read_columns(connection, source) or ([], "", None)
            for bound, table in {"last": "decisions", "last_label": "labels"}.items():
                self._bounds[bound] = connection.execute(f"SELECT max(number) FROM {table}").fetchone()[0] or 0
            span = f"SELECT julianday(max(time)) - julianday(min(time)) FROM {_ROWS}"
            self.n_days: float = connection.execute(span, self._bounds).fetchone()[0] or 0.0
            self._find_label_type(connection)
            self._find_sample(connection)
        self._given, self.source = source, copy.copy(source)  # a copy of standard input lasts as long as the first
        self.source.decimal, self.source.dates = ".", dates or source.dates
        own = OWN_COLUMNS if source.with_own_columns else ()
        self.names = list(dict.fromkeys([*own, *self._inputs, self.target]))

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{self.source.stored.resolve().as_uri()}?mode=ro", uri=True))

    def _find_label_type(self, connection: sqlite3.Connection) -> None:
        """One for all batches."""
        query = "SELECT DISTINCT json_type(label) FROM labels WHERE label IS NOT NULL"
        found = {kind for (kind,) in connection.execute(query)}
        types = [({"integer"}, pl.Int64()), ({"integer", "real"}, pl.Float64()), ({"true", "false"}, pl.Boolean())]
        self._label_type = next((dtype for kinds, dtype in types if found and found <= kinds), pl.String())

    def _find_sample(self, connection: sqlite3.Connection) -> None:
        """If every row has a label up to some point, they are all in it. After that, the spot checks are.

        Where spot checks lack labels, hand-offs and accepted rows seldom lack them equally. The better labelled kind is
        then thinned to the share of the other.
        """
        first, after_run = (
            connection.execute(f"SELECT number FROM {_ROWS} {rest} LIMIT 1", self._bounds).fetchone()
            for rest in ("ORDER BY number", "WHERE label IS NULL ORDER BY number")
        )
        self._end_of_run = after_run[0] - 1 if after_run else int(self._bounds["last"])
        if after_run and after_run[0] - first[0] < _SHORTEST_RUN:
            self._end_of_run = 0
        counts = connection.execute(
            f"SELECT model, accept, count(*), count(label) FROM {_ROWS} WHERE spot_check GROUP BY model, accept",
            self._bounds | {"after": self._end_of_run},
        ).fetchall()
        least: dict[str, float] = defaultdict(lambda: 1.0)
        for model, _, n_marked, n_labelled in counts:
            least[model] = min(least[model], n_labelled / n_marked)
        self._kept_shares = {
            f"{model}{accept}": 1.0 if accept and model == self.source.audited else least[model] * n_marked / n_labelled
            for model, accept, n_marked, n_labelled in counts
            if n_labelled
        }
        self._waiting = [
            sum(n - n_labelled for _, accept, n, n_labelled in counts if accept == each) for each in (0, 1)
        ]
        self._n_labels = self._n_in_sample = 0

    @property
    def has_other_labels(self) -> bool:
        """Than those of the random sample; known after one pass."""
        return self._n_labels > self._n_in_sample

    def _fetch(self, after: int) -> pl.DataFrame:
        """With a connection of its own, since one that stayed open would keep the server from tidying the file."""
        rows, n_bytes = [], 0
        query = f"SELECT {', '.join(_FIELDS)} FROM {_ROWS} ORDER BY number"
        with explaining_sqlite(self.source), self._connect() as connection:
            for row in connection.execute(query, self._bounds | {"after": after}):
                rows.append(row)
                if (n_bytes := n_bytes + len(row[-1]) + 100) > 2 * BATCH_BYTES:
                    break
        return pl.DataFrame(rows, _FIELDS, orient="row")

    def _in_sample(self) -> pl.Expr:
        share = pl.concat_str("model", "accept").replace_strict(self._kept_shares, default=0.0, return_dtype=pl.Float64)
        lot = pl.col("id").str.tail(8).str.to_integer(base=16) / 2**32  # the end of a UUID is random
        is_drawn = (pl.col("spot_check") == 1) & (lot < share)
        return pl.col("label").is_not_null() & ((pl.col("number") <= self._end_of_run) | is_drawn)

    def read(self) -> Iterator[Batch]:
        after = n_labels = n_in_sample = 0
        while (rows := self._fetch(after)).height:
            after, in_sample = rows["number"][-1], rows.select(self._in_sample()).to_series()
            labels = _objects('{"label":' + rows["label"].fill_null("null") + "}", {"label": self._label_type})["label"]
            n_labels, n_in_sample = n_labels + labels.count(), n_in_sample + int(in_sample.sum())
            columns = {ID: rows["id"], TIME: rows["time"], IN_SAMPLE: in_sample, SPOT_CHECK: rows["spot_check"] == 1}
            columns |= _objects(rows["inputs"], dict.fromkeys(self._inputs, pl.String())).to_dict()
            columns[self.target] = labels if self.source.with_all_labels else labels.set(~in_sample, None)
            frame = pl.DataFrame({name: columns[name] for name in self.names})
            yield Batch(frame, np.asarray(rows["number"]), ("in decision", str(self.source)))
        self._n_labels, self._n_in_sample = n_labels, n_in_sample

    def notes(self) -> list[str]:
        notes, (n_handed_off, n_accepted) = [], self._waiting
        if self.source.with_all_labels:
            return []
        if self.has_other_labels:
            notes.append(
                f"Of the {self._n_labels:,} labels in {self.source}, {self._n_in_sample:,} are a random sample, from "
                "spot checks. The others would bias every figure, so they were left out."
            )
        if n_handed_off + n_accepted:
            notes.append(
                f"Spot checks still need labels: {n_accepted:,} accepted rows and {n_handed_off:,} handed off. "
                "diffident label --purpose certify lists them."
            )
        return notes


def _objects(texts: pl.Series, schema: dict[str, pl.DataType]) -> pl.DataFrame:
    return pl.read_ndjson("\n".join(texts.to_list()).encode(), schema=schema)
