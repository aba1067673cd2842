"""Choosing regularisation and when to stop, on held-out rows.

Training goes in rounds, each a whole cycle of the learning rate, so that every round ends with a
finished model to judge. A round starts from the last one's winner and is twice as long. Early
rounds race neighbouring hyperparameters; training stops when a round no longer helps.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from diffident.core.threads import map_threads
from diffident.differential.calibration import Calibration, typical_margin
from diffident.differential.discriminators import Size, start_network
from diffident.differential.forward import LINEAR
from diffident.differential.network import Network, Prepared
from diffident.differential.subspace import Subspace, find_subspace, may_have_subspace
from diffident.differential.task import Task
from diffident.differential.training import (
    N_LEVELS,
    Hyperparameters,
    batch_for,
    budget_of,
    round_schedule,
    steps_for,
    train,
)
from diffident.table.splits import Fold, fold_numbers, shuffled_places

_PARTS = 6  # a fold holds out one of these
_MOST_HELD_OUT = 20_000
_MOST_ROUNDS = 5
_LEAST_GAIN = 0.03
RESTART_LR_SCALE = 0.85
_HARD_ERROR = 0.12
_MANY_CLASSES = 30
_MANY_OUTPUT_WEIGHTS = 50_000  # hundreds of classes, which make every step of a race dear
_COARSE_FROM = 20_000  # sparse weights; beyond this they are most of the file

Trained = tuple[Network, np.ndarray, np.ndarray]  # with its needs, and its outputs on the held-out rows


class Round(NamedTuple):
    hyperparameters: Hyperparameters
    budget: float


class Cut(NamedTuple):
    part: str
    n_kept: int = 0  # of units or inputs


class HeldOutOutputs(NamedTuple):
    folds: list[Fold]
    outputs: np.ndarray  # for the folds' held-out rows, end to end

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([fold.held_out for fold in self.folds])


def make_folds(
    task: Task,
    cluster_ids: np.ndarray | None,
    n_wanted: int,
    rng: np.random.Generator,
    most_held_out: int = _MOST_HELD_OUT,
) -> list[Fold]:
    """One to three folds: as many as it takes to judge on about `n_wanted` rows."""
    n_rows = task.inputs.n_rows
    strata = task.target_indices if task.has_classes else None
    numbers = fold_numbers(shuffled_places(n_rows, cluster_ids, strata, rng), max(_PARTS, n_rows // most_held_out))
    if strata is not None:  # a class of one or two rows needs them all to be learned
        numbers[np.bincount(strata)[strata] <= 2] = -1
    n_folds = int(np.clip(round(n_wanted * _PARTS / n_rows), 1, 3))
    folds = [Fold(np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)) for fold in range(n_folds)]
    everything = np.arange(n_rows)
    return [fold for fold in folds if len(fold.train) and len(fold.held_out)] or [Fold(everything, everything)]


@dataclass
class Trial:
    """A network for each fold, trained with the same hyperparameters, and how they did on the held-out rows."""

    discriminator: str
    size: Size
    hyperparameters: Hyperparameters
    networks: list[Network]
    needs: list[np.ndarray]
    first_size: Size
    steps: tuple[Cut | Round, ...] = ()  # the rounds and cuts since the start
    budget: float = 0.0  # of the last round
    outputs: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    losses: np.ndarray = field(default_factory=lambda: np.empty(0))
    error: float = np.nan

    @property
    def loss(self) -> float:
        return float(np.nan_to_num(self.losses.mean(), nan=np.inf))

    def after(self, step: Round, networks: Sequence[Network], needs: Sequence[np.ndarray]) -> Trial:
        steps = (*self.steps, step)
        return replace(self, networks=list(networks), needs=list(needs), steps=steps, **step._asdict())

    def shortfall(self, other: Trial) -> float:
        """By how many standard errors this trial is worse than `other`, row for row."""
        differences = self.losses - other.losses
        return float(differences.mean() * np.sqrt(len(differences)) / (differences.std() + 1e-12))


class Tuner:
    holds_all_rows = True  # and not a sample of them

    def __init__(
        self, task: Task, folds: list[Fold], rng: np.random.Generator, n_jobs: int | None, thorough: bool = False
    ) -> None:
        self.task, self.folds, self.rng, self.n_jobs, self.thorough = task, folds, rng, n_jobs, thorough
        self.held_out = np.concatenate([fold.held_out for fold in folds])
        self.first_budget = 4 * min(1.0, 50 / (task.inputs.dense.shape[1] + 1)) ** 0.25  # wide tables fit sooner
        self.n_rows = task.inputs.n_rows  # that rounds train on
        self._latest: tuple[Network, Prepared] | None = None
        self._subspaces: dict[bytes, Subspace | None] = {}

    def side_by_side[Result](self, jobs: Sequence[Callable[[Tuner], Result]]) -> list[Result]:
        """Run each job with a tuner of its own, so that the results do not depend on their timing."""
        n_jobs = self.n_jobs if self.holds_all_rows else 1  # shards are read in turn
        return map_threads(lambda pair: pair[0](pair[1]), [(job, self._spawn()) for job in jobs], n_jobs)

    def _spawn(self) -> Self:
        other = copy.copy(self)
        other.rng = np.random.default_rng(self.rng.integers(1 << 62))
        return other

    def without_terms(self) -> Tuner:
        return Tuner(self.task.without_terms(), self.folds, self.rng, self.n_jobs, self.thorough)

    def prepared(self, trial: Trial) -> Prepared:
        """The inputs as a trial's networks read them. They can be large, so only the latest are kept."""
        network, latest = trial.networks[0], self._latest
        if latest and latest[0].knots is network.knots and latest[0].polynomial is network.polynomial:
            return latest[1]
        self._latest = latest = None
        self._latest = network, network.prepare(self.task.inputs, for_many_passes=True)
        return self._latest[1]

    def _subspace(self, network: Network) -> Subspace | None:
        if not may_have_subspace(network):
            return None
        if (key := network.used.tobytes()) not in self._subspaces:
            self._subspaces[key] = find_subspace(self.task, network.used)
        return self._subspaces[key]

    def start(self, discriminator: str, size: Size) -> Trial:
        task, inputs = self.task, self.task.inputs
        if discriminator == "rbf":  # its prototypes come from labels, so each fold needs its own
            networks = [start_network(task, discriminator, size, fold.train, self.rng) for fold in self.folds]
        else:
            networks = [start_network(task, discriminator, size, self.folds[0].train, self.rng)] * len(self.folds)
        # A first guess for the races to correct: fewer rows per input call for more regularisation.
        rows_per_input = self.n_rows / (len(networks[0].used) + inputs.sparse_width + 1)
        level = sum(rows_per_input < few for few in ((200, 30) if inputs.is_wide else (200, 30, 8)))
        needs = [np.ones(inputs.n_rows, np.float32)] * len(self.folds)
        return Trial(
            discriminator, size, Hyperparameters(level, squash=discriminator == "logistic"), networks, needs, size
        )

    def race(self, start: Trial, candidates: Sequence[Hyperparameters], budget: float) -> Trial:
        """Train on from `start` for one round with each candidate, and return the best."""
        prepared, n_folds = self.prepared(start), len(self.folds)
        seeds = self.rng.integers(1 << 62, size=n_folds)  # shared, so that candidates see the same batches

        def train_fold(job: tuple[Hyperparameters, int]) -> Trained:
            hyperparameters, at = job
            network, need = self._round(start, at, hyperparameters, self.folds[at].train, budget, seeds[at])
            return network, need, network.evaluate(prepared, self.folds[at].held_out)

        results = map_threads(
            train_fold, [(hyperparameters, at) for hyperparameters in candidates for at in range(n_folds)], self.n_jobs
        )
        by_candidate = [results[at : at + n_folds] for at in range(0, len(results), n_folds)]
        return self._winner(start, candidates, budget, by_candidate)

    def advance(self, start: Trial, step: Round) -> Trial:
        """Train on for one round without judging it."""
        seeds = self.rng.integers(1 << 62, size=len(self.folds))
        self.prepared(start)  # once, before the threads ask for it

        def train_fold(at: int) -> tuple[Network, np.ndarray]:
            return self._round(start, at, step.hyperparameters, self.folds[at].train, step.budget, seeds[at])

        return start.after(step, *zip(*map_threads(train_fold, range(len(self.folds)), self.n_jobs), strict=True))

    def _winner(
        self, start: Trial, candidates: Sequence[Hyperparameters], budget: float, results: list[list[Trained]]
    ) -> Trial:
        """Judge what each candidate gave on each fold."""
        trials = []
        for hyperparameters, of_folds in zip(candidates, results, strict=True):
            networks, needs, outputs = zip(*of_folds, strict=True)
            trial = start.after(Round(hyperparameters, budget), networks, needs)
            trial.outputs = np.concatenate(outputs)
            trial.losses, trial.error = self.task.judge(trial.outputs, self.held_out)
            trials.append(trial)
        return min(trials, key=lambda trial: trial.loss)

    def _round(
        self, start: Trial, at: int, hyperparameters: Hyperparameters, rows: np.ndarray, budget: float, seed: int
    ) -> tuple[Network, np.ndarray]:
        network, need = start.networks[at].copy(), start.needs[at].copy()
        schedule = round_schedule(
            self.task, hyperparameters, steps_for(budget, len(rows)), RESTART_LR_SCALE if start.budget else 1.0
        )
        rng = np.random.default_rng(seed)
        if subspace := self._subspace(network):
            reduced = subspace.reduced(network)
            hyperparameters = replace(hyperparameters, dropping=subspace.bears_dropout)
            train(self.task, reduced, subspace.prepared, rows, hyperparameters, schedule, need, rng)
            network.weights.dense[:] = subspace.basis @ reduced.weights.dense
        else:
            prepared, batch_size = self.prepared(start), batch_for(len(rows))
            train(self.task, network, prepared, rows, hyperparameters, schedule, need, rng, batch_size=batch_size)
        return network, need

    def _is_text(self, trial: Trial) -> bool:
        """A linear model on thousands of sparse terms, which settles within a few passes."""
        return trial.networks[0].kind == LINEAR and self.task.inputs.is_wide

    def _has_wrong_labels(self, trial: Trial) -> bool:
        """Whether errors are nearly as common among the surest rows as elsewhere, which overlap does not cause."""
        if not self.task.has_classes or self.task.costs is not None:
            return False
        # Many classes are yet to be learned, and the count would abandon them: 88% errors for 58%, with 1,000.
        if trial.error > 0.5 and self.task.n_outputs > _MANY_CLASSES:
            return False
        top_two = np.partition(trial.outputs, -2, axis=1)[:, -2:]
        surest = np.argsort(top_two[:, 0] - top_two[:, 1])[: len(top_two) // 3 + 1]
        floor = np.mean(trial.outputs[surest].argmax(axis=1) != self.task.target_indices[self.held_out[surest]])
        return bool(floor > max(0.04, 0.4 * trial.error))

    def tune(self, start: Trial) -> Trial:
        """Rounds of doubling length, until one no longer helps. Gains are those measured by leaving a rule out."""
        first_candidates = [start.hyperparameters, *_neighbours(start.hyperparameters, [1])]
        if self._is_text(start):  # a fifth of the time, and no more errors
            first = self.race(start, first_candidates, 0.6 * self.first_budget)
            return min(first, self.race(first, [first.hyperparameters], 2 * first.budget), key=lambda trial: trial.loss)

        network, (n_rows, n_dense) = start.networks[0], self.task.inputs.dense.shape
        is_linear, can_count = network.kind == LINEAR, self.task.objective == "cfm"
        budget = self.first_budget
        if is_linear and len(network.used) <= max(n_dense, 50) and self.task.n_outputs <= 50:
            budget *= float(np.clip(n_rows / 250, 2, 5))  # its steps are cheap; up to 2% fewer errors
        best = self.race(start, first_candidates, budget)
        is_noisy = self._has_wrong_labels(best)
        if is_noisy and can_count:  # start again: what it has memorised of them would stay
            best = self.race(start, [replace(best.hyperparameters, counting=True)], budget)
        # Racing on saves 6% of the errors where labels are wrong. In a search or a linear model it saves none on
        # average, but over 10% on some tables. With hundreds of classes it only doubles the time.
        keeps_racing = is_noisy or is_linear or (self.thorough and network.weights.output.size <= _MANY_OUTPUT_WEIGHTS)
        # On a wide table of few rows, later rounds add a fifth to the time and gain nothing.
        n_rounds = 3 if n_dense > 128 and n_rows < 20_000 and not keeps_racing else _MOST_ROUNDS

        for number in range(1, n_rounds):
            budget *= 2
            current = best.hyperparameters
            candidates, is_rising = [current], current.level > start.hyperparameters.level
            is_hard = self.task.has_classes and best.error > _HARD_ERROR  # with 100 classes, a fifth fewer errors
            if number <= 2 and (keeps_racing or (is_hard and is_rising)):
                candidates += _neighbours(current, [1] if is_rising else [-1, 1])
            if number <= 2 and is_linear and can_count:  # too simple to get every row right; 1% fewer errors
                candidates.append(replace(current, counting=not current.counting))
            trial = self.race(best, candidates, budget)
            helped = trial.loss < (1 - _LEAST_GAIN) * best.loss and best.shortfall(trial) > 1
            best = min(best, trial, key=lambda trial: trial.loss)
            if not helped and number > keeps_racing:
                break
        return best

    def finish(self, trial: Trial, calibration_weights: np.ndarray | None = None) -> tuple[Network, Calibration | None]:
        """Train on for one more round with the held-out rows added, and calibrate.

        `calibration_weights` are given where the task's weights or costs tilt the decision.
        """
        rows = np.arange(self.task.inputs.n_rows)
        # A net that a search has cut down still gains from a longer round.
        factor = 1.5 if self.thorough and self.holds_all_rows and trial.networks[0].kind != LINEAR else 0.75
        least = (4 if self._is_text(trial) else 3 if self.thorough else 2) * self.first_budget
        budget = max(factor * trial.budget, least)
        network = self._round(trial, 0, trial.hyperparameters, rows, budget, int(self.rng.integers(1 << 62)))[0]
        return self._calibrated(trial, network, calibration_weights)

    def train_once(
        self, start: Trial, epochs: float, calibration_weights: np.ndarray | None
    ) -> tuple[Trial, Network, Calibration | None]:
        """One round of that many passes, with no search. The held-out rows only calibrate."""
        trial = self.race(start, [start.hyperparameters], budget_of(epochs, self.n_rows))
        return trial, *self._calibrated(trial, trial.networks[0].copy(), calibration_weights)

    def _calibrated(
        self, trial: Trial, network: Network, calibration_weights: np.ndarray | None
    ) -> tuple[Network, Calibration | None]:
        task = self.task
        _coarsen(network)
        if not task.has_classes:
            return network, None
        if not network.polynomial:
            _halve_precision(network)
        tilted = calibration_weights is not None
        weights = task.weights if calibration_weights is None else calibration_weights
        calibration = Calibration.fit(
            trial.outputs, task.target_indices[self.held_out], weights[self.held_out], offsets=tilted
        )
        # No rows are left that this network has not seen. It differs from the judged one mostly in
        # the scale of its outputs, which the rows that both were trained on reveal.
        both, prepared = self.rng.permutation(self.folds[0].train)[:1000], self.prepared(trial)
        judged, final = (typical_margin(net.evaluate(prepared, both)) for net in (trial.networks[0], network))
        calibration.scale *= final / judged
        return network, calibration


def _neighbours(hyperparameters: Hyperparameters, steps: list[int]) -> list[Hyperparameters]:
    return [
        replace(hyperparameters, level=hyperparameters.level + step)
        for step in steps
        if 0 <= hyperparameters.level + step < N_LEVELS
    ]


def _byte_step(weights: np.ndarray) -> np.float32:
    """The power of two that brings every weight within 127, as the model file scales them."""
    return np.float32(2.0 ** np.ceil(np.log2(np.abs(weights).max() / 127)))


def _halve_precision(network: Network) -> None:
    """Round to float16's eleven bits, which moves no boundary that matters and halves the model file."""
    for weights in network.weights:
        if weights.any():
            step = _byte_step(weights)
            weights[:] = (weights / step).astype(np.float16) * step


def _coarsen(network: Network) -> None:
    """Round many sparse weights to 255 levels, which the model file then holds in a byte each."""
    weights = network.weights.sparse
    if weights.size > _COARSE_FROM and weights.any():
        step = _byte_step(weights)
        weights[:] = np.round(weights / step) * step + np.float32(0)
