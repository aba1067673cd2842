"""How often `certify` breaks a promise of 5% at 95% confidence, on sources whose true risk is known."""

from copy import copy
from functools import cache

import numpy as np
from common import show

from diffident import ConfidenceModule, certify

N_RUNS, N_DEPENDENT = 4000, 500
TRUE_ERROR = 0.0525
GRID = (np.arange(100_000) + 0.5) / 100_000
# From a uniform draw: the score, and the chance of an error.
SOURCES = {
    "smooth": (lambda u: u, lambda u: 0.4 * u**3),
    "tied": (lambda u: np.floor(5 * u), lambda u: np.array([0.01, 0.02, 0.121, 0.2, 0.5])[(5 * u).astype(int)]),
    "flat, just above the promise": (lambda u: u, lambda u: np.full_like(u, 0.0501)),
    "confidently wrong": (lambda u: u, lambda u: np.where(u < 0.02, 0.4, 0.3 * u**6)),
}


def log(is_wrong):
    y = np.arange(len(is_wrong)) % 2
    return {"X": None, "y": y, "prediction": y ^ is_wrong}


@cache
def module():
    """Fitted on independent rows, so that it has no warning of runs."""
    return ConfidenceModule(random_state=0).fit(**log(np.random.default_rng(1).random(1000) < TRUE_ERROR))


def passes(module, is_wrong):
    return module.certify(**log(is_wrong), max_error=0.05).n_accepted > 0


def runs(mean_length, n_rows):
    def case(rng):
        lengths = rng.geometric([TRUE_ERROR / (1 - TRUE_ERROR) / mean_length, 1 / mean_length], (n_rows, 2))
        return passes(copy(module()), np.repeat(np.tile([False, True], n_rows), lengths.ravel())[:n_rows])

    return case


def groups(draw_sizes):
    """A group is wrong as a whole, with a chance in proportion to its size."""
    many = draw_sizes(np.random.default_rng(1), 1_000_000)

    def case(rng):
        sizes = draw_sizes(rng, 1000)
        members, is_wrong = (
            np.repeat(np.arange(1000), sizes),
            rng.random(1000) < TRUE_ERROR * sizes * many.sum() / (many @ many),
        )
        return certify(rng.random(1000)[members], is_wrong[members], 0.05, groups=members).n_accepted > 0

    return case


def looks(rng):
    model, is_wrong = copy(module()), rng.random(4000) < TRUE_ERROR
    return any(passes(model, is_wrong[:n_rows]) for n_rows in range(200, 4001, 200))


CASES = {
    "1,000 rows, errors in runs of 3 on average": runs(3, 1000),
    "1,000 rows, runs of 10": runs(10, 1000),
    "5,000 rows, runs of 10": runs(10, 5000),
    "1,000 groups of 8 rows on average": groups(lambda rng, n: rng.geometric(1 / 8, n)),
    "1,000 groups; 1% have 100 rows, the others 1": groups(lambda rng, n: np.where(rng.random(n) < 0.01, 100, 1)),
    "1,000 groups of log-normal sizes": groups(lambda rng, n: np.ceil(rng.lognormal(0.5, 1.3, n)).astype(int)),
    "20 looks as labels arrive": looks,
}


def run(options):
    rng, rows = np.random.default_rng(0), {}
    for name, (score, chance) in SOURCES.items():
        scores, risks = score(GRID), np.append(0, np.cumsum(chance(GRID)) / np.arange(1, len(GRID) + 1))
        rows[name] = {}
        for n_rows in (500, 5000):
            draws = (rng.random(n_rows) for _ in range(N_RUNS))
            thresholds = [certify(score(u), rng.random(n_rows) < chance(u), 0.05).threshold for u in draws]
            n_accepted = np.searchsorted(scores, thresholds, side="right")
            rows[name][f"broken %, {n_rows:,} rows"] = 100 * np.mean(risks[n_accepted] > 0.05)
            rows[name][f"answered %, {n_rows:,} rows"] = 100 * n_accepted.mean() / len(GRID)
    show(f"Broken promises in {N_RUNS:,} simulated runs each", rows)
    dependent = {
        name: {"broken %": 100 * np.mean([case(rng) for _ in range(N_DEPENDENT)])} for name, case in CASES.items()
    }
    show(f"Promises of 5% that pass where 5.25% are wrong, in {N_DEPENDENT:,} simulated runs each", dependent)
