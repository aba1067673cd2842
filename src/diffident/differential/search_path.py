"""The steps that led a search to its model, and taking them again on other rows.

A small net cut from a large one is far better than one that began small. A copy that is to err as
the model does must therefore take the same steps, and not merely have the same size.
"""

from dataclasses import replace
from typing import NamedTuple

from diffident.differential.discriminators import Size
from diffident.differential.pruning import prune_inputs, prune_units, thin_curves, without_curves
from diffident.differential.tuning import Cut, Round, Trial, Tuner

UNITS, INPUTS, KNOTS, CURVES = "units", "inputs", "knots", "curves"
_KNOTS_KEPT = 0.3
_ENOUGH_UNITS, _MANY_UNITS = 32, 256


class SearchPath(NamedTuple):
    first_size: Size
    steps: tuple[Cut | Round, ...]
    has_terms: bool

    def shortened(self) -> SearchPath:
        """Without steps that cost much and change the error little.

        Those are the middle ones of the first rounds, cuts that leave enough units, and cuts of a wide net's curves.
        """
        n_rounds = next((at for at, step in enumerate(self.steps) if isinstance(step, Cut)), len(self.steps))
        first_size, steps = self.first_size, [self.steps[at] for at in sorted({0, n_rounds - 1})]
        for cut, retraining in zip(self.steps[n_rounds::2], self.steps[n_rounds + 1 :: 2], strict=True):
            assert isinstance(cut, Cut)
            if cut.part == UNITS and cut.n_kept >= _ENOUGH_UNITS:
                first_size = cut.n_kept
            elif cut.part in (UNITS, INPUTS) or not isinstance(first_size, int) or first_size < _MANY_UNITS:
                steps += [cut, retraining]
        return self._replace(first_size=first_size, steps=tuple(steps))


def cut_down(tuner: Tuner, trial: Trial, cut: Cut) -> Trial:
    """A trial of smaller networks, which are yet to be trained on and judged."""
    if cut.part == CURVES or (cut.part == KNOTS and not len(trial.networks[0].knots)):
        networks = [without_curves(network) for network in trial.networks]
    elif cut.part == KNOTS:
        networks = thin_curves(trial.networks, _KNOTS_KEPT)
    else:
        prune = prune_units if cut.part == UNITS else prune_inputs
        networks = [
            prune(network, tuner.prepared(trial), tuner.rng.permutation(fold.train), cut.n_kept)
            for network, fold in zip(trial.networks, tuner.folds, strict=True)
        ]
    return replace(trial, size=networks[0].n_units, networks=networks, steps=(*trial.steps, cut))


def replay(tuner: Tuner, trial: Trial, steps: tuple[Cut | Round, ...]) -> Trial:
    """Take the steps from an untrained trial. Nothing is chosen, so only the last round is judged."""
    *earlier, last = steps
    for step in earlier:
        trial = cut_down(tuner, trial, step) if isinstance(step, Cut) else tuner.advance(trial, step)
    assert isinstance(last, Round)
    return tuner.race(trial, [last.hyperparameters], last.budget)
