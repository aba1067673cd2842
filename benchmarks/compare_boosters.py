"""The default models against default CatBoost and LightGBM: errors, speed and size."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import ratio, show, timed
from lightgbm import LGBMClassifier, LGBMRegressor

from diffident import ConfidentClassifier, ConfidentRegressor, save

BATCH = 20_000


def run(options):
    columns = ["times the errors", "times faster to answer", "times faster to fit", "times smaller than LightGBM"]
    rows = {data.name: classify(data, options.seeds) for data in options.datasets("classification")}
    show("`ConfidentClassifier()` against default CatBoost", rows, columns if rows else ())
    rows = {data.name: regress(data, options.seeds) for data in options.datasets("regression", "multi-output")}
    show("`ConfidentRegressor()` against default LightGBM", rows, ["times the RMSE", "times the MAE"] if rows else ())


def with_categories(data):
    """Both peers read categories themselves, and are quickest given them as such."""
    names = list(data.X.select_dtypes(exclude="number"))
    both = pd.concat([data.X, data.X_test])
    both[names] = both[names].astype(object).fillna("").astype("category")
    return names, both[: len(data.X)], both[len(data.X) :]


def file_bytes(model):
    with tempfile.TemporaryDirectory() as folder:
        save(model, path := Path(folder) / "model.dfd")
        return path.stat().st_size


def classify(data, seeds):
    names, X, X_test = with_categories(data)
    peer = CatBoostClassifier(cat_features=names, thread_count=1, verbose=0, allow_writing_files=False)
    peer_seconds = timed(peer.fit, X, data.y)[0]
    peer_error = np.mean(peer.predict(X_test).ravel() != data.y_test)
    lightgbm = LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1).fit(X, data.y)
    batch, runs = X_test.sample(BATCH, replace=True, random_state=0).copy(), []
    for seed in range(seeds):
        error = 1 - ConfidentClassifier(random_state=seed).fit(X, data.y).score(X_test, data.y_test)
        seconds, model = timed(
            ConfidentClassifier(max_error=max(peer_error / 2, 0.01), random_state=seed).fit, X, data.y
        )
        turns = [(timed(peer.predict_proba, batch, thread_count=1)[0], timed(model.decide, batch)[0]) for _ in range(5)]
        runs.append([error, seconds, file_bytes(model), *np.min(turns, axis=0)])
    error, seconds, n_bytes, peer_answering, answering = np.mean(runs, axis=0)
    return {
        "error %": 100 * error,
        "CatBoost %": 100 * peer_error,
        "times the errors": ratio(error, peer_error),
        "times faster to answer": peer_answering / answering,
        "times faster to fit": peer_seconds / seconds,
        "kB": n_bytes / 1000,
        "times smaller than LightGBM": len(lightgbm.booster_.model_to_string()) / n_bytes,
    }


def regress(data, seeds):
    _, X, X_test = with_categories(data)
    y, y_test = data.y.reshape(len(X), -1), data.y_test.reshape(len(X_test), -1)
    peer = np.column_stack([LGBMRegressor(n_jobs=1, verbose=-1).fit(X, each).predict(X_test) for each in y.T]) - y_test
    models = [ConfidentRegressor(random_state=seed).fit(X, data.y) for seed in range(seeds)]
    ours = np.array([model.predict(X_test).reshape(y_test.shape) - y_test for model in models])
    return {
        "times the RMSE": np.sqrt(np.mean(ours**2) / np.mean(peer**2)),
        "times the MAE": np.abs(ours).mean() / np.abs(peer).mean(),
    }
