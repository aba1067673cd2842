"""Refitting from a log whose labels are those of hand-offs and of spot checks; and the intervals of `compare`."""

import numpy as np
import pandas as pd
from common import show

from diffident import ConfidentClassifier, compare
from diffident.models.extra_rows import fit_with_extra_rows
from diffident.table.source import Table

LEVELS = {"letter": 0.03, "adult": 0.08, "pendigits": 0.01}
N_FIRST, MOST_LOGGED, SPOT_CHECK = 2000, 12_000, 0.1
N_COMPARISONS, ROWS_COMPARED = 100, 300


def refits(X, y, max_error):
    """The first rows train the old model, and the rest are its log."""

    def new():
        return ConfidentClassifier(max_error=max_error, random_state=0)

    is_first = np.arange(len(y)) < N_FIRST
    old = new().fit(X[is_first], y[is_first])
    is_marked = ~is_first & (np.random.default_rng(0).random(len(y)) < SPOT_CHECK)
    known = is_first | is_marked | ~old.accept(X)
    fit_with_extra_rows(ours := new(), Table(X[known]), y[known], is_marked[known])
    return {
        "the old model": old,
        "first rows and spot checks": new().fit(X[is_first | is_marked], y[is_first | is_marked]),
        "all labels as one table": new().fit(X[known], y[known]),
        "fit LOG --learn-from": ours,
    }


def intervals(old, new, X, y):
    """All of these rows are the population, from which small samples are drawn."""
    whole, rng, held = compare(old, new, X, y), np.random.default_rng(0), {}
    for _ in range(N_COMPARISONS):
        rows = rng.choice(len(y), ROWS_COMPARED, replace=False)
        found = compare(old, new, X.iloc[rows], y[rows])
        for name in ("error", "accepted_error", "handed_off"):
            if whole[name] and found[name]:
                change = whole[name]["new"] - whole[name]["old"]
                held.setdefault(name, []).append(found[name]["low"] <= change <= found[name]["high"])
    return {name: 100 * np.mean(each) for name, each in held.items()}


def run(options):
    table, coverage = {}, {}
    for data in options.datasets("classification"):
        if data.name not in LEVELS:
            continue
        X, y = pd.concat([data.X, data.X_test]), np.concatenate([data.y, data.y_test])
        order = np.random.default_rng(0).permutation(len(y))
        test, used = order[:4000], order[4000 : 4000 + N_FIRST + MOST_LOGGED]
        models = refits(X.iloc[used], y[used], LEVELS[data.name])
        for name, model in models.items():
            prediction, _, accept = model.decide(X.iloc[test])
            table[f"{data.name}: {name}"] = {
                "handed off, %": 100 * (1 - accept.mean()),
                "as its summary says": 100 * (1 - model.certificate_.coverage),
                "accepted error, %": 100 * np.sum((prediction != y[test]) & accept) / max(accept.sum(), 1),
                "promised": 100 * LEVELS[data.name],
            }
        coverage[data.name] = intervals(models["the old model"], model, X.iloc[test], y[test])
    show("Refitting from a log", table)
    show(f"Of {N_COMPARISONS} comparisons on {ROWS_COMPARED} rows, those whose 95% interval held", coverage)
