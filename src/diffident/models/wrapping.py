"""`wrap`: a model of any library, or a function, as a frozen scikit-learn estimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags
from sklearn.utils.metaestimators import available_if

from diffident.confidence.predictions import Predictions
from diffident.models.libraries import Meaning, Outputs, Runner, runner_for
from diffident.models.plain_runners import EstimatorRunner, FunctionRunner
from diffident.models.predictors import Predictor, adapts, unwrapped
from diffident.table.labels import as_column, class_codes
from diffident.table.source import Table, quoted


def wrap(model: Any, classes: ArrayLike | None = None, version: str | int | None = None) -> FrozenEstimator:
    """A fitted model as a frozen scikit-learn estimator, for a wrapper or a cascade.

    Parameters
    ----------
    model : a booster of LightGBM, XGBoost or CatBoost, a PyTorch module, a transformers pipeline, or a function
        A function takes rows of X, and returns their answers, a tuple of answers and scores, or a score for each class.
    classes : the class of each of the model's outputs, in their order
        By default those that the model names, or else 0, 1, 2...
    version : names what is behind a remote function
        The model is then never asked about made-up rows, and is the same for as long as its version is.
    """
    if isinstance(model := unwrapped(model), WrappedModel):
        classes, version = model.classes if classes is None else classes, model.version if version is None else version
        model = model.model
    named = None if classes is None else as_column(classes, "classes")
    if named is not None and not 2 <= len(set(named.tolist())) == len(named):
        raise ValueError(f"classes={quoted(named.tolist())} must name two or more classes, each once.")
    if not isinstance(version, str | int | None):
        raise ValueError(f'version={version!r} is neither text nor a whole number. Pass one such as "2027-01".')
    wrapped = WrappedModel(model, named, version)
    wrapped.check_classes(None if (own := wrapped.runner.classes) is None else len(own))
    return FrozenEstimator(wrapped)


def needs_wrapping(model: object) -> bool:
    """Whether it is a function, or a library's own model, and no scikit-learn estimator."""
    runner = runner_for(model)
    return runner.needs_wrapping(model) if runner else callable(model) and not hasattr(model, "predict")


def as_estimator(model: object, classes: ArrayLike | None = None) -> object:
    return wrap(model, classes) if needs_wrapping(unwrapped(model)) else model


