"""The model file: safetensors, with the model's structure as JSON in the header."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from diffident import __version__
from diffident.store.outside import check_supplied, kept_outside, supplied, vouch_for
from diffident.store.packing import ESTIMATORS, Packer, Unpacker, stored_name
from diffident.store.writing import PathLike, replacing

FORMAT = 1
MAX_HEADER_BYTES = 50_000_000
_KEY = "diffident"


def _checksum(header: dict[str, Any], arrays: list[np.ndarray]) -> str:
    summed = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for array in arrays:
        summed.update(f"{array.dtype.str}{array.shape}".encode())
        summed.update(array.data)
    return summed.hexdigest()


def _header_size(start: bytes) -> int:
    return int.from_bytes(start[:8], "little")


def seal(header: dict[str, Any], arrays: list[np.ndarray]) -> bytes:
    """A file's content: these, with their checksum."""
    sealed = json.dumps(header | {"checksum": _checksum(header, arrays)}, separators=(",", ":"))
    if len(sealed) <= MAX_HEADER_BYTES:
        content = safetensors.numpy.save({str(number): array for number, array in enumerate(arrays)}, {_KEY: sealed})
        if _header_size(content) <= MAX_HEADER_BYTES:
            return content
    raise ValueError(f"This model's file would have a header of over {MAX_HEADER_BYTES:,} bytes. Use fewer columns.")


def to_bytes(model: Any) -> bytes:
    from sklearn.utils.validation import check_is_fitted

    if stored_name(model) not in ESTIMATORS:
        raise TypeError(f"save takes one of {', '.join(ESTIMATORS)}, not {type(model).__name__}.")
    check_is_fitted(model)
    needs, outside = kept_outside(model)
    packer = Packer(outside)
    header = {"format": FORMAT, "written_by": __version__, "needs": needs, "model": packer.pack(model)}
    return seal(header, packer.arrays)


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model, with its module and certificate, to one file that holds no code and no rows.

    An estimator from another library stays outside the file: keep `model.estimator_` your own way.
    """
    content = to_bytes(model)
    with replacing(path) as file:
        file.write(content)


def unseal(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The header and the arrays of an intact file."""
    with path.open("rb") as stream:  # a missing or unreadable file gets Python's own clear error
        start = stream.read(9)
    if start[8:] == b"{" and MAX_HEADER_BYTES < _header_size(start) < path.stat().st_size:
        raise ValueError(f"{path} has a header of {_header_size(start):,} bytes; the limit is {MAX_HEADER_BYTES:,}.")
    damaged = f"{path} is not a diffident model file, or it is cut short or altered"
    try:
        with safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            if header["format"] > FORMAT:
                raise NotImplementedError
            arrays = [file.get_tensor(str(number)) for number in range(len(file.keys()))]
            intact = header.pop("checksum") == _checksum(header, arrays)
    except NotImplementedError:
        raise ValueError(
            f"{path} comes from a newer version of diffident (file format {header['format']}; "
            f"this version reads up to {FORMAT}). Upgrade diffident to open it."
        ) from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise ValueError(f"{damaged}. Copy it again, or fit a new one.") from None
    if not intact:
        raise ValueError(f"{damaged}: its checksum does not match. Copy it again, or fit a new one.")
    return header, arrays


def load(path: PathLike, estimator: Any = None) -> Any:
    """Read a model written by `save`. No code in the file is run.

    If the model wraps an estimator from another library, pass that fitted estimator; it is checked
    to be the one that the module and the certificate were made for. For a cascade, pass a dict from
    the name of each such stage, and of each function, to it.
    """
    header, arrays = unseal(Path(path))
    outside = supplied(header.get("needs"), estimator, path)
    try:
        with np.errstate(all="ignore"):
            model = Unpacker(arrays, outside).unpack(header["model"])
            vouch_for(model, outside)
    except (MemoryError, ImportError, OSError):
        raise
    except Exception as error:  # the tree can say anything, so building it can fail in any way
        reason = str(error) if type(error) is ValueError else repr(error)
        raise ValueError(
            f"{path} is damaged: it does not describe a model that works ({reason.rstrip('.'):.200}). "
            "Copy it again, or fit a new one."
        ) from None
    check_supplied(model, outside, path)
    return model
