"""The confidence module, a row at a time."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from river import base

from diffident.confidence.measures import Measure
from diffident.confidence.memory import check_lags
from diffident.core.arguments import check_choice, is_count
from diffident.core.stored_types import stored
from diffident.stream.classifier import check_seed
from diffident.stream.learners import CountLearner, Learner, NetLearner, RiverLearner, RiverModel
from diffident.stream.output_schema import StreamOutputSchema, has_label, plain, plain_scores
from diffident.stream.pending import PendingRow, PendingRows
from diffident.stream.rows import Row, RowReader
from diffident.stream.threshold import AdaptiveThreshold

AS_ASKED = ...  # None will not do: it is what a river model answers before it has learned


@stored(
    "StreamConfidenceModule",
    "error per_output tolerance learner memory clock max_error forgetting max_inputs max_waiting seed",
    state="n_rows threshold output_schema=_schema pending=_pending learner_state=_learner is_bounded=_is_bounded",
    unsaved="reader _measure",
    is_stream=True,
)
class ConfidenceModule(base.Estimator):
    """Predicts the error of each of a predictor's answers, and learns from each label that comes.

    Parameters
    ----------
    error, per_output, tolerance : as in `diffident.ConfidenceModule`
        Several outputs come as dicts or lists. A function is given one row.
    learner : "auto", "counts", "net", or a river estimator
        "auto" weighs the answer, the scores and second opinions. The others see only `x`.
    memory : how many past inputs, errors and labels "auto" and "net" keep, beside a recurrent state; 0 for neither
    clock : "auto", "predict" or "learn"
        Which call makes a row part of the past. "auto" is "learn" until labels come late or stop.
    max_error : float, optional
        The long-run error at which `accept_one` holds the accepted rows.
    forgetting : with "counts", the share of an input's counts that is dropped each time it is seen again
    max_inputs : with "counts", how many inputs are kept; the one unseen for longest gives way
    max_waiting : how many rows may wait for their labels; the oldest gives way
    seed : for the nets' first weights. None draws one.

    Attributes
    ----------
    threshold : the `AdaptiveThreshold`, if there is a `max_error`
    n_rows : labelled rows learned from
    """

    def __init__(
        self,
        *,
        error: str | Callable[[Any, Any], object] = "failure",
        per_output: bool = False,
        tolerance: float = 0.0,
        learner: str | RiverModel = "auto",
        memory: int = 12,
        clock: str = "auto",
        max_error: float | None = None,
        forgetting: float = 0.0,
        max_inputs: int = 50_000,
        max_waiting: int = 10_000,
        seed: int | None = 0,
    ) -> None:
        self.error, self.per_output, self.tolerance, self.learner = error, per_output, tolerance, learner
        self.memory, self.clock, self.max_error, self.forgetting = memory, clock, max_error, forgetting
        self.max_inputs, self.max_waiting, self.seed = max_inputs, max_waiting, seed
        self._measure = Measure(error, bool(per_output), tolerance)
        self._check_parameters()
        self.threshold = None if max_error is None else AdaptiveThreshold(max_error)
        self.n_rows = 0
        self._schema, self._pending = StreamOutputSchema(n_unlike=0), PendingRows(max_waiting)
        self._learner, self.reader = self._first_learner(), RowReader()
        self._is_bounded = True  # whether no error so far was above 1

    def _check_parameters(self) -> None:
        check_lags("memory", self.memory)
        check_choice("clock", self.clock, ("auto", "predict", "learn"))
        check_seed(self.seed)
        for name in ("max_inputs", "max_waiting"):
            if not is_count(getattr(self, name)):
                raise ValueError(f"{name}={getattr(self, name)!r} is not a whole number, 1 or more.")
        if not (isinstance(self.forgetting, int | float) and 0 <= self.forgetting <= 1):
            raise ValueError(f"forgetting={self.forgetting!r} is not from 0 to 1. For about 100 rows, pass 0.01.")
        if self.forgetting and self.learner != "counts":
            raise ValueError('forgetting is for learner="counts". The nets follow drift by themselves.')
        if self.max_error is not None and self.per_output:
            raise ValueError("max_error covers whole rows. Use per_output=False.")
        if self.max_error is not None and self.error != "failure" and not callable(self.error):
            raise ValueError(
                f"The mean {self.error} error has no upper bound, so it cannot be held at a level. Give a tolerance: "
                "max_error is then the share of accepted predictions that may miss by more."
            )

    def _first_learner(self) -> Learner:
        is_probability = self.error == "failure"
        if isinstance(self.learner, base.Estimator):
            return RiverLearner(is_probability, self.learner)
        check_choice("learner", self.learner, ("auto", "counts", "net"))
        if self.learner == "counts":
            return CountLearner(is_probability, 1.0 - self.forgetting, self.max_inputs)
        seed = secrets.randbits(32) if self.seed is None else int(self.seed)
        return NetLearner.start(is_probability, self.learner == "net", self.memory, seed)

    def resume(self, state: dict[str, object]) -> None:
        """For `diffident.load`: take on a saved state, if it is one that these parameters could have led to."""
        fresh = self._learner
        vars(self).update(state)
        if not all(pending.expected for pending in self._pending) or self._pending.max_rows != self.max_waiting:
            raise ValueError("the rows that wait for labels do not fit the module")
        n_errors = max(len(self._schema.outputs), 1) if self.per_output else 1
        self._learner.check(fresh, n_errors, self._schema, self._pending)

    def state_without_rows(self) -> dict[str, object]:
        """For `diffident.save`: the parts that change when recent and waiting rows, and all that is rare, go."""
        schema, rare_codes = self._schema.without_rare()
        return {
            "_schema": schema,
            "_pending": replace(self._pending, latest=None, rows=OrderedDict()),
            "_learner": self._learner.without_rows(rare_codes),
        }

    def _unit_test_skips(self) -> set[str]:
        return {"check_learn_one_constant"}  # it gives a label with no prediction to judge

    @property
    def n_waiting(self) -> int:
        """Rows asked about whose labels have not come."""
        return len(self._pending)

    def predict_one(self, x: Any, prediction: Any = None, scores: Any = None, *, row_id: Hashable = None) -> Any:
        """The expected error of the answer; for "failure", the probability that it is wrong.

        `scores` is optional, and higher is surer: a number, or a dict from class to score. With `per_output`, the
        result is a dict or a list, as the labels are. `row_id` tells apart equal rows that wait for their labels.
        """
        pending = self.predict_row(x, self.reader.read(x), prediction, scores, row_id)
        return self.shaped(pending) if self.per_output else pending.expected[0]

    def accept_one(self, x: Any, prediction: Any = None, scores: Any = None, *, row_id: Hashable = None) -> bool:
        """Whether to act on the answer, so that the accepted rows' error is at most `max_error` in the long run."""
        self.require_threshold()
        return self.predict_row(x, self.reader.read(x), prediction, scores, row_id).is_accepted

    def learn_one(
        self, x: Any, y: Any, prediction: Any = AS_ASKED, scores: Any = None, *, row_id: Hashable = None
    ) -> None:
        """Learn from the label `y` and the prediction made at the time. None or NaN says that no label will come.

        `prediction` may be left out if it was given when the row was asked about.
        """
        self.learn_row(x, self.reader.read(x), y, prediction, scores, row_id)

    def require_threshold(self) -> None:
        if self.threshold is None:
            raise ValueError("accept_one needs a level to hold. To allow 5% errors, construct with max_error=0.05.")

    def shaped(self, pending: PendingRow) -> float | list[float] | dict[Hashable, float]:
        expected = pending.expected
        if not self.per_output:
            return expected[0]
        if self._schema.has_classes is None:  # no label has shown the outputs yet
            if isinstance(pending.prediction, dict):
                return dict.fromkeys(pending.prediction, expected[0])
            return expected * len(pending.prediction) if isinstance(pending.prediction, list) else expected
        if not self._schema.is_keyed:
            return list(expected)
        by_name = dict(zip(self._schema.outputs, expected, strict=True))
        others = pending.prediction if isinstance(pending.prediction, dict) else ()
        return by_name | {name: max(expected) for name in others if name not in by_name}

    def current(self, row: Row, row_id: Hashable) -> PendingRow | None:
        """The row last asked about, if this is it again and no label has come since."""
        latest = self._pending.latest
        return latest if latest is not None and latest.key == _key(row, row_id) else None

    def is_waiting(self, row: Row, row_id: Hashable) -> bool:
        return self._pending.find(_key(row, row_id), None, True)[0] is not None

    def predict_row(self, x: Any, row: Row, prediction: object, scores: object, row_id: Hashable) -> PendingRow:
        """`predict_one` for the wrappers."""
        prediction, scores = plain(prediction), scores.copy() if type(scores) is dict else plain_scores(scores)
        key, pending_rows = _key(row, row_id), self._pending
        latest = pending_rows.latest
        if latest is not None:
            if latest.key == key and latest.prediction == prediction and latest.scores == scores:
                return latest
            latest.scores = None  # only needed to know the row again, and they can be large
        is_step = pending_rows.is_behind if self.clock == "auto" else self.clock == "predict"
        pending = self._predict(x, row, key, prediction, scores, is_step)
        pending_rows.add(pending)
        return pending

    def _predict(
        self, x: Any, row: Row, key: Hashable, prediction: object, scores: object, is_step: bool
    ) -> PendingRow:
        expected, cache = self._learner.predict(x, row, self._schema, prediction, scores, is_step)
        if self._is_bounded and callable(self.error):
            expected = [min(error, 1.0) for error in expected]
        is_accepted = self.threshold is not None and self.threshold.accepts(expected[0])
        return PendingRow(key, prediction, scores, expected, cache, is_accepted)

    def learn_row(self, x: Any, row: Row, y: object, prediction: object, scores: object, row_id: Hashable) -> None:
        """`learn_one` for the wrappers."""
        y, key, is_as_asked = plain(y), _key(row, row_id), prediction is AS_ASKED
        prediction, is_labelled = None if is_as_asked else plain(prediction), has_label(y)
        found, serial = self._pending.find(key, prediction, is_as_asked or row_id is not None)
        if is_as_asked and found is not None:
            prediction = found.prediction
        elif is_as_asked and is_labelled:
            raise ValueError("prediction= is needed: pass the answer that the predictor gave for this row at the time.")
        pending = found or self._predict(
            x, row, key, prediction, scores if type(scores) is dict else plain_scores(scores), False
        )
        outcome = self._schema.judge(self._measure, y, prediction, self.threshold is not None) if is_labelled else None
        if outcome is None:
            self._learner.skip(row, pending.cache)
        else:
            if self.threshold is not None:
                self.threshold.update(pending.expected[0], outcome.errors[0], pending.is_accepted)
            self._learner.learn(x, row, self._schema, pending.cache, outcome)
            self._is_bounded = self._is_bounded and (self.error == "failure" or not max(outcome.errors) > 1)
            self.n_rows += 1
        self._pending.close(found, serial)


def _key(row: Row, row_id: Hashable) -> Hashable:
    return row.key if row_id is None else (row_id,)
