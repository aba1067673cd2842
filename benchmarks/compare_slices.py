"""`find_slices` on real columns with made-up errors: a planted slice, and pure noise. The peer is a depth-3 tree."""

import numpy as np
import pandas as pd
from common import peer_encoder, show, timed
from sklearn.tree import DecisionTreeClassifier

from diffident import find_slices

N_ROWS, N_RUNS = 3000, 15


def condition(values, rng):
    if values.dtype.kind not in "iuf":
        return (values == values.iloc[rng.integers(len(values))]).to_numpy()
    cut = values.quantile(rng.uniform(0.15, 0.85))
    return (values <= cut if rng.random() < 0.5 else values > cut).to_numpy()


def planted(X, rng):
    """Two conditions that both matter, and that 4% to 20% of the rows meet."""
    while True:
        first, second = (condition(X[column], rng) for column in rng.choice(X.columns, 2, replace=False))
        both = first & second
        if 0.04 <= both.mean() <= 0.2 and both.sum() < 0.7 * min(first.sum(), second.sum()):
            return both


def worst_leaf(X, errors):
    encoded = peer_encoder().fit_transform(X)
    chances = DecisionTreeClassifier(max_depth=3, min_samples_leaf=60).fit(encoded, errors).predict_proba(encoded)[:, 1]
    return chances == chances.max()


def run(options):
    rows = {}
    for data in options.datasets("classification", "regression"):
        runs = []
        for seed in range(options.seeds * N_RUNS if len(data.X) >= N_ROWS else 0):
            rng = np.random.default_rng(seed)
            X = data.X.sample(N_ROWS, random_state=seed)
            inside = planted(X, rng)
            errors = rng.random(N_ROWS) < np.where(inside, 0.4, 0.08)
            (seconds, slices), (peer_seconds, leaf) = timed(find_slices, X, errors), timed(worst_leaf, X, errors)
            first = slices[0].mask(X) if slices else np.zeros(N_ROWS, bool)
            ours, peer = (np.sum(mask & inside) / np.sum(mask | inside) for mask in (first, leaf))
            found = {
                "overlap": ours,
                "runs at 0.7 %": 100.0 * (ours >= 0.7),
                "peer overlap": peer,
                "slices": len(slices),
            }
            found["slices on noise %"] = 100.0 * bool(find_slices(X, rng.random(N_ROWS) < 0.1))
            runs.append(found | {"ms": 1e3 * seconds, "peer ms": 1e3 * peer_seconds})
        if runs:
            rows[data.name] = pd.DataFrame(runs).mean()
    show("`find_slices`: 40% errors against 8%, 3,000 rows", rows | {"mean": pd.DataFrame(rows).mean(axis=1)})
