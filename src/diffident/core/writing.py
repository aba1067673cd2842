"""Writing a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypedDict

PathLike = str | os.PathLike[str]
PARQUET_PARTS = (".parquet", ".pq", "")  # the suffixes of the files that are read from a folder
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class WrittenFile(TypedDict):
    path: str
    bytes: int


class NoRoomError(OSError):
    """A full disk or quota, with the place that was being written."""

    def __str__(self) -> str:
        return f"There is no room to write {self.filename}: {self.strerror}. Free some space, or write somewhere else."


@contextmanager
def naming_full_disk(place: PathLike) -> Iterator[None]:
    """The error of a failed write does not say which file it was for. The innermost `place` is named."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, NoRoomError):
            raise
        raise NoRoomError(error.errno, error.strerror, str(place)) from None


def check_destination(path: PathLike, *inputs: PathLike) -> None:
    """Refuse, before any work is done, a destination that cannot or must not be written."""
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Create it, or write somewhere else.")
    if path.exists() and any(_is_read_from(path, Path(each)) for each in inputs):
        raise ValueError(f"{path} is an input file, and inputs are never replaced. Choose another name.")
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise ValueError(f"There is no permission to write {path}.")


def _is_read_from(path: Path, given: Path) -> bool:
    if given.is_dir():
        return path.suffix in PARQUET_PARTS and path.parent.resolve().is_relative_to(given.resolve())
    return given.exists() and path.samefile(given)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete."""
    check_destination(path)
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be swapped
        with naming_full_disk(path), open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with naming_full_disk(path), open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
