"""Rounds that teach: ask about the rows that the learner is least sure of, and fit it again."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from diffident.core.threads import serial_blas
from diffident.models.rounds.learner import MOST_ROWS, Features, Guesses, Learner
from diffident.models.rounds.risk import RiskModel
from diffident.monitor.choosing import CANDIDATES_PER_ROW, spread_out
from diffident.table.cells import as_answer, as_text, is_number

UNASKED, UNANSWERED = -1, -2
_FIRST_ROUND = 60
_GROWTH = 0.15
_RANDOM_SHARE = 0.1  # of a round; it shows how often sure guesses are wrong, and finds classes not yet seen
_ROWS_PER_CENTRE = 25
_MOST_SCORED = 25_000


def as_label_array(labels: list[object]) -> np.ndarray:
    """Numbers keep their type. Texts, and labels with gaps, are objects."""
    return np.array(labels, None if all(map(is_number, set(labels))) else object)


class Outlook(NamedTuple):
    """The present learner's view of the rows not asked about, or of a random sample of them."""

    rows: np.ndarray
    guesses: Guesses
    risks: np.ndarray
    scale: float  # the rows that each stands for

    def plausible_labels(self, rng: np.random.Generator) -> np.ndarray:
        """For training a model that must learn how often it errs: each guess yields to its runner-up at its risk."""
        return np.where(rng.random(len(self.rows)) < self.risks, self.guesses.second, self.guesses.first)


@dataclass
class Rounds:
    """What is known of a set of distinct rows. Each stands for `sizes` copies."""

    features: Features
    sizes: np.ndarray
    labeller: Callable[[np.ndarray], list[object]]  # from positions to labels, with None for no answer
    rng: np.random.Generator
    n_jobs: int | None = None
    fewest_per_round: int = 25
    n_calls: int = 0
    classes: list[object] = field(default_factory=list)  # as they turned up
    risk_model: RiskModel = field(default_factory=RiskModel)

    def __post_init__(self) -> None:
        self.labels = np.full(len(self.sizes), UNASKED)  # positions in `classes`
        self.sampled = np.empty(0, int)  # the rows that were asked about for another reason than doubt
        self._codes: dict[str, int] = {}
        self._learner: Learner | None = None
        self._history: list[tuple[int, float]] = []  # rows labelled, and the mean risk of the others

    def code_of(self, label: object) -> int:
        """Its position in `classes`, to which a new one is added. The number 7 and the text "7" are one class."""
        name = as_answer(as_text(label))
        if name and self._codes.setdefault(name, len(self.classes)) == len(self.classes):
            self.classes.append(label)
        return self._codes.get(name, UNANSWERED)

    def record(self, rows: np.ndarray, labels: Iterable[object]) -> None:
        for row, label in zip(rows.tolist(), labels, strict=True):
            self.labels[row] = self.code_of(label)

    def ask(self, rows: np.ndarray) -> None:
        if len(rows):
            self.record(rows, self.labeller(rows))
            self.n_calls += len(rows)

    @property
    def unasked(self) -> np.ndarray:
        return np.flatnonzero(self.labels == UNASKED)

    @property
    def n_labelled(self) -> int:
        return int(np.count_nonzero(self.labels >= 0))

    @property
    def can_learn(self) -> bool:
        return self.n_labelled < MOST_ROWS

    @property
    def round_size(self) -> int:
        return max(self.fewest_per_round, round(_GROWTH * self.n_labelled))

    def start(self, most_calls: float = math.inf) -> None:
        """Ask about the middles of clusters, unless enough rows have labels already."""
        from sklearn.cluster import KMeans  # answering never needs it

        unasked = self.unasked
        n_wanted = max(_FIRST_ROUND, self.fewest_per_round) - self.n_labelled
        if (n_rows := int(min(n_wanted, len(unasked) // 4 + 1, len(unasked), most_calls))) > 0:
            sample = self.rng.permutation(unasked)[: _ROWS_PER_CENTRE * n_rows]
            clusters = KMeans(n_rows, n_init=1, max_iter=5, random_state=0)
            # There may be fewer distinct points than clusters.
            with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                middles = clusters.fit_transform(self.features.points(sample)).argmin(axis=0)
            self.sampled = sample[np.unique(middles)]
            self.ask(self.sampled)

    def fit(self) -> Outlook:
        """Learn from every label so far. There must be one."""
        with serial_blas():
            self._learner = Learner.fit(self.features, self.labels, self.rng, self.n_jobs)
        self.risk_model.note_new_learner()
        unasked = self.unasked
        outlook = self.outlook(self.rng.permutation(unasked)[:_MOST_SCORED], max(len(unasked) / _MOST_SCORED, 1))
        if len(unasked):
            self._history.append((self.n_labelled, float(outlook.risks.mean())))
        return outlook

    def outlook(self, rows: np.ndarray, scale: float = 1.0) -> Outlook:
        assert self._learner
        with serial_blas():
            guesses = self._learner.guess(self.features, rows, self.n_jobs)
        return Outlook(rows, guesses, self.risk_model.risks(guesses.log_odds), scale)

    def teach(self, outlook: Outlook, n_rows: int, random_share: float = _RANDOM_SHARE) -> None:
        """One round: close calls that differ from each other, and a few rows at random."""
        rows, guesses = outlook.rows, outlook.guesses
        n_random = int(random_share * (n_rows := min(n_rows, len(rows))))
        priority = np.exp(-guesses.lead.astype(np.float64)) * self.sizes[rows]
        closest = np.argsort(-priority, kind="stable")[: (CANDIDATES_PER_ROW + 1) * n_rows]
        with threadpool_limits(1):  # threads would add up in another order on each run
            chosen = closest[spread_out(self.features.points(rows[closest]), priority[closest], n_rows - n_random)]
        others = np.delete(np.arange(len(rows)), chosen)
        random = self.rng.choice(others, n_random, replace=False)
        chosen, self.sampled = np.append(chosen, random), np.append(self.sampled, rows[random])
        self.ask(rows[chosen])
        self.risk_model.note(guesses.log_odds[chosen], guesses.first[chosen] != self.labels[rows[chosen]])

    def after_more(self, outlook: Outlook, n_rows: int) -> Outlook:
        """A forecast: the riskiest rows are gone, and the others' risks fall by the power that they lately have."""
        n_gone = min(round(n_rows / outlook.scale), len(outlook.rows) - 1)
        left = np.argsort(-outlook.risks * self.sizes[outlook.rows], kind="stable")[n_gone:]
        growth = 1 + n_rows / self.n_labelled
        risks = outlook.risks[left]
        fall = min(outlook.risks.mean() * growth**-self.power / risks.mean(), 1)
        return Outlook(
            outlook.rows[left], Guesses(*(each[left] for each in outlook.guesses)), risks * fall, outlook.scale
        )

    @property
    def power(self) -> float:
        """The slope of the learning curve over the last doubling or two, drawn towards 1 while that is short."""
        counts, risks = np.log([each for each in self._history if 3 * each[0] >= self._history[-1][0]]).T
        counts, steadiness = counts - counts.mean(), 0.1 + 20 / self.n_labelled
        return float(np.clip((steadiness - counts @ risks) / (steadiness + counts @ counts), 0, 2))
