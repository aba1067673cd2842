"""How often `certify` breaks a promise of 5% at 95% confidence, on sources whose true risk is known."""

import numpy as np
from common import show

from diffident import certify

N_RUNS = 4000
GRID = (np.arange(100_000) + 0.5) / 100_000
# From a uniform draw: the score, and the chance of an error.
SOURCES = {
    "smooth": (lambda u: u, lambda u: 0.4 * u**3),
    "tied": (lambda u: np.floor(5 * u), lambda u: np.array([0.01, 0.02, 0.121, 0.2, 0.5])[(5 * u).astype(int)]),
    "flat, just above the promise": (lambda u: u, lambda u: np.full_like(u, 0.0501)),
    "confidently wrong": (lambda u: u, lambda u: np.where(u < 0.02, 0.4, 0.3 * u**6)),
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
