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
from diffident.stream.net import Net, add_lines, forward, pace_after, shorten, step, step_lines
from diffident.stream.scaling import observe, scale

_LINEAR_RATE, _LINE_RATE, _HEAD_RATE, _MIX_RATE = 0.3, 0.5, 0.005, 0.05
_LEAST_MIX = 0.01
_SPLIT_BELOW = 0.7  # the probability given to the true class
_LINEAR, _NET, _PROTOTYPES, PROBABILITY, _NEAREST = range(5)


@stored("DiscriminantState", "statistics linear linear_squares net gaussians mix", is_stream=True)
class State(NamedTuple):
    statistics: np.ndarray
    linear: np.ndarray  # lines by classes
    linear_squares: np.ndarray
    net: Net
    gaussians: Gaussians
    mix: np.ndarray  # a weight for each discriminator and the calibration's slope; below them, AdaGrad's sums


@kernel
def _entries(
    statistics: np.ndarray, n_rows: int, lines: np.ndarray, values: bytes, width: int
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """The lines and amounts that are not zero, the bias first; how many there are; the prototypes' channels."""
    scaled = scale(statistics, n_rows, lines, as_floats(values))
    used, amounts = np.zeros(len(lines) + 1, np.uint32), np.ones(len(lines) + 1, np.float32)
    channels, n_entries = np.zeros(width, np.float32), 1
    for k in range(len(lines)):
        if scaled[k] != 0:
            used[n_entries], amounts[n_entries] = 1 + lines[k], scaled[k]
            n_entries += 1
            fold(channels, lines[k], scaled[k])
    return used, amounts, n_entries, channels


@kernel
def discriminate(held: Held, n_rows: int, lines: np.ndarray, values: bytes, found: np.ndarray) -> int:
    """Fill `found`, by classes: each discriminator's view, the probability, the nearest prototype. Return the best."""
    statistics, linear, _, net, gaussians, mix = borrowed(held.state)
    used, amounts, n_entries, channels = _entries(statistics, n_rows, lines, values, gaussians.centers.shape[2])
    straight, bent = add_lines(linear, used, amounts, n_entries), forward(net, used, amounts, n_entries)[1]
    logs, nearest = log_densities(gaussians, channels)
    n_classes, p = len(logs), found[PROBABILITY]
    for code in range(n_classes):
        found[_LINEAR, code], found[_NET, code], found[_PROTOTYPES, code] = straight[code], bent[code], logs[code]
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
    lines: np.ndarray,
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
    used, amounts, n_entries, channels = _entries(statistics, n_rows, lines, values, gaussians.centers.shape[2])
    straight, (hidden, bent) = add_lines(linear, used, amounts, n_entries), forward(net, used, amounts, n_entries)
    n_classes, mixed, rival = len(bent), 2, 0
    g, gains, pulls = np.zeros((3, n_classes), np.float32), np.zeros((1, n_classes), np.float32), np.zeros(4)
    gains[0, code] = weight
    for at in range(n_classes):
        g[_LINEAR, at], g[_NET, at] = straight[at], bent[at]
        for part in range(PROBABILITY):
            g[mixed, at] += mix[0, part] * found[part, at]
        pulls[PROBABILITY] += weight * (found[PROBABILITY, at] - (at == code)) * g[mixed, at]  # on cross-entropy
        rival = at if found[_PROTOTYPES, at] > found[_PROTOTYPES, rival] else rival
    replace_by_gradient(g, gains, np.zeros(3, np.int32), COUNT, np.float32(q), ONE)

    pace = pace_after(age)
    step_lines(linear, linear_squares, used, amounts, n_entries, g, _LINEAR, pace * _LINEAR_RATE)
    step(net, used, amounts, n_entries, hidden, g[_NET], pace * _LINE_RATE, pace * _HEAD_RATE)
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
    for k in range(len(lines)):
        observe(statistics, n_rows, lines[k], given[k])
