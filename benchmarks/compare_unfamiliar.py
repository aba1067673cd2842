"""Rows accepted from a class that training lacked, beside the share answered of the classes that it had."""

import numpy as np
from common import show
from sklearn.utils import shuffle

from diffident import ConfidentClassifier

MAX_ERROR, MOST_ROWS, N_LEFT_OUT = 0.03, 8000, 3


def run(options):
    rows = {}
    for data in options.datasets("classification"):
        classes, counts = np.unique(data.y, return_counts=True)
        if len(classes) < 3:
            continue
        X, y = shuffle(data.X, data.y, random_state=0, n_samples=min(len(data.y), MOST_ROWS))
        runs = []
        for seed, left_out in enumerate(shuffle(classes[counts >= 100], random_state=0)[:N_LEFT_OUT]):
            model = ConfidentClassifier(max_error=MAX_ERROR, random_state=seed).fit(X[y != left_out], y[y != left_out])
            _, expected, accept = model.decide(data.X_test)
            by_threshold, is_new = model.certificate_.accepts(expected), data.y_test == left_out
            runs.append([100 * each[some].mean() for some in (is_new, ~is_new) for each in (accept, by_threshold)])
        names = [
            "new class accepted %",
            "by the threshold alone",
            "known classes answered %",
            "by the threshold alone ",
        ]
        rows[data.name] = dict(zip(names, np.mean(runs, axis=0), strict=True))
    rows["mean"] = {name: np.mean([row[name] for row in rows.values()]) for name in names}
    show(f"One class left out, {N_LEFT_OUT} times for each table, at {MAX_ERROR:.0%}", rows)
