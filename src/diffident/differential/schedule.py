"""How training moves from cross-entropy to the count of errors. It needs no kernels, so PyTorch can share it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

# The last tenth of training is spent at q = 1, on the smooth count itself.
_COUNT_FROM = 0.9


def count_exponent[Progress: (float, np.ndarray)](progress: Progress, first: float = 0.0) -> Progress:
    """q at `progress` in [0, 1], for a number or an array.

    It stays low for long: at q = 1 a row far on the wrong side has no gradient, which is what
    ignores wrong labels, but would also abandon classes that have not been learned yet.
    """
    ramp = progress / _COUNT_FROM
    ramp = (ramp + 1 - abs(ramp - 1)) / 2  # min(ramp, 1)
    q: Progress = first + (1 - first) * ramp**4
    return q
