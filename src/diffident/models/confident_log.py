"""Fitting and certifying a module on a log, by the same steps as a wrapper."""

from typing import Any, Self

from sklearn.base import clone

from diffident.confidence.error_model import SCORE_ALONE
from diffident.confidence.in_sample import Source
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import HeldOutResults
from diffident.confidence.stack import MARGIN, SCORE
from diffident.guarantee.looks import Looks
from diffident.models.base import ConfidentModel
from diffident.models.budget import Limits
from diffident.models.fitting import Training
from diffident.models.holdout import Split
from diffident.models.log import LogReader
from diffident.table.labelled import Labelled


class ConfidentLog(ConfidentModel):
    estimator: LogReader
    _frozen_source = Source.LOG
    is_frozen = True
    earlier_looks = Looks()  # at the same rows, by another module

    @property
    def has_classes(self) -> bool:  # type: ignore[override]
        return not self.estimator.is_numeric

    @property
    def saved(self) -> ConfidenceModule:
        """The module alone, which remembers the columns."""
        return self.module_

    def _fit_pair(self, rows: Labelled, split: Split, how: Training, limits: Limits) -> HeldOutResults:
        held_out = super()._fit_pair(rows, split, how, limits)
        self.module_.log_columns_, self.module_.looks_ = self.estimator.columns, self.earlier_looks
        return held_out


class ShortLog(ConfidentLog):
    """A log with scores, and too few labels to spare any: all of them certify a threshold on the score alone.

    Where other evidence proves its worth on half of the rows, a module is tested on the other half too, as a second
    look. The one that accepts more is kept.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        if self.request.on_classes:  # the chance of each class is learned, so the same rows cannot certify it
            return super().fit(X, y)
        module, settings = self.new_module(), self.get_params(deep=False)
        alone = ConfidentLog(**settings | {"module": clone(module).set_params(learner=SCORE_ALONE)}).fit(X, y)
        weighed = ConfidentLog(**settings | {"holdout": 0.5})
        weighed.earlier_looks = alone.module_.looks_
        best = alone
        if set(weighed.fit(X, y).module_.evidence_) - {SCORE, MARGIN}:
            best = max(alone, weighed, key=lambda each: each.certificate_.coverage if each.certificate_ else 0)
            best.module_.looks_ = weighed.module_.looks_
        self.__dict__ |= {name: value for name, value in vars(best).items() if name.endswith("_")}
        return self
