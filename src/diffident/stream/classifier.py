"""The differential classifier, a row at a time."""

import math
import secrets
from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from diffident.core.arguments import check_choice, is_count
from diffident.core.stored_types import stored
from diffident.stream.answers import has_label
from diffident.stream.calls import Direct, Held, check_alike, check_positions, hold, owned
from diffident.stream.discriminants import PROBABILITY, State, discriminate, learn
from diffident.stream.drift_schedule import DriftSchedule
from diffident.stream.gaussians import Gaussians
from diffident.stream.net import Net
from diffident.stream.rows import Row, read_row
from diffident.stream.scaling import N_STATISTICS, Features, cleared, grown
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

MOST_CLASSES, MOST_UNITS = 2000, 4096
_discriminate, _learn = Direct(discriminate), Direct(learn)


def check_seed(seed: object) -> None:
    if seed is not None and not is_count(seed, 0):
        raise ValueError(f"seed={seed!r} is neither None nor a whole number, 0 or more.")


@stored(
    "StreamDifferentialClassifier",
    "seed size objective",
    state="n_rows schedule=_course drawn_seed=_seed classes=_classes features=_features state=_state",
    unsaved="_held _latest",
    is_stream=True,
)
class DifferentialClassifier(base.Classifier):
    """A small classifier that learns each row once, on a smooth count of its errors.

    It takes numbers, categories, dates, text and missing values as they are. Classes and features may appear at
    any time, and scales are learned as rows come. It keeps no rows.

    Parameters
    ----------
    seed : for the net's first weights
    size : hidden units
    objective : "cfm", which moves from cross-entropy towards the count of errors, or "cross_entropy"
    """

    def __init__(self, seed: int | None = None, *, size: int = 64, objective: str = "cfm") -> None:
        check_seed(seed)
        check_choice("objective", objective, ("cfm", "cross_entropy"))
        if not is_count(size, 2) or size > MOST_UNITS:
            raise ValueError(f"size={size!r} is not a number of hidden units from 2 to {MOST_UNITS:,}.")
        self.seed, self.size, self.objective = seed, size, objective
        self.n_rows, self._course = 0, DriftSchedule()
        self._seed = secrets.randbits(32) if seed is None else int(seed)
        self._classes: dict[Hashable, int] = {}
        self._features = Features()
        linear, mix = np.zeros((0, 0), np.float32), np.array([[0.3, 0.3, 0.4, 1.0], [1.0, 1.0, 1.0, 1.0]])
        net = Net.start(size, self._seed)
        self._state = State(np.zeros((0, N_STATISTICS)), linear, linear, net, Gaussians.empty(), mix)
        self._latest: tuple[bytes, np.ndarray, int] | None = None  # saves `learn_one` from repeating the prediction
        self._held: Held | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=owned(state["_state"]), _held=None, _latest=None)

    def resume(self, state: dict[str, Any]) -> None:
        """For `diffident.load`: take on a saved state, if it is one that these parameters could have led to."""
        check_positions(state["_classes"], MOST_CLASSES)
        state["_features"].check()
        self._classes, self._features = state["_classes"], state["_features"]
        if self._classes:
            self._make_room()
        check_alike(state["_state"], self._state)
        self.__setstate__(state)

    def state_without_rows(self) -> dict[str, Any]:
        """For `diffident.save`: the parts that change when rare features and classes are forgotten.

        All that a class of one row has learned is that row, in its prototype and in its weights.
        """
        statistics, linear, squares, net, gaussians, mix = self._state
        features, lines = self._features.without_rare(statistics)
        codes = np.flatnonzero(gaussians.rows_per_class < MIN_ROWS_AS_TEXT)
        linear, net = cleared(linear, 1 + lines), net.without_lines(1 + lines).without_outputs(codes)
        linear[:, codes] = 0
        statistics, squares = cleared(statistics, lines), cleared(squares, 1 + lines)
        state = State(statistics, linear, squares, net, gaussians.without_classes(codes), mix)
        return {"_features": features, "_state": state}

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def classes(self) -> list[Hashable]:
        """In the order in which they appeared."""
        return list(self._classes)

    def _discriminate(self, row: Row) -> tuple[bytes, np.ndarray, int]:
        latest = self._latest
        if latest is None or latest[0] != row.key:
            found = np.empty((5, len(self._classes)), np.float32)
            lines = self._features.locate(row.ids)
            self._held = self._held or hold(self._state)
            best = _discriminate.call(self._held, self.n_rows, lines, row.values, found)
            latest = self._latest = row.key, found, best
        return latest

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Any, float]:
        """Calibrated probabilities of the classes seen so far."""
        row = read_row(x)
        shares = self._discriminate(row)[1][PROBABILITY].tolist() if self._classes else []
        total = sum(shares)  # they were rounded to float32
        return {label: share / total for label, share in zip(self._classes, shares, strict=True)}

    def predict_one(self, x: Any, **kwargs: Any) -> Any:
        row = read_row(x)
        return self.classes[self._discriminate(row)[2]] if self._classes else None

    def learn_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        """Learn from a row of weight `w`. A row with no label is passed over."""
        row = read_row(x)
        if not 0 <= w < math.inf:
            raise ValueError(f"w={w!r} is not a weight: a finite number, 0 or more.")
        try:
            code = self._classes.get(y)
        except TypeError:
            raise ValueError(f"y is a {type(y).__name__}. A label is one value, such as a string.") from None
        if not w or (code is None and not has_label(y)):
            return
        is_new = code is None
        if code is None:
            self._check_new_class(y)
            code = self._classes[y.item() if isinstance(y, np.generic) else y] = len(self._classes)
        if self._features.meet(row.ids) or is_new:
            self._make_room()
        if row.secret_ids:
            self._features.count_secrets(row.secret_ids)
        (_, found, best), self._latest, course = self._discriminate(row), None, self._course
        is_drifting, q = course.advance(best != code), course.exponent if self.objective == "cfm" else 0.0
        lines = self._features.locate(row.ids)
        _learn.call(self._held, self.n_rows, lines, row.values, found, code, float(w), q, course.age, is_drifting)
        self.n_rows += 1

    def _check_new_class(self, y: Any) -> None:
        if len(self._classes) >= MOST_CLASSES:
            raise ValueError(
                f"y={y!r} would be class number {MOST_CLASSES + 1:,}, which is past the limit. "
                "If the labels are amounts, use a regressor."
            )

    def _make_room(self) -> None:
        statistics, linear, squares, net, gaussians, mix = self._state
        n_classes, n_lines, room = len(self._classes), self._features.n_lines, self._features.room
        net = net.with_lines(1 + room, 1.5 / math.sqrt(max(n_lines, 4)), self._seed)
        net = net.with_outputs(net.head.shape[1], n_classes - net.head.shape[1], self._seed)
        linear, squares = grown(linear, 1 + room, n_classes), grown(squares, 1 + room, 1)
        self._state = State(grown(statistics, room), linear, squares, net, gaussians.resized(n_classes, n_lines), mix)
        self._latest = self._held = None

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn the rows of a data frame in order, just as `learn_one` would."""
        frame = nw.from_native(X, eager_only=True)
        labels = y.to_pylist() if hasattr(y, "to_pylist") else list(y)
        weights = [w] * len(frame) if np.ndim(w) == 0 else list(w)
        if not len(frame) == len(labels) == len(weights):
            raise ValueError(f"X has {len(frame)} rows, y has {len(labels)} and w has {len(weights)}; they must match.")
        if not all(0 <= weight < math.inf for weight in weights):
            raise ValueError("w must be finite and not negative in every row.")
        for x, label, weight in zip(frame.iter_rows(named=True), labels, weights, strict=True):
            self.learn_one(x, label, weight)

    def predict_many(self, X: Any) -> Any:
        """A series of the same library as `X`."""
        frame = nw.from_native(X, eager_only=True)
        answers = [self.predict_one(x) for x in frame.iter_rows(named=True)]
        return _like(nw.new_series("prediction", answers, backend=frame.implementation).to_native(), frame)

    def predict_proba_many(self, X: Any) -> Any:
        """A frame with a column per class. Outside pandas, columns are named by the classes' text."""
        frame = nw.from_native(X, eager_only=True)
        rows = [list(self.predict_proba_one(x).values()) for x in frame.iter_rows(named=True)]
        names: Any = self.classes if frame.implementation.is_pandas_like() else map(str, self._classes)
        columns = dict(zip(names, np.reshape(rows, (len(rows), len(self._classes))).T, strict=True))
        return _like(nw.from_dict(columns, backend=frame.implementation).to_native(), frame)


def _like(result: Any, frame: Any) -> Any:
    if (index := nw.maybe_get_index(frame)) is not None and len(result) == len(index):
        result.index = index
    return result
