"""`annotate`: from a table and a labeller to a label for every row, with a promise."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from diffident.annotating.asking import Asker, ReplayError
from diffident.annotating.classes import Classes
from diffident.annotating.journal import Journal, open_journal
from diffident.annotating.labeller import Function, Labeller, as_reply
from diffident.annotating.progress import CallsProgress, calls_progress
from diffident.annotating.result import GIVEN, LABELLER, MODEL, Annotation, FileCertificate
from diffident.core.arguments import Seed, generator_of, is_count
from diffident.core.writing import PathLike
from diffident.differential.classifier import DifferentialClassifier
from diffident.guarantee.bounds import check_confidence_level, check_fraction
from diffident.models.classifier import ConfidentClassifier
from diffident.models.rounds.certifying import Certifier, Outcome
from diffident.models.rounds.distinct import Distinct
from diffident.models.rounds.learner import Features
from diffident.models.rounds.learning import UNANSWERED, Rounds, as_label_array
from diffident.table.copies import row_keys
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, NUMBER, VECTOR, ColumnKinds, find_kinds
from diffident.table.labels import as_column, is_present
from diffident.table.sentence_encoder import EncoderName, SentenceEncoder
from diffident.table.source import Table, quoted

_MOST_GUESSES_TO_LEARN = 30_000


def annotate(
    X: Any,
    labeller: Callable[[Any], Iterable[object]] | Labeller,
    max_error: float = 0.03,
    max_calls: int | None = None,
    text_encoder: EncoderName = None,
    random_state: Seed = None,
    *,
    y: Any = None,
    classes: Iterable[object] | None = None,
    journal: PathLike | None = None,
    confidence_level: float = 0.95,
    column_kinds: ColumnKinds = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Annotation:
    """Label every row of X, asking a costly labeller about as few as a promise allows.

    With probability `confidence_level`, at most `max_error` of the new labels differ from what the labeller would have
    given. That holds for these very rows, whatever their source or order. It says nothing of whether it is right.

    Parameters
    ----------
    X : a data frame, an array, a sparse matrix or a list of texts
    labeller : a function, or a `Command` or an `Endpoint` from `diffident.annotating`
        A function gets up to 100 rows of X, in its type and with its index. It returns or yields a label for each,
        or None where it has none. Copies of a row are asked about once.
    max_error : the share of the new labels that may differ
    max_calls : the most rows to ask about. If they are too few, the certificate has a larger `max_error`.
    text_encoder : a model hub name or a folder, for a pretrained sentence encoder in ONNX
    y : the labels that some rows have already, with None or NaN for the others. They are kept and learned from.
    classes : if given, any other answer is taken for none
    journal : a file that gets each answer as it arrives. The same call then resumes from it.
    column_kinds, random_state, n_jobs, verbose : as in `DifferentialClassifier`

    Returns
    -------
    An `Annotation`, with `labels`, `asked`, `source`, `expected_error`, `certificate` and `model`.
    """
    if not isinstance(labeller, Labeller) and not callable(labeller):
        raise ValueError(f"labeller={labeller!r:.60} is no function. Pass one that takes rows and returns labels.")
    table = Table.of(X)
    return Job(
        table,
        table,
        labeller if isinstance(labeller, Labeller) else Function(labeller),
        Classes(classes),
        max_error=max_error,
        max_calls=max_calls,
        confidence_level=confidence_level,
        text_encoder=text_encoder,
        column_kinds=column_kinds,
        random_state=random_state,
        n_jobs=n_jobs,
        verbose=verbose,
    ).run(y, journal)


@dataclass
class Job:
    table: Table
    shown: Table  # the same rows and columns, as the labeller sees them
    labeller: Labeller
    classes: Classes
    _: KW_ONLY
    max_error: float
    max_calls: int | None
    confidence_level: float
    text_encoder: EncoderName
    column_kinds: ColumnKinds
    random_state: Seed
    n_jobs: int | None
    verbose: int

    def __post_init__(self) -> None:
        """Every mistake that can be found is found before the labeller is paid."""
        check_fraction("max_error", self.max_error, "To let 3% of the labels differ, pass max_error=0.03.")
        check_confidence_level(self.confidence_level)
        if self.max_calls is not None and not is_count(self.max_calls):
            raise ValueError(f"max_calls={self.max_calls!r} is neither None nor a number of rows, 1 or more.")
        if self.labeller.needs_classes and not self.classes.given:
            raise ValueError("A language model needs the list of classes, or a refusal could pass for a label.")
        self.layout = Layout(self.table.names, find_kinds(self.table, self.column_kinds), self.table.n_columns)
        self.distinct = Distinct.of(self.table, self.layout)
        self.encoder = SentenceEncoder.named(self.text_encoder)

    def run(self, y: Any, journal_path: PathLike | None) -> Annotation:
        given, (first, of_rows) = self._given_labels(y), self.distinct
        promise = self.max_error, self.confidence_level, self.max_calls
        learning = self.layout.kinds, self.encoder and self.encoder.checksum, list(given.items()), self.classes.given
        settings, seed = _hash([promise, learning]), int(generator_of(self.random_state).integers(1 << 53))
        with open_journal(journal_path, self._header()) as journal, calls_progress(self.verbose) as progress:
            asker = Asker(self.labeller, self.shown, self.classes, journal, progress.made)
            self.labeller.prepare(self.shown, self.classes.given, asker)
            progress.made(len(journal.answers))
            features = Features.of(self.table.take(first), self.layout, self.encoder, self.n_jobs)
            if journal.settings != settings:
                asker.start(settings, seed)
            try:
                rounds, outcome = self._ask_in_rounds(features, given, asker, progress)
            except ReplayError:
                asker.start(settings, seed)
                rounds, outcome = self._ask_in_rounds(features, given, asker, progress)
            asker.retry_failures()
            answers = {row: self.classes.of(answer) for row, answer in journal.answers.items()}
            asked = [row for row, label in answers.items() if label is not None and rounds.sizes[of_rows[row]]]
            rounds.record(of_rows[asked], map(answers.get, asked))  # with those that came late
        return self._conclude(rounds, outcome, given, asked, len(answers.keys() | journal.failed))

    def _ask_in_rounds(
        self, features: Features, given: dict[int, object], asker: Asker, progress: CallsProgress
    ) -> tuple[Rounds, Outcome]:
        (first, of_rows), journal = self.distinct, asker.journal
        sizes = np.bincount(of_rows)
        sizes[of_rows[list(given)]] = 0  # the promise is on the new labels alone
        rng, fewest = np.random.default_rng([journal.seed, journal.n_starts]), self.labeller.fewest_per_round
        rounds = Rounds(features, sizes, lambda at: asker.labels(first[at]), rng, self.n_jobs, fewest)
        rounds.n_calls, budget = len(journal.earlier), self.max_calls or math.inf
        rounds.record(of_rows[journal.earlier], (self.classes.of(journal.answers[row]) for row in journal.earlier))
        rounds.record(of_rows[list(given)][::-1], reversed(given.values()))  # of copies that differ, the first counts
        rounds.start((budget - rounds.n_calls + 1) / 2)
        if not rounds.n_labelled:
            raise ValueError(_nothing_to_learn(journal, asker.problem, self.classes))
        allowed, level = math.floor(self.max_error * sizes.sum() + 1e-9), 1 - self.confidence_level
        return rounds, Certifier(rounds, allowed, level, budget, lambda n: progress.expect(rounds.n_calls + n)).run()

    def _given_labels(self, y: Any) -> dict[int, object]:
        if y is None:
            return {}
        values = as_column(y, "y", self.table.n_rows)
        rows = np.flatnonzero(is_present(values))
        given = dict(zip(rows.tolist(), map(as_reply, values[rows].tolist()), strict=True))
        if strays := [label for label in dict.fromkeys(given.values()) if self.classes.of(label) is None]:
            raise ValueError(f"Some rows have the label {quoted(strays, 3)}, which is not among the classes. Add it.")
        return {row: self.classes.of(label) for row, label in given.items()}

    def _header(self) -> dict[str, str]:
        """Of the cells themselves, so that neither a file's format nor how the model reads a column matters."""
        shown = self.shown
        kinds = [
            NUMBER if shown.is_numeric[at] else VECTOR if kind == VECTOR and shown is self.table else CATEGORY
            for at, kind in enumerate(self.layout.kinds)
        ]
        keys = row_keys(shown, Layout(shown.names, kinds, shown.n_columns))
        classes = sorted(map(str, self.classes.given or ())) if self.labeller.needs_classes else None
        rows = hashlib.sha256(keys.tobytes()).hexdigest()
        return {"rows": _hash([shown.names, rows]), "labeller": _hash([self.labeller.identity, classes])}

    def _conclude(
        self, rounds: Rounds, outcome: Outcome, given: dict[int, object], asked: list[int], n_calls: int
    ) -> Annotation:
        outlook, (first, of_rows), is_guess = outcome.outlook, self.distinct, rounds.labels < 0

        def per_row(of_guesses: np.ndarray, of_labels: np.ndarray) -> np.ndarray:
            values = of_labels.copy()
            values[outlook.rows] = of_guesses
            return np.where(is_guess, values, of_labels).take(of_rows)

        codes = per_row(outlook.guesses.first, rounds.labels)
        codes[list(given)] = list(map(rounds.code_of, given.values()))
        is_unanswered = rounds.labels[of_rows] == UNANSWERED
        expected_error = np.where(is_unanswered, 1.0, per_row(outlook.risks, np.zeros(len(first))))
        source = np.where(is_guess, MODEL, np.where(rounds.sizes > 0, LABELLER, GIVEN)).astype(object)[of_rows]

        classes, plausible = as_label_array(rounds.classes), outlook.plausible_labels(rounds.rng)
        guessed = rounds.rng.permutation(first[is_guess])[:_MOST_GUESSES_TO_LEARN]
        training = np.sort(np.append(first[~is_guess], guessed))
        targets = classes[per_row(plausible, rounds.labels)[training]]
        return Annotation(
            classes[codes],
            source,
            np.isin(np.arange(len(of_rows)), asked),
            expected_error,
            FileCertificate.of(rounds, outcome, self.max_error, self.confidence_level, self.max_calls),
            n_calls,
            int(is_unanswered.sum()),
            partial(self._fit_model, training, targets, int(rounds.rng.integers(1 << 31))),
        )

    def _fit_model(self, rows: np.ndarray, labels: np.ndarray, seed: int) -> ConfidentClassifier:
        """The rows that were asked about are the hard ones. With the guessed ones, they are like new rows."""
        kinds = {self.layout.name(at): IGNORE if k == IDENTIFIER else k for at, k in enumerate(self.layout.kinds)}
        model = ConfidentClassifier(
            DifferentialClassifier(column_kinds=kinds or None),
            text_encoder=self.encoder,
            random_state=seed,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        is_mixed = labels.dtype == object and len(set(map(type, labels))) > 1
        return model.fit(self.table.take(rows), labels.astype(str) if is_mixed else labels)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def _nothing_to_learn(journal: Journal, problem: str | None, classes: Classes) -> str:
    answers = list(dict.fromkeys(journal.answers.values()))
    said = f"It said {quoted(answers, 3):.300}" if answers else f"Its calls failed: {problem}"
    wanted = f", where the classes are {quoted(classes.given, 5)}" if answers and classes.given else ""
    return f"The labeller gave no class for any of the first rows, so there is nothing to learn from. {said}{wanted}."
