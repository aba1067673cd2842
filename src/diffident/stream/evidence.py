"""The arithmetic of the learners "auto" and "net": two nets as evidence, and a linear model that weighs them.

One net sees the row and the answer; the other sees the memory too. Each learns the errors, and also forms an opinion
of its own: on the class, or on the signed residuals. For each output, a generalised linear model weighs their
outputs beside the predictor's score and its recent errors. It learns by a Kalman filter, which settles within tens of
rows and keeps following drift.

`predict` returns a cache of all that depended on the moment. `learn` reads it, so however late a label comes,
the weights are learned from what could be known when the row was asked about.
"""

from typing import NamedTuple

import numpy as np

from diffident.confidence.memory import INPUT_CHANNELS, NOW, Memory, fold, note_label, note_row, recall
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.objectives import BERNOULLI, COUNT, ONE, SQUARED, TWEEDIE, replace_by_gradient
from diffident.stream.calls import Held, as_floats, borrowed
from diffident.stream.net import StreamNet, forward, lr_scale_after, shorten, step
from diffident.stream.scaling import observe, scale, standardized

# A cache: the number of outputs; `PER_OUTPUT` numbers for each; the meta-features; what was recalled.
_N_CACHED, HEADER = 0, 1
_BIAS, _ODDS, _SCORE, _ERRORS, _, _OPINIONS, _, _FAST, _SLOW, _LEVEL, N_WEIGHTS = range(11)
EXPECTED, _LOG_UNIT, PER_OUTPUT = range(N_WEIGHTS, N_WEIGHTS + 3)
N_META = 34  # two views of the score, then the answer
# What is tallied for each output.
_N_SEEN, _UNIT, _MEAN, _FAST_TRACE, _SLOW_TRACE, _REAL, _FORESEEN, N_TALLIES = range(8)
_LARGEST_SIZE = 30.0  # in units; one wild error must not steer the nets
_FIRST_RATES, _HEAD_RATES = (0.8, 0.25), (0.008, 0.002)  # of the net of the present, and of the past
_WANDER = 3e-6
_SIZE_EXPONENT = np.float32(0.5)


@stored(
    "EvidenceState",
    "statistics output_statistics=meta_statistics present past memory weights error_tallies residual_tallies",
    is_stream=True,
)
class EvidenceState(NamedTuple):
    statistics: np.ndarray  # of the features
    meta_statistics: np.ndarray  # of the score, then of each answer that is a number
    present: StreamNet
    past: StreamNet
    memory: Memory
    weights: np.ndarray  # for each output: the weights, then their covariance
    error_tallies: np.ndarray
    residual_tallies: np.ndarray  # none where the answers are classes


def first_weights(n_outputs: int, is_probability: bool) -> np.ndarray:
    """Until errors show otherwise, a predictor's probabilities are taken nearly at their word."""
    weights = np.zeros((n_outputs, 1 + N_WEIGHTS, N_WEIGHTS))
    weights[:, 0, _ODDS] = -0.5 if is_probability else 0.0
    weights[:, 0, _ERRORS : _ERRORS + 2] = 0.2
    weights[:, 1:] = 0.1 * np.eye(N_WEIGHTS)
    weights[:, 1 + _BIAS, _BIAS] = 1.0
    return weights


