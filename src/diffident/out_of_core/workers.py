"""Running tasks whose results stay where they were made: in temporary files here, or on a cluster's workers."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from diffident.io.batches import Batch
from diffident.io.data_files import DataFile

type Handle = object  # stands for a result; as an argument of a task, alone or in a list, it is replaced by that result
type PartTask[Context, Result] = Callable[[Context, Batch, int], Result]  # the int is the position of the first row


class Workers(Protocol):
    """They hold one table, in parts. A task must give the same result if it is run again."""

    names: list[str]
    text_columns: list[str]  # those that may hold text
    n_rows: int | None  # if it is known without a pass
    n_lanes: int  # how many tasks can train side by side

    def over_parts[Context, Result](self, task: PartTask[Context, Result], context: Context) -> Iterator[Result]:
        """One pass, with the results brought here in order."""

    def keep_parts[Context](
        self, task: PartTask[Context, list[object]], context: Context, n_results: int
    ) -> list[list[Handle]]:
        """One pass, with each part's list of results left where it is."""

    def share(self, value: object) -> Handle:
        """A value that many tasks will need."""

    def submit(self, task: Callable[..., object], *arguments: object, lane: int | None = None) -> Handle: ...

    def submit_several(
        self, n_results: int, task: Callable[..., Sequence[object]], *arguments: object
    ) -> list[Handle]: ...

    def gather(self, handles: Iterable[Handle]) -> Iterator[Any]: ...


class _Kept:
    """A result in a file, which goes when its handle does."""

    def __init__(self, value: object, folder: str) -> None:
        try:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                self.path = Path(file.name)
                weakref.finalize(self, self.path.unlink, missing_ok=True)
                pickle.dump(value, file, protocol=5)
        except OSError as error:
            raise ValueError(
                f"Fitting by passes keeps its rows in {folder}, which failed: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from None


def _value(argument: object) -> object:
    if isinstance(argument, _Kept):
        with argument.path.open("rb") as file:
            return pickle.load(file)  # written by this process, in a folder that only its user can open
    return [_value(each) for each in argument] if isinstance(argument, list) else argument


class ThisMachine:
    """One task at a time, so that memory holds a few batches however long the file is."""

    n_rows: int | None = None
    n_lanes = 1

    def __init__(self, file: DataFile, folder: str) -> None:
        self.names = self.text_columns = file.names
        self._file, self._folder = file, folder

    def over_parts[Context, Result](self, task: PartTask[Context, Result], context: Context) -> Iterator[Result]:
        first_row = 0
        for batch in self._file.batches():
            yield task(context, batch, first_row)
            first_row += batch.frame.height

    def keep_parts[Context](
        self, task: PartTask[Context, list[object]], context: Context, n_results: int
    ) -> list[list[Handle]]:
        return [[_Kept(each, self._folder) for each in results] for results in self.over_parts(task, context)]

    def share(self, value: object) -> Handle:
        return value

    def submit(self, task: Callable[..., object], *arguments: object, lane: int | None = None) -> Handle:
        return _Kept(task(*map(_value, arguments)), self._folder)

    def submit_several(self, n_results: int, task: Callable[..., Sequence[object]], *arguments: object) -> list[Handle]:
        return [_Kept(result, self._folder) for result in task(*map(_value, arguments))]

    def gather(self, handles: Iterable[Handle]) -> Iterator[Any]:
        return map(_value, handles)
