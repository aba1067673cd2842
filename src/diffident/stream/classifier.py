"""The differential classifier, a row at a time."""

import math
import secrets
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from diffident.core.arguments import check_choice, is_count
from diffident.core.stored_types import stored
from diffident.differential.schedule import count_exponent
from diffident.stream.calls import Direct, Held, check_alike, hold, owned
from diffident.stream.discriminants import PROBABILITY, DiscriminantState, discriminate, learn
from diffident.stream.gaussians import Gaussians
from diffident.stream.net import StreamNet
from diffident.stream.output_schema import has_label
from diffident.stream.positions import FeatureIndex, check_positions
from diffident.stream.rows import Row, RowReader
from diffident.stream.scaling import N_STATISTICS, cleared, grown
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

MOST_CLASSES, MOST_UNITS = 2000, 4096
_HALF_WAY = 10_000  # rows until the objective has moved half as far towards the count as it ever will
_FAST, _SLOW = 1 / 30, 1 / 1000
_SURE_ENOUGH = 4.0  # standard errors
_discriminate, _learn = Direct(discriminate), Direct(learn)


def check_seed(seed: object) -> None:
    if seed is not None and not is_count(seed, 0):
        raise ValueError(f"seed={seed!r} is neither None nor a whole number, 0 or more.")


@stored("DriftSchedule", "age recent_error usual_error n_rows", is_stream=True)
@dataclass(slots=True)
class DriftSchedule:
    """How far the objective has moved towards the count of errors. A rise in errors sends it back.

    Near the count, a row far on the wrong side has almost no gradient, and after drift all rows are such.
    """

    age: float = 0.0
    recent_error: float = 1.0
    usual_error: float = 1.0
    n_rows: int = 0

    def advance(self, is_wrong: bool) -> bool:
        """Count a row. Return whether errors are clearly above their usual rate."""
        self.n_rows += 1
        self.recent_error += max(_FAST, 1 / self.n_rows) * (is_wrong - self.recent_error)
        usual = self.usual_error = self.usual_error + max(_SLOW, 1 / self.n_rows) * (is_wrong - self.usual_error)
        is_drifting = self.recent_error > usual + 0.1 + _SURE_ENOUGH * math.sqrt(usual * (1 - usual) * _FAST / 2)
        self.age = 0.9 * self.age if is_drifting else self.age + 1
        return is_drifting

    @property
    def exponent(self) -> float:
        return float(count_exponent(0.8 * self.age / (self.age + _HALF_WAY)))


