"""Every answer, on disk as it arrives: JSON Lines that are only ever added to.

After a header, a line is an answer, a failure, a withdrawal, or a start. A job resumes by running again from its latest
start, with the same random numbers, and finds in the journal what it would ask. Answers from before that start, given
under other settings, are rows to learn from.
"""

import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from diffident.annotating.labeller import Answer
from diffident.core.writing import PathLike, check_destination, naming_full_disk

_FORMAT = "diffident journal 1"
_DIFFERENCES = {"rows": "other rows", "labeller": "another labeller or prompt"}


class Journal:
    def __init__(self, file: BinaryIO, path: PathLike, header: dict[str, str]) -> None:
        """`header` has a hash for each of `_DIFFERENCES`."""
        self._file, self.path, self.header, self._lock = file, path, header, threading.Lock()
        self.answers: dict[int, Answer] = {}
        self.replay: dict[int, Answer] = {}  # what the rounds have been told since the start; None for a failure
        self.failed: set[int] = set()
        self.earlier: list[int] = []  # the rows answered before the start
        self.settings, self.seed, self.n_starts = "", 0, 0
        self._read({"format": _FORMAT} | header)

    def _read(self, header: dict[str, str]) -> None:
        self._file.seek(0)
        content = self._file.read()
        if content and not content.startswith(json.dumps({"format": _FORMAT})[:-1].encode()):
            raise ValueError(f"{self.path} is not a journal, and is left as it is. Name another journal.")
        whole = content[: content.rfind(b"\n") + 1]  # a kill may have cut the last line short
        try:
            found, *entries = map(json.loads, whole.splitlines() or [b"{}"])
            for entry in entries:
                self._apply(entry)
        except ValueError, KeyError, TypeError:
            raise ValueError(f"The journal {self.path} is damaged: a line is not as it was written.") from None
        differences = [words for key, words in _DIFFERENCES.items() if found.get(key) != header[key]]
        if differences and self.answers:
            raise ValueError(
                f"The journal {self.path} holds {len(self.answers):,} answers for {' and '.join(differences)}. "
                "Undo the change to go on with it; to start afresh, name another journal or remove this one."
            )
        self._file.truncate(0 if differences else len(whole))
        if differences:
            self.settings, self.n_starts = "", 0
            self._write(header)

    def _apply(self, entry: dict[str, Answer]) -> None:
        if "start" in entry:
            self.settings, self.seed, self.n_starts = str(entry["start"]), int(entry["seed"] or 0), self.n_starts + 1
            self.replay, self.failed, self.earlier = {}, set(), sorted(self.answers)
            return
        row = int(entry["row"] or 0)
        if "withdrawn" in entry:
            self.answers.pop(row, None), self.replay.pop(row, None)
        elif "failure" in entry:
            self.failed.add(row)
            self.replay[row] = None
        else:
            self.answers[row] = entry["answer"]
            self.failed.discard(row)
            if "is_late" not in entry:
                self.replay[row] = entry["answer"]

    def add(self, **entry: Answer) -> None:
        with self._lock:
            self._write(entry)
            self._apply(entry)

    def _write(self, entry: object) -> None:
        with naming_full_disk(self.path):
            self._file.write(json.dumps(entry).encode() + b"\n")
            self._file.flush()

    def sync(self) -> None:
        """Lines outlast a kill once written. This makes them outlast a power cut too."""
        os.fsync(self._file.fileno())


@contextmanager
def open_journal(path: PathLike | None, header: dict[str, str]) -> Iterator[Journal]:
    """Without a path it is a temporary file, which is kept only if the job fails after some answers."""
    is_temporary = path is None
    if path is None:
        descriptor, path = tempfile.mkstemp(prefix="diffident-", suffix=".journal")
        os.close(descriptor)
    check_destination(path)
    journal, is_needed = None, not is_temporary
    try:
        with open(path, "a+b") as file:
            _lock(file, path)
            yield (journal := Journal(file, path, header))
    except BaseException as error:
        if is_temporary and journal and (is_needed := bool(journal.answers)):
            error.add_note(f"The {len(journal.answers):,} answers so far are kept. To go on, pass journal={path!r}.")
        raise
    finally:
        if not is_needed:
            os.unlink(path)


def _lock(file: BinaryIO, path: PathLike) -> None:
    """Two jobs on one journal would buy the same answers. The lock ends with the process."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        raise ValueError(f"Another job is using the journal {path}. Wait for it to end.") from None
