"""Testing all of a certificate's promises on rows in use, as often as one likes."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

import numpy as np
from scipy import special

from diffident.guarantee.certificate import Certificate
from diffident.guarantee.promises.base import Outcomes, Promise
from diffident.guarantee.promises.error import MaxError
from diffident.monitor.observed import Observed
from diffident.monitor.sequential_test import Runs, blocks_of, evidence_against, first_row_of, rate_bounds
from diffident.table.cells import as_text

_SURE_ENOUGH, _MATERIAL = 4, 0.2  # standard errors, and a relative difference, by which labelled rows are no sample


class Result(TypedDict, total=False):
    """Of all accepted rows, a part, or a further promise. Rates are given only where there are labels."""

    status: Literal["broken", "holds", "open", "untested"]  # "open" while the labels allow either
    n_labelled: int
    n_errors: float
    error: float
    low: float
    high: float
    p_value: float
    is_above: bool
    since: dict[str, float] | None  # of a broken promise
    value: str  # that names a part or a promise
    parts: list[Result]
    promises: list[Result]  # other than `max_error`, in the certificate's order
    share_of_outputs: float  # that are accepted, with a promise for each
    broken: list[str]  # the names of those promises and parts
    is_random_sample: bool
    rows_per_independent_row: float


@dataclass
class _Series:
    """The losses and the rows that count, by block."""

    unit: float = 1.0
    sums: np.ndarray = field(default_factory=lambda: np.zeros((2, 1)))

    def add(self, blocks: np.ndarray, losses: np.ndarray) -> None:
        n_blocks = max(blocks.max(initial=0) + 1, self.sums.shape[1])
        added = np.array([np.bincount(blocks, weights, n_blocks) for weights in (losses, None)])
        self.sums = added + np.pad(self.sums, [(0, 0), (0, n_blocks - self.sums.shape[1])])

    def test(
        self, promised: float | None, selection: float, level: float, design_effect: float, can_hold: bool
    ) -> Result:
        errors, sizes = self.sums
        found = Result(status="untested", n_labelled=round(sizes.sum()), n_errors=float(errors.sum() * self.unit))
        if not sizes.any():
            return found
        found["error"] = float(errors.sum() / sizes.sum() * self.unit)
        if promised is None:
            return found
        n_errors, n_rows = errors.sum() / design_effect, sizes.sum() / design_effect
        low, high = rate_bounds(n_errors, n_rows, level)
        found |= {"low": low * self.unit, "high": high * self.unit}
        rate = min(promised * max(selection, 1), 0.999)  # rows picked for being doubtful may well do worse
        evidence, block = evidence_against(errors / design_effect, sizes / design_effect, rate)
        found["status"] = "holds" if high <= promised and selection == 1 and can_hold else "open"
        found["p_value"] = float(np.exp(min(-evidence, 0)))
        # The same rows in one ordinary test: a reason for doubt, but no alarm that can be repeated daily.
        found["is_above"] = bool(n_errors and special.betainc(n_errors, n_rows - n_errors + 1, rate) < level)
        if evidence >= -np.log(level):
            since = {"row": first_row_of(block), "n_labelled": round(sizes[block:].sum())}
            since["error"] = errors[block:].sum() / sizes[block:].sum() * self.unit
            found |= {"status": "broken", "since": since if sizes[:block].any() else None}
        return found


class _Watch:
    """One promise: what counts against it, in what runs, and whether the rows with a label are a random sample."""

    def __init__(self, promise: Promise, unit: float = 1.0) -> None:
        self.promise, self.series, self.runs = promise, _Series(unit), Runs()
        self._moments = np.zeros((2, 3))  # of the expected errors: of all rows at stake, then of the labelled ones
        self._others = np.zeros((2, 2))  # rows that may count but not against it, and their labels: by acceptance

    def add(self, outcomes: Outcomes, expected: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that were counted, and their losses."""
        counted, losses = self.promise.count(outcomes)
        is_known = ~np.isnan(losses)
        counted, at_stake = counted & is_known, self.promise.at_stake(outcomes)
        losses = np.minimum(losses[counted] / self.series.unit, 1 if self.promise.limit < np.inf else np.inf)
        self.series.add(blocks[counted], losses)
        self.runs.add(np.minimum(losses, 1))
        for moments, some in zip(self._moments, (at_stake, at_stake & is_known), strict=True):
            moments += np.sum(expected[some, None] ** np.arange(3), axis=0)
        for counts, some in zip(self._others, (outcomes.accepted, ~outcomes.accepted), strict=True):
            others = some & self.promise.may_count(outcomes) & ~at_stake
            counts += others.sum(), np.sum(others & is_known)
        return counted, losses

    def selection(self) -> float:
        """How many times the true rate the labelled rows may show; exactly 1 if they could be a random sample."""
        (n_rows, total, squares), (n_labelled, labelled_total, _) = self._moments
        if not n_labelled or not total:
            return 1.0
        ratio, variance = labelled_total / n_labelled * n_rows / total, max(squares * n_rows / total**2 - 1, 0)
        factor = float(ratio) if abs(ratio - 1) > max(_SURE_ENOUGH * np.sqrt(variance / n_labelled), _MATERIAL) else 1.0
        # Where the other rows get a label less often than those at stake, losses seem commoner than they are.
        share, ratios = n_labelled / n_rows, []
        for n_others, n_known in self._others:
            due = share * n_others
            is_unlike = abs(n_known - due) > max(_SURE_ENOUGH * np.sqrt(due * (1 - share)), _MATERIAL * due)
            ratios += [due / max(n_known, 0.1) if is_unlike else 1.0] if n_others else []
        highest = max(factor, 1) * max([1, *ratios])
        return float(highest if highest > 1 else min([factor, *ratios]))


