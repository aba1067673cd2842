"""Stream estimators in the model file. river is imported only for one of them."""

from typing import Any

import numpy as np

from diffident.packing import Packer
from diffident.store.soundness import check_fields
from diffident.store.unpacking import Unpacker
from diffident.store.writing import PathLike


def is_stream(model: Any) -> bool:
    return type(model).__module__.startswith("diffident.stream.") and hasattr(model, "learn_one")


def pack_stream(model: Any, keep_rows: bool) -> bytes:
    """The tree of a stream file is a list: the estimator, then the fingerprint of the model kept outside."""
    from diffident.stream.saving import fingerprint, outside_model, take_apart

    outside = outside_model(model)
    parts = [take_apart(model, outside, keep_rows), None if outside is None else fingerprint(outside)]
    return Packer([]).to_bytes(parts, None if outside is None else str(outside))


def unpack_stream(needs: Any, tree: list[Any], tensors: dict[str, np.ndarray], estimator: Any, path: PathLike) -> Any:
    from diffident.stream.saving import fingerprint, put_together

    if needs and estimator is None:
        raise ValueError(f"{path} wraps {needs!s:.60}, which is kept outside the file. Use load(path, estimator=...).")
    if not needs and estimator is not None:
        raise ValueError(f"{path} holds a whole stream model. Leave estimator= out.")
    if needs and [fingerprint(estimator)] != tree[1:]:
        raise ValueError(
            f"This {type(estimator).__name__} is not the model that {path} was saved with, or it has learned since. "
            "Pass the wrapper's .model as it was at that moment."
        )
    try:
        model = put_together(Unpacker(tensors, {}).unpack(tree[0]), estimator, check_fields)
        if not is_stream(model):
            raise ValueError("it holds no estimator")
    except MemoryError:
        raise
    except Exception as error:  # the tree can say anything, so building it can fail in any way
        raise ValueError(f"{path} is damaged: it does not describe a stream model ({error!r:.200}).") from None
    return model
