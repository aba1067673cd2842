"""The values that each column had in training, and how much it matters when a row has another."""

from dataclasses import dataclass

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.cells import factorize_texts
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.kinds import NUMBER
from diffident.table.source import Table

# Why a row is unfamiliar. The first five are the columns of `Support.departures`.
CAUSES = (
    "a blank row",
    "a missing value",
    "a value out of range",
    "a new category",
    "a text with no content",
    "unlike every training row",
    "far from its class",
    "no answer, or an unknown class",
)
BLANK, MISSING, OUT_OF_RANGE, NEW_CATEGORY, NO_CONTENT, UNLIKE_ALL, FAR_FROM_CLASS, NO_ANSWER = range(len(CAUSES))
LEAST_IMPORTANCE = 0.01  # summed over the columns in which a row departs
FEWEST_NUMBERS_FOR_BLANK = 3
_LEVERAGE = 5
_SAMPLED_ROWS, _N_TREES = 2000, 8


@kernel
def _depart(
    block: np.ndarray, n_numbers: int, columns: np.ndarray, limits: np.ndarray, blank: float, out: np.ndarray
) -> None:
    for i in range(len(block)):
        for k in range(len(columns)):
            value = block[i, columns[k]]
            if not limits[k, 0] <= value <= limits[k, 1] or abs(value) == np.inf:
                is_finite = abs(value) < np.inf
                out[i, OUT_OF_RANGE if is_finite else MISSING] += limits[k, 2 if is_finite else 3]
        at = 0
        while at < n_numbers and not abs(block[i, at]) > 0:
            at += 1
        out[i, BLANK] = blank if at == n_numbers else 0.0


def _is_rare(n_rows: np.ndarray, n_all: int) -> np.ndarray:
    """Too seldom for a module to have learned from, and for handing such rows off to cost much."""
    return n_rows < min(0.01 * n_all + 0.5, 50)


@stored("Support", "columns limits importances blank")
@dataclass
class Support:
    """Importance is the share of the variation in answers and expected errors that a column accounts for."""

    columns: np.ndarray  # of the encoder's numbers, those with any importance
    limits: np.ndarray  # for each: lowest, highest, and its importance if outside them and if missing
    importances: np.ndarray  # per column encoder; 0 where unfamiliar cells are usual
    blank: float  # 1 if rows with only zeros and gaps were rare

    @classmethod
    def fit(
        cls,
        table: Table,
        encoder: Encoder,
        inputs: Inputs,
        prediction: np.ndarray,
        expected: np.ndarray | None,
        rng: np.random.Generator,
    ) -> Support:
        importance, n_rows = _importance(inputs.dense, prediction, expected, rng), table.n_rows
        scaler, positions = encoder.scaler, encoder.layout.located(table)
        matters = np.flatnonzero(importance[: encoder.n_numbers] > 0)
        columns, limits = scaler.columns[matters] if scaler else np.empty(0, np.int64), np.empty((0, 4))
        if len(columns):
            values = np.vstack([block[:, columns] for _, block in encoder.number_chunks(table, positions)])
            ranges = [
                _range(each) if at < len(positions[NUMBER]) else (-np.inf, np.inf)  # dates are expected to move on
                for at, each in zip(columns, values.T, strict=True)
            ]
            has_few_gaps = _is_rare(np.sum(~np.isfinite(values), axis=0), n_rows)
            # A gap is read as a usual value. One out of range is extreme, so a minor column can decide the answer.
            shares = importance[matters]
            if_outside = np.maximum(shares, np.minimum(_LEVERAGE * shares, LEAST_IMPORTANCE))
            limits = np.column_stack([ranges, if_outside, shares * has_few_gaps])

        importances = np.zeros(len(encoder.column_encoders))
        for at, (each, column) in enumerate(encoder.columns(positions)):
            if each.cause and _is_rare(each.is_unfamiliar(table, column).sum(), n_rows):
                of_numbers = importance[encoder.scaled_columns(encoder.number_slices[at])].sum()
                importances[at] = 1 if each.n_sparse else of_numbers + importance[encoder.dense_slices[at]].sum()
        can_be_blank = not encoder.layout.kinds or len(positions[NUMBER]) >= FEWEST_NUMBERS_FOR_BLANK
        support = cls(columns, limits, importances, float(can_be_blank))
        support.blank *= float(_is_rare(support.departures(table, encoder, inputs)[:, BLANK].sum(), n_rows))
        return support

    def departures(self, table: Table, encoder: Encoder, inputs: Inputs) -> np.ndarray:
        """Rows by causes: the importance of the columns in which the row is unlike those of training."""
        found, positions = np.zeros((table.n_rows, UNLIKE_ALL)), encoder.layout.located(table)
        if not encoder.layout.kinds:
            found[:, BLANK] = self.blank * (abs(inputs.matrix).sum(axis=1) == 0)
        elif encoder.scaler and (len(self.columns) or self.blank):
            few = encoder.few_numbers(table, positions)
            for rows, block in encoder.number_chunks(table, positions) if few is None else [(slice(None), few)]:
                _depart(block, len(positions[NUMBER]), self.columns, self.limits, self.blank, found[rows])
        if encoder.column_encoders:
            for (each, column), importance in zip(encoder.columns(positions), self.importances.tolist(), strict=True):
                if importance:
                    found[:, CAUSES.index(each.cause)] += importance * each.is_unfamiliar(table, column)
        return found


