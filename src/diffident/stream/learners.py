"""What a stream module can learn with: its nets, counts, or any river estimator."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from river import base

from diffident.confidence.memory import INPUT_CHANNELS, NOW, Memory, recall_width
from diffident.core.stored_types import stored
from diffident.stream import evidence
from diffident.stream.answers import MOST_CLASSES, MOST_OUTPUTS, Outcome, StreamOutputSchema
from diffident.stream.calls import Direct, Held, check_alike, check_positions, hold, owned
from diffident.stream.evidence import HEADER, N_TALLIES, N_TOLD, PER_OUTPUT, State
from diffident.stream.net import Net
from diffident.stream.rows import Row
from diffident.stream.scaling import N_STATISTICS, Features, cleared, grown, without_rare_values
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

_PRESENT_UNITS, _PAST_UNITS = 64, 16
_PRESENT_SPREAD, _PAST_SPREAD = 0.3, 0.05  # of the first weights
_assess, _learn = Direct(evidence.assess), Direct(evidence.learn)
_NOTHING_SAID = np.full(3, np.nan).tobytes()


@stored("FeatureCache", "numbers output=said time", is_stream=True)
@dataclass(slots=True)
class FeatureCache:
    """What a learner wants back with the row's label."""

    numbers: np.ndarray
    said: bytes
    time: int  # that which the row made, or -1 if it has not taken its step