@kernel
def _channels(positions: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    channels = np.zeros(INPUT_CHANNELS, np.float32)
    for k in range(len(positions)):
        if positions[k] >= 0:
            fold(channels, positions[k], scaled[k])
    return channels


@kernel
def _entries(
    context: np.ndarray, room: int, positions: np.ndarray, scaled: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """A net's inputs are the bias, `room` for the context, then the features."""
    n_most = 1 + len(context) + len(positions)
    used, amounts, n_entries = np.empty(n_most, np.uint32), np.empty(n_most, np.float32), 1
    used[0], amounts[0] = 0, 1
    for k in range(len(context)):
        used[n_entries], amounts[n_entries] = 1 + k, context[k]
        n_entries += abs(context[k]) > 1e-2
    for k in range(len(positions)):
        used[n_entries], amounts[n_entries] = 1 + room + positions[k], scaled[k]
        n_entries += scaled[k] != 0
    return used, amounts, n_entries


@kernel
def _class_odds(g: np.ndarray, code: int) -> float:
    """The log odds against the answer."""
    if not 0 <= code < len(g) or len(g) < 2:
        return 0.0
    top, total = -np.inf, 0.0
    for rival in range(len(g)):
        top = max(top, g[rival]) if rival != code else top
    for rival in range(len(g)):
        total += np.exp(np.float32(g[rival] - top)) if rival != code else 0.0
    return shorten(top + np.log(total) - g[code])


@kernel
def _residual_size(g: np.ndarray, tallies: np.ndarray, first: int, end: int) -> float:
    """The logarithm of the residuals foreseen for some outputs, with some noise added, over their usual size."""
    size, usual = 1e-300, 1e-300
    for j in range(first, end):
        size += tallies[j, _UNIT] * np.sqrt(g[j] * g[j] + 0.1)
        usual += tallies[j, _UNIT]
    return float(np.log(size / usual))


@kernel
def predict(
    held: Held,
    n_rows: int,
    positions: np.ndarray,
    values: bytes,
    meta_features: bytes,
    n_channels: int,
    n_recalled: int,
    is_probability: bool,
    is_step: bool,
    expected: np.ndarray,
) -> np.ndarray:
    """The row's cache. Its expected errors are written to `expected`.

    `meta_features` holds the odds, the score and the answer (or its class) for each output, or NaN.
    """
    statistics, meta_statistics, present, past, memory, weights, error_tallies, residual_tallies = borrowed(held.state)
    n_outputs, n_residuals, meta = len(weights), len(residual_tallies), as_floats(meta_features).reshape(-1, 3)
    scaled = scale(statistics, n_rows, positions, as_floats(values))
    cache = np.zeros(HEADER + n_outputs * PER_OUTPUT + N_META + n_recalled, np.float32)
    cache[_N_CACHED], body = n_outputs, borrowed(cache)[HEADER:]
    cached = body[: n_outputs * PER_OUTPUT].reshape(n_outputs, PER_OUTPUT)
    context, code = body[cached.size :], -1

    for j in range(min(len(meta), max(n_residuals, 1))):  # a whole row is as sure as its least sure output
        output, odds = min(j, n_outputs - 1), shorten(meta[j, 0]) if meta[j, 0] == meta[j, 0] else 0.0
        if j == output or odds < cached[output, _ODDS]:
            cached[output, _ODDS], cached[output, _SCORE] = odds, standardized(meta_statistics, 0, meta[j, 1])
        if n_residuals:
            fold(context[2:N_META], j, standardized(meta_statistics, 1 + j, meta[j, 2]))
        elif meta[j, 2] >= 0:
            code = int(meta[j, 2])
            fold(context[2:N_META], code, 1.5)
    for output in range(n_outputs):
        context[0] += cached[output, _ODDS] / (3 * n_outputs)
        context[1] += cached[output, _SCORE] / n_outputs
    channels = _channels(positions, scaled)
    recall(memory, channels, n_channels, code, context, N_META)
    if is_step:
        note_row(memory, channels, n_channels)

    for which in range(2 if n_recalled else 1):
        net = past if which else present
        room = len(net.first) - 1 - len(statistics)
        used, amounts, n_entries = _entries(context[:room], room, positions, scaled)
        g = forward(net, used, amounts, n_entries)[1]
        opinion = g[n_outputs:]
        for output in range(n_outputs):
            cached[output, _ERRORS + which] = shorten(g[output])
            if not n_residuals:
                cached[output, _OPINIONS + which] = _class_odds(opinion, code)
            elif meta[output, 2] == meta[output, 2]:
                end = output + 1 if n_outputs > 1 else n_residuals
                cached[output, _OPINIONS + which] = _residual_size(opinion, residual_tallies, output, end)

    for output in range(n_outputs):
        tally = error_tallies[output]
        unit, mean = max(tally[_UNIT], 1e-300), max(tally[_MEAN], 1e-300)
        cached[output, _BIAS] = 1
        if n_recalled:
            silence = context[N_META]
            for trace, at in ((_FAST_TRACE, _FAST), (_SLOW_TRACE, _SLOW)):
                cached[output, at] = (1 - silence) * np.log(0.3 + 0.7 * min(tally[trace] / mean, _LARGEST_SIZE))
        level = np.log(mean) - np.log(unit)
        cached[output, _LEVEL] = 0.0 if is_probability else min(max(level, -1.0), 1.0)
        score = 0.0
        for k in range(N_WEIGHTS):
            score += weights[output, 0, k] * cached[output, k]
        if not is_probability:
            cached[output, _LOG_UNIT] = np.log(unit)
            score = min(max(score, -15.0), 8.0) + np.log(unit) + np.log((tally[_REAL] + 20) / (tally[_FORESEEN] + 20))
        cached[output, EXPECTED] = score
        expected[output] = 1 / (1 + np.exp(-score)) if is_probability else np.exp(min(score, 700.0))
    return cache


@kernel
def step_in_time(state: EvidenceState, n_rows: int, positions: np.ndarray, values: bytes, n_channels: int) -> None:
    scaled = scale(state.statistics, n_rows, positions, as_floats(values))
    note_row(state.memory, _channels(positions, scaled), n_channels)


@kernel
def _tally(tally: np.ndarray, size: float, is_bounded: bool) -> None:
    """The unit forgets fast: a predictor's first errors can be thousands of times its later ones."""
    if not is_bounded and tally[_UNIT] > 0 and tally[_N_SEEN] >= 10:
        size = min(size, 10 * _LARGEST_SIZE * tally[_UNIT])
    tally[_N_SEEN] += 1
    seen = tally[_N_SEEN]
    for at, rate in ((_UNIT, 1 / 300), (_MEAN, 1 / 2000), (_FAST_TRACE, 1 / 6), (_SLOW_TRACE, 1 / 40)):
        tally[at] += max(rate, (1.0 if is_bounded else 4.0) / (seen + (0 if is_bounded else 3))) * (size - tally[at])
        tally[at] = tally[at] if tally[at] > 1e-300 else 0.0


@kernel
def _filter(weights: np.ndarray, evidence: np.ndarray, error: float, is_probability: bool) -> None:
    """One step of an extended Kalman filter, for which the right weights wander at random."""
    reach, score, variance = np.zeros(N_WEIGHTS), 0.0, 1e-12
    for i in range(N_WEIGHTS):
        for k in range(N_WEIGHTS):
            reach[i] += weights[1 + i, k] * evidence[k]
        score, variance = score + weights[0, i] * evidence[i], variance + reach[i] * evidence[i]
    g, target = np.full((1, 1), score, np.float32), np.full((1, 1), error, np.float32)
    objective = BERNOULLI if is_probability else TWEEDIE
    replace_by_gradient(g, target, np.zeros(1, np.int32), objective, _SIZE_EXPONENT, ONE)
    mean = g[0, 0] + error
    curvature = max(mean * (1 - mean), 1e-4) if is_probability else np.exp(min(max(score, -15.0), 8.0) / 2)
    damping = 1 + curvature * variance
    pull = min(max(g[0, 0] / damping, -1.5 / variance), 1.5 / variance)  # the linearisation holds only nearby
    for i in range(N_WEIGHTS):
        weights[0, i] -= pull * reach[i]
        for k in range(i + 1):
            weights[1 + i, k] = weights[1 + k, i] = weights[1 + i, k] - curvature / damping * reach[i] * reach[k]
        if weights[1 + i, i] < 0.1:
            weights[1 + i, i] += _WANDER


@kernel
def learn(
    held: Held,
    n_rows: int,
    positions: np.ndarray,
    values: bytes,
    meta_features: bytes,
    cache: np.ndarray,
    outcome: bytes,
    code: int,
    time: int,
    n_channels: int,
    is_probability: bool,
) -> None:
    """`outcome` holds the errors, then the residuals; NaN where unknown. `code` is the true class, or -1.

    `time` is that which the row made, or -1 if it has yet to take its step.
    """
    statistics, meta_statistics, present, past, memory, weights, error_tallies, residual_tallies = borrowed(held.state)
    n_outputs, n_residuals, n_cached = len(weights), len(residual_tallies), int(cache[_N_CACHED])
    cached = borrowed(cache)[HEADER:]
    context = cached[n_cached * PER_OUTPUT :]
    given, real = as_floats(values), as_floats(outcome)
    scaled = scale(statistics, n_rows, positions, given)

    # Errors, then residuals or the class's gains, in the units that the nets learn them in.
    targets, mean_error = np.zeros((1, present.head.shape[1]), np.float32), 0.0
    for j in range(n_outputs + n_residuals):
        is_error = j < n_outputs
        tally = error_tallies[j] if is_error else residual_tallies[j - n_outputs]
        if real[j] != real[j]:
            targets[0, j] = np.nan
            continue
        has_unit = tally[_UNIT] > 0
        unit = np.exp(float(cached[j * PER_OUTPUT + _LOG_UNIT])) if j < n_cached else tally[_UNIT]
        has_unit = has_unit and unit > 1e-290
        size = real[j] / unit if has_unit else float(np.sign(real[j]))
        targets[0, j] = min(max(size, -_LARGEST_SIZE), _LARGEST_SIZE)
        if j < n_cached and (is_probability or has_unit):
            _filter(weights[j], cached[j * PER_OUTPUT :], targets[0, j], is_probability)
            if not is_probability:  # the filter was kept from the wildest errors, but they belong in the mean
                foreseen = np.exp(float(cached[j * PER_OUTPUT + EXPECTED])) / unit
                foreseen *= (tally[_FORESEEN] + 20) / (tally[_REAL] + 20)
                tally[_REAL] = 0.9998 * tally[_REAL] + min(size, 30 + 0.2 * tally[_REAL])
                tally[_FORESEEN] = 0.9998 * tally[_FORESEEN] + min(foreseen, 30 + 0.2 * tally[_FORESEEN])
        _tally(tally, abs(real[j]), is_error and is_probability)
        mean_error += targets[0, j] / n_outputs if is_error else 0.0
    if code >= 0:
        targets[0, n_outputs + code] = 1

    lr_scale, target_index = lr_scale_after(n_rows), np.zeros(1, np.int32)
    for which in range(2 if len(memory.codes) else 1):
        net = past if which else present
        room = len(net.first) - 1 - len(statistics)
        used, amounts, n_entries = _entries(context[:room], room, positions, scaled)
        hidden, g = forward(net, used, amounts, n_entries)
        for part in range(2 if len(g) > n_outputs else 1):
            first, end = (n_outputs, len(g)) if part else (0, n_outputs)
            objective = (SQUARED if n_residuals else COUNT) if part else BERNOULLI if is_probability else TWEEDIE
            q = np.float32(0.0 if part else _SIZE_EXPONENT)
            replace_by_gradient(
                g[first:end].reshape(1, -1), targets[:, first:end].copy(), target_index, objective, q, ONE
            )
        for j in range(len(g)):
            g[j] = min(max(g[j], -10.0), 10.0) if targets[0, j] == targets[0, j] else 0.0
        step(net, used, amounts, n_entries, hidden, g, lr_scale * _FIRST_RATES[which], lr_scale * _HEAD_RATES[which])

    if time < 0:
        note_row(memory, _channels(positions, scaled), n_channels)
    residuals = targets[0, n_outputs : n_outputs + n_residuals]
    note_label(memory, memory.times[NOW] if time < 0 else time, mean_error, code, residuals)
    for k in range(len(positions)):
        observe(statistics, n_rows, positions[k], given[k])
    meta = as_floats(meta_features).reshape(-1, 3)
    for j in range(len(meta)):
        observe(meta_statistics, n_rows, 0, meta[j, 1])
        if n_residuals:
            observe(meta_statistics, n_rows, 1 + j, meta[j, 2])