def _range(values: np.ndarray) -> tuple[float, float]:
    """A tenth wider than all but the most extreme values, in round numbers. It never nears zero by more than half."""
    finite = np.clip(values[np.isfinite(values)].astype(np.float64), -1e300, 1e300)
    lowest, low, high, highest = np.quantile(finite, [0.001, 0.01, 0.99, 0.999]).tolist()
    margin = ((high - low) or np.ptp(finite) or abs(highest) or 1.0) / 10

    def below(end: float) -> float:
        reach = min(margin, end / 2) if end >= 0 else margin
        step = 10.0 ** np.floor(np.log10(reach / 2 + 1e-300))
        return float(np.floor((end - reach) / step) * step)

    return below(lowest), -below(-highest)


def _importance(
    dense: np.ndarray, prediction: np.ndarray, expected: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Per dense column, the variance that randomised trees explain with it, beyond what a column of noise gets.

    This needs no call of the predictor, so it works for a log too. Such trees give credit to each of two columns
    that say the same, which is wanted: the predictor may rely on either.
    """
    from sklearn.tree import ExtraTreeRegressor  # prediction never needs it

    n_columns, rows = dense.shape[1], rng.permutation(len(dense))[:_SAMPLED_ROWS]
    if not n_columns or len(rows) < 100:  # too few to show that any column is of no account
        return np.ones(n_columns)
    answers = prediction[rows].reshape(len(rows), -1)
    if answers.dtype.kind == "f" or answers.shape[1] > 1:
        outcomes = [np.nan_to_num(answers[:, :4].astype(float))] if answers.dtype.kind in "biuf" else []
    else:
        codes, names = factorize_texts(answers[:, 0])
        # With its sureness, an answer shows the columns that move it without often changing it.
        sureness = (
            1.0
            if expected is None
            else np.log1p(expected.mean() / (expected[rows, :1] + 1e-3 * expected.mean() + 1e-300))
        )
        directions = rng.standard_normal((len(names), min(len(names), 4)))
        outcomes = [(directions - directions.mean(axis=0))[codes] * (1 + sureness)]
    outcomes += [] if expected is None else [expected[rows, :4]]
    centred = [each - each.mean(axis=0) for each in outcomes]
    targets = np.hstack(
        [each / np.sqrt(np.sum(each**2) / len(rows) + 1e-24) for each in centred] or [rows[:, None] * 0]
    )
    x, shares = np.column_stack([dense[rows], rng.random((len(rows), 2), np.float32)]), np.zeros(n_columns + 2)
    for seed in rng.integers(1 << 31, size=_N_TREES).tolist():
        tree = ExtraTreeRegressor(max_features=min(n_columns + 2, 32), min_samples_leaf=10, random_state=seed)
        shares += tree.fit(x, targets).feature_importances_ * tree.score(x, targets) / _N_TREES
    return np.round(np.maximum(shares[:-2] - shares[-2:].mean(), 0) * 1024) / 1024
