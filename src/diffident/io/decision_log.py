"""The SQLite file in which the server keeps its decisions, and the labels that come for them later.

Rows are only ever added, so a reader sees one state of the file by the last row numbers that it found.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from diffident.core.writing import PathLike, check_destination
from diffident.table.source import quoted

# The names under which a table of the log has its own columns.
OWN_COLUMNS = ID, TIME, SPOT_CHECK, IN_SAMPLE = "decision_id", "decision_time", "spot_check", "in_random_sample"

type Label = str | float | bool | None

_APPLICATION_ID, _FORMAT = int.from_bytes(b"dfdL"), 1
_ADD_COLUMN = "INSERT OR IGNORE INTO columns VALUES (?)"
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE columns (name TEXT PRIMARY KEY);
CREATE TABLE settings (target TEXT NOT NULL, dates TEXT);
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time TEXT NOT NULL, model TEXT NOT NULL,
    inputs TEXT NOT NULL, outputs TEXT NOT NULL, accept INTEGER NOT NULL, spot_check INTEGER NOT NULL
);
CREATE TABLE labels (
    number INTEGER PRIMARY KEY, decision INTEGER NOT NULL REFERENCES decisions, time TEXT NOT NULL, label TEXT
);
CREATE INDEX labels_by_decision ON labels (decision);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Columns(NamedTuple):
    inputs: list[str]
    target: str
    # How clients write dates, as `Source.dates`. They are logged in ISO 8601, so a refit could not tell.
    dates: str | None = None


class Decision(NamedTuple):
    id: str
    inputs: str  # this and the outputs are JSON objects
    outputs: str
    accept: bool
    spot_check: bool


class UnknownDecision(ValueError):
    def __init__(self, position: int, id: str) -> None:
        super().__init__(f"The log has no decision with the id {id[:60]!r}. No label of this request was stored.")
        self.position = position


def model_digest(path: Path) -> str:
    """What the log calls the model in this file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def timestamp(moment: datetime) -> str:
    """In a form that sorts as time does."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


@contextmanager
def explaining_sqlite(path: PathLike) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise ValueError(f"{path} cannot be used as a log of diffident serve: {error}.") from None


def read_columns(connection: sqlite3.Connection, path: PathLike) -> Columns | None:
    """None if the log has none yet. Any other database is refused."""
    application, version = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if application != _APPLICATION_ID:
        raise ValueError(f"{path} is a SQLite database, but not a log of diffident serve. Name another file.")
    if version > _FORMAT:
        raise ValueError(f"{path} comes from a newer version of diffident. Upgrade diffident to open it.")
    inputs = [name for (name,) in connection.execute("SELECT name FROM columns ORDER BY rowid")]
    settings = connection.execute("SELECT target, dates FROM settings").fetchone()
    return Columns(inputs, *settings) if settings else None


class DecisionLog:
    """Open for writing. What a method has stored when it returns outlives a kill of the process."""

    def __init__(self, path: Path, model: str, columns: Columns) -> None:
        """`model` is a `model_digest`. A log that has columns already keeps them."""
        check_destination(path)
        if not path.exists():
            path.touch(0o600)  # it will hold users' rows
        self._model = model
        with explaining_sqlite(path):
            self._connection = sqlite3.connect(path, isolation_level="IMMEDIATE", check_same_thread=False)
            try:
                self._open(path, columns)
            except BaseException:
                self._connection.close()
                raise

    def _open(self, path: Path, wanted: Columns) -> None:
        connection = self._connection
        if not connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
            connection.executescript(_TABLES)
        found = read_columns(connection, path)
        self.inputs, self.target, _ = found or wanted
        if absent := [name for name in wanted.inputs if name not in self.inputs]:
            raise ValueError(f"The model reads {quoted(absent)}, which the rows in {path} lack. Give it a new log.")
        # A commit then only appends to a file: readers never hold it up, and it waits for no disk.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        if not found:
            with connection:
                connection.executemany(_ADD_COLUMN, zip(wanted.inputs))
                connection.execute("INSERT INTO settings VALUES (?, ?)", wanted[1:])
        self._known = set(self.inputs)

    def add_decisions(self, decisions: Iterable[Decision], columns: Iterable[str]) -> None:
        """`columns` are those that any of these rows has."""
        start, new = (timestamp(datetime.now(UTC)), self._model), [name for name in columns if name not in self._known]
        with self._connection as connection:
            if new:
                connection.executemany(_ADD_COLUMN, zip(new))
            connection.executemany(
                "INSERT INTO decisions (time, model, id, inputs, outputs, accept, spot_check) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (start + decision for decision in decisions),
            )
        self._known.update(new)

    def add_labels(self, labels: Iterable[tuple[str, Label]]) -> None:
        """All or none. A decision's latest label is the one that counts, and None withdraws it."""
        now = timestamp(datetime.now(UTC))
        with self._connection as connection:
            for position, (id, label) in enumerate(labels):
                added = connection.execute(
                    "INSERT INTO labels (decision, time, label) SELECT number, ?, ? FROM decisions WHERE id = ?",
                    (now, None if label is None else json.dumps(label), id),
                )
                if not added.rowcount:
                    raise UnknownDecision(position, id)

    def close(self) -> None:
        """Leave one plain file that can be copied, unless another program has it open."""
        with suppress(sqlite3.OperationalError):
            self._connection.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")
        self._connection.close()
