"""From labelled rows to a trained network: the steps that the classifier and the regressor share."""

import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from diffident.core.arguments import check_choice, is_count
from diffident.core.progress import progress_bar
from diffident.core.threads import serial_blas
from diffident.differential.discriminators import DISCRIMINATORS, Size, SizeArgument
from diffident.differential.pool import Pool, PoolPlan
from diffident.differential.search_path import SearchPath, replay
from diffident.differential.sizing import SizeStep, search, terms_pay
from diffident.differential.task import Task
from diffident.differential.tuning import HeldOutOutputs, Tuner, make_folds
from diffident.table.encoder import Encoder
from diffident.table.estimator import TableEstimator
from diffident.table.inputs import Inputs
from diffident.table.kinds import IDENTIFIER, IGNORE, ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.sentence_encoder import EncoderName, SentenceEncoder
from diffident.table.source import Table
from diffident.trees.boosting import TREES_PER_STEP

MAX_SIZE = 65_536
_MANY_ENTRIES = 1_000_000  # texts so long that further folds would be most of the fit, only to pick hyperparameters
_ROWS_TO_CALIBRATE = 1500
_USUAL_SIZES = {"linear": 1, "logistic": 1, "polynomial": 2, "rbf": 4, "mlp": 64}


class NetworkEstimator(TableEstimator):
    """An encoder followed by a network."""

    discriminator: str
    size: SizeArgument
    epochs: float | None
    max_trees: int | None
    max_parameters: int | None
    column_kinds: ColumnKinds
    text_encoder: EncoderName
    n_jobs: int | None
    verbose: int
    _search_path: SearchPath | None = None  # that the search took
    _to_replay: SearchPath | None = None
    _pool_plan: PoolPlan | None = None  # of the model that this is a replaying copy of

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _checked_size(self, n_outputs: int, discriminators: tuple[str, ...] = DISCRIMINATORS) -> Size | str:
        check_choice("discriminator", self.discriminator, ("auto", *discriminators))
        if self.max_parameters is not None and not is_count(self.max_parameters):
            raise ValueError(f"max_parameters={self.max_parameters!r} is neither None nor a positive whole number.")
        if self.max_trees is not None and not is_count(self.max_trees, TREES_PER_STEP):
            raise ValueError(
                f"max_trees={self.max_trees!r} is neither None nor a whole number, {TREES_PER_STEP} or more."
            )
        if self.epochs is not None and not (isinstance(self.epochs, numbers.Real) and 0 < self.epochs <= 10_000):
            raise ValueError(
                f"epochs={self.epochs!r} is neither None nor a number of passes, above 0 and up to 10,000."
            )
        if self.epochs is not None and self.max_parameters is not None:
            raise ValueError("epochs turns off the search that a limit on size needs. Give one or the other.")
        size: Any = self.size  # yet to be checked
        polynomial = self.discriminator == "polynomial"
        if isinstance(size, str) and size == "auto":
            return size
        if is_count(size, 0 if polynomial else 1):
            if size > (50 if polynomial else MAX_SIZE):
                raise ValueError(f"size={size} is past the limit: degree 50, or {MAX_SIZE:,} units.")
            return int(size)
        if polynomial and np.ndim(size) == 1 and all(is_count(degree, 0) and degree <= 50 for degree in size):
            if len(size) != n_outputs:
                raise ValueError(f"size has {len(size)} degrees, but y has {n_outputs} classes. Give one for each.")
            return tuple(int(degree) for degree in size)
        raise ValueError(
            f'size={size!r} is neither "auto" nor a positive whole number: hidden units for "mlp", prototypes '
            'per class for "rbf", and the degree (or a list of one per class) for "polynomial".'
        )

    def _unsearched(self, size: Size | str, inputs: Inputs) -> tuple[str, Size]:
        """What "auto" means where nothing is searched."""
        discriminator = self.discriminator
        if discriminator == "auto":
            discriminator = "linear" if size == "auto" and inputs.is_wide else "mlp"
        return discriminator, _USUAL_SIZES[discriminator] if isinstance(size, str) else size

    def fit_encoder(self, rows: Labelled, n_outputs: int) -> tuple[Encoder, Inputs]:
        return self._fit_encoder(rows, n_outputs, None)

    def _fit_encoder(
        self, rows: Labelled, n_outputs: int, sentence_encoder: SentenceEncoder | None
    ) -> tuple[Encoder, Inputs]:
        """Under a limit, keep as many words and categories as a linear model has room for."""
        most_terms = (
            None if not is_count(self.max_parameters) else int(0.95 * (self.max_parameters or 0) / (n_outputs + 2))
        )
        return Encoder.fit_encode(
            rows.table, rows.layout.kinds, most_terms=most_terms, sentence_encoder=sentence_encoder
        )

    @property
    def sentence_encoders(self) -> list[SentenceEncoder]:
        return self.encoder_.sentence_encoders

    def replaying_copy(self) -> Self:
        """An unfitted copy that takes the steps which led to this model, so that the search runs only once."""
        kinds = {at: IGNORE if kind == IDENTIFIER else kind for at, kind in enumerate(self.encoder_.layout.kinds)}
        copy: Self = clone(self).set_params(column_kinds=kinds or None, verbose=0)
        copy.text_encoder = next(iter(self.sentence_encoders), None)
        copy.max_trees, copy._pool_plan = (self.max_trees, self.pool_.plan) if self.pool_ else (None, None)
        if self._search_path:
            copy.set_params(
                discriminator=self.discriminator_, size=self._search_path.first_size
            )._to_replay = self._search_path
        return copy

    def _fit_network(
        self,
        rows: Labelled,
        encoder: Encoder,
        task: Task,
        size: Size | str,
        make_tuner: Callable[..., Tuner],
        calibration_weights: np.ndarray | None = None,
    ) -> HeldOutOutputs:
        """Search, train and set the fitted attributes. Return what the network made of the rows held out."""
        rng = self._generator()
        with serial_blas(), progress_bar("Training", None, self.verbose):
            self.size_path_: list[SizeStep] = []
            if self.epochs is not None:
                tuner = make_tuner(task, make_folds(task, rows.units, 1, rng, _ROWS_TO_CALIBRATE), rng, self.n_jobs)
                start = tuner.start(*self._unsearched(size, task.inputs))
                trial, network, calibration = tuner.train_once(start, self.epochs, calibration_weights)
            else:
                path = self._to_replay
                searching = size == "auto" and self.discriminator not in ("linear", "logistic")
                has_choices = searching and not (task.inputs.is_text and len(task.inputs.values) > _MANY_ENTRIES)
                # The weights of a pool take as many rows as a choice.
                is_pooling = not path and bool(self.text_encoder or self._takes_trees(task))
                folds = make_folds(task, rows.units, 1000 if has_choices or is_pooling else 200, rng)
                tuner = make_tuner(task, folds, rng, self.n_jobs, thorough=searching)
                has_terms = path.has_terms if path else not searching or terms_pay(tuner)
                if not has_terms:
                    encoder, tuner = encoder.without_terms(), tuner.without_terms()
                if path:
                    trial = replay(tuner, tuner.start(*self._unsearched(size, task.inputs)), path.steps)
                else:
                    n_beside = encoder.n_parameters + task.n_outputs + 3  # with the calibration's
                    most = self.max_parameters and self.max_parameters - n_beside
                    trial, self.size_path_ = search(tuner, self.discriminator, size, most)
                    self._search_path = SearchPath(trial.first_size, trial.steps, has_terms).shortened()
                network, calibration = tuner.finish(trial, calibration_weights)
        self._remember_columns(rows.layout)
        self.discriminator_, self.size_ = trial.discriminator, trial.size
        self.regularization_ = trial.hyperparameters.level
        self.encoder_, self.network_, self.calibration_ = encoder, network, calibration
        self.pool_: Pool | None = None
        for step in self.size_path_:
            step["n_parameters"] += self.n_parameters_ - network.n_parameters
        held_out = HeldOutOutputs(tuner.folds, trial.outputs)
        if self._takes_trees(task):
            with serial_blas(), progress_bar("Growing trees", None, self.verbose):
                self.pool_ = self._fit_pool(tuner.task, held_out, rng)
        return held_out

    def _takes_trees(self, task: Task) -> bool:
        """Among thousands of words, or in an embedding, no single column says much."""
        return bool(self.max_trees and not task.inputs.is_text and not self.text_encoder)

    def _fit_pool(self, task: Task, held_out: HeldOutOutputs, rng: np.random.Generator) -> Pool | None:
        if (of_trees := task.for_trees()) is None:
            return None
        plan, most_trees = self._pool_plan, self.max_trees or 0
        if self.max_parameters:  # the trees have what the net has left
            n_beside = self.n_parameters_ + len(of_trees.bins.sparse_columns) + task.n_outputs + 3
            most_trees = min(most_trees, (self.max_parameters - n_beside) // of_trees.numbers_per_tree)
        if plan is None and most_trees >= TREES_PER_STEP:
            plan = PoolPlan.fit(task, of_trees, held_out, most_trees, rng, self.n_jobs)
        return plan.carry_out(of_trees, rng) if plan else None

    @property
    def n_parameters_(self) -> int:
        """Every stored number that prediction needs, the encoding's included."""
        parts = self.encoder_, self.network_, self.calibration_, self.pool_
        return sum(part.n_parameters for part in parts if part)

    def _encode(self, X: Any) -> Inputs:
        self._check_fitted()
        return self.encoder_.encode(Table.of(X), type(self).__name__)
