"""What a stream module can learn with: its nets, counts, or any river estimator."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, cast

import numpy as np
from river import base, compose

from diffident.confidence.memory import INPUT_CHANNELS, NOW, Memory, recall_width
from diffident.core.stored_types import stored
from diffident.stream import evidence
from diffident.stream.calls import Direct, Held, check_alike, hold, owned
from diffident.stream.evidence import HEADER, N_META, N_TALLIES, PER_OUTPUT, EvidenceState
from diffident.stream.net import StreamNet
from diffident.stream.output_schema import MOST_CLASSES, MOST_OUTPUTS, Outcome, StreamOutputSchema
from diffident.stream.pending import FeatureCache, PendingRows
from diffident.stream.positions import FeatureIndex, check_positions
from diffident.stream.rows import Row
from diffident.stream.scaling import N_STATISTICS, cleared, grown, without_rare_values
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

type RiverModel = base.Classifier | base.Regressor | compose.Pipeline

_PRESENT_UNITS, _PAST_UNITS = 64, 16
_PRESENT_SPREAD, _PAST_SPREAD = 0.3, 0.05  # of the first weights
_predict, _learn = Direct(evidence.predict), Direct(evidence.learn)
_NO_META_FEATURES = np.full(3, np.nan).tobytes()


class Learner(Protocol):
    """`x` is the row as it was given, and `row` the same as numbered entries."""

    def predict(
        self, x: Any, row: Row, schema: StreamOutputSchema, prediction: object, scores: object, is_step: bool
    ) -> tuple[list[float], FeatureCache | None]:
        """The expected error of each output. With `is_step`, the row becomes part of the past now."""

    def learn(self, x: Any, row: Row, schema: StreamOutputSchema, cache: FeatureCache | None, outcome: Outcome) -> None:
        """`cache` is what `predict` gave for this row, however long ago."""

    def skip(self, row: Row, cache: FeatureCache | None) -> None:
        """In place of `learn`, for a row that gets no label."""
        return

    def without_rows(self, rare_codes: list[int]) -> Learner:
        """What may be saved: nothing from which one row, or a class of `rare_codes`, could be read."""
        return self

    def check(self, fresh: Self, n_errors: int, schema: StreamOutputSchema, pending: PendingRows) -> None:
        """After loading, refuse a state that could not have grown from `fresh`, or rows that it did not predict."""
        return


@stored("StreamNetLearner", "is_probability is_blind seed state features n_rows", is_stream=True)
@dataclass
class NetLearner(Learner):
    """The learners "auto" and, if it is blind to the answer and the scores, "net"."""

    is_probability: bool
    is_blind: bool
    seed: int
    state: EvidenceState
    features: FeatureIndex = field(default_factory=FeatureIndex)
    n_rows: int = 0

    def __post_init__(self) -> None:
        self._held: Held | None = None  # made on first use: `state` may come from a file, and be unchecked
        self._expected = np.zeros(len(self.state.weights))
        self._n_heads = self.state.present.head.shape[1]
        self._n_channels = min(self.features.n_positions, INPUT_CHANNELS)
        self._n_recalled = recall_width(len(self.state.memory.codes), self._n_channels)

    def _hold(self) -> Held:
        self._held = hold(self.state)
        return self._held

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_held": None}

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update(fields)
        self.state = owned(self.state)
        self.__post_init__()

    @classmethod
    def start(cls, is_probability: bool, is_blind: bool, n_lags: int, seed: int) -> NetLearner:
        statistics, tallies = np.zeros((0, N_STATISTICS)), np.zeros((0, N_TALLIES))
        present, past = StreamNet.start(_PRESENT_UNITS, seed), StreamNet.start(_PAST_UNITS, seed + 1)
        weights = evidence.first_weights(0, is_probability)
        state = EvidenceState(statistics, statistics, present, past, Memory.empty(n_lags), weights, tallies, tallies)
        learner = cls(is_probability, is_blind, seed, state)
        learner.make_room(1, StreamOutputSchema())
        return learner

    def make_room(self, n_errors: int, schema: StreamOutputSchema) -> None:
        statistics, meta_statistics, present, past, memory, weights, error_tallies, residual_tallies = self.state
        room, n_old, n_residuals = self.features.room, len(weights), len(schema.outputs)
        n_opinions = n_residuals + len(schema.codes)
        nets, n_lags = [], len(memory.codes)
        for seed, (net, n_recalled) in enumerate([(present, 0), (past, recall_width(n_lags))], self.seed):
            net = net.with_inputs(1 + N_META + n_recalled + room, _PAST_SPREAD if n_recalled else _PRESENT_SPREAD, seed)
            net = net.with_outputs(n_old, n_errors - n_old, seed)
            nets.append(net.with_outputs(net.head.shape[1], n_errors + n_opinions - net.head.shape[1], seed))
        self.state = EvidenceState(
            grown(statistics, room),
            grown(meta_statistics, 1 + n_residuals),
            nets[0],
            nets[1],
            memory,
            np.concatenate([weights, evidence.first_weights(n_errors - n_old, self.is_probability)]),
            grown(error_tallies, n_errors),
            grown(residual_tallies, n_residuals),
        )
        self.__post_init__()

    def check(self, fresh: NetLearner, n_errors: int, schema: StreamOutputSchema, pending: PendingRows) -> None:
        self.features.check()
        check_positions(schema.codes, MOST_CLASSES)
        check_positions(schema.outputs, MOST_OUTPUTS)
        fresh.features = self.features
        fresh.make_room(n_errors, schema)
        check_alike(self.state, fresh.state)
        self.state = owned(self.state)
        self.__post_init__()
        is_sound = not (schema.codes if schema.has_classes is False else schema.outputs)
        for cache in (row.cache for row in pending):
            if cache is None:
                raise ValueError("a row that waits for its label has no features")
            numbers, n_outputs = cache.numbers, len(cache.meta_features) / len(_NO_META_FEATURES)
            is_sound &= numbers.dtype == np.float32 and numbers.ndim == 1 and 1 <= numbers[0] <= n_errors
            is_sound &= len(numbers) >= HEADER + numbers[0] * PER_OUTPUT + N_META
            is_sound &= n_outputs in range(1, max(len(schema.outputs), 1) + 1)
        if not is_sound:
            raise ValueError("the rows that wait for labels do not fit the module")

    def without_rows(self, rare_codes: list[int]) -> NetLearner:
        """Without rare features and classes, and with the longest running means in place of the latest rows."""
        state = self.state
        features, positions = self.features.without_rare(state.statistics)
        opinions = len(state.weights) + np.array(rare_codes, int)
        present, past = (  # the features have a net's last inputs
            net.without_inputs(positions + len(net.first) - len(state.statistics)).without_outputs(opinions)
            for net in (state.present, state.past)
        )
        state = state._replace(
            statistics=cleared(state.statistics, positions),
            meta_statistics=without_rare_values(state.meta_statistics),
            present=present,
            past=past,
            memory=_blurred(state.memory) if self.n_rows >= MIN_ROWS_AS_TEXT else Memory.empty(len(state.memory.codes)),
        )
        return replace(self, state=state, features=features)

    def predict(
        self, x: Any, row: Row, schema: StreamOutputSchema, prediction: object, scores: object, is_step: bool
    ) -> tuple[list[float], FeatureCache]:
        if self.is_blind:
            meta_features = _NO_META_FEATURES * max(len(schema.outputs), 1)
        else:
            meta_features = schema.meta_features(prediction, scores)
        numbers = _predict.call(
            self._held or self._hold(),
            self.n_rows,
            self.features.locate(row.ids),
            row.values,
            meta_features,
            self._n_channels,
            self._n_recalled,
            self.is_probability,
            is_step,
            self._expected,
        )
        time = self.state.memory.times.item(NOW) if is_step else -1
        return self._expected.tolist(), FeatureCache(numbers, meta_features, time)

    def learn(self, x: Any, row: Row, schema: StreamOutputSchema, cache: FeatureCache | None, outcome: Outcome) -> None:
        assert cache is not None
        n_heads = len(outcome.errors) + len(schema.outputs) + len(schema.codes)
        if self.features.meet(row.ids) or n_heads != self._n_heads:
            self.make_room(len(outcome.errors), schema)
        if row.secret_ids:
            self.features.count_secrets(row.secret_ids)
        _learn.call(
            self._held or self._hold(),
            self.n_rows,
            self.features.locate(row.ids),
            row.values,
            cache.meta_features,
            cache.numbers,
            outcome.packed,
            outcome.code,
            cache.time,
            self._n_channels,
            self.is_probability,
        )
        self.n_rows += 1

    def skip(self, row: Row, cache: FeatureCache | None) -> None:
        """A row with no label still belongs to the past of the next ones."""
        if cache is not None and cache.time < 0:
            positions = self.features.locate(row.ids)
            evidence.step_in_time(self.state, self.n_rows, positions, row.values, self._n_channels)


def _blurred(memory: Memory) -> Memory:
    """Every lag and trace of a signal set to its slowest trace, which is the last of them."""
    inputs, feedback, n_past = memory.inputs.copy(), memory.feedback.copy(), memory.feedback.shape[1]
    for signals in (inputs, feedback):
        signals[:, :n_past] = signals[:, n_past - 1, None]
    return Memory(inputs, feedback, np.full_like(memory.codes, -1), memory.times)


@stored("StreamCountLearner", "is_probability decay max_inputs overall tallies secret_keys", is_stream=True)
@dataclass
class CountLearner(Learner):
    """The mean error over the earlier times that the same input was seen: n1 / n2 for failures.

    A tally is n1 and n2 for each output in turn. An input not seen gets the mean of all rows.
    """

    is_probability: bool
    decay: float  # what is left of a tally, each time that it is added to
    max_inputs: int
    overall: list[float] = field(default_factory=lambda: [0.0, 0.0])
    tallies: OrderedDict[bytes, list[float]] = field(default_factory=OrderedDict)  # least recently learned first
    secret_keys: dict[bytes, None] = field(default_factory=dict)  # of the inputs that have a secret in them

    def without_rows(self, rare_codes: list[int]) -> CountLearner:
        """Only the inputs that were seen often, since a key confirms a guess at its input."""
        too_few = sum(self.decay**visit for visit in range(MIN_ROWS_AS_TEXT - 1)) + 1e-12
        tallies = OrderedDict(
            (key, tally)
            for key, tally in self.tallies.items()
            if max(tally[1::2], default=0) > too_few and key not in self.secret_keys
        )
        return replace(self, tallies=tallies, secret_keys={})

    def predict(
        self, x: Any, row: Row, schema: StreamOutputSchema, prediction: object, scores: object, is_step: bool
    ) -> tuple[list[float], None]:
        own, expected = self.tallies.get(row.key, []), []
        for at in range(0, len(self.overall), 2):
            n1, n2 = (own if at < len(own) and own[at + 1] else self.overall)[at : at + 2]
            expected.append(n1 / n2 if n2 else 0.5 * self.is_probability)
        return expected, None

    def learn(self, x: Any, row: Row, schema: StreamOutputSchema, cache: FeatureCache | None, outcome: Outcome) -> None:
        own = self.tallies.setdefault(row.key, [])
        self.tallies.move_to_end(row.key)
        if len(self.tallies) > self.max_inputs:
            self.secret_keys.pop(self.tallies.popitem(last=False)[0], None)
        if row.secret_ids:
            self.secret_keys[row.key] = None
        for tally in (own, self.overall):
            tally += [0.0] * (2 * len(outcome.errors) - len(tally))
            for output, error in enumerate(outcome.errors):
                if error == error:
                    tally[2 * output] = self.decay * tally[2 * output] + error
                    tally[2 * output + 1] = self.decay * tally[2 * output + 1] + 1


@dataclass
class RiverLearner(Learner):
    """A clone of the user's estimator for each output. It gets `x` as it is."""

    is_probability: bool
    template: RiverModel
    estimators: list[RiverModel] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._is_classifier = isinstance(base.unwrap_estimator(self.template), base.Classifier)
        if self._is_classifier and not self.is_probability:
            raise ValueError(
                f'learner={self.template} is a classifier, so it needs error="failure". For others, use a regressor.'
            )

    def predict(
        self, x: Any, row: Row, schema: StreamOutputSchema, prediction: object, scores: object, is_step: bool
    ) -> tuple[list[float], None]:
        if self._is_classifier:
            classifiers = cast("list[base.Classifier]", self.estimators)
            expected = [(each.predict_proba_one(x) or {True: 0.5}).get(True, 0.0) for each in classifiers]
        else:
            expected = [float(each.predict_one(x) or 0.0) for each in self.estimators]
        most = 1.0 if self.is_probability else math.inf
        return [min(max(float(error), 0.0), most) for error in expected] or [0.5 * self.is_probability], None

    def learn(self, x: Any, row: Row, schema: StreamOutputSchema, cache: FeatureCache | None, outcome: Outcome) -> None:
        self.estimators += [self.template.clone() for _ in outcome.errors[len(self.estimators) :]]
        for estimator, error in zip(self.estimators, outcome.errors, strict=True):
            if error == error:
                label: Any = bool(error) if self._is_classifier else error
                estimator.learn_one(x, label)
