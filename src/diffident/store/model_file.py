"""The model file: safetensors, with the model's structure as JSON in the header."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.utils.validation import check_is_fitted

from diffident import __version__
from diffident.models.base import ConfidentModel, unwrapped
from diffident.store.packing import ESTIMATORS, Packer, unpack
from diffident.store.writing import PathLike, replacing

FORMAT = 1
_KEY = "diffident"


def _checksum(header: dict[str, Any], arrays: list[np.ndarray]) -> str:
    summed = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for array in arrays:
        summed.update(f"{array.dtype.str}{array.shape}".encode())
        summed.update(array.tobytes())
    return summed.hexdigest()


def to_bytes(model: Any) -> bytes:
    if type(model) not in ESTIMATORS:
        raise TypeError(
            f"save takes one of {', '.join(kind.__name__ for kind in ESTIMATORS)}, not {type(model).__name__}."
        )
    check_is_fitted(model)
    outside, needs = [], None
    if isinstance(model, ConfidentModel):
        predictor = unwrapped(model.estimator_)
        if not model.fingerprint_.matches(predictor) and model.module_.certificate_ is not None:
            raise ValueError("The estimator has changed since it was certified. Fit or certify again before saving.")
        if type(predictor) not in ESTIMATORS[-2:]:
            outside, needs = [predictor, unwrapped(model.estimator)], type(predictor).__name__
    packer = Packer(outside)
    header = {"format": FORMAT, "written_by": __version__, "needs": needs, "model": packer.pack(model)}
    header["checksum"] = _checksum(header, packer.arrays)
    tensors = {str(number): array for number, array in enumerate(packer.arrays)}
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(header, separators=(",", ":"))})


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model, with its module and certificate, to one file that holds no code and no rows.

    An estimator from another library stays outside the file: keep `model.estimator_` your own way.
    """
    content = to_bytes(model)
    with replacing(path) as file:
        file.write(content)


def _read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    path.open("rb").close()  # a missing or unreadable file gets Python's own clear error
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
    to be the one that the module and the certificate were made for.
    """
    header, arrays = _read(Path(path))
    needs = header.get("needs")
    if needs and estimator is None:
        raise ValueError(
            f"{path} wraps a {needs}, which is kept outside the file. In Python, use load(path, estimator=...)."
        )
    try:
        model = unpack(header["model"], arrays, unwrapped(estimator))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} does not describe a model that this version can build: {error!r}.") from None
    if not isinstance(model, ESTIMATORS):
        raise ValueError(f"{path} does not hold a model.")
    if not isinstance(model, ConfidentModel):
        if estimator is not None:
            raise ValueError(f"{path} holds a whole {type(model).__name__}. Leave estimator= out.")
    elif estimator is not None and not model.fingerprint_.matches(unwrapped(estimator)):
        raise ValueError(
            f"This {type(unwrapped(estimator)).__name__} is not the same estimator as the one that {path} was "
            "made for, or it has changed since. Pass the fitted model.estimator_, or fit and certify again."
        )
    elif not needs:
        model.fingerprint_ = model.fingerprint_.of(unwrapped(model.estimator_), [])  # the checksum has vouched for it
    return model
