"""Stream estimators in the model file. The tree is a list: the estimator, then the digest of the model kept outside."""

from typing import NoReturn, Protocol, runtime_checkable

import numpy as np

from diffident.core.packing import Packer
from diffident.core.stored_types import StoredType, stored_type_of
from diffident.core.writing import PathLike
from diffident.persist.unpacking import Unpacker


def is_stream(model: object) -> bool:
    return (declared := stored_type_of(model)) is not None and declared.is_stream and declared.is_estimator


@runtime_checkable
class _HoldsRows(Protocol):
    def state_without_rows(self) -> dict[str, object]: ...


class _StreamPacker(Packer):
    def __init__(self, outside: object, keep_rows: bool) -> None:
        super().__init__([] if outside is None else [(None, outside)])
        self.keep_rows = keep_rows

    def _fields(self, part: object, declared: StoredType) -> dict[str, object]:
        fields = declared.fields_of(part)
        if not self.keep_rows and isinstance(part, _HoldsRows):
            names = {attribute: name for name, attribute in declared.state.items()}
            fields |= {names[attribute]: item for attribute, item in part.state_without_rows().items()}
        return fields

    def _stand_in(self, value: object) -> NoReturn:
        """A stream goes on learning, so its labels, ids and functions have to come back as they were."""
        raise ValueError(
            f"This stream model holds a {type(value).__name__}, which cannot be saved without code. Use pickle."
        )


def _digest(model: object) -> str:
    from diffident.models.fingerprint import Fingerprint

    return Fingerprint.of(model, []).digest


def pack_stream(model: object, keep_rows: bool) -> bytes:
    wrapped = getattr(model, "model", None)
    if wrapped is None or is_stream(wrapped):
        return _StreamPacker(None, keep_rows).to_bytes([model, None])
    return _StreamPacker(wrapped, keep_rows).to_bytes([model, _digest(wrapped)], str(wrapped))


def unpack_stream(
    needs: object, tree: list[object], tensors: dict[str, np.ndarray], estimator: object, path: PathLike
) -> object:
    if needs and estimator is None:
        raise ValueError(f"{path} wraps {needs!s:.60}, which is kept outside the file. Use load(path, estimator=...).")
    if not needs and estimator is not None:
        raise ValueError(f"{path} holds a whole stream model. Leave estimator= out.")
    if needs and [_digest(estimator)] != tree[1:]:
        raise ValueError(
            f"This {type(estimator).__name__} is not the model that {path} was saved with, or it has learned since. "
            "Pass the wrapper's .model as it was at that moment."
        )
    try:
        model = Unpacker(tensors, {None: estimator} if needs else {}).unpack(tree[0])
        if not is_stream(model):
            raise ValueError("it holds no estimator")
    except MemoryError, ImportError:
        raise
    except Exception as error:  # the tree can say anything, so building it can fail in any way
        raise ValueError(f"{path} is damaged: it does not describe a stream model ({error!r:.200}).") from None
    return model
