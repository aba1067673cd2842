"""Fitting a cascade's stages one after another, and noting how each did on rows that it had not seen."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from diffident.confidence.error_model import FitOptions
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import HeldOutResults, Predictions
from diffident.confidence.request import PROMISE_PARAMETERS
from diffident.guarantee.routing import Forecast
from diffident.models.base import ConfidentModel
from diffident.models.cascade.stages import FunctionPredictor, Stage
from diffident.models.classifier import ConfidentClassifier
from diffident.models.holdout import Split
from diffident.models.predictors import unwrapped
from diffident.models.regressor import ConfidentRegressor
from diffident.table.labelled import Labelled

_MOST_PLANNING_ROWS = 20_000
_FEWEST_ROWS_FOR_A_FUNCTION = 100


def is_trained(stage: object) -> bool:
    """Whether the cascade trains this stage, and does not only learn its errors."""
    is_frozen = stage.is_frozen if isinstance(stage, ConfidentModel) else isinstance(stage, FrozenEstimator)
    return hasattr(stage, "fit") and not is_frozen


def check_stage(stage: object, module: ConfidenceModule) -> None:
    if hasattr(stage, "fit") and is_regressor(stage) and not module.tolerance and not callable(module.error):
        raise ValueError("A regressor's errors need a tolerance: pass module=ConfidenceModule(tolerance=...).")


def _keeps_its_module(stage: object) -> bool:
    """A frozen wrapper does, unless it expects something other than the chance that a row is wrong."""
    if not isinstance(stage, FrozenEstimator) or not isinstance(wrapper := unwrapped(stage), ConfidentModel):
        return False
    check_is_fitted(wrapper)
    return wrapper.module_.is_probability_ and not wrapper.module_.per_output


def _by_position(some: Labelled, classes: np.ndarray, rows: Labelled) -> np.ndarray:
    """None for the other rows, and for all if a row has several values."""
    placed = np.full(rows.positions.max() + 1, None)
    if classes.size == some.n_rows:
        placed[some.positions] = classes.ravel()
    return placed


@dataclass
class StageTrainer:
    module: ConfidenceModule
    rate: float
    settings: dict[str, object]
    rng: np.random.Generator
    stages: list[Stage] = field(default_factory=list)
    _called: dict[int, Predictions] = field(default_factory=dict)  # by the first stage, which may be fitted twice

    def start(self, given: tuple[str, object], rows: Labelled, split: Split) -> HeldOutResults:
        """Fit the first stage. The rows that judge it are those on which the whole is planned."""
        self.stages, self._expected, self._errors = [], list[np.ndarray](), list[np.ndarray]()
        self._planning: np.ndarray = rows.positions[split.fitting]
        self._answers, self._truths = list[np.ndarray](), _by_position(rows, rows.y, rows)
        held_out = self.add(given, rows, split)
        kept = np.flatnonzero(np.isfinite(self._expected[0]))
        kept = kept if len(kept) <= _MOST_PLANNING_ROWS else self.rng.choice(kept, _MOST_PLANNING_ROWS, replace=False)
        self._planning = self._planning[kept]
        self._expected, self._errors = [self._expected[0][kept]], [self._errors[0][kept]]
        return held_out

    def add(self, given: tuple[str, object], rows: Labelled, split: Split) -> HeldOutResults:
        name, predictor = given
        if _keeps_its_module(predictor):
            stage, handed = Stage(name, unwrapped(predictor)), self._rows(rows, split, self._planning)
            stage.adopt_change(handed)
            prediction, expected, _ = stage.ask(handed.table, stage)
            held_out = HeldOutResults(
                handed, Predictions(prediction, None), expected, self.module.measure_errors(handed.y, prediction)
            )
        elif hasattr(predictor, "fit"):
            stage = Stage(name, wrapper := self._wrapper(predictor))
            held_out = wrapper.fit_split(rows, split)
        else:
            stage, held_out = self._learn_function(name, predictor, self._rows(rows, split, self._handed_on()))
        if held_out.expected is None:
            raise ValueError(f'The stage {name!r} needs a module with learner="auto", "counts" or "net".')
        expected, errors = np.full(rows.positions.max() + 1, np.inf), np.zeros(rows.positions.max() + 1)
        expected[held_out.rows.positions], errors[held_out.rows.positions] = (
            held_out.expected,
            held_out.errors,
        )
        self._note(stage, expected[self._planning], errors[self._planning])
        self._answers.append(_by_position(held_out.rows, held_out.predictions.answers, rows))
        return held_out

    def add_truth(self, stage: Stage) -> None:
        self._note(stage, np.zeros(len(self._planning)), np.zeros(len(self._planning)))
        self._answers.append(self._truths)

    def _note(self, stage: Stage, expected: np.ndarray, errors: np.ndarray) -> None:
        self.stages.append(stage)
        self._expected.append(expected)
        self._errors.append(errors)

    def forecast(self, costs: np.ndarray) -> Forecast:
        answers, truths = [each[self._planning] for each in self._answers], self._truths[self._planning]
        return Forecast(np.array(self._expected), np.array(self._errors), costs, answers, truths)

    def _rows(self, rows: Labelled, split: Split, positions: np.ndarray) -> Labelled:
        return split.part(rows, np.isin(rows.positions[split.fitting], positions))

    def _wrapper(self, estimator: object) -> ConfidentModel:
        if isinstance(estimator, ConfidentModel):
            unasked = dict.fromkeys(estimator.get_params(deep=False).keys() & PROMISE_PARAMETERS)
            wrapper: ConfidentModel = clone(estimator).set_params(**unasked)
            errors = {"error": self.module.error, "tolerance": self.module.tolerance}
            wrapper.module = wrapper.new_module().set_params(**errors)
        else:
            has_amounts = is_regressor(estimator) or (self.module.tolerance and not is_classifier(estimator))
            kind = ConfidentRegressor if has_amounts else ConfidentClassifier
            wrapper = kind(estimator, module=self.module)
        inherited = self.settings | {"random_state": int(self.rng.integers(1 << 31))}
        unset = {
            name: value for name, value in inherited.items() if getattr(wrapper, name) is None or name == "verbose"
        }
        wrapper.set_params(**unset)
        return wrapper

    def _handed_on(self) -> np.ndarray:
        """The planning rows that a function may be needed for. An earlier stage would surely keep the others."""
        if not self._expected:
            return self._planning
        doubt = np.min(self._expected, axis=0)
        n_handed = max(np.count_nonzero(doubt > self.rate / 2), _FEWEST_ROWS_FOR_A_FUNCTION)
        handed: np.ndarray = self._planning[np.argsort(-doubt, kind="stable")[:n_handed]]
        return handed

    def _learn_function(self, name: str, function: object, handed: Labelled) -> tuple[Stage, HeldOutResults]:
        known = {} if self.stages else self._called
        if len(new := np.flatnonzero([position not in known for position in handed.positions.tolist()])):
            predictions = FunctionPredictor(name, function).predict(handed.table.take(new))
            known |= {
                position: predictions.take(slice(at, at + 1))
                for at, position in enumerate(handed.positions[new].tolist())
            }
        predictions = Predictions.join([known[position] for position in handed.positions.tolist()])
        module = clone(self.module).set_params(
            random_state=int(self.rng.integers(1 << 31)), n_jobs=self.settings["n_jobs"]
        )
        return Stage(name, function, module), module.fit_rows(handed.unweighted(), predictions, FitOptions())
