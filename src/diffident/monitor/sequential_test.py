"""Testing a promise on labelled rows, as often as one likes.

The evidence is a likelihood ratio against the promised rate, averaged over worse rates and over the
rows at which the worsening might have begun. While the promise holds it is a supermartingale, so the
chance that it ever reaches 1 / level, however often it is looked at, is at most level (Ville, 1939).
That is so for any loss in [0, 1], and for labels that arrive late.
"""

from typing import Literal, TypedDict

import numpy as np
from scipy import optimize, special

from diffident.guarantee.certificate import Certificate
from diffident.monitor.observed import Observed
from diffident.table.cells import as_text

_LOG_ODDS_RATIOS = 0.1 * 1.6 ** np.arange(9)
_FIRST_BLOCK, _GROWTH = 50, 1.02
_MOST_KEPT = 1 << 16
_WINDOWS = (4, 16, 64, 256)
_FEWEST_WINDOWS = 5
_SURE_ENOUGH = 2.0  # standard errors


def blocks_of(positions: np.ndarray) -> np.ndarray:
    """Runs of rows that lengthen as they go. A row's block does not depend on the rows after it."""
    return np.asarray((np.log1p(positions * (_GROWTH - 1) / _FIRST_BLOCK) / np.log(_GROWTH)), np.intp)


def first_row_of(block: int) -> int:
    return int(np.ceil((_GROWTH**block - 1) * _FIRST_BLOCK / (_GROWTH - 1)))


def _log_ratios(errors: np.ndarray, sizes: np.ndarray, rate: float, direction: int) -> np.ndarray:
    """For each count, the mean likelihood ratio of rates above `rate` (direction 1) or below it (-1)."""
    tilts = direction * _LOG_ODDS_RATIOS[:, None]
    each = tilts * errors - sizes * np.log1p(rate * np.expm1(tilts))
    return np.asarray(special.logsumexp(each, axis=0) - np.log(len(tilts)))


def evidence_against(errors: np.ndarray, sizes: np.ndarray, rate: float) -> tuple[float, int]:
    """The log of the evidence that the rate is exceeded, from sums by block; and the likeliest first block of that."""
    later = np.arange(1, len(sizes))
    weights = np.append(0.5, 0.5 * 20 / ((later + 19) * (later + 20)))  # with those still to come, they sum to 1
    logs = _log_ratios(np.cumsum(errors[::-1])[::-1], np.cumsum(sizes[::-1])[::-1], rate, 1) + np.log(weights)
    return float(special.logsumexp(logs)), int(logs.argmax())


def rate_bounds(errors: float, size: float, level: float) -> tuple[float, float]:
    """Rates below and above these are rejected, each at `level`, by a test that may be repeated as rows arrive."""

    def bound(direction: int, far: float) -> float:
        def excess(rate: float) -> float:
            return float(_log_ratios(np.array([errors]), np.array([size]), rate, direction)[0] + np.log(level))

        return optimize.brentq(excess, far, errors / size) if excess(far) > 0 else round(far)

    return float(bound(1, 1e-12)), float(bound(-1, 1 - 1e-12))


class Runs:
    """How much errors that run together inflate the variance of their sum, in flat memory.

    It keeps losses in [0, 1] in their order, summed over `width` rows at a time.
    """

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


class Result(TypedDict, total=False):
    """Of all accepted rows, or of a part. Rates are given only where there are labels."""

    status: Literal["broken", "holds", "open", "untested"]  # "open" while the labels allow either
    n_labelled: int
    n_errors: float
    error: float
    low: float
    high: float
    p_value: float
    is_above: bool
    since: dict[str, float] | None  # of a broken promise
    value: str  # that names a part
    parts: list[Result]
    is_random_sample: bool
    rows_per_independent_row: float


