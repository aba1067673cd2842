"""A program as the labeller, by way of JSON Lines."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffident.annotating.labeller import Labeller, LabellerError, Replies, answer_in_order, records
from diffident.table.source import Table


@dataclass
class Command(Labeller):
    """A shell command that reads one JSON object for each row, and writes one line for each, in the same order.

    A line is `{"label": ...}` or the label alone, as JSON; null is no answer. The command is started for each round.
    """

    command: str

    @property
    def identity(self) -> object:
        return self.command

    def ask(self, table: Table, rows: np.ndarray, replies: Replies) -> None:
        # From a file, so that neither side can be left waiting on a full pipe.
        with tempfile.TemporaryFile("w+", encoding="ascii") as lines:
            lines.writelines(json.dumps(record, default=str) + "\n" for record in records(table.take(rows)))
            lines.seek(0)
            unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}  # an answer in a buffer would be lost to a kill
            with subprocess.Popen(self.command, shell=True, stdin=lines, stdout=subprocess.PIPE, env=unbuffered) as run:
                try:
                    answer_in_order(rows.tolist(), _labels(run), replies)
                finally:
                    run.terminate()


def _labels(run: subprocess.Popen[bytes]) -> Iterator[object]:
    for line in filter(bytes.strip, run.stdout or ()):
        try:
            reply = json.loads(line)
            yield reply["label"] if isinstance(reply, dict) else reply
        except ValueError, KeyError:
            raise LabellerError(
                f"The command wrote {line.decode(errors='replace').strip()!r:.80}, where a line such as "
                '{"label": "billing"} is due. Send anything else to standard error.'
            ) from None
    if status := run.wait():
        raise LabellerError(f"The command ended with status {status}.")