class PromiseTests:
    """Of the error of all accepted rows, of each part or output with a promise of its own, and of further promises."""

    def __init__(self, certificate: Certificate) -> None:
        self.certificate, unit = certificate, certificate.bound or 1.0
        self._error = _Watch(MaxError(certificate.max_error or np.inf), unit)
        self._further = list(map(_Watch, certificate.further_promises))
        has_parts = certificate.max_error is not None
        self._parts = {as_text(key): _Series(unit) for key in certificate.thresholds or () if has_parts}
        self._outputs = np.zeros(2)  # accepted, and all
        self._n_outputs = len(certificate.thresholds or ()) if certificate.per_output else 1

    def add(self, rows: Observed, parts: np.ndarray | None) -> None:
        assert rows.accepted is not None
        outcomes, expected = Outcomes(rows.accepted, rows.errors, rows.prediction, rows.truth), rows.expected
        blocks, n_outputs = blocks_of(rows.positions), self._n_outputs
        if rows.accepted_outputs is not None and rows.output_errors is not None:
            outcomes = Outcomes(rows.accepted_outputs.ravel(), rows.output_errors.ravel())
            expected, blocks = expected.repeat(n_outputs), blocks.repeat(n_outputs)
            self._outputs += outcomes.accepted.sum(), len(outcomes.accepted)
            parts = np.tile(np.arange(n_outputs), rows.n_rows)
        counted, losses = self._error.add(outcomes, expected, blocks)
        if parts is not None:
            order = np.argsort(parts[counted], kind="stable")
            members = np.split(order, np.searchsorted(parts[counted][order], np.arange(len(self._parts))))[1:]
            blocks_counted = blocks[counted]
            for series, some in zip(self._parts.values(), members, strict=True):
                series.add(blocks_counted[some], losses[some])
        for each in self._further:
            each.add(outcomes, expected, blocks)

    def result(self, design_effect: float, can_hold: bool = True) -> Result:
        certificate, selection = self.certificate, self._error.selection()
        n_parts = sum(np.isfinite(list((certificate.thresholds or {}).values()))) if self._parts else 0
        level = (1 - certificate.confidence_level) / (len(certificate.promises) + n_parts)

        def with_runs(watch: _Watch) -> float:
            """Until a run of errors has ended it looks like a break, unless the certifying rows had runs too."""
            return max(design_effect * self._n_outputs, watch.runs.rows_per_independent_row(), certificate.run_length)

        promised = certificate.max_error and certificate.max_error / self._error.series.unit
        of_all = with_runs(self._error)
        of_part = max(of_all / self._n_outputs, certificate.run_length)
        whole = self._error.series.test(promised, selection, level, of_all, can_hold)
        parts = [
            Result(value=name) | series.test(promised, selection, level, of_part, can_hold)
            for name, series in self._parts.items()
            if series.sums.any()
        ]
        further = [
            Result(value=each.promise.name, is_random_sample=each.selection() == 1)
            | each.series.test(each.promise.rate, each.selection(), level, with_runs(each), can_hold)
            for each in self._further
        ]
        tested = [*parts, *further, *[whole] * (promised is not None)]
        statuses = {each["status"] for each in tested}
        whole["broken"] = [each.get("value", MaxError.parameter) for each in tested if each["status"] == "broken"]
        statuses |= {"untested"} if len(parts) < n_parts else set()
        whole["status"] = "broken" if "broken" in statuses else statuses.pop() if len(statuses) == 1 else "open"
        if certificate.per_output:
            whole["share_of_outputs"] = float(self._outputs[0] / self._outputs[1])
        is_random = selection == 1 and all(each["is_random_sample"] for each in further)
        return whole | {
            "parts": parts,
            "promises": further,
            "is_random_sample": is_random,
            "rows_per_independent_row": of_part,
        }
