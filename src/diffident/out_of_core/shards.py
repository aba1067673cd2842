"""Encoded rows in shuffled shards, and the rounds of training over them."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from diffident.core.threads import map_threads, serial_blas
from diffident.differential.descent import Schedule
from diffident.differential.forward import Weights
from diffident.differential.network import Network
from diffident.differential.task import Task
from diffident.differential.training import (
    BATCH_SIZE,
    Hyperparameters,
    optimizer_state,
    round_schedule,
    steps_for,
    train,
)
from diffident.differential.tuning import RESTART_LR_SCALE, Trial, Tuner
from diffident.out_of_core.workers import Handle, ThisMachine, Workers
from diffident.table.inputs import Inputs
from diffident.table.splits import Fold

_FAN = 16  # parts that exchange rows at one stage of the shuffle
_SHARD_BYTES = 32 << 20
_MEETINGS = 4  # the least number of times in a round that lanes average their networks


class Shard(NamedTuple):
    inputs: Inputs
    y: np.ndarray  # class codes, or a column of scaled amounts

    def take(self, rows: np.ndarray) -> Shard:
        return Shard(self.inputs.take(rows), self.y[rows])

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in (*self.inputs[:4], self.y))


def _deal(shard: Shard, n_hands: int, seed: list[int]) -> list[Shard]:
    order = np.random.default_rng(seed).permutation(len(shard.y))
    return [shard.take(np.sort(rows)) for rows in np.array_split(order, n_hands)]


def _join(shards: list[Shard]) -> Shard:
    if len(shards) == 1:
        return shards[0]
    blocks = [shard.inputs for shard in shards]
    matrix = sparse.vstack([each.matrix for each in blocks], format="csr") if blocks[0].sparse_width else None
    return Shard(
        Inputs.of(np.concatenate([each.dense for each in blocks]), matrix), np.concatenate([s.y for s in shards])
    )


def shuffle(workers: Workers, parts: list[Handle], n_shards: float, rng: np.random.Generator) -> list[Handle]:
    """At least `n_shards`, each a random sample of all rows, however the file was sorted. `parts` is emptied.

    Every lane gets as many, and shard i is kept in lane i % n_lanes.
    """
    per_lane = math.ceil(n_shards / workers.n_lanes)
    if len(parts) <= _FAN:
        return _exchange(workers, parts, per_lane * workers.n_lanes, rng, workers.n_lanes)
    # Shuffle a few from all over the file, and then one from each such set.
    n_sets = math.ceil(len(parts) / _FAN)
    n_hands = min(per_lane, _FAN)
    if not isinstance(workers, ThisMachine):  # on a cluster every hand costs tasks, so make them twice a shard's size
        n_hands = min(n_hands, math.ceil(n_shards / n_sets / 2))
    sets = [parts[first::n_sets] for first in range(n_sets)]
    parts.clear()
    sets = [_exchange(workers, each, n_hands, rng, None) for each in sets]
    hands = ([each.pop() for each in sets] for _ in range(n_hands))
    return [shard for hand in hands for shard in shuffle(workers, hand, n_shards / n_hands, rng)]


def _exchange(
    workers: Workers, shards: list[Handle], n_hands: int, rng: np.random.Generator, n_lanes: int | None
) -> list[Handle]:
    hands = []
    while shards:  # let go of each as soon as it is dealt, which frees its space
        hands.append(workers.submit_several(n_hands, _deal, shards.pop(), n_hands, int(rng.integers(1 << 62))))
    lanes = [None if n_lanes is None else at % n_lanes for at in range(n_hands)]
    return [workers.submit(_join, [each.pop() for each in hands], lane=lane) for lane in lanes]


@dataclass
class RoundConfig:
    """What every task of a round needs. `task` has the settings and none of the rows."""

    task: Task
    class_weights: np.ndarray | None
    n_jobs: int | None

    @classmethod
    def of(cls, task: Task, n_jobs: int | None) -> RoundConfig:
        """From the task of a sample that has every class."""
        class_weights = None
        if task.has_classes:
            class_weights = np.zeros(task.n_outputs)
            class_weights[task.target_indices] = task.weights
        targets, inputs = task.targets if task.has_classes else task.targets[:1], task.inputs.take(np.arange(1))
        return cls(
            replace(task, inputs=inputs, targets=targets, target_indices=task.target_indices[:1], weights=np.ones(1)),
            class_weights,
            n_jobs,
        )

    def task_of(self, shard: Shard) -> Task:
        n_rows = len(shard.y)
        if self.class_weights is None:
            return replace(
                self.task,
                inputs=shard.inputs,
                targets=shard.y,
                target_indices=np.arange(n_rows),
                weights=np.ones(n_rows),
            )
        return replace(self.task, inputs=shard.inputs, target_indices=shard.y, weights=self.class_weights[shard.y])


class Runner(NamedTuple):
    """A network in training, with its optimizer's state."""

    network: Network
    state: tuple[Weights, ...] | None


class Progress(NamedTuple):
    """One lane after a stretch. Both have an entry for each recipe."""

    runners: list[Runner]
    needs: np.ndarray  # the size of every row's latest gradient, by which easy rows are skipped


def _averaged(networks: Sequence[Network]) -> Network:
    arrays = zip(*(network.weights for network in networks), strict=True)
    return replace(networks[0], weights=Weights._make(np.mean(each, axis=0, dtype=np.float32) for each in arrays))


def _finished(lanes: list[Progress]) -> list[Network]:
    return [
        _averaged([runner.network for runner in runners])
        for runners in zip(*(lane.runners for lane in lanes), strict=True)
    ]


