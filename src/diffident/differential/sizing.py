"""The search for the smallest model that held-out rows cannot tell from the best."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from diffident.differential.discriminators import Size
from diffident.differential.network import Network
from diffident.differential.polynomial import fits_limits
from diffident.differential.pruning import prune_inputs, prune_units, thin_curves, without_curves
from diffident.differential.tuning import Trial, Tuner

# In standard errors of the row-by-row difference from the best model so far.
_SAME = 1.2
_CLEARLY_WORSE = 2.0
_FEW_INPUTS = 24
_MOST_UNITS, _MOST_PROTOTYPES = 512, 256
_MOST_FIRST_LAYER_WEIGHTS = 2_000_000


class TooSmallError(ValueError):
    """No model was found within a limit on its size."""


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

    def try_rival(self, discriminator: str, size: Size) -> None:
        """Tune another kind of model, unless a short round leaves it far behind the best."""
        start = self.tuner.start(discriminator, size)
        glance = self.tuner.race(start, [start.recipe], 3 * self.tuner.first_effort)
        if glance.loss > 1.3 * self.best.loss and glance.shortfall(self.best) > _CLEARLY_WORSE:
            self.add(glance)
        else:
            self.add(self.tuner.tune(start))

    def grow(self, discriminator: str, sizes: list[int]) -> None:
        """Try rising sizes until two in a row bring nothing."""
        n_idle = 0
        for size in sizes:
            earlier = self.best if self.trials else None
            trial = self.tune(discriminator, size)
            n_idle = 0 if earlier is None or earlier.shortfall(trial) > 1 else n_idle + 1
            if n_idle == 2:
                return

    def retrain(self, trial: Trial) -> Trial:
        effort = max(trial.effort, 4 * self.tuner.first_effort)
        return self.add(self.tuner.race(trial, [trial.recipe], effort))

    def cut(self, trial: Trial, prune: Callable[..., Network], n_kept: int) -> Trial:
        rows = [self.tuner.rng.permutation(fold.train) for fold in self.tuner.folds]
        networks = [
            prune(net, self.tuner.prepared(trial), some, n_kept) for net, some in zip(trial.networks, rows, strict=True)
        ]
        return self.retrain(replace(trial, size=networks[0].n_units, networks=networks))

    def prune(self, trial: Trial, n_units: int) -> Trial:
        return self.cut(trial, prune_units, n_units)

    def fewer_inputs(self, trial: Trial) -> Trial:
        """Halve the inputs for as long as that costs nothing."""
        while (n_inputs := len(trial.networks[0].used)) >= _FEW_INPUTS:
            fewer = self.cut(trial, prune_inputs, n_inputs // 2)
            if fewer.shortfall(trial) > _SAME:
                break
            trial = fewer
        return trial

    def mlp_path(self) -> None:
        """Train a large net, then halve it for as long as that costs nothing."""
        inputs = self.task.inputs
        room = _MOST_FIRST_LAYER_WEIGHTS // (inputs.dense.shape[1] + inputs.sparse_width + 1)
        n_units = max(min(2 ** round(math.log2(2 * math.sqrt(inputs.n_rows))), 128, room), 8)
        largest = larger = self.fewer_inputs(self.tune("mlp", n_units))
        while n_units >= 4:
            smaller = self.prune(larger, n_units // 2)
            if smaller.shortfall(self.best) > _CLEARLY_WORSE:
                if larger is not largest or largest.recipe.level > 1:
                    self.prune(larger, n_units * 3 // 4)
                break
            larger, n_units = smaller, n_units // 2
        # Even the first cut hurt, with little regularisation: the net may be short of units.
        while larger is largest and largest.recipe.level <= 1 and 2 * n_units <= min(_MOST_UNITS, room):
            n_units *= 2
            larger = self.tune("mlp", n_units)
            if largest.shortfall(larger) > _CLEARLY_WORSE:
                largest = larger

        chosen = self.chosen
        if len(chosen.networks[0].knots):
            thinner = self.retrain(replace(chosen, networks=thin_curves(chosen.networks, 0.3)))
            if thinner.shortfall(self.best) <= _CLEARLY_WORSE:
                self.retrain(replace(thinner, networks=[without_curves(network) for network in thinner.networks]))

    def shrink_to(self, most: int) -> Trial:
        """The best model of at most that many numbers. An MLP is cut down by whichever step costs least."""

        def size(trial: Trial) -> int:
            return trial.networks[0].n_parameters

        nets = [trial for trial in self.trials if trial.discriminator == "mlp"]
        trial = min(nets, key=lambda net: (max(net.shortfall(self.best), _CLEARLY_WORSE), size(net)), default=None)
        while trial and size(trial) > most:
            network, share = trial.networks[0], min(max(most / size(trial), 0.5), 0.85)
            cuts = [self.prune(trial, int(share * network.n_units))] if network.n_units > 2 else []
            if len(network.used) > 2:
                cuts.append(self.cut(trial, prune_inputs, int(share * len(network.used))))
            if len(network.knots):
                cuts.append(self.retrain(replace(trial, networks=[without_curves(each) for each in trial.networks])))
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
        if inputs.dense.shape[1] == 0 and inputs.is_wide:
            self.tune("linear", 1)  # among thousands of sparse terms, classes are already linearly separable
            return
        self.mlp_path()
        if self.task.has_classes and not inputs.sparse_width and self.task.n_outputs <= _MOST_PROTOTYPES:
            per_class = min(8, min(inputs.n_rows // 30, _MOST_PROTOTYPES) // self.task.n_outputs)
            self.try_rival("rbf", max(per_class, 1))
        self.try_rival("linear", 1)


def search(
    tuner: Tuner, discriminator: str, size: Size | str, most: int | None = None
) -> tuple[Trial, list[dict[str, Any]]]:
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
        state.mlp_path()
    else:
        state.every_kind()
    chosen = state.chosen
    if most is not None and chosen.networks[0].n_parameters > most:
        if not isinstance(size, str):
            raise TooSmallError(f'size={size} takes more numbers than max_parameters allows. Use size="auto".')
        chosen = state.shrink_to(most)
    best = state.best
    path = [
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
