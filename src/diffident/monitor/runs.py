"""How much errors that run together inflate the variance of their sum, in flat memory."""

import numpy as np

_MOST_KEPT = 1 << 16
_WINDOWS = (4, 16, 64, 256)
_FEWEST_WINDOWS = 5
_SURE_ENOUGH = 2.0  # standard errors


class Runs:
    """Losses in [0, 1] in their order, summed over `width` rows at a time."""

    def __init__(self) -> None:
        self.width, self.n_rows, self.sums = 1, 0, np.zeros(0)

    def add(self, losses: np.ndarray) -> None:
        places = np.arange(self.n_rows, self.n_rows + len(losses))
        self.n_rows += len(losses)
        while self.n_rows > self.width * _MOST_KEPT:
            self.width, self.sums = 2 * self.width, np.bincount(np.arange(len(self.sums)) // 2, self.sums)
        sums = np.bincount(places // self.width, losses, len(self.sums)).astype(np.float64)
        sums[: len(self.sums)] += self.sums
        self.sums = sums

    def rows_per_independent_row(self) -> float:
        """From the differences between neighbouring windows, which a slow trend leaves alone.

        One lasting change in the rate is taken out first: that is what the test of the promise looks for.
        """
        rates = self.sums[: self.n_rows // self.width] / self.width
        if len(rates) < 2 * _FEWEST_WINDOWS:
            return 1.0
        n_before = np.arange(1, len(rates))
        change = np.argmax(np.cumsum(rates - rates.mean())[:-1] ** 2 / n_before / n_before[::-1]) + 1
        means = np.repeat([rates[:change].mean(), rates[change:].mean()], [change, len(rates) - change])
        variance, found = np.sum(means * (1 - means)) / self.width + 1e-300, 1.0
        for window in _WINDOWS:
            if len(rates) >= _FEWEST_WINDOWS * window:
                running = np.cumsum(np.pad(rates - means, 2 * window))
                steps = running[2 * window :] - 2 * running[window:-window] + running[: -2 * window]
                design_effect = float(steps @ steps / (2 * window) / variance)
                if np.log(max(design_effect, 1)) > _SURE_ENOUGH * np.sqrt(4 / 3 * window / len(rates)):
                    found = max(found, design_effect)
        return found