class SequentialTest:
    """Sums of the labelled, accepted rows, by block: for all of them, then for each part with a promise of its own."""

    def __init__(self, certificate: Certificate) -> None:
        self.certificate, self.unit = certificate, certificate.bound or 1.0
        self.names = [as_text(key) for key in certificate.thresholds or ()]
        self._sums = np.zeros((2, 1 + len(self.names), 1))  # errors, then rows
        self._runs = Runs()
        self._moments = np.zeros((2, 3))  # of the expected errors: of all accepted rows, then of the labelled ones

    def add(self, rows: Observed, parts: np.ndarray | None) -> None:
        assert rows.accepted is not None
        counted = rows.accepted & rows.is_labelled
        for moments, some in zip(self._moments, (rows.accepted, counted), strict=True):
            moments += np.sum(rows.expected[some, None] ** np.arange(3), axis=0)
        blocks, losses = blocks_of(rows.positions[counted]), np.minimum(rows.errors[counted] / self.unit, 1)
        self._runs.add(losses)
        self._sums = np.pad(self._sums, [(0, 0), (0, 0), (0, max(blocks.max(initial=0) + 1 - self._sums.shape[2], 0))])
        for part in [0 * blocks] if parts is None else [0 * blocks, parts[counted] + 1]:
            np.add.at(self._sums[0], (part, blocks), losses)
            np.add.at(self._sums[1], (part, blocks), 1)

    def _selection(self) -> float:
        """The expected error of the labelled rows over that of all, or 1 if they could be a random sample."""
        (n_rows, total, squares), (n_labelled, labelled_total, _) = self._moments
        if not n_labelled or not total:
            return 1.0
        ratio, variance = labelled_total / n_labelled * n_rows / total, max(squares * n_rows / total**2 - 1, 0)
        return float(ratio) if abs(ratio - 1) > max(4 * np.sqrt(variance / n_labelled), 0.2) else 1.0

    def result(self, design_effect: float, can_hold: bool = True) -> Result:
        certificate, selection = self.certificate, self._selection()
        # Until a run of errors has ended it looks like a break, unless the certifying rows had runs too.
        design_effect = max(design_effect, self._runs.rows_per_independent_row(), certificate.run_length)
        n_tests = 1 + sum(np.isfinite(list((certificate.thresholds or {}).values())))
        level, promised = (1 - certificate.confidence_level) / n_tests, certificate.max_error / self.unit
        rate = min(promised * max(selection, 1), 0.999)  # rows picked for being doubtful may well do worse

        def test(errors: np.ndarray, sizes: np.ndarray) -> Result:
            found = Result(status="untested", n_labelled=round(sizes.sum()), n_errors=float(errors.sum() * self.unit))
            if not sizes.any():
                return found
            evidence, block = evidence_against(errors / design_effect, sizes / design_effect, rate)
            n_errors, n_rows = errors.sum() / design_effect, sizes.sum() / design_effect
            low, high = rate_bounds(n_errors, n_rows, level)
            found["status"] = "holds" if high <= promised and selection == 1 and can_hold else "open"
            found["error"] = float(errors.sum() / sizes.sum() * self.unit)
            found |= {"low": low * self.unit, "high": high * self.unit, "p_value": float(np.exp(min(-evidence, 0)))}
            # The same rows in one ordinary test: a reason for doubt, but no alarm that can be repeated daily.
            found["is_above"] = bool(n_errors and special.betainc(n_errors, n_rows - n_errors + 1, rate) < level)
            if evidence >= -np.log(level):
                since = {"row": first_row_of(block), "n_labelled": round(sizes[block:].sum())}
                since["error"] = errors[block:].sum() / sizes[block:].sum() * self.unit
                found |= {"status": "broken", "since": since if sizes[:block].any() else None}
            return found

        whole, *each = map(test, *self._sums, strict=True)
        parts = [Result(value=name) | part for name, part in zip(self.names, each, strict=True) if part["n_labelled"]]
        statuses = {part["status"] for part in parts}
        if "broken" in statuses:
            whole["status"] = "broken"
        elif whole["status"] == "holds" and ("open" in statuses or len(parts) < n_tests - 1):
            whole["status"] = "open"
        return whole | {"parts": parts, "is_random_sample": selection == 1, "rows_per_independent_row": design_effect}