@stored("StreamNetLearner", "is_probability is_blind seed state features n_rows", is_stream=True)
@dataclass
class Nets:
    """The learners "auto" and, if it is blind to the answer and the scores, "net"."""

    is_probability: bool
    is_blind: bool
    seed: int
    state: State
    features: Features = field(default_factory=Features)
    n_rows: int = 0

    def __post_init__(self) -> None:
        self._held: Held | None = None  # made on first use: `state` may come from a file, and be unchecked
        self._expected = np.zeros(len(self.state.weights))
        self._n_heads = self.state.present.head.shape[1]
        self._n_channels = min(self.features.n_lines, INPUT_CHANNELS)
        self._n_recalled = recall_width(len(self.state.memory.codes), self._n_channels)

    def _hold(self) -> Held:
        self._held = hold(self.state)
        return self._held

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, state=owned(fields["state"]))
        self.__post_init__()

    @classmethod
    def start(cls, is_probability: bool, is_blind: bool, n_lags: int, seed: int) -> Nets:
        statistics, tallies = np.zeros((0, N_STATISTICS)), np.zeros((0, N_TALLIES))
        present, past = Net.start(_PRESENT_UNITS, seed), Net.start(_PAST_UNITS, seed + 1)
        weights = evidence.first_weights(0, is_probability)
        state = State(statistics, statistics, present, past, Memory.empty(n_lags), weights, tallies, tallies)
        nets = cls(is_probability, is_blind, seed, state)
        nets.make_room(1, StreamOutputSchema())
        return nets

    def make_room(self, n_errors: int, answers: StreamOutputSchema) -> None:
        statistics, said_statistics, present, past, memory, weights, error_tallies, residual_tallies = self.state
        room, n_old, n_residuals = self.features.room, len(weights), len(answers.outputs)
        n_opinions = n_residuals + len(answers.codes)
        nets, n_lags = [], len(memory.codes)
        for seed, (net, n_recalled) in enumerate([(present, 0), (past, recall_width(n_lags))], self.seed):
            net = net.with_lines(1 + N_TOLD + n_recalled + room, _PAST_SPREAD if n_recalled else _PRESENT_SPREAD, seed)
            net = net.with_outputs(n_old, n_errors - n_old, seed)
            nets.append(net.with_outputs(net.head.shape[1], n_errors + n_opinions - net.head.shape[1], seed))
        self.state = State(
            grown(statistics, room),
            grown(said_statistics, 1 + n_residuals),
            nets[0],
            nets[1],
            memory,
            np.concatenate([weights, evidence.first_weights(n_errors - n_old, self.is_probability)]),
            grown(error_tallies, n_errors),
            grown(residual_tallies, n_residuals),
        )
        self.__post_init__()

    def check(self, fresh: Nets, n_errors: int, answers: StreamOutputSchema, notes: list[FeatureCache]) -> None:
        """Refuse a state that could not have grown from `fresh`, or notes that it could not have written."""
        self.features.check()
        check_positions(answers.codes, MOST_CLASSES)
        check_positions(answers.outputs, MOST_OUTPUTS)
        fresh.features = self.features
        fresh.make_room(n_errors, answers)
        check_alike(self.state, fresh.state)
        self.state = owned(self.state)
        self.__post_init__()
        is_sound = not (answers.codes if answers.has_classes is False else answers.outputs)
        for note in notes:
            numbers, n_said = note.numbers, len(note.said) / len(_NOTHING_SAID)
            is_sound &= numbers.dtype == np.float32 and numbers.ndim == 1 and 1 <= numbers[0] <= n_errors
            is_sound &= len(numbers) >= HEADER + numbers[0] * PER_OUTPUT + N_TOLD
            is_sound &= type(note.said) is bytes and n_said in range(1, max(len(answers.outputs), 1) + 1)
        if not is_sound:
            raise ValueError("the rows that wait for labels do not fit the module")

    def without_rows(self, rare_codes: list[int]) -> Nets:
        """Without rare features and classes, and with the longest running means in place of the latest rows."""
        state = self.state
        features, lines = self.features.without_rare(state.statistics)
        opinions = len(state.weights) + np.array(rare_codes, int)
        present, past = (  # the features have a net's last lines
            net.without_lines(lines + len(net.first) - len(state.statistics)).without_outputs(opinions)
            for net in (state.present, state.past)
        )
        state = state._replace(
            statistics=cleared(state.statistics, lines),
            said_statistics=without_rare_values(state.said_statistics),
            present=present,
            past=past,
            memory=_blurred(state.memory) if self.n_rows >= MIN_ROWS_AS_TEXT else Memory.empty(len(state.memory.codes)),
        )
        return replace(self, state=state, features=features)

    def assess(
        self, x: Any, row: Row, answers: StreamOutputSchema, prediction: Any, scores: Any, is_step: bool
    ) -> tuple[list[float], FeatureCache]:
        said = _NOTHING_SAID if self.is_blind else answers.said(prediction, scores)
        if self.is_blind:
            said *= max(len(answers.outputs), 1)
        numbers = _assess.call(
            self._held or self._hold(),
            self.n_rows,
            self.features.locate(row.ids),
            row.values,
            said,
            self._n_channels,
            self._n_recalled,
            self.is_probability,
            is_step,
            self._expected,
        )
        return self._expected.tolist(), FeatureCache(
            numbers, said, self.state.memory.times.item(NOW) if is_step else -1
        )

    def learn(self, x: Any, row: Row, answers: StreamOutputSchema, note: FeatureCache, outcome: Outcome) -> None:
        n_heads = len(outcome.errors) + len(answers.outputs) + len(answers.codes)
        if self.features.meet(row.ids) or n_heads != self._n_heads:
            self.make_room(len(outcome.errors), answers)
        if row.secret_ids:
            self.features.count_secrets(row.secret_ids)
        _learn.call(
            self._held or self._hold(),
            self.n_rows,
            self.features.locate(row.ids),
            row.values,
            note.said,
            note.numbers,
            outcome.packed,
            outcome.code,
            note.time,
            self._n_channels,
            self.is_probability,
        )
        self.n_rows += 1

    def pass_over(self, row: Row, note: FeatureCache) -> None:
        """A row with no label still belongs to the past of the next ones."""
        if note.time < 0:
            lines = self.features.locate(row.ids)
            evidence.step_in_time(self.state, self.n_rows, lines, row.values, self._n_channels)


def _blurred(memory: Memory) -> Memory:
    """Every lag and trace of a signal set to its slowest trace, which is the last of them."""
    inputs, feedback, n_past = memory.inputs.copy(), memory.feedback.copy(), memory.feedback.shape[1]
    for lines in (inputs, feedback):
        lines[:, :n_past] = lines[:, n_past - 1, None]
    return Memory(inputs, feedback, np.full_like(memory.codes, -1), memory.times)


