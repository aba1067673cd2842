"""Fitting and certifying a module on a log, by the same steps as a wrapper."""

from diffident.confidence.in_sample import Source
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import HeldOutResults
from diffident.models.base import ConfidentModel
from diffident.models.budget import Limits
from diffident.models.fitting import Trainer
from diffident.models.holdout import Split
from diffident.models.log import LogReader
from diffident.table.labelled import Labelled


class ConfidentLog(ConfidentModel):
    estimator: LogReader
    _frozen_source = Source.LOG
    is_frozen = True

    @property
    def has_classes(self) -> bool:  # type: ignore[override]
        return not self.estimator.is_numeric

    @property
    def saved(self) -> ConfidenceModule:
        """The module alone, which remembers the columns."""
        return self.module_

    def _fit_pair(self, rows: Labelled, split: Split, train: Trainer | None, limits: Limits) -> HeldOutResults:
        held_out = super()._fit_pair(rows, split, train, limits)
        self.module_.log_columns_ = self.estimator.columns
        return held_out
