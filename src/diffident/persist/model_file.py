"""Saving and loading the model file."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from diffident.core.packing import FORMAT, KEY, MAX_HEADER_BYTES, MOST_DEFLATED_BYTES, TREE, Packer, checksum
from diffident.core.stored_types import ESTIMATOR_MODULES, tag_of
from diffident.core.writing import PathLike, replacing
from diffident.persist.external import Needs, check_supplied, kept_outside, open_text_encoders, supplied, vouch_for
from diffident.persist.migrations import migrated
from diffident.persist.stream_file import is_stream, pack_stream, unpack_stream
from diffident.persist.unpacking import Unpacker
from diffident.table.sentence_encoder import EncoderName


def to_bytes(model: object, *, keep_rows: bool = False) -> bytes:
    if is_stream(model):
        return pack_stream(model, keep_rows)
    if keep_rows:
        raise ValueError("keep_rows is for stream estimators. No other model's file can hold rows: leave it out.")
    if tag_of(model) not in ESTIMATOR_MODULES:
        raise TypeError(f"save takes one of diffident's own estimators, not {type(model).__name__}.")
    needs, outside = kept_outside(model)
    content = Packer(outside).to_bytes(model, needs)
    if (budget := getattr(model, "max_bytes", None)) is not None and len(content) > budget:
        raise ValueError(
            f"The file would take {len(content):,} bytes, which is over max_bytes={budget:,}. "
            "Fit again, or raise the limit with set_params(max_bytes=...)."
        )
    return content


def save(model: object, path: PathLike, *, keep_rows: bool = False) -> None:
    """Write a fitted model, with its module and certificate, to one file that holds no code and no rows.

    An estimator from another library stays outside the file: keep `model.estimator_` your own way.

    With `keep_rows`, a stream estimator resumes exactly. Its file then holds its recent rows, those that wait
    for labels, their ids, and hashes of rare words and categories.
    """
    content = to_bytes(model, keep_rows=keep_rows)
    with replacing(path) as file:
        file.write(content)


def unseal(path: Path) -> tuple[Needs, Any, dict[str, np.ndarray]]:
    """What `packing.seal` was given, if the file is intact."""
    with path.open("rb") as stream:  # a missing or unreadable file gets Python's own clear error
        start = stream.read(9)
    if start[8:] == b"{" and (size := int.from_bytes(start[:8], "little")) < path.stat().st_size:
        _check_size(size, path)
    damaged = f"{path} is not a diffident model file, or it is cut short or altered"
    try:
        with safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})[KEY])
            if header["format"] > FORMAT:
                raise NotImplementedError
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  it is not a dict
        if header.pop("checksum") != checksum(header, tensors):
            damaged += ": its checksum does not match"
            raise ValueError
        deflated = tensors.pop(TREE).tobytes()
        text = zlib.decompressobj().decompress(deflated, max(MOST_DEFLATED_BYTES, len(deflated)))
        tree = json.loads(text) if len(text) <= MAX_HEADER_BYTES else None
        tree = migrated(tree, header["format"])
    except NotImplementedError:
        raise ValueError(
            f"{path} comes from a newer version of diffident (file format {header['format']}; "
            f"this version reads up to {FORMAT}). Upgrade diffident to open it."
        ) from None
    except safetensors.SafetensorError, zlib.error, KeyError, TypeError, ValueError, AttributeError, RecursionError:
        raise ValueError(f"{damaged}. Copy it again, or fit a new one.") from None
    _check_size(len(text), path)
    return header.get("needs"), tree, tensors


def _check_size(n_bytes: int, path: Path) -> None:
    if n_bytes > MAX_HEADER_BYTES:
        raise ValueError(f"{path} has a header of {n_bytes:,} bytes; the limit is {MAX_HEADER_BYTES:,}.")


def load(path: PathLike, estimator: object = None, text_encoder: EncoderName = None) -> Any:
    """Read a model written by `save`. No code in the file is run.

    If the model wraps an estimator from another library, pass that fitted estimator; it is checked
    to be the one that the module and the certificate were made for. For a cascade, pass a dict from
    the name of each such stage, and of each function, to it.

    A text encoder is looked for where it was, or in the model hub's cache. `text_encoder` gives its folder if it has
    moved, or its name to download it.
    """
    needs, tree, tensors = unseal(Path(path))
    if isinstance(tree, list):
        return unpack_stream(needs, tree, tensors, estimator, path)
    outside = supplied(needs, estimator, path)
    try:
        with np.errstate(all="ignore"):
            model = Unpacker(tensors, outside).unpack(tree)
            vouch_for(model, outside)
    except MemoryError, ImportError, OSError:
        raise
    except Exception as error:  # the tree can say anything, so building it can fail in any way
        reason = str(error) if type(error) is ValueError else repr(error)
        raise ValueError(
            f"{path} is damaged: it does not describe a model that works ({reason.rstrip('.'):.200}). "
            "Copy it again, or fit a new one."
        ) from None
    check_supplied(model, outside, path)
    open_text_encoders(model, text_encoder, path)
    return model
