"""The classifier that learns by counting correct answers."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin

from diffident.core.arguments import Seed, check_choice
from diffident.core.progress import progress_bar
from diffident.core.stored_types import stored
from diffident.core.threads import serial_blas
from diffident.differential.discriminators import SizeArgument, start_network
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.incremental import Increments
from diffident.differential.sizing import TooSmallError
from diffident.differential.task import CLASS_OBJECTIVES, Task, gains_of
from diffident.differential.text_heads import Pooling, TextHeads
from diffident.differential.training import Hyperparameters
from diffident.differential.tuning import Tuner
from diffident.table.encoder import Encoder, text_columns
from diffident.table.inputs import Inputs
from diffident.table.kinds import TEXT, ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column, class_codes, find_classes
from diffident.table.sentence_encoder import EncoderName, SentenceEncoder
from diffident.table.source import Table, quoted

_PASSES_IN_FIT = 10  # about; it sets how gently partial_fit goes on after fit


class Outputs(NamedTuple):
    discriminants: np.ndarray  # with trees, log probabilities
    answers: np.ndarray
    pooled: np.ndarray | None  # with a text encoder, the rows that were embedded
    distances: np.ndarray | None  # of their embeddings from the class answered; NaN for the other rows


@stored(
    "DifferentialClassifier",
    "discriminator size objective cost_matrix class_weight epochs max_trees max_parameters column_kinds "
    "text_encoder random_state n_jobs verbose",
    state="size_path_ n_features_in_ feature_names_in_ discriminator_ size_ regularization_ encoder_ network_ "
    "calibration_ classes_ n_rows_seen_ text_heads_ pool_",
)
class DifferentialClassifier(ClassifierMixin, NetworkEstimator):
    """A small classifier trained on a smooth count of its errors.

    It takes numbers, categories, dates, text and missing values as they are, and chooses its
    regularisation and when to stop on rows that it holds out.

    Parameters
    ----------
    discriminator : "auto", "linear", "logistic", "polynomial", "rbf" or "mlp"
        "auto" takes the smallest model that held-out rows cannot tell from the best.
    size : "auto", int, or for "polynomial" a list with one degree per class
        Hidden units, prototypes per class, or degree. With discriminator="auto", hidden units.
    objective : "cfm", "cross_entropy" or "mse"
    cost_matrix : array of shape (n_classes, n_classes), optional
        [i, j] is the cost of answering j for class i, in the order of `classes_`.
    class_weight : "balanced" or a dict from class to weight, optional
    epochs : float, optional
        Train for this many passes and search nothing: much quicker, and usually less accurate.
    max_trees : int, optional
        Let up to this many boosted trees answer with the net where it is unsure: fewer errors, from a larger model.
    max_parameters : int, optional
        A limit on `n_parameters_` in `fit`. The vocabulary and the net are cut down to meet it.
    column_kinds : dict from column to "number", "category", "date", "text" or "ignore", optional
        Overrides what is found from the column's type and values.
    text_encoder : a model hub name or a folder, optional
        A pretrained sentence encoder in ONNX. Heads on its embeddings help to answer where the words are unsure.
    random_state, n_jobs, verbose : as in scikit-learn. Results do not depend on `n_jobs`.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_ : as in scikit-learn
    discriminator_, size_ : what was chosen
    regularization_ : its level, from 0 (least) to 4
    size_path_ : a dict for each model tried: discriminator, size, n_parameters, held-out error,
        shortfall (standard errors behind the best) and chosen
    n_parameters_ : every stored number that prediction needs
    """

    _pooling: Pooling | None = None  # of the model that this is a replaying copy of

    def __init__(
        self,
        *,
        discriminator: str = "auto",
        size: SizeArgument = "auto",
        objective: str = "cfm",
        cost_matrix: ArrayLike | None = None,
        class_weight: str | dict[Any, float] | None = None,
        epochs: float | None = None,
        max_trees: int | None = None,
        max_parameters: int | None = None,
        column_kinds: ColumnKinds = None,
        text_encoder: EncoderName = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.discriminator = discriminator
        self.size = size
        self.objective = objective
        self.cost_matrix = cost_matrix
        self.class_weight = class_weight
        self.epochs = epochs
        self.max_trees = max_trees
        self.max_parameters = max_parameters
        self.column_kinds = column_kinds
        self.text_encoder = text_encoder
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from the rows that have a label. Rows of one group are held out together."""
        rows = Labelled.gather(X, as_column(y, "y"), sample_weight, groups, self.column_kinds)
        return self.fit_encoded(rows, *self.fit_encoder(rows, len(find_classes(rows.y))))

    def fit_encoded(
        self, rows: Labelled, encoder: Encoder, inputs: Inputs, make_tuner: Callable[..., Tuner] = Tuner
    ) -> Self:
        """`fit`, for a tuner that may train on more rows than these."""
        classes = find_classes(rows.y)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. A classifier needs two or more.")
        size = self._checked_size(len(classes))
        task = self._task(rows, classes, encoder, inputs)
        sentence_encoder, true_weights = (
            SentenceEncoder.named(self.text_encoder),
            rows.weights if self._is_tilted else None,
        )
        texts = text_columns(rows.layout) if sentence_encoder else []
        if sentence_encoder and self.max_parameters is not None:
            raise TooSmallError(
                "The heads on a text encoder cannot be cut down to max_parameters. Give one or the other."
            )
        if self.max_trees and self._is_tilted:
            raise ValueError("max_trees cannot be used with cost_matrix or class_weight. Give one or the other.")
        self.text_heads_: TextHeads | None = None
        words = self._fit_network(rows, encoder, task, size, make_tuner, true_weights)
        if sentence_encoder:
            with serial_blas(), progress_bar("Embedding texts, training on them", None, self.verbose):
                settings = self._pooling, true_weights, self._generator(), self.n_jobs
                self.text_heads_ = TextHeads.fit(sentence_encoder, rows.table, texts, classes, task, words, *settings)
        self.classes_, self.n_rows_seen_ = classes, _PASSES_IN_FIT * rows.n_rows
        self._increments: Increments | None = None
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn on from one more batch. The first call needs `classes`: every class that will occur.

        The first batch fixes the encoding, so it should show the columns' ranges, categories and
        words. Nothing is searched: "auto" means an MLP of 64 units, or a linear model for text.
        Trees cannot learn on, so any that `fit` grew are dropped.
        """
        if self.class_weight == "balanced":
            raise ValueError('class_weight="balanced" needs all rows at once. For partial_fit, pass a dict.')
        if self.text_encoder is not None:
            raise ValueError("partial_fit does not train the heads on a text encoder. Use fit, or leave it out.")
        is_first = not self.__sklearn_is_fitted__()
        if is_first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit: every class that will occur.")
        known = self.classes_ if classes is None else find_classes(as_column(classes, "classes"))
        if not is_first and not np.array_equal(known, self.classes_):
            raise ValueError(f"classes={known.tolist()} is not the same as before, {self.classes_.tolist()}.")
        layout = None if is_first else self.encoder_.layout
        rows = Labelled.gather(X, as_column(y, "y"), sample_weight, groups, self.column_kinds, layout)
        if is_first:
            encoder, inputs = Encoder.fit_encode(rows.table, rows.layout.kinds, keep_constant=True)
        else:
            encoder, inputs = self.encoder_, self._encode(rows.table)
        task = self._task(rows, known, encoder, inputs)
        increments = getattr(self, "_increments", None) or Increments(self._generator())
        if is_first:
            self._start_partial_fit(rows, known, encoder, task, increments.rng)
        self._increments, self.pool_ = increments, None
        hyperparameters = Hyperparameters(self.regularization_, squash=self.discriminator_ == "logistic")
        with serial_blas():
            increments.learn(task, self.network_, hyperparameters, self.n_rows_seen_, rows.weights)
        self.calibration_ = increments.calibration(self.calibration_, self._is_tilted)
        self.n_rows_seen_ += rows.n_rows
        return self

    def _start_partial_fit(
        self, rows: Labelled, classes: np.ndarray, encoder: Encoder, task: Task, rng: np.random.Generator
    ) -> None:
        discriminator, size = self._unsearched(self._checked_size(len(classes)), task.inputs)
        self.network_ = start_network(task, discriminator, size, np.arange(rows.n_rows), rng)
        self._remember_columns(rows.layout)
        self.classes_, self.encoder_, self.calibration_, self.text_heads_ = classes, encoder, None, None
        self.discriminator_, self.size_, self.regularization_ = discriminator, size, 0
        self.size_path_, self.n_rows_seen_ = [], 0

    @property
    def _is_tilted(self) -> bool:
        return self.cost_matrix is not None or self.class_weight is not None

    def _task(self, rows: Labelled, classes: np.ndarray, encoder: Encoder, inputs: Inputs) -> Task:
        check_choice("objective", self.objective, CLASS_OBJECTIVES)
        labels = class_codes(rows.y, classes)
        if labels.min() < 0:
            raise ValueError(
                f"y has the label {rows.y[labels.argmin()]!r}, which is not in {quoted(classes.tolist())}."
            )
        totals = np.bincount(labels, rows.weights, len(classes))
        weights = rows.weights * _class_weights(self.class_weight, classes, totals)[labels]
        if not weights.any():
            raise ValueError("class_weight is zero for every class in y.")
        costs = _checked_costs(self.cost_matrix, classes)
        gains = gains_of(costs, (totals + 1) / (totals + 1).sum())
        return Task(inputs, encoder.n_many_valued, encoder.n_numbers, self.objective, gains, labels, weights, costs)

    def _outputs(self, X: Any) -> Outputs:
        self._check_fitted()
        inputs = self._encode(table := Table.of(X))
        outputs, heads = self.network_.outputs(inputs), self.text_heads_
        if self.pool_:
            assert self.calibration_
            log_p, answers = self.calibration_.log_probabilities(outputs), outputs.argmax(axis=1)
            self.pool_.refine(log_p, answers, inputs)
            return Outputs(log_p, answers, None, None)
        if heads is None:
            return Outputs(outputs, outputs.argmax(axis=1), None, None)
        columns = self.encoder_.layout.located(table)[TEXT].tolist()
        unsure, pooled, found = heads.refine(table, columns, inputs, outputs, self.n_jobs)
        outputs, distances = outputs.astype(np.float64), np.full(table.n_rows, np.nan)
        outputs[unsure], distances[unsure] = pooled, found
        return Outputs(outputs, outputs.argmax(axis=1), unsure, distances)

    def decision_function(self, X: Any) -> np.ndarray:
        """The discriminants, one column per class; with two classes, the second minus the first."""
        g = self._outputs(X).discriminants.astype(np.float64)
        if self.discriminator_ == "logistic":
            g = expit(g)
        return g[:, 1] - g[:, 0] if g.shape[1] == 2 else g

    def predict(self, X: Any) -> np.ndarray:
        """The class with the largest discriminant: the likeliest, or with costs the cheapest."""
        answers = self._outputs(X).answers
        return self.classes_.take(answers)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities. Costs and class weights move `predict`, not these."""
        return self.predict_in_detail(X)[1]

    def predict_in_detail(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """`predict` and `predict_proba` for the price of one; and with a text encoder, `Outputs.distances`."""
        outputs, answers, pooled, distances = self._outputs(X)
        assert self.calibration_ is not None
        probabilities = np.exp(outputs) if self.pool_ else self.calibration_.probabilities(outputs)
        if self.text_heads_ and pooled is not None:
            probabilities[pooled] = self.text_heads_.calibration.probabilities(outputs[pooled])
        return self.classes_[answers], probabilities, distances

    @property
    def sentence_encoders(self) -> list[SentenceEncoder]:
        return [self.text_heads_.sentence_encoder] if self.text_heads_ else []

    @property
    def n_parameters_(self) -> int:
        """Every stored number that prediction needs, the encoding's included; but not a text encoder's own."""
        return super().n_parameters_ + (self.text_heads_.n_parameters if self.text_heads_ else 0)

    def replaying_copy(self) -> Self:
        copy, heads = super().replaying_copy(), self.text_heads_
        copy._pooling = Pooling(heads.weights, heads.least_lead) if heads else None
        return copy


def _class_weights(class_weight: object, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    weights = np.ones(len(classes))
    if class_weight is None:
        return weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.asarray(1 / totals)
    if not isinstance(class_weight, dict):
        raise ValueError(f'class_weight={class_weight!r} is not None, "balanced" or a dict from class to weight.')
    codes = class_codes(np.array(list(class_weight), dtype=object), classes)
    weights[codes[codes >= 0]] = np.array(list(class_weight.values()), float)[codes >= 0]
    # A fold may lack a rare class, so an unknown key is a mistake only if some class goes unnamed.
    if (codes < 0).any() and (codes >= 0).sum() < len(classes):
        unknown = list(class_weight)[codes.argmin()]
        raise ValueError(f"class_weight names {unknown!r}, which is not a class: {quoted(classes.tolist())}.")
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError("class_weight must be finite and not negative.")
    return weights


def _checked_costs(cost_matrix: ArrayLike | None, classes: np.ndarray) -> np.ndarray | None:
    if cost_matrix is None:
        return None
    costs = np.asarray(cost_matrix, dtype=np.float64)
    if costs.shape != (len(classes), len(classes)):
        raise ValueError(
            f"cost_matrix has shape {costs.shape}. It needs a row and a column for each of the "
            f"{len(classes)} classes, in this order: {quoted(classes.tolist())}."
        )
    if not np.isfinite(costs).all() or not np.ptp(costs, axis=1).any():
        raise ValueError("cost_matrix must be finite, and some answer must cost more than another.")
    return costs - costs.min(axis=1, keepdims=True)