@dataclass
class Stretch:
    """Some steps of a round, on one shard."""

    candidates: Sequence[Hyperparameters]
    schedules: Sequence[Schedule]
    lane: int
    seed: int
    inherited: int | None  # which line of the shard's needs all candidates start from; None if each has its own


def _train_stretch(
    stretch: Stretch, config: RoundConfig, lanes: list[Progress], shard: Shard, needs: np.ndarray | None
) -> Progress:
    """Go on from the mean of all lanes' networks, once for each recipe. Arguments are not changed."""
    task, networks, n_rows = config.task_of(shard), _finished(lanes), len(shard.y)
    n_visits = len(networks) * len(stretch.schedules[0].lr_scale) * BATCH_SIZE
    prepared = networks[0].prepare(task.inputs, for_many_passes=n_visits > 1.5 * n_rows)
    new_needs = np.ones((len(networks), n_rows), np.float32)
    if needs is not None:
        new_needs[:] = needs if stretch.inherited is None else needs[stretch.inherited]

    def run(at: int) -> Runner:
        earlier = lanes[stretch.lane % len(lanes)].runners[at].state
        state = tuple(Weights(*map(np.copy, each)) for each in earlier or optimizer_state(networks[at]))
        settings = stretch.candidates[at], stretch.schedules[at], new_needs[at], np.random.default_rng(stretch.seed)
        train(task, networks[at], prepared, np.arange(n_rows), *settings, state)
        return Runner(networks[at], state)

    with serial_blas():
        return Progress(map_threads(run, range(len(networks)), config.n_jobs), new_needs)


Needs = dict[int, tuple[Handle, int | None]]  # by shard: the needs of a stretch, and the line that counts


class Shards:
    def __init__(
        self, workers: Workers, parts: list[Handle], n_rows: int, n_bytes: int, rng: np.random.Generator
    ) -> None:
        self.workers, self.n_rows, self._next = workers, n_rows, 0
        self._handles = shuffle(workers, parts, max(n_bytes / _SHARD_BYTES, 1), rng)

    def run_round(
        self,
        config: Handle,
        network: Network,
        needs: Needs,
        candidates: Sequence[Hyperparameters],
        schedules: list[Schedule],
        seed: int,
    ) -> list[tuple[Network, Needs]]:
        """Each lane trains on its own shards, and after every stretch all go on from the mean of their networks."""
        workers, n_lanes, n_steps = self.workers, self.workers.n_lanes, len(schedules[0].lr_scale)
        n_stretches = math.ceil(n_steps * BATCH_SIZE * len(self._handles) / self.n_rows)
        n_stretches = min(max(n_stretches, _MEETINGS if len(self._handles) > 1 else 1), n_steps)
        lanes, needs = [workers.share(Progress([Runner(network, None)] * len(candidates), np.empty(0)))], dict(needs)
        for steps in np.array_split(np.arange(n_steps), n_stretches):
            parts = [
                schedule._replace(lr_scale=schedule.lr_scale[steps], q=schedule.q[steps]) for schedule in schedules
            ]
            earlier, lanes = lanes, []
            for lane in range(n_lanes):
                shard, self._next = self._next % len(self._handles), self._next + 1
                known, line = needs.get(shard, (None, None))
                stretch = Stretch(candidates, parts, lane, seed + self._next, line)
                arguments = stretch, config, earlier, self._handles[shard], known
                lanes.append(workers.submit(_train_stretch, *arguments, lane=lane))
                needs[shard] = workers.submit(operator.getitem, lanes[-1], 1, lane=lane), None  # outlives the networks
        return [
            (each, {shard: (known, at if line is None else line) for shard, (known, line) in needs.items()})
            for at, each in enumerate(_finished(list(workers.gather(lanes))))
        ]


class ShardTuner(Tuner):
    """The same search as in memory. Its rounds train on all shards; the sample starts, prunes and judges networks."""

    holds_all_rows = False

    def __init__(self, shards: Shards, fold: Fold, task: Task, *settings: Any, **named: Any) -> None:
        super().__init__(task, [fold], *settings, **named)
        self.shards, self.n_rows = shards, shards.n_rows
        self._config = shards.workers.share(
            RoundConfig.of(task, self.n_jobs if isinstance(shards.workers, ThisMachine) else 1)
        )

    def _train(self, start: Trial, candidates: Sequence[Hyperparameters], n_steps: int) -> list[tuple[Network, Any]]:
        # Two lanes learn as much from half the steps each. The mean of more networks gains less than that from each.
        n_lanes = self.shards.workers.n_lanes
        n_steps = math.ceil(n_steps / min(n_lanes, 2 * (n_lanes / 2) ** (1 / 3)))
        lr_scale = RESTART_LR_SCALE if start.budget else 1.0
        schedules = [round_schedule(self.task, hyperparameters, n_steps, lr_scale) for hyperparameters in candidates]
        needs: Any = start.needs[0] if start.budget else {}
        seed = int(self.rng.integers(1 << 62))
        return self.shards.run_round(self._config, start.networks[0], needs, candidates, schedules, seed)

    def race(self, start: Trial, candidates: Sequence[Hyperparameters], budget: float) -> Trial:
        trained, prepared = self._train(start, candidates, steps_for(budget, self.n_rows)), self.prepared(start)
        results = [[(network, needs, network.evaluate(prepared, self.held_out))] for network, needs in trained]
        return self._winner(start, candidates, budget, results)

    def _round(
        self, start: Trial, at: int, hyperparameters: Hyperparameters, rows: np.ndarray, budget: float, seed: int
    ) -> tuple[Network, np.ndarray]:
        """The last round, which is about a whole pass or more."""
        return self._train(
            start, [hyperparameters], max(steps_for(budget, self.n_rows), self.n_rows // BATCH_SIZE + 1)
        )[0]
