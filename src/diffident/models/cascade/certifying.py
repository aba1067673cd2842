"""Testing thresholds for all stages together, from the cheapest policy that is likely to pass.

A policy passes if every promise does, so they need not share the level.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffident.confidence.dependence import design_effect_among, find_dependence, fresh_rows
from diffident.confidence.measures import Measure
from diffident.confidence.request import PromiseRequest
from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.dependence import Dependence
from diffident.guarantee.looks import Looks, checksum_of
from diffident.guarantee.promises.base import Outcomes, Promise, TruthPromise
from diffident.guarantee.promises.error import MaxError
from diffident.guarantee.routing import Forecast, cheapest_to_pass
from diffident.guarantee.sequence import rows_to_show
from diffident.guarantee.tally import Tally
from diffident.guarantee.wording import percent, refusal, rounded
from diffident.models.cascade.stages import Relay, modules_of
from diffident.table.labelled import Labelled


class _Count(NamedTuple):
    promise: Promise  # with the rows that it counts, and their losses
    tally: Tally  # in which those rows come first

    @property
    def p_value(self) -> float:
        return float(self.tally.p_values(np.array([self.promise.n_rows]), self.promise.rate)[0])

    def why_not(self, next_level: float) -> str:
        promise, tally, n_counted = self.promise, self.tally, self.promise.n_rows
        reason = f"The {promise} cannot be met: of {promise.counted}, at best {promise.n_errors:,} of {n_counted:,}"
        reason += f" are {promise.lost_rows}."
        if (bound := float(tally.upper_bounds(np.array([n_counted]), next_level)[0])) < 1:
            reason += f" About {percent(promise.limit_at(bound))} is within reach."
        if n_counted and (enough := rows_to_show(tally.error(n_counted), promise.rate, next_level)):
            needed = enough * n_counted / max(tally.n_independent[n_counted], 1)
            sample = rounded(needed * len(tally.scores) / n_counted)
            reason += f" It takes about {rounded(needed)} such rows, so a fresh random sample of about {sample}."
        return reason


def certify_stages(
    relay: Relay,
    rows: Labelled,
    also_in_train: np.ndarray,
    measure: Measure,
    forecast: Forecast,
    seen_keys: np.ndarray,
    request: PromiseRequest,
    looks: Looks,
) -> tuple[Certificate, Looks, float]:
    """Also return `looks` with this one counted, and the mean cost of a row."""
    stages, modules, promises = relay.stages, modules_of(relay.stages), request.promises
    rate, budget = min(each.rate for each in promises), 1 - request.confidence_level
    fresh = fresh_rows(rows, np.concatenate([seen_keys, *(each.seen_keys for each in modules)]))
    known = Dependence(rows.any_groups, first_copies=fresh)
    question = checksum_of(rows.keys, forecast.expected.ravel(), f"{request}{rows.y.tolist()}")
    known = known.with_draw(np.argsort(rows.keys), fewest_rows(rate, budget), np.random.default_rng(question))
    looks = looks.after(question, (1 - rate) ** known.n_units(rows.n_rows) / budget)
    level, next_level = budget * looks.share, budget * looks.next_share

    def outcome(policy: np.ndarray, is_gated: bool = True) -> tuple[np.ndarray, np.ndarray, list[_Count]]:
        """The stage that accepts each row, or -1; the errors; and their count, then that for each further promise."""
        answering, accepted = relay.route(policy, is_gated=is_gated)
        prediction, expected = relay.answers(answering)
        errors = np.maximum(measure(rows.y, prediction)[:, 0], also_in_train)
        if not np.isin(errors, (0, 1)).all():
            raise ValueError("A cascade promises a share of wrong rows, so its error function must give 0 or 1.")
        dependence = replace(
            find_dependence(rows, expected, errors, fresh, modules[0].certifier_.design_effect), drawn=known.drawn
        )

        def count(promise: Promise) -> _Count:
            counted, losses = promise.count(Outcomes(accepted, errors, prediction, rows.y))
            counted, design_effect = (
                counted & ~(isinstance(promise, TruthPromise) & also_in_train),
                dependence.design_effect,
            )
            if not isinstance(promise, MaxError):
                design_effect = max(design_effect, design_effect_among(rows, np.flatnonzero(counted), losses[counted]))
            tally = Tally(~counted + expected / 2, losses, replace(dependence, design_effect=design_effect))
            return _Count(replace(promise, n_rows=int(counted.sum()), n_errors=int(losses[counted].sum())), tally)

        counts = [count(each) for each in (MaxError(request.max_error or 1), *request.further)]
        return np.where(accepted, answering, -1), errors, counts

    def worst(policy: np.ndarray) -> _Count:
        """A stage that is exported alone has no gate, so its threshold must hold without one too."""
        counts = [outcome(policy, is_gated)[2][request.max_error is None :] for is_gated in (True, False)]
        return max(counts[0] + counts[1], key=lambda each: each.p_value)

    policies, start = forecast.policies(known.n_units(rows.n_rows), promises, level)
    best = cheapest_to_pass(len(policies), start, level, lambda at: worst(policies[at]).p_value)
    thresholds, reason = policies[best or 0], None
    accepting, errors, (of_errors, *further) = outcome(thresholds)
    if best is None or not of_errors.promise.n_rows:
        binding, accepting = worst(thresholds), np.full(rows.n_rows, -1)
        thresholds, reason = np.full(len(stages), -math.inf), binding.why_not(next_level)
        if best is not None:
            reason = f"The {binding.promise} cannot be met unless every row is handed off."
        elif isinstance(binding.promise, MaxError):
            reason = refusal(of_errors.tally, rows.n_rows, binding.promise.rate, level, next_level)

    counts, n_waiting = dict[object, tuple[int, int, float]](), rows.n_rows
    for at, stage in enumerate(stages):
        n_asked = n_waiting if thresholds[at] > -math.inf or stage is stages[-1] else 0
        counts[stage.name] = n_asked, int(np.sum(accepting == at)), int(errors[accepting == at].sum())
        n_waiting -= counts[stage.name][1]
    unmet = Certificate.unmet(float(request.confidence_level), rows.n_rows, known, request.max_error)
    certificate = replace(
        unmet.with_counts(accepting >= 0, errors),
        n_independent=round(of_errors.tally.n_independent[np.sum(accepting >= 0)]),
        reason=reason,
        by="stage",
        per_stage=True,
        thresholds=dict(zip(counts, thresholds.tolist(), strict=True)),
        counts=counts,
        further_promises=list(request.further) if reason else [each.promise for each in further],
    )
    n_calls = [n_asked for n_asked, _, _ in counts.values()]
    return certificate, looks, float(np.append(n_calls, n_waiting) @ forecast.costs / rows.n_rows)
