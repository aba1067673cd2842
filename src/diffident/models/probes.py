"""What a predictor says of some made-up rows. Another that says the same is taken for the same."""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diffident.confidence.predictions import Predictions
from diffident.core.stored_types import stored
from diffident.models.predictors import Predictor
from diffident.models.probe_rows import ProbeRows, joined
from diffident.table.cells import as_answer, factorize_texts
from diffident.table.labelled import Labelled
from diffident.table.source import Table, take_rows
from diffident.table.vocabulary import digest

MOST_PROBES, _PROBES_WITH_SCORES = 256, 64  # a bare answer shows less of a change than a score does
_TOLERANCE = 2e-4  # of the spread of the outputs: float32 sums in another order differ by a tenth of it
_ROUNDING = 2e-6  # of their size
_EXTRA_TIME = 0.2  # that the probes of one call may add to that of one row
_MOST_ROWS_COPIED = 50_000
_ANSWER, _AMOUNT, _TOP_SCORE, _MIXED_SCORES = range(4)


@stored("Probes", "rows outputs")
@dataclass
class Probes:
    rows: ProbeRows
    outputs: np.ndarray  # a `_summary` of each

    def __post_init__(self) -> None:
        self._few: tuple[np.ndarray, Any] | None = None  # the probes that go with each call, and their rows

    @classmethod
    def fit(cls, predictor: Predictor, rows: Labelled) -> Probes | None:
        """None if the predictor refuses made-up rows, or does not answer each alike every time."""
        try:
            if (description := ProbeRows.like(rows)) is None:
                return None
            is_bare = not _ask(predictor, description.make(1))[:, _AMOUNT:].any()
            outputs = _ask(predictor, description.make(MOST_PROBES if is_bare else _PROBES_WITH_SCORES))
        except Exception:  # the predictor is anyone's code
            return None
        probes = cls(description, outputs.astype(np.float32))
        return probes if probes.match(predictor) else None

    @property
    def vary(self) -> bool:
        """If not, many models would give them."""
        return bool(np.ptp(self.outputs, axis=0).any())

    def match(self, predictor: Predictor) -> bool:
        """Ask about all. The time that they take settles how many each later call can afford."""
        every, started = np.arange(len(self.outputs)), time.perf_counter()
        try:
            if not self._agree(_ask(predictor, self._all), every):
                return False
            between = time.perf_counter()
            if not self._agree(_ask(predictor, take_rows(self._all, self._order[:1])), self._order[:1]):
                return False
        except ImportError:
            raise
        except Exception:  # another model may not take these rows at all
            return False
        for_one = time.perf_counter() - between
        per_probe = max(between - started - for_one, 1e-9) / len(every)
        chosen = self._order[: max(int(min(_EXTRA_TIME * for_one / per_probe, len(every))), 1)]
        self._few = chosen, take_rows(self._all, chosen)
        return True

    def few_match(self, predictor: Predictor) -> bool:
        return self._few is not None and self._agree(_ask(predictor, self._few[1]), self._few[0])

    def predict(self, predictor: Predictor, table: Table) -> Predictions | None:
        """Ask about these rows and a few probes, in one call if they can be joined. None if the probes differ."""
        if self._few is None:
            return predictor.predict(table) if self.match(predictor) else None
        chosen, few = self._few
        both = joined(table.as_given(), few) if table.n_rows <= _MOST_ROWS_COPIED else None
        if both is None:
            predictions, outputs = predictor.predict(table), _ask(predictor, few)
        else:
            found = predictor.predict(Table(both))
            predictions, outputs = found.take(slice(table.n_rows)), _summary(found.take(slice(table.n_rows, None)))
        if self._agree(outputs, chosen):
            return predictions
        # The rows beside them may have swayed the probes, and so they may have been swayed too.
        return predictor.predict(table) if self.match(predictor) else None

    def _agree(self, outputs: np.ndarray, chosen: np.ndarray) -> bool:
        return bool(np.all(np.abs(outputs - self.outputs[chosen]) <= self._tolerances))

    @cached_property
    def _tolerances(self) -> np.ndarray:
        tolerances: np.ndarray = _TOLERANCE * np.ptp(self.outputs, axis=0) + _ROUNDING * np.abs(self.outputs).max(
            axis=0
        )
        tolerances[_ANSWER], tolerances[_TOP_SCORE:] = 0.5, tolerances[_TOP_SCORE:].max()
        return tolerances

    @cached_property
    def _all(self) -> Any:
        return self.rows.make(len(self.outputs))

    @cached_property
    def _order(self) -> np.ndarray:
        """The least sure first, since their scores move most."""
        return np.argsort(self.outputs[:, _TOP_SCORE], kind="stable")

    def __getstate__(self) -> dict[str, object]:
        return {"rows": self.rows, "outputs": self.outputs, "_few": None}


def _ask(predictor: Predictor, X: Any) -> np.ndarray:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # they are not about the user's rows
        return _summary(predictor.predict(Table(X)))


def _summary(predictions: Predictions) -> np.ndarray:
    """Four numbers a row, however many outputs and classes there are."""
    answers = predictions.answers.reshape(len(predictions.answers), -1)
    summary = np.zeros((len(answers), 4))
    if answers.dtype.kind == "f":
        summary[:, _AMOUNT] = _mixed(answers)
    else:
        codes, texts = factorize_texts(answers.ravel())
        hashes = np.array([digest(as_answer(text)) % 4093 for text in texts])[codes].reshape(answers.shape)
        summary[:, _ANSWER] = hashes @ np.arange(1, answers.shape[1] + 1) % 4093
    if predictions.scores is not None:
        summary[:, _TOP_SCORE], summary[:, _MIXED_SCORES] = predictions.scores.max(axis=1), _mixed(predictions.scores)
    return np.nan_to_num(summary, posinf=0, neginf=0)


def _mixed(values: np.ndarray) -> np.ndarray:
    """With weights that differ, so that scores which add up to 1 do not cancel."""
    mixed: np.ndarray = values @ np.cos(np.arange(values.shape[1]) * 2.4)
    return mixed