@stored(
    "StreamDifferentialClassifier",
    "seed size objective",
    state="n_rows schedule=_schedule drawn_seed=_seed classes=_classes features=_features state=_state",
    unsaved="reader _held _latest",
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
        self.n_rows, self._schedule = 0, DriftSchedule()
        self._seed = secrets.randbits(32) if seed is None else int(seed)
        self._classes: dict[Hashable, int] = {}
        self._features = FeatureIndex()
        linear, mix = np.zeros((0, 0), np.float32), np.array([[0.3, 0.3, 0.4, 1.0], [1.0, 1.0, 1.0, 1.0]])
        net = StreamNet.start(size, self._seed)
        self._state = DiscriminantState(np.zeros((0, N_STATISTICS)), linear, linear, net, Gaussians.empty(), mix)
        self._latest: tuple[bytes, np.ndarray, int] | None = None  # saves `learn_one` from repeating the prediction
        self._held: Held | None = None
        self.reader = RowReader()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_held": None, "_latest": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._state = owned(self._state)

    def resume(self, state: dict[str, object]) -> None:
        """For `diffident.load`: take on a saved state, if it is one that these parameters could have led to."""
        fresh = self._state
        vars(self).update(state)
        check_positions(self._classes, MOST_CLASSES)
        self._features.check()
        saved, self._state = self._state, fresh
        if self._classes:
            self._make_room()
        check_alike(saved, self._state)
        self._state = owned(saved)

    def state_without_rows(self) -> dict[str, object]:
        """For `diffident.save`: the parts that change when rare features and classes are forgotten.

        All that a class of one row has learned is that row, in its prototype and in its weights.
        """
        statistics, linear, squares, net, gaussians, mix = self._state
        features, positions = self._features.without_rare(statistics)
        codes = np.flatnonzero(gaussians.rows_per_class < MIN_ROWS_AS_TEXT)
        linear, net = cleared(linear, 1 + positions), net.without_inputs(1 + positions).without_outputs(codes)
        linear[:, codes] = 0
        statistics, squares = cleared(statistics, positions), cleared(squares, 1 + positions)
        state = DiscriminantState(statistics, linear, squares, net, gaussians.without_classes(codes), mix)
        return {"_features": features, "_state": state}

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def classes(self) -> list[Hashable]:
        """In the order in which they appeared."""
        return list(self._classes)

    def _hold(self) -> Held:
        self._held = hold(self._state)
        return self._held

    def _discriminate(self, row: Row) -> tuple[bytes, np.ndarray, int]:
        latest = self._latest
        if latest is None or latest[0] != row.key:
            found = np.empty((5, len(self._classes)), np.float32)
            positions = self._features.locate(row.ids)
            best = _discriminate.call(self._held or self._hold(), self.n_rows, positions, row.values, found)
            latest = self._latest = row.key, found, best
        return latest

    def predict_proba_one(self, x: Any, **kwargs: object) -> dict[Any, float]:
        """Calibrated probabilities of the classes seen so far."""
        row = self.reader.read(x)
        shares = self._discriminate(row)[1][PROBABILITY].tolist() if self._classes else []
        total = sum(shares)  # they were rounded to float32
        return {label: share / total for label, share in zip(self._classes, shares, strict=True)}

    def predict_one(self, x: Any, **kwargs: object) -> Any:
        row = self.reader.read(x)
        return self.classes[self._discriminate(row)[2]] if self._classes else None

    def learn_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        """Learn from a row of weight `w`. A row with no label is passed over."""
        row = self.reader.read(x)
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
        (_, found, best), self._latest, schedule = self._discriminate(row), None, self._schedule
        is_drifting, q = schedule.advance(best != code), schedule.exponent if self.objective == "cfm" else 0.0
        positions = self._features.locate(row.ids)
        _learn.call(
            self._held or self._hold(),
            self.n_rows,
            positions,
            row.values,
            found,
            code,
            float(w),
            q,
            schedule.age,
            is_drifting,
        )
        self.n_rows += 1

    def _check_new_class(self, y: Any) -> None:
        if len(self._classes) >= MOST_CLASSES:
            raise ValueError(
                f"y={y!r} would be class number {MOST_CLASSES + 1:,}, which is past the limit. "
                "If the labels are amounts, use a regressor."
            )

    def _make_room(self) -> None:
        statistics, linear, squares, net, gaussians, mix = self._state
        n_classes, n_positions, room = len(self._classes), self._features.n_positions, self._features.room
        net = net.with_inputs(1 + room, 1.5 / math.sqrt(max(n_positions, 4)), self._seed)
        net = net.with_outputs(net.head.shape[1], n_classes - net.head.shape[1], self._seed)
        linear, squares = grown(linear, 1 + room, n_classes), grown(squares, 1 + room, 1)
        self._state = DiscriminantState(
            grown(statistics, room), linear, squares, net, gaussians.resized(n_classes, n_positions), mix
        )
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
        names: list[Any] = self.classes if frame.implementation.is_pandas_like() else list(map(str, self._classes))
        columns = dict(zip(names, np.reshape(rows, (len(rows), len(self._classes))).T, strict=True))
        return _like(nw.from_dict(columns, backend=frame.implementation).to_native(), frame)


def _like(result: Any, frame: nw.DataFrame[Any]) -> Any:
    if (index := nw.maybe_get_index(frame)) is not None and len(result) == len(index):
        result.index = index
    return result
