"""Stream estimators in the model file. river is imported only for one of them."""

from typing import Any

import numpy as np

from diffident.store.packing import Packer, Unpacker
from diffident.store.writing import PathLike


def is_stream(model: Any) -> bool:
    return type(model).__module__.startswith("diffident.stream.") and hasattr(model, "learn_one")


def pack_stream(model: Any) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Entries for the header, and the arrays."""
    from diffident.stream.saving import fingerprint, outside_model, take_apart

    outside, packer = outside_model(model), Packer([])
    entries = {"stream": packer.pack(take_apart(model, outside)), "needs": None}
    if outside is not None:
        entries |= {"needs": str(outside), "fingerprint": fingerprint(outside)}
    return entries, packer.arrays


def unpack_stream(header: dict[str, Any], arrays: list[np.ndarray], estimator: Any, path: PathLike) -> Any:
    from diffident.stream.saving import fingerprint, put_together

    needs = header.get("needs")
    if needs and estimator is None:
        raise ValueError(f"{path} wraps {needs!s:.60}, which is kept outside the file. Use load(path, estimator=...).")
    if not needs and estimator is not None:
        raise ValueError(f"{path} holds a whole stream model. Leave estimator= out.")
    if needs and fingerprint(estimator) != header.get("fingerprint"):
        raise ValueError(
            f"This {type(estimator).__name__} is not the model that {path} was saved with, or it has learned since. "
            "Pass the wrapper's .model as it was at that moment."
        )
    try:
        model = put_together(Unpacker(arrays, {}).unpack(header["stream"]), estimator)
        if not is_stream(model):
            raise ValueError("it holds no estimator")
    except MemoryError:
        raise
    except Exception as error:  # the tree can say anything, so building it can fail in any way
        raise ValueError(f"{path} is damaged: it does not describe a stream model ({error!r:.200}).") from None
    return model