@dataclass(eq=False, repr=False)
class WrappedModel:
    model: Any
    classes: np.ndarray | None  # as the user named them
    version: str | int | None

    def __repr__(self) -> str:
        return f"wrap({_name_of(self.model)})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "runner"}

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        is_classifier, is_regressor = hasattr(self, "classes_"), self.runner.gives_amounts
        return Tags(
            estimator_type="classifier" if is_classifier else "regressor" if is_regressor else None,
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if is_classifier else None,
            regressor_tags=RegressorTags() if is_regressor else None,
            input_tags=InputTags(allow_nan=True, sparse=True, string=True),
        )

    @cached_property
    def runner(self) -> Runner:
        model, runner = self.model, runner_for(self.model)
        if isinstance(model, type) or not (runner or callable(model) or hasattr(model, "predict")):
            raise ValueError(
                f"wrap cannot run {model!r:.60}. Pass a fitted booster, a PyTorch module, a transformers pipeline, or "
                "a function that takes rows and returns their answers."
            )
        if runner and runner.needs_wrapping(model):
            return runner(model, self.classes)
        return (EstimatorRunner if hasattr(model, "predict") else FunctionRunner)(model, self.classes)

    @property
    def classes_(self) -> np.ndarray:
        own, named = self.runner.classes, self.classes
        if named is not None and (own is None or not _is_reordering(named, own)):
            return named
        if own is None:
            raise AttributeError("The model does not name its classes. Pass them to wrap as classes=.")
        return own

    def check_classes(self, n_outputs: int | None) -> None:
        if self.classes is not None and n_outputs not in (None, len(self.classes)):
            raise ValueError(f"The model scores {n_outputs} classes, but classes= names {len(self.classes)}.")

    def fit(self, X: Any, y: Any = None) -> Self:
        """There is nothing to learn, but scikit-learn freezes only what has this method."""
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.predictions(Table.of(X), None).answers

    @available_if(lambda self: self.runner.gives_scores and not self.runner.gives_amounts)
    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`. A function's scores come as it gave them."""
        if (scores := self.predictions(Table.of(X), True).scores) is None or scores.shape[1] < 2:
            raise ValueError("This model gives answers, and no score for each class. Use predict.")
        return scores

    def predictions(self, table: Table, has_classes: bool | None) -> Predictions:
        """`has_classes` is None where no wrapper says what the task is."""
        step = self.runner.batch_size or table.n_rows
        parts = [table] if table.n_rows <= step else map(table.take, _batches(table.n_rows, step))
        found = [self._read(self.runner.run(part.as_given()), part.n_rows, has_classes) for part in parts]
        return found[0] if len(found) == 1 else Predictions.join(found)

    def _read(self, outputs: Outputs, n_rows: int, has_classes: bool | None) -> Predictions:
        meaning, values, scores = outputs
        if any(each is not None and (not each.ndim or len(each) != n_rows) for each in (values, scores)):
            raise ValueError(f"{self!r} got {n_rows} rows, and must give a result for each. It gave {values.shape}.")
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if meaning is Meaning.ANSWERS:
            return self._read_answers(values, scores, has_classes)
        if has_classes is None:
            is_per_class = meaning is Meaning.LOGITS and values.ndim == 2
            has_classes = hasattr(self, "classes_") or meaning is Meaning.PROBABILITIES or is_per_class
        if not has_classes:
            return Predictions(values.astype(np.float64), None)
        if meaning is Meaning.AMOUNTS and self.classes is None:
            raise ValueError(
                f"{self!r} predicts amounts, so use a ConfidentRegressor. If they are the probabilities of classes, "
                "name those with wrap(model, classes=[...])."
            )
        scores = _per_class(meaning, values.astype(np.float64))
        self.check_classes(scores.shape[1])
        if not hasattr(self, "classes_"):
            self.runner.classes = np.arange(scores.shape[1])
        return Predictions(self.classes_[scores.argmax(axis=1)], scores)

    def _read_answers(self, answers: np.ndarray, scores: np.ndarray | None, has_classes: bool | None) -> Predictions:
        own, named = self.runner.classes, getattr(self, "classes_", None)
        if has_classes and answers.dtype.kind == "f" and np.any(answers % 1 > 0):
            raise ValueError(
                f"{self!r} answers with fractions, which are no classes. If they are the probability of the second of "
                "two classes, name both with wrap(model, classes=[...]). For amounts, use a ConfidentRegressor."
            )
        if named is not None and named is not own:
            answers = named[answers if own is None else class_codes(answers, own)]
        return Predictions(answers, None if scores is None else scores.reshape(len(scores), -1))


def _name_of(model: object) -> str:
    return str(getattr(model, "__name__", type(model).__name__))


def _batches(n_rows: int, step: int) -> list[np.ndarray]:
    return np.split(np.arange(n_rows), range(step, n_rows, step))


def _is_reordering(named: np.ndarray, own: np.ndarray) -> bool:
    """A model that has these very names knows their order best. Numbers are only positions."""
    return own.dtype.kind not in "iu" and set(named.tolist()) == set(own.tolist())


def _per_class(meaning: Meaning, values: np.ndarray) -> np.ndarray:
    if meaning is Meaning.LOGITS:
        values = expit(values) if values.ndim == 1 else softmax(values, axis=1)
    elif values.ndim == 1 and (np.any(values < 0) or np.any(values > 1)):
        raise ValueError(
            "One score for two classes must be the probability of the second, and these are not from 0 to 1. "
            "Return a score for each class, or a tuple of answers and scores."
        )
    return np.column_stack([1 - values, values]) if values.ndim == 1 else values


@adapts(WrappedModel)
@dataclass(slots=True)
class WrappedPredictor(Predictor):
    _wrapped: WrappedModel
    has_classes: bool

    @property
    def estimator(self) -> WrappedModel:
        return self._wrapped

    @property
    def name(self) -> str:
        return type(self._wrapped.model).__name__

    @property
    def classes(self) -> np.ndarray | None:
        return getattr(self._wrapped, "classes_", None) if self.has_classes else None

    @property
    def state(self) -> object:
        wrapped = self._wrapped
        if wrapped.version is not None:
            return [wrapped.version, None if wrapped.classes is None else wrapped.classes.tolist()]
        return None if isinstance(wrapped.runner, FunctionRunner) else wrapped.model

    @property
    def may_be_probed(self) -> bool:
        return self._wrapped.version is None

    def predict(self, table: Table) -> Predictions:
        return self._wrapped.predictions(table, self.has_classes)