@stored(
    "StreamCountLearner", "is_probability decay=kept max_inputs=most_inputs overall tallies secret_keys", is_stream=True
)
@dataclass
class Counts:
    """The mean error over the earlier times that the same input was seen: n1 / n2 for failures.

    A tally is n1 and n2 for each output in turn. An input not seen gets the mean of all rows.
    """

    is_probability: bool
    kept: float  # of a tally, each time that it is added to
    most_inputs: int
    overall: list[float] = field(default_factory=lambda: [0.0, 0.0])
    tallies: OrderedDict[bytes, list[float]] = field(default_factory=OrderedDict)  # least recently learned first
    secret_keys: dict[bytes, None] = field(default_factory=dict)  # of the inputs that have a secret in them

    def without_rows(self, rare_codes: list[int]) -> Counts:
        """Only the inputs that were seen often, since a key confirms a guess at its input."""
        too_few = sum(self.kept**visit for visit in range(MIN_ROWS_AS_TEXT - 1)) + 1e-12
        tallies = OrderedDict(
            (key, tally)
            for key, tally in self.tallies.items()
            if max(tally[1::2], default=0) > too_few and key not in self.secret_keys
        )
        return replace(self, tallies=tallies, secret_keys={})

    def assess(
        self, x: Any, row: Row, answers: StreamOutputSchema, prediction: Any, scores: Any, is_step: bool
    ) -> tuple[list[float], None]:
        own, expected = self.tallies.get(row.key, []), []
        for at in range(0, len(self.overall), 2):
            n1, n2 = (own if at < len(own) and own[at + 1] else self.overall)[at : at + 2]
            expected.append(n1 / n2 if n2 else 0.5 * self.is_probability)
        return expected, None

    def learn(self, x: Any, row: Row, answers: StreamOutputSchema, note: None, outcome: Outcome) -> None:
        own = self.tallies.setdefault(row.key, [])
        self.tallies.move_to_end(row.key)
        if len(self.tallies) > self.most_inputs:
            self.secret_keys.pop(self.tallies.popitem(last=False)[0], None)
        if row.secret_ids:
            self.secret_keys[row.key] = None
        for tally in (own, self.overall):
            tally += [0.0] * (2 * len(outcome.errors) - len(tally))
            for output, error in enumerate(outcome.errors):
                if error == error:
                    tally[2 * output] = self.kept * tally[2 * output] + error
                    tally[2 * output + 1] = self.kept * tally[2 * output + 1] + 1

    def pass_over(self, row: Row, note: None) -> None:
        pass


@dataclass
class Foreign:
    """A clone of the user's estimator for each output. It gets `x` as it is."""

    is_probability: bool
    template: Any
    estimators: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._is_classifier = isinstance(base.unwrap_estimator(self.template), base.Classifier)
        if self._is_classifier and not self.is_probability:
            raise ValueError(
                f'learner={self.template} is a classifier, so it needs error="failure". For others, use a regressor.'
            )

    def assess(
        self, x: Any, row: Row, answers: StreamOutputSchema, prediction: Any, scores: Any, is_step: bool
    ) -> tuple[list[float], None]:
        if self._is_classifier:
            expected = [(each.predict_proba_one(x) or {True: 0.5}).get(True, 0.0) for each in self.estimators]
        else:
            expected = [each.predict_one(x) or 0.0 for each in self.estimators]
        most = 1.0 if self.is_probability else math.inf
        return [min(max(float(error), 0.0), most) for error in expected] or [0.5 * self.is_probability], None

    def learn(self, x: Any, row: Row, answers: StreamOutputSchema, note: None, outcome: Outcome) -> None:
        self.estimators += [self.template.clone() for _ in outcome.errors[len(self.estimators) :]]
        for estimator, error in zip(self.estimators, outcome.errors, strict=True):
            if error == error:
                estimator.learn_one(x, bool(error) if self._is_classifier else error)

    def pass_over(self, row: Row, note: None) -> None:
        pass
