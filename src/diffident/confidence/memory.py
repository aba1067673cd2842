"""What a module remembers of the rows before this one. Streams and tables in time order share it.

Each signal, be it an input, the error or the label, is kept as its latest values and as a recurrent state:

    trace[r] += RATES[r] * (signal - trace[r])

Inputs also keep the usual size of their distance from the last value and from each trace, so that a small
move stands out in a quiet spell. Time counts rows.
"""

from typing import NamedTuple

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored

MOST_LAGS = 256
INPUT_CHANNELS, LABEL_CHANNELS = 16, 4  # more signals than these are folded onto them
_RATES = (1 / 4, 1 / 16, 1 / 64)
_N_RATES = len(_RATES)
_MOVE_RATE = 1 / 32
_LAG_SHARE = 0.6  # the lags are many and often alike; at full size they would drown the present
_LAG_FADING = 0.1  # per row since the last label came
NOW, _NEWEST_LABELLED, _LAST_ARRIVAL = range(3)


@stored("LagState", "inputs feedback codes times", is_stream=True)
class Memory(NamedTuple):
    inputs: np.ndarray  # a line per channel: lags, traces, then the usual moves
    feedback: np.ndarray  # a line for the error, then one per label channel: lags, traces
    codes: np.ndarray  # the classes of the latest labels; -1 for none
    times: np.ndarray

    @classmethod
    def empty(cls, n_lags: int) -> Memory:
        inputs = np.zeros((INPUT_CHANNELS, n_lags + 2 * _N_RATES + 1), np.float32)
        feedback = np.zeros((1 + LABEL_CHANNELS, n_lags + _N_RATES), np.float32)
        return cls(inputs, feedback, np.full(n_lags, -1, np.int64), np.zeros(3, np.int64))


def check_lags(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value <= MOST_LAGS:
        raise ValueError(f"{name}={value!r} is not a number of past rows from 0 to {MOST_LAGS}. For none, pass 0.")


def recall_width(n_lags: int, n_channels: int = INPUT_CHANNELS) -> int:
    """How many numbers `recall` writes."""
    return n_lags and 2 + n_lags + (1 + LABEL_CHANNELS) * (n_lags + _N_RATES) + n_channels * (n_lags + 2 * _N_RATES + 1)


@kernel
def fold(channels: np.ndarray, position: int, value: float) -> None:
    """Add a signal to its channel. Signs vary from lap to lap, so that signals that rise together do not pile up."""
    n_channels = len(channels)
    if position < n_channels:
        channels[position] += value
    else:
        channels[position % n_channels] += value if (position * 2654435761) & 0x10000 else -value


@kernel
def _push(lines: np.ndarray, line: int, n_lags: int, value: float, is_newest: bool) -> None:
    if is_newest:
        for lag in range(n_lags - 1, 0, -1):
            lines[line, lag] = lines[line, lag - 1]
        lines[line, 0] = value
    for r in range(_N_RATES):
        trace = lines[line, n_lags + r] + _RATES[r] * (value - lines[line, n_lags + r])
        lines[line, n_lags + r] = trace if abs(trace) > 1e-12 else 0.0  # denormal numbers are very slow


@kernel
def note_row(memory: Memory, channels: np.ndarray, n_channels: int) -> None:
    """One step of time."""
    inputs, n_lags = memory.inputs, len(memory.codes)
    memory.times[NOW] += 1
    for c in range(n_channels if n_lags else 0):
        for r in range(_N_RATES + 1):
            move, at = abs(channels[c] - inputs[c, n_lags + r - 1 if r else 0]), n_lags + _N_RATES + r
            inputs[c, at] += _MOVE_RATE * (move + 1e-6 - inputs[c, at])
        _push(inputs, c, n_lags, channels[c], True)


@kernel
def note_label(memory: Memory, time: int, error: float, code: int, residuals: np.ndarray) -> None:
    """The label of the row that made the time `time` has come.

    It is the class `code`, or if that is -1, numbers known by their `residuals`. Errors and residuals are in
    units of their usual size. A label that others have overtaken moves the traces alone.
    """
    feedback, codes, times = memory.feedback, memory.codes, memory.times
    n_lags, is_newest = len(codes), time >= times[_NEWEST_LABELLED]
    if not n_lags:
        return
    times[_NEWEST_LABELLED], times[_LAST_ARRIVAL] = max(time, times[_NEWEST_LABELLED]), times[NOW]
    _push(feedback, 0, n_lags, 2 * np.log1p(error), is_newest)
    for c in range(LABEL_CHANNELS):
        value = 1.0 - 2 * (code % 2) if code >= 0 and code // 2 % LABEL_CHANNELS == c else 0.0
        for j in range(c, len(residuals), LABEL_CHANNELS):
            value += np.arcsinh(residuals[j]) if residuals[j] == residuals[j] else 0.0
        _push(feedback, 1 + c, n_lags, value, is_newest)
    if is_newest:
        for lag in range(n_lags - 1, 0, -1):
            codes[lag] = codes[lag - 1]
        codes[0] = code


@kernel
def recall(memory: Memory, channels: np.ndarray, n_channels: int, answer: int, out: np.ndarray, at: int) -> None:
    """Write the past, as the row with these `channels` and the class `answer` sees it, from `out[at]` on.

    What labels told fades while no label comes.
    """
    inputs, feedback, codes, times = memory
    n_lags, silence = len(codes), times[NOW] - times[_LAST_ARRIVAL]
    if not n_lags:
        return
    fresh = np.exp(-min(_LAG_FADING * silence, 25.0))
    out[at], out[at + 1] = 1 - fresh, np.log1p(min(times[NOW] - times[_NEWEST_LABELLED], 1000)) / 4
    at += 2
    for lag in range(n_lags):
        agreement = 0.0 if answer < 0 or codes[lag] < 0 else 1.0 if codes[lag] == answer else -1.0
        out[at + lag] = fresh * agreement * (_LAG_SHARE if lag else 2.0)
    at += n_lags
    for line in range(len(feedback)):
        for lag in range(n_lags):
            out[at + lag] = fresh * feedback[line, lag] * (_LAG_SHARE if lag else 2.0)
        for r in range(_N_RATES):
            out[at + n_lags + r] = feedback[line, n_lags + r] / (1 + _RATES[r] * silence)
        at += n_lags + _N_RATES
    for c in range(n_channels):
        for k in range(n_lags + _N_RATES):
            out[at + k] = _LAG_SHARE * inputs[c, k]
        at += n_lags + _N_RATES
        for r in range(_N_RATES + 1):
            move = channels[c] - inputs[c, n_lags + r - 1 if r else 0]
            out[at + r] = 2 * move / (abs(move) + inputs[c, n_lags + _N_RATES + r] + 1e-4)
        at += _N_RATES + 1
