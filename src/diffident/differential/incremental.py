"""Learning from one batch after another."""

from dataclasses import dataclass, field

import numpy as np

from diffident.differential.calibration import Calibration
from diffident.differential.forward import Weights
from diffident.differential.network import Network
from diffident.differential.task import Task
from diffident.differential.training import Hyperparameters, make_schedule, optimizer_state, train

_BATCH = 32
_RECENT_ROWS = 2000


@dataclass
class Increments:
    """What `partial_fit` carries from one call to the next, beside the network."""

    rng: np.random.Generator
    state: tuple[Weights, ...] | None = None
    recent: list[np.ndarray] = field(default_factory=list)  # outputs, labels and weights
    n_new: int = 0  # recent rows that the calibration has not seen

    def learn(
        self, task: Task, network: Network, hyperparameters: Hyperparameters, n_rows_seen: int, weights: np.ndarray
    ) -> None:
        """One pass over the batch. With no end in sight, the rate falls and the count sharpens ever more slowly."""
        prepared, rows = network.prepare(task.inputs), np.arange(task.inputs.n_rows)
        # Outputs from before a row is learned are held-out outputs, fit to calibrate on.
        latest = network.evaluate(prepared, rows[-_RECENT_ROWS:]), task.target_indices, weights
        earlier = self.recent or [values[:0] for values in latest]
        self.recent = [np.concatenate(both)[-_RECENT_ROWS:] for both in zip(earlier, latest, strict=True)]
        self.n_new += len(rows)

        batch_size = min(_BATCH, len(rows))
        seen = n_rows_seen + batch_size * np.arange(-(-len(rows) // batch_size))
        lr_scales = 0.5 * np.sqrt(batch_size / _BATCH / (1 + seen / 3000))
        schedule = make_schedule(task, hyperparameters, lr_scales, 0.8 * seen / (seen + 10_000))
        self.state = self.state or optimizer_state(network)
        need = np.ones(len(rows), np.float32)
        train(task, network, prepared, rows, hyperparameters, schedule, need, self.rng, self.state, batch_size)

    def calibration(self, current: Calibration | None, tilted: bool) -> Calibration:
        """Refitted whenever a tenth of the recent rows are new."""
        outputs, labels, weights = self.recent
        if current is not None and (self.n_new < len(labels) / 10 or len(labels) < 20):
            return current
        self.n_new = 0
        is_trained = outputs.any(axis=1)  # an untrained linear network says nothing about its scale
        if is_trained.sum() < 20:
            return current or Calibration(1.0, np.array([1.0, 0.0]), np.zeros(0))
        return Calibration.fit(outputs[is_trained], labels[is_trained], weights[is_trained], offsets=tilted)
