"""Any river model paired with a confidence module."""

from collections.abc import Hashable, Iterator
from typing import Any

from river import base, compose, linear_model, preprocessing

from diffident.core.stored_types import stored
from diffident.stream.classifier import DifferentialClassifier
from diffident.stream.learners import RiverModel
from diffident.stream.module import AS_ASKED, ConfidenceModule
from diffident.stream.output_schema import has_label, plain
from diffident.stream.pending import PendingRow
from diffident.stream.threshold import AdaptiveThreshold


class ConfidentModel[Model: RiverModel](base.Wrapper[Model], base.Estimator):
    """The model is asked once for each row, and every answer is kept until its label comes."""

    model: Model
    module: ConfidenceModule

    def _pair(self, model: Model, module: ConfidenceModule | None, **settings: float | str | None) -> None:
        if not (hasattr(model, "predict_one") and hasattr(model, "learn_one")):
            raise TypeError(f"model={model!r} is not a river model: it needs predict_one and learn_one.")
        if not (module is None or isinstance(module, ConfidenceModule)):
            raise TypeError(f"module={module!r} is not a diffident.stream.ConfidenceModule.")
        module = module or ConfidenceModule()
        if changed := {name: value for name, value in settings.items() if value not in (None, getattr(module, name))}:
            if module.n_rows:
                raise ValueError(f"This module has learned already, with other settings. Construct it with {changed}.")
            module = module.clone(changed)
        self.model, self.module = model, module
        if isinstance(model, DifferentialClassifier):  # so that each row is read once
            model.reader = module.reader

    @property
    def _wrapped_model(self) -> Model:
        return self.model

    @property
    def threshold(self) -> AdaptiveThreshold | None:
        return self.module.threshold

    def _ask_model(self, x: Any, kwargs: dict[str, object]) -> tuple[object, object]:
        return self.model.predict_one(x, **kwargs), None

    def _predict(self, x: Any, row_id: Hashable, kwargs: dict[str, object]) -> PendingRow:
        row = self.module.reader.read(x)
        pending = None if kwargs else self.module.current(row, row_id)
        if pending is None:
            pending = self.module.predict_row(x, row, *self._ask_model(x, kwargs), row_id)
            if pending.prediction is None:  # the model has no answer yet
                pending.is_accepted = False
                pending.expected = [1.0] * len(pending.expected) if self.module.error == "failure" else pending.expected
        return pending

    def predict_one(self, x: Any, *, row_id: Hashable = None, **kwargs: object) -> Any:
        """The model's answer, accepted or not."""
        return plain(self._predict(x, row_id, kwargs).prediction)

    def predict_error_one(self, x: Any, *, row_id: Hashable = None, **kwargs: object) -> Any:
        """The expected error of that answer."""
        return self.module.shaped(self._predict(x, row_id, kwargs))

    def accept_one(self, x: Any, *, row_id: Hashable = None, **kwargs: object) -> bool:
        """Whether to act on it, so that the accepted rows' error is at most `max_error` in the long run."""
        self.module.require_threshold()
        return self._predict(x, row_id, kwargs).is_accepted

    def learn_one(
        self,
        x: Any,
        y: Any,
        *,
        prediction: Any = AS_ASKED,
        scores: Any = None,
        row_id: Hashable = None,
        **kwargs: object,
    ) -> None:
        """Teach the module, then the model. None or NaN for `y` says that no label will come.

        The label is scored against `prediction`, or else against the answer given when the row was asked about, or
        else, for a row never asked about, against the model's answer now. Other keywords go to the model.
        """
        row = self.module.reader.read(x)
        if prediction is AS_ASKED and not self.module.is_waiting(row, row_id):
            prediction, scores = self._ask_model(x, {})
        self.module.learn_row(x, row, y, prediction, scores, row_id)
        if has_label(plain(y)):
            self.model.learn_one(x, y, **kwargs)


@stored("StreamConfidentClassifier", "model max_error module", is_stream=True)
class ConfidentClassifier(ConfidentModel[base.Classifier | compose.Pipeline], base.Classifier):
    """A river classifier with the chance that each answer is wrong, and a choice of those to accept.

    Parameters
    ----------
    model : any river classifier or pipeline; None for `DifferentialClassifier()`
    max_error : float, optional
        The long-run error at which `accept_one` holds the accepted rows.
    module : a `ConfidenceModule`, or None for the default one
    """

    def __init__(
        self,
        model: base.Classifier | compose.Pipeline | None = None,
        max_error: float | None = None,
        *,
        module: ConfidenceModule | None = None,
    ) -> None:
        self.max_error = max_error
        self._pair(DifferentialClassifier(seed=0) if model is None else model, module, max_error=max_error)

    def _ask_model(self, x: Any, kwargs: dict[str, object]) -> tuple[object, object]:
        try:
            scores = self.model.predict_proba_one(x, **kwargs)
        except NotImplementedError, AttributeError:
            scores = None
        predict_one = getattr(type(base.unwrap_estimator(self.model)), "predict_one", None)
        if scores is not None and predict_one is base.Classifier.predict_one:  # it would ask again
            return max(scores, key=scores.__getitem__, default=None), scores
        return self.model.predict_one(x, **kwargs), scores

    def predict_proba_one(self, x: Any, *, row_id: Hashable = None, **kwargs: object) -> dict[Any, float]:
        """The model's own probabilities. For the chance that the answer is wrong, use `predict_error_one`."""
        scores = self._predict(x, row_id, kwargs).scores
        return self.model.predict_proba_one(x, **kwargs) if scores is None else plain(scores)


@stored("StreamConfidentRegressor", "model tolerance max_error module", is_stream=True)
class ConfidentRegressor(ConfidentModel[RiverModel], base.Regressor):
    """A river regressor with the expected error of each prediction.

    Parameters
    ----------
    model : any river regressor or pipeline, for one target or several
    tolerance : float, optional
        Without it, `predict_error_one` is the expected absolute error, summed over targets. With it, the
        probability of missing by more, which `max_error` then holds.
    max_error, module : as in `ConfidentClassifier`
    """

    def __init__(
        self,
        model: RiverModel,
        tolerance: float | None = None,
        max_error: float | None = None,
        *,
        module: ConfidenceModule | None = None,
    ) -> None:
        self.tolerance, self.max_error = tolerance, max_error
        # No number is ever matched exactly, so a failure needs a tolerance.
        is_exact = module is None or (getattr(module, "error", None) == "failure" and not module.tolerance)
        error = "failure" if tolerance is not None else "absolute" if is_exact else None
        self._pair(model, module, error=error, tolerance=tolerance, max_error=max_error)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, object]]:
        yield {"model": preprocessing.StandardScaler() | linear_model.LinearRegression()}
