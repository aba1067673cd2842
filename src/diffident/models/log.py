"""A log of another system's predictions, as a predictor that reads them from its columns."""

from dataclasses import dataclass
from typing import Self

from diffident.confidence.predictions import LogColumns, Predictions
from diffident.models.predictors import Predictor, adapts
from diffident.table.kinds import CATEGORY, NUMBER
from diffident.table.source import Table


@dataclass
class LogReader(Predictor):
    prediction: str | None  # None in a judged log without answers
    score: str | None
    is_numeric: bool
    has_verdicts: bool

    def __sklearn_clone__(self) -> Self:
        return self

    @property
    def estimator(self) -> Self:
        return self

    @property
    def columns(self) -> LogColumns:
        return LogColumns(
            prediction=self.prediction, score=self.score, is_numeric=self.is_numeric, has_verdicts=self.has_verdicts
        )

    @property
    def kinds(self) -> dict[str, str]:
        kinds = {self.prediction: NUMBER if self.is_numeric else CATEGORY, self.score: NUMBER}
        return {name: kind for name, kind in kinds.items() if name is not None}

    def predict(self, table: Table) -> Predictions:
        scores = None if self.score is None else table.numbers(table.position(self.score))[:, None]
        if self.prediction is None:
            return Predictions(None, scores).unstated(table.n_rows)
        answers = table.position(self.prediction)
        return Predictions(table.numbers(answers) if self.is_numeric else table.values(answers), scores)


@adapts(LogReader)
def _as_it_is(reader: LogReader, has_classes: bool) -> Predictor:
    return reader
