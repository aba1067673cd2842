"""The stream classifier's arithmetic: three discriminators, mixed by weights that are learned on the count.

A linear one is best on few, noisy or sparse rows, prototypes on smooth measurements, and a net in the long run.
"""

from typing import NamedTuple

import numpy as np

from diffident.confidence.memory import fold
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.objectives import COUNT, ONE, ZERO, exponentiate, replace_by_gradient
from diffident.stream.calls import Held, as_floats, borrowed
from diffident.stream.gaussians import ROWS, Gaussians, absorb, log_densities, set_back, split
from diffident.stream.net import StreamNet, forward, lr_scale_after, shorten, sparse_product, step, step_sparse
from diffident.stream.scaling import observe, scale

_LINEAR_RATE, _FIRST_RATE, _HEAD_RATE, _MIX_RATE = 0.3, 0.5, 0.005, 0.05
_LEAST_MIX = 0.01
_SPLIT_BELOW = 0.7  # the probability given to the true class
_LINEAR, _NET, _PROTOTYPES, PROBABILITY, _NEAREST = range(5)


@stored("DiscriminantState", "statistics linear linear_squares net gaussians mix", is_stream=True)
class DiscriminantState(NamedTuple):
    statistics: np.ndarray
    linear: np.ndarray  # inputs by classes
    linear_squares: np.ndarray
    net: StreamNet
    gaussians: Gaussians
    mix: np.ndarray  # a weight for each discriminator and the calibration's slope; below them, AdaGrad's sums


@kernel
def _entries(
    statistics: np.ndarray, n_rows: int, positions: np.ndarray, values: bytes, width: int
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """The inputs and amounts that are not zero, the bias first; how many there are; the prototypes' channels."""
    scaled = scale(statistics, n_rows, positions, as_floats(values))
    used, amounts = np.zeros(len(positions) + 1, np.uint32), np.ones(len(positions) + 1, np.float32)
    channels, n_entries = np.zeros(width, np.float32), 1
    for k in range(len(positions)):
        if scaled[k] != 0:
            used[n_entries], amounts[n_entries] = 1 + positions[k], scaled[k]
            n_entries += 1
            fold(channels, positions[k], scaled[k])
    return used, amounts, n_entries, channels


@kernel
def discriminate(held: Held, n_rows: int, positions: np.ndarray, values: bytes, found: np.ndarray) -> int:
    """Fill `found`, by classes: each discriminator's view, the probability, the nearest prototype. Return the best."""
    statistics, linear, _, net, gaussians, mix = borrowed(held.state)
    used, amounts, n_entries, channels = _entries(statistics, n_rows, positions, values, gaussians.centers.shape[2])
    of_linear, of_net = sparse_product(linear, used, amounts, n_entries), forward(net, used, amounts, n_entries)[1]
    logs, nearest = log_densities(gaussians, channels)
    n_classes, p = len(logs), found[PROBABILITY]
    for code in range(n_classes):
        found[_LINEAR, code], found[_NET, code], found[_PROTOTYPES, code] = of_linear[code], of_net[code], logs[code]
        found[_NEAREST, code], p[code] = nearest[code], 0
    for part in range(PROBABILITY):
        top, weight = found[part, 0], np.float32(mix[0, part] * mix[0, PROBABILITY])
        for code in range(n_classes):
            top = max(top, found[part, code])
        for code in range(n_classes):
            found[part, code] = shorten(found[part, code] - top)
            p[code] += weight * found[part, code]
    best, total = 0, ZERO
    for code in range(n_classes):
        best = code if p[code] > p[best] else best
    top = p[best]
    for code in range(n_classes):
        p[code] -= top
    exponentiate(p)
    for code in range(n_classes):
        total += p[code]
    for code in range(n_classes):
        p[code] /= total
    return best


@kernel
def learn(
    held: Held,
    n_rows: int,
    positions: np.ndarray,
    values: bytes,
    found: np.ndarray,
    code: int,
    weight: float,
    q: float,
    age: float,
    is_drifting: bool,
) -> None:
    """`found` is what `discriminate` gave for this row. `q` is the exponent of the objective COUNT."""
    statistics, linear, linear_squares, net, gaussians, mix = borrowed(held.state)
    used, amounts, n_entries, channels = _entries(statistics, n_rows, positions, values, gaussians.centers.shape[2])
    of_linear, (hidden, of_net) = (
        sparse_product(linear, used, amounts, n_entries),
        forward(net, used, amounts, n_entries),
    )
    n_classes, mixed, rival = len(of_net), 2, 0
    g, gains, pulls = np.zeros((3, n_classes), np.float32), np.zeros((1, n_classes), np.float32), np.zeros(4)
    gains[0, code] = weight
    for at in range(n_classes):
        g[_LINEAR, at], g[_NET, at] = of_linear[at], of_net[at]
        for part in range(PROBABILITY):
            g[mixed, at] += mix[0, part] * found[part, at]
        pulls[PROBABILITY] += weight * (found[PROBABILITY, at] - (at == code)) * g[mixed, at]  # on cross-entropy
        rival = at if found[_PROTOTYPES, at] > found[_PROTOTYPES, rival] else rival
    replace_by_gradient(g, gains, np.zeros(3, np.int32), COUNT, np.float32(q), ONE)

    lr_scale = lr_scale_after(age)
    step_sparse(linear, linear_squares, used, amounts, n_entries, g, _LINEAR, lr_scale * _LINEAR_RATE)
    step(net, used, amounts, n_entries, hidden, g[_NET], lr_scale * _FIRST_RATE, lr_scale * _HEAD_RATE)
    nearest = int(found[_NEAREST, code])
    if gaussians.tallies[code, nearest, ROWS] > 0:  # nobody could have foreseen a new class
        for part in range(4):
            for at in range(n_classes if part < PROBABILITY else 0):
                pulls[part] += g[mixed, at] * found[part, at]
            mix[1, part] = 0.999 * mix[1, part] + pulls[part] ** 2 + 1e-3
            mix[0, part] = max(mix[0, part] - _MIX_RATE * pulls[part] / np.sqrt(mix[1, part]), _LEAST_MIX)
        if rival != code:
            set_back(gaussians, rival, int(found[_NEAREST, rival]), is_drifting)
    if found[PROBABILITY, code] < _SPLIT_BELOW:
        nearest = split(gaussians, code, nearest, channels)
    absorb(gaussians, code, nearest, channels, min(weight, 100.0))
    given = as_floats(values)
    for k in range(len(positions)):
        observe(statistics, n_rows, positions[k], given[k])
