"""Width of 90% intervals against MAPIE's, around one frozen LightGBM and with the same calibration rows."""

import logging

import numpy as np
from common import show
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from sklearn.frozen import FrozenEstimator

from diffident import ConfidentRegressor


def trees(**settings):
    return LGBMRegressor(n_jobs=1, verbose=-1, **settings)


def compare(X, y, X_test, y_test, seed):
    parts = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 2 // 3])
    first, second = map(np.sort, parts)  # in the order of the file
    frozen = trees().fit(X[first], y[first])
    ours = ConfidentRegressor(FrozenEstimator(frozen), random_state=seed).fit(X[second], y[second])
    split = SplitConformalRegressor(frozen).conformalize(X[second], y[second])
    quantile = ConformalizedQuantileRegressor(trees(objective="quantile", alpha=0.5)).fit(X[first], y[first])
    quantile.conformalize(X[second], y[second])
    low, high = ours.predict_interval(X_test)
    peers = [
        split.predict_interval(X_test),
        *(quantile.predict_interval(X_test, symmetric_correction=s) for s in (0, 1)),
    ]
    widths = [np.diff(ends[:, :, 0]).mean() for _, ends in peers]
    covered = [np.mean((a <= y_test) & (y_test <= b)) for a, b in [(low, high), peers[0][1][:, :, 0].T]]
    return [*(100 * np.array(covered)), np.mean(high - low) / widths[0], np.mean(high - low) / min(widths[1:])]


def run(options):
    logging.disable(logging.INFO)  # MAPIE notes every crossing of its quantiles
    rows, names = (
        {},
        ["covered %", "split conformal covered %", "width over split conformal", "width over quantile method"],
    )
    for data in options.datasets("regression", "multi-output"):
        X, X_test = data.scaled()
        y, y_test = (values.reshape(len(values), -1).astype(float).T for values in (data.y, data.y_test))
        runs = [compare(X, a, X_test, b, seed) for seed in range(options.seeds) for a, b in zip(y, y_test, strict=True)]
        rows[data.name] = dict(zip(names, np.mean(runs, axis=0), strict=True))
    show("`predict_interval` at 90%, mean over targets", rows, names[2:])
