"""Labels for a cascade that has none, from few calls of its last stage."""

from dataclasses import dataclass, field, replace

import numpy as np

from diffident.core.threads import serial_blas
from diffident.models.cascade.stages import Stage
from diffident.models.holdout import Split
from diffident.models.rounds.distinct import Distinct
from diffident.models.rounds.learner import Features
from diffident.models.rounds.learning import Rounds, as_label_array
from diffident.table.labelled import Labelled
from diffident.table.labels import is_present
from diffident.table.sentence_encoder import SentenceEncoder

_SHARE_GUESSED_WRONG = 1 / 3  # of max_error
_ERRORS_IN_SAMPLE = 6  # that a random sample would have at max_error
_LEAST_POWER = 0.25  # a flatter learning curve is not worth more fits


@dataclass
class Teacher:
    """The last stage of a cascade. It is asked about every certifying row, and in rounds about the others."""

    name: str
    predictor: object
    rate: float
    text_encoder: SentenceEncoder | None
    rng: np.random.Generator
    n_jobs: int | None
    stage: Stage | None = None
    _answers: dict[int, object] = field(default_factory=dict)  # by position among the rows given
    _latest: tuple[np.ndarray, np.ndarray] | None = None  # the fitting rows, and the labels made for that split

    def with_labels(self, rows: Labelled, split: Split) -> tuple[Labelled, Split]:
        """The certifying rows have no part in the rounds. One that gets no answer is left out of the split."""
        if self._latest is None or not np.array_equal(self._latest[0], split.fitting):
            labels = np.empty(rows.n_rows, object)
            with serial_blas():
                labels[split.fitting] = self._by_rounds(rows.take(split.fitting))
            labels[split.certifying] = self._ask(rows.take(split.certifying))
            self._latest = split.fitting, labels
        labels = self._latest[1]
        has_label = is_present(labels)
        labelled = replace(rows, y=as_label_array(np.where(has_label, labels, labels[split.fitting[0]]).tolist()))
        kept = has_label[split.certifying]
        return labelled, replace(split, certifying=split.certifying[kept], also_in_train=split.also_in_train[kept])

    def _ask(self, rows: Labelled) -> list[object]:
        positions = rows.positions.tolist()
        if len(new := np.flatnonzero([position not in self._answers for position in positions])):
            if self.stage is None:
                self.stage, answers = Stage.as_truth(self.name, self.predictor, rows.take(new))
            else:
                answers = self.stage.deployment().predictions(rows.table.take(new)).answers
            if answers.size != len(new):
                raise ValueError(f"With no y, the stage {self.name!r} must give one class for each row.")
            self._answers |= zip(rows.positions[new].tolist(), answers.ravel().tolist(), strict=True)
        return [self._answers[position] for position in positions]

    def _by_rounds(self, rows: Labelled) -> list[object]:
        """Ask until the guesses for the other rows are expected to be wrong far less often than the promise allows."""
        first, of_rows = Distinct.of(rows.table, rows.layout)
        distinct = rows.take(first)
        features = Features.of(distinct.table, rows.layout, self.text_encoder, self.n_jobs)
        rounds = Rounds(features, np.bincount(of_rows), lambda at: self._ask(distinct.take(at)), self.rng, self.n_jobs)
        known = np.flatnonzero([position in self._answers for position in distinct.positions.tolist()])
        rounds.record(known, self._ask(distinct.take(known)))
        rounds.start()
        if not rounds.n_labelled:
            raise ValueError(f"The stage {self.name!r} gave no answer for the first {rounds.n_calls} rows.")
        allowed, is_sampled = _SHARE_GUESSED_WRONG * self.rate * rows.n_rows, False
        while len(rounds.unasked):
            outlook = rounds.fit()
            n_expected = outlook.risks @ rounds.sizes[outlook.rows] * outlook.scale
            if n_expected > allowed and rounds.can_learn and rounds.power > _LEAST_POWER:
                rounds.teach(outlook, rounds.round_size)
            elif is_sampled:
                break
            else:  # close calls alone do not show how often sure guesses are wrong
                rounds.teach(outlook, round(_ERRORS_IN_SAMPLE / self.rate), random_share=1)
                is_sampled = True
        codes = rounds.labels
        if (codes < 0).any():
            outlook = rounds.outlook(np.flatnonzero(codes < 0))
            order = np.argsort(outlook.risks, kind="stable")
            too_risky = outlook.rows[order][np.cumsum((outlook.risks * rounds.sizes[outlook.rows])[order]) > allowed]
            rounds.ask(np.intersect1d(too_risky, rounds.unasked))
            guesses = codes.copy()
            guesses[outlook.rows] = outlook.plausible_labels(self.rng)
            codes = np.where(rounds.labels < 0, guesses, rounds.labels)
        return [rounds.classes[code] for code in codes[of_rows].tolist()]
