"""One round of training: hyperparameters turned into a call of the compiled loop."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffident.core.losses import SIZE_EXPONENTS
from diffident.differential import objectives
from diffident.differential.descent import SPARSE, Rates, Schedule, descend
from diffident.differential.forward import LINEAR, MASK_PERIOD, RBF, Weights
from diffident.differential.network import Network, Prepared
from diffident.differential.schedule import count_exponent
from diffident.differential.task import Task

_OBJECTIVES = {
    "cfm": objectives.COUNT,
    "cross_entropy": objectives.COUNT,
    "mse": objectives.SQUARED,
    "squared": objectives.SQUARED,
    "bernoulli": objectives.BERNOULLI,
    "tweedie": objectives.TWEEDIE,
    "gamma": objectives.TWEEDIE,
}
BATCH_SIZE = 96
_WARM_UP = 0.08
_COUNTING_FROM = 0.55  # q at the start of a round that counts
_CURVE_DECAY = 0.15
_FIRST_SPARSE_SUM = 1e-3  # until an input's gradients add up to this, AdaGrad acts as plain descent


class _Regularization(NamedTuple):
    decay: float
    linear_decay: float
    sparsity: float
    dropout: float
    sparse_dropout: float


# One ladder for all kinds of regularisation, so that a race has a single direction to choose.
_LEVELS = (
    _Regularization(0.02, 0.0, 0.0, 0.0, 0.2),
    _Regularization(0.05, 0.003, 0.02, 0.03, 0.4),
    _Regularization(0.1, 0.02, 0.05, 0.1, 0.6),
    _Regularization(0.2, 0.1, 0.1, 0.2, 0.7),
    _Regularization(0.4, 0.4, 0.2, 0.3, 0.8),
)
N_LEVELS = len(_LEVELS)


@dataclass(frozen=True)
class Hyperparameters:
    level: int  # of regularisation
    counting: bool = False  # start near the count, as suits wrong labels and models too simple for the data
    squash: bool = False  # pass a linear network's outputs through the logistic function
    dropping: bool = True  # drop inputs at random


def steps_for(budget: float, n_rows: int) -> int:
    """A budget of 1 is one pass over 4,000 rows. Larger tables need more steps, but fewer passes."""
    return max(int(budget * np.sqrt(4000 * n_rows) / BATCH_SIZE), 20)


def batch_for(n_rows: int) -> int:
    """A batch that is much of the table costs more than a smaller one, and points the same way."""
    return min(max(n_rows // 8, 16), BATCH_SIZE)


def budget_of(n_passes: float, n_rows: int) -> float:
    return float(n_passes * np.sqrt(n_rows / 4000))


def round_schedule(task: Task, hyperparameters: Hyperparameters, n_steps: int, lr_scale: float = 1.0) -> Schedule:
    """Warm up, then slow down to a stop, while the objective sharpens."""
    progress = (np.arange(n_steps) + 0.5) / n_steps
    lr_scales = lr_scale * np.minimum(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
    return make_schedule(task, hyperparameters, lr_scales, progress)


def make_schedule(
    task: Task, hyperparameters: Hyperparameters, lr_scales: np.ndarray, progress: np.ndarray
) -> Schedule:
    """The width stays fixed: the weights grow, which narrows the count as far as their decay allows."""
    q, width = np.full_like(progress, SIZE_EXPONENTS.get(task.objective, 0.0)), 1.0
    if task.objective == "cfm":
        q = count_exponent(progress, _COUNTING_FROM if hyperparameters.counting else 0.0)
        width = 0.15 if hyperparameters.squash else 1.0  # logistic outputs differ by 1 at most
    return Schedule(lr_scales.astype(np.float32), q.astype(np.float32), np.float32(width))


def _rates(task: Task, network: Network, hyperparameters: Hyperparameters) -> tuple[Rates, float]:
    """Learning rates and decays for each array of weights, and the share of inputs to drop."""
    n_dense, level, is_linear = len(network.weights.dense), _LEVELS[hyperparameters.level], network.kind == LINEAR
    base = 0.07 if is_linear else 0.03
    if task.objective not in ("cfm", "cross_entropy") and not hyperparameters.squash:
        base /= 3  # these outputs span about one unit, where logits span ten
    first = base * (16 / max(n_dense, 16)) ** 0.6  # the steps of many inputs add up
    # The steps of a row's entries add up too. A text's row has a squared length of 2.
    for_sparse = 60 * base * (2 / max(task.sparse_squared_length, 2)) ** 0.75
    decay = level.linear_decay if is_linear else level.decay
    learning = Weights(0.3 * base, first, base if is_linear else first, 0.6 * base, 0.6 * base, for_sparse)  # type: ignore[arg-type]
    decays = Weights(_CURVE_DECAY, decay, 0, decay, 0, 0.02 * decay * first)  # type: ignore[arg-type]
    sparsity = 0.0 if network.kind == RBF else first * level.sparsity
    rates = Rates(np.array(learning, np.float32), np.array(decays, np.float32), np.float32(sparsity))
    # Dropping inputs only helps where others can make up for them.
    n_entries = len(task.inputs.values) / task.inputs.n_rows
    if not hyperparameters.dropping:
        return rates, 0.0
    if n_entries > n_dense:
        return rates, level.sparse_dropout * min(1.0, n_entries / 100)
    return rates, level.dropout * min(1.0, n_dense / 60)


@functools.lru_cache(maxsize=16)
def _dropout_mask(dropout: float, n_dense: int) -> np.ndarray:
    kept = np.random.default_rng(0).random(MASK_PERIOD + n_dense) >= dropout
    return (kept / kept.mean()).astype(np.float32)


def optimizer_state(network: Network) -> tuple[Weights, ...]:
    """The gradient and Adam's two moments. Sparse weights have only AdaGrad's sums, in the last."""
    sums = np.full((len(network.weights.sparse), 1), _FIRST_SPARSE_SUM, np.float32)
    return tuple(Weights._make([*map(np.zeros_like, network.weights[:SPARSE]), sums]) for _ in range(3))


def train(
    task: Task,
    network: Network,
    prepared: Prepared,
    rows: np.ndarray,
    hyperparameters: Hyperparameters,
    schedule: Schedule,
    need: np.ndarray,
    rng: np.random.Generator,
    state: tuple[Weights, ...] | None = None,
    batch_size: int = BATCH_SIZE,
) -> None:
    """Train `network` in place on `rows`. `need`, per row of the task, starts at 1 and carries over between rounds."""
    order = rng.permutation(rows)
    rates, dropout = _rates(task, network, hyperparameters)
    objective, squash = _OBJECTIVES[task.objective], hyperparameters.squash
    if squash and task.objective == "cross_entropy":
        objective, squash = objectives.BERNOULLI, False  # which has the logistic function built in
    allowed = np.empty((0, 0), np.float32)
    if network.polynomial and not network.polynomial.allowed.all():
        allowed = network.polynomial.allowed.astype(np.float32)
    ordered_need = need[order]
    descend(
        network.kind,
        network.weights,
        network.used,
        network.knots,
        *prepared,
        order,
        task.targets,
        task.target_indices,
        task.weights,
        objective,
        squash,
        allowed,
        schedule,
        rates,
        _dropout_mask(dropout, len(network.used)),
        min(batch_size, len(rows)),
        int(rng.integers(1 << 30)),
        ordered_need,
        *(state or optimizer_state(network)),
    )
    need[order] = ordered_need
