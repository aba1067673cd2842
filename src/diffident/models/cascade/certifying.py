"""Testing thresholds for all stages together, from the cheapest policy that is likely to pass."""

import math
from dataclasses import replace

import numpy as np

from diffident.confidence.dependence import find_dependence, fresh_rows
from diffident.confidence.measures import Measure
from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.certificate import Certificate, ErrorTest
from diffident.guarantee.dependence import Dependence
from diffident.guarantee.looks import Looks, checksum_of
from diffident.guarantee.routing import Forecast, cheapest_to_pass
from diffident.guarantee.tally import Tally
from diffident.guarantee.wording import refusal
from diffident.models.cascade.stages import Relay, modules_of
from diffident.table.labelled import Labelled


def certify_stages(
    relay: Relay,
    rows: Labelled,
    also_in_train: np.ndarray,
    measure: Measure,
    forecast: Forecast,
    seen_keys: np.ndarray,
    promise: ErrorTest,
    looks: Looks,
) -> tuple[Certificate, Looks, float]:
    """Also return `looks` with this one counted, and the mean cost of a row."""
    stages, modules, rate = relay.stages, modules_of(relay.stages), promise.max_error
    fresh = fresh_rows(rows, np.concatenate([seen_keys, *(each.seen_keys for each in modules)]))
    known = Dependence(rows.any_groups, first_copies=fresh)
    question = checksum_of(rows.keys, forecast.expected.ravel(), f"{promise}{rows.y.tolist()}")
    known = known.with_draw(np.argsort(rows.keys), fewest_rows(rate, promise.level), np.random.default_rng(question))
    promise, looks = promise.as_look(looks, known.n_units(rows.n_rows), question)

    def outcome(policy: np.ndarray, is_gated: bool = True) -> tuple[np.ndarray, np.ndarray, Tally]:
        answering, accepted = relay.route(policy, is_gated=is_gated)
        prediction, expected = relay.answers(answering)
        errors = np.maximum(measure(rows.y, prediction)[:, 0], also_in_train)
        if not np.isin(errors, (0, 1)).all():
            raise ValueError("A cascade promises a share of wrong rows, so its error function must give 0 or 1.")
        dependence = replace(
            find_dependence(rows, expected, errors, fresh, modules[0].certifier_.design_effect), drawn=known.drawn
        )
        tally = Tally(np.where(accepted, 0, 1) + expected / 2, errors, dependence)  # accepted rows sort first
        return np.where(accepted, answering, -1), errors, tally

    def p_value(at: int) -> float:
        """A stage that is exported alone has no gate, so its threshold must hold without one too."""
        both = outcome(policies[at]), outcome(policies[at], is_gated=False)
        return max(float(tally.p_values(np.array([np.sum(accepting >= 0)]), rate)[0]) for accepting, _, tally in both)

    policies, start = forecast.policies(known.n_units(rows.n_rows), rate, promise.level)
    best = cheapest_to_pass(len(policies), start, promise.level, p_value)
    accepting, errors, tally = outcome(policies[best or 0])
    thresholds, reason = policies[best or 0], None
    if best is None:
        thresholds, accepting = np.full(len(stages), -math.inf), np.full(rows.n_rows, -1)
        reason = refusal(tally, rows.n_rows, rate, promise.level, promise.next_level)

    counts, n_waiting = dict[object, tuple[int, int, float]](), rows.n_rows
    for at, stage in enumerate(stages):
        n_asked = n_waiting if thresholds[at] > -math.inf or stage is stages[-1] else 0
        counts[stage.name] = n_asked, int(np.sum(accepting == at)), int(errors[accepting == at].sum())
        n_waiting -= counts[stage.name][1]
    n_asked, n_accepted, n_errors = np.transpose(list(counts.values()))
    total = int(n_accepted.sum())
    certificate = replace(
        promise.unmet(rows.n_rows, known),
        coverage=total / rows.n_rows,
        n_accepted=total,
        n_errors=int(n_errors.sum()),
        n_independent=round(tally.n_independent[total]),
        reason=reason,
        by="stage",
        per_stage=True,
        thresholds=dict(zip(counts, thresholds.tolist(), strict=True)),
        counts=counts,
    )
    return certificate, looks, float(np.append(n_asked, n_waiting) @ forecast.costs / rows.n_rows)
