"""The search for the smallest model that held-out rows cannot tell from the best."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypedDict

import numpy as np

from diffident.differential.discriminators import Size
from diffident.differential.polynomial import fits_limits
from diffident.differential.search_path import CURVES, INPUTS, KNOTS, UNITS, Cut, cut_down, replay
from diffident.differential.task import Task
from diffident.differential.tuning import Trial, Tuner
from diffident.table.prototypes import MIN_ROWS_PER_PROTOTYPE

# In standard errors of the row-by-row difference from the best model so far.
_SAME = 1.2
_CLEARLY_WORSE = 2.0
_FEW_INPUTS = 24
_PROBING_UNITS = 16
_MOST_UNITS, _MOST_PROTOTYPES = 512, 256
_MOST_FIRST_LAYER_WEIGHTS = 2_000_000


class TooSmallError(ValueError):
    """No model was found within a limit on its size."""


class SizeStep(TypedDict):
    discriminator: str
    size: Size
    n_parameters: int
    error: float
    shortfall: float
    chosen: bool


class _Search:
    def __init__(self, tuner: Tuner) -> None:
        self.tuner, self.task = tuner, tuner.task
        self.trials: list[Trial] = []

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.loss)

    @property
    def chosen(self) -> Trial:
        best = self.best
        as_good = [trial for trial in self.trials if trial.shortfall(best) <= _SAME]
        return min(as_good, key=lambda trial: (trial.networks[0].n_parameters, trial.loss))

    def add(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        return trial

    def tune(self, discriminator: str, size: Size) -> Trial:
        return self.add(self.tuner.tune(self.tuner.start(discriminator, size)))

    def grow(self, discriminator: str, sizes: list[int]) -> None:
        """Try rising sizes until two in a row bring nothing."""
        n_idle = 0
        for size in sizes:
            earlier = self.best if self.trials else None
            trial = self.tune(discriminator, size)
            n_idle = 0 if earlier is None or earlier.shortfall(trial) > 1 else n_idle + 1
            if n_idle == 2:
                return

    def cut(self, trial: Trial, part: str, n_kept: int = 0) -> Trial:
        budget = max(trial.budget, 4 * self.tuner.first_budget)
        return self.add(
            self.tuner.race(cut_down(self.tuner, trial, Cut(part, n_kept)), [trial.hyperparameters], budget)
        )

    def fewer_inputs(self, trial: Trial) -> Trial:
        """Halve the inputs for as long as that costs nothing."""
        while (n_inputs := len(trial.networks[0].used)) >= _FEW_INPUTS:
            fewer = self.cut(trial, INPUTS, n_inputs // 2)
            if fewer.shortfall(trial) > _SAME:
                break
            trial = fewer
        return trial

    def mlp_path(self, first: Trial) -> list[Trial]:
        """Halve a large net for as long as that costs nothing. Return every trial so far."""
        n_units, room = first.networks[0].n_units, _room_for_units(self.task)
        largest = larger = self.fewer_inputs(self.add(first))
        while n_units >= 4:
            smaller = self.cut(larger, UNITS, n_units // 2)
            if smaller.shortfall(self.best) > _CLEARLY_WORSE:
                if larger is not largest or largest.hyperparameters.level > 1:
                    self.cut(larger, UNITS, n_units * 3 // 4)
                break
            larger, n_units = smaller, n_units // 2
        # Even the first cut hurt, with little regularisation: the net may be short of units.
        while larger is largest and largest.hyperparameters.level <= 1 and 2 * n_units <= min(_MOST_UNITS, room):
            n_units *= 2
            larger = self.add(replay(self.tuner, self.tuner.start("mlp", n_units), largest.steps))
            if largest.shortfall(larger) > _CLEARLY_WORSE:
                largest = larger

        chosen = self.chosen
        if len(chosen.networks[0].knots):
            thinner = self.cut(chosen, KNOTS)
            if thinner.shortfall(self.best) <= _CLEARLY_WORSE:
                self.cut(thinner, CURVES)
        return self.trials

    def shrink_to(self, most: int) -> Trial:
        """The best model of at most that many numbers. An MLP is cut down by whichever step costs least."""

        def size(trial: Trial) -> int:
            return trial.networks[0].n_parameters

        nets = [trial for trial in self.trials if trial.discriminator == "mlp"]
        trial = min(nets, key=lambda net: (max(net.shortfall(self.best), _CLEARLY_WORSE), size(net)), default=None)
        while trial and size(trial) > most:
            network, share = trial.networks[0], min(max(most / size(trial), 0.5), 0.85)
            cuts = [self.cut(trial, UNITS, int(share * network.n_units))] if network.n_units > 2 else []
            if len(network.used) > 2:
                cuts.append(self.cut(trial, INPUTS, int(share * len(network.used))))
            if len(network.knots):
                cuts.append(self.cut(trial, CURVES))
            costs = [((cut.loss - trial.loss) / saved, cut) for cut in cuts if (saved := size(trial) - size(cut)) > 0]
            trial = min(costs, key=lambda pair: pair[0])[1] if costs else None
        within = [trial for trial in self.trials if size(trial) <= most]
        if not within:
            raise TooSmallError(
                f"max_parameters is {min(map(size, self.trials)) - most:,} short of the smallest model that was tried."
            )
        return min(within, key=lambda trial: trial.loss)

    def every_kind(self) -> None:
        inputs = self.task.inputs
        if inputs.is_text:
            self.tune("linear", 1)  # among thousands of sparse terms, classes are already linearly separable
            return
        rivals: list[tuple[str, Size]] = [("linear", 1)]
        if self.task.has_classes and not inputs.sparse_width and self.task.n_outputs <= _MOST_PROTOTYPES:
            per_class = min(8, min(inputs.n_rows // 30, _MOST_PROTOTYPES) // self.task.n_outputs)
            # A class too rare for a prototype has one that starts at the centre, and many others would crowd it out.
            if per_class <= 1 or np.unique_counts(self.task.target_indices).counts.min() >= MIN_ROWS_PER_PROTOTYPE:
                rivals.insert(0, ("rbf", max(per_class, 1)))
        jobs: list[Callable[[Tuner], list[Trial]]]
        jobs = [lambda tuner: [_large_mlp(tuner)], *(partial(_short_trial, *rival) for rival in rivals)]
        [large], *short_trials = self.tuner.side_by_side(jobs)
        followed = [partial(_follow_rival, start, short, large) for start, short in short_trials]
        jobs = [lambda tuner: _Search(tuner).mlp_path(large), *followed]
        for trials in self.tuner.side_by_side(jobs):
            self.trials += trials


def _room_for_units(task: Task) -> int:
    return _MOST_FIRST_LAYER_WEIGHTS // int(task.inputs.dense.shape[1] + task.inputs.sparse_width + 1)


def _large_mlp(tuner: Tuner) -> Trial:
    n_units = min(2 ** round(math.log2(2 * math.sqrt(tuner.task.inputs.n_rows))), 128, _room_for_units(tuner.task))
    return tuner.tune(tuner.start("mlp", max(n_units, 8)))


def _short_trial(discriminator: str, size: Size, tuner: Tuner) -> list[Trial]:
    """Another kind of model, untrained and after one short round."""
    start = tuner.start(discriminator, size)
    return [start, tuner.race(start, [start.hyperparameters], 3 * tuner.first_budget)]


def _follow_rival(start: Trial, short: Trial, large: Trial, tuner: Tuner) -> list[Trial]:
    """Tune it, unless the short round left it far behind the large net."""
    is_far_behind = short.loss > 1.3 * large.loss and short.shortfall(large) > _CLEARLY_WORSE
    return [short if is_far_behind else tuner.tune(start)]


def terms_pay(tuner: Tuner) -> bool:
    """Whether words and large categories add to the other columns. They would be nearly all of the model."""
    inputs = tuner.task.inputs
    if not (inputs.sparse_width and inputs.dense.shape[1] and tuner.holds_all_rows):
        return True

    def probe(each: Tuner) -> Trial:
        trials = _short_trial("linear", 1, each)[1], each.tune(each.start("mlp", _PROBING_UNITS))
        return min(trials, key=lambda trial: trial.loss)

    without_terms, with_terms = tuner.side_by_side([lambda each: probe(each.without_terms()), probe])
    return bool(without_terms.shortfall(with_terms) > _SAME)


def search(tuner: Tuner, discriminator: str, size: Size | str, most: int | None = None) -> tuple[Trial, list[SizeStep]]:
    """The chosen trial, and a record of every model tried, from small to large. `most` limits its numbers."""
    state, task, n_rows = _Search(tuner), tuner.task, tuner.task.inputs.n_rows
    if discriminator in ("linear", "logistic"):
        state.tune(discriminator, 1)
    elif not isinstance(size, str):
        state.tune("mlp" if discriminator == "auto" else discriminator, size)
    elif discriminator == "polynomial":
        state.grow(
            "polynomial", [1, *(degree for degree in range(2, 11) if _is_modest(n_rows, task.n_numbers, degree))]
        )
    elif discriminator == "rbf":
        most_per_class = min(n_rows / 8, 1024) / task.n_outputs
        state.grow("rbf", [1, *(per_class for per_class in (2, 4, 8, 16, 32, 64) if per_class <= most_per_class)])
    elif discriminator == "mlp":
        state.mlp_path(_large_mlp(tuner))
    else:
        state.every_kind()
    chosen = state.chosen
    if most is not None and chosen.networks[0].n_parameters > most:
        if not isinstance(size, str):
            raise TooSmallError(f'size={size} takes more numbers than max_parameters allows. Use size="auto".')
        chosen = state.shrink_to(most)
    best = state.best
    path: list[SizeStep] = [
        {
            "discriminator": trial.discriminator,
            "size": trial.size,
            "n_parameters": trial.networks[0].n_parameters,
            "error": trial.error,
            "shortfall": trial.shortfall(best),
            "chosen": trial is chosen,
        }
        for trial in state.trials
    ]
    return chosen, sorted(path, key=lambda step: step["n_parameters"])


def _is_modest(n_rows: int, n_numbers: int, degree: int) -> bool:
    """Whether the search should try this degree unasked: no more terms than rows."""
    return fits_limits(n_rows, n_numbers, degree) and math.comb(n_numbers + degree, degree) <= min(n_rows, 5000)
