"""The error of unlabelled, shifted rows, against NannyML's CBPE given the same predictor's out-of-fold answers.

NannyML needs pandas < 3. Install it, statsmodels and pyarrow in another environment, and name that
environment's interpreter in NANNYML_PYTHON. The bands after a fault need no peer, and use training rows only.
"""

import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import Dataset, peer_encoder, ratio, show, timed
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from diffident import ConfidentClassifier, ConfidentRegressor, DifferentialClassifier

NEW_WRITERS = ("pendigits", "optdigits")
N_TILTS = 8


def predictors(seed):
    yield "our net", DifferentialClassifier(discriminator="mlp", size=64, random_state=seed)
    yield "logistic regression", make_pipeline(peer_encoder(), LogisticRegression(max_iter=300))
    yield "forest", make_pipeline(peer_encoder(), RandomForestClassifier(50, random_state=seed))


def shifted_rows(data, rng):
    """Positions among the test rows. A tilt keeps about two in five, mostly from one end of a random column."""
    if data.name in NEW_WRITERS:
        yield "new writers", np.arange(len(data.y_test))
    numbers = data.X_test.select_dtypes("number")
    varied = [name for name in numbers if numbers[name].value_counts(normalize=True).max() < 0.8]
    for number, column in enumerate(rng.choice(varied, N_TILTS)):
        ranks = rankdata(numbers[column].fillna(0)) * rng.choice([-1, 1])
        chances = expit(3 * (ranks - ranks.mean()) / ranks.std() - 1)
        yield f"tilted {number}", np.flatnonzero(rng.random(len(ranks)) < chances)


def as_log(probabilities):
    return pd.DataFrame(probabilities, dtype=float).add_prefix("p").assign(answer=probabilities.argmax(axis=1))


def cbpe(reference, new):
    """By name: its estimate, its band and its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        reference.to_parquet(f"{folder}/reference.parquet")
        for name, rows in new.items():
            rows.reset_index(drop=True).to_parquet(f"{folder}/new-{name}.parquet")
        peer = [os.environ["NANNYML_PYTHON"], Path(__file__).with_name("nannyml_peer.py"), folder]
        subprocess.run(peer, check=True, env={name: v for name, v in os.environ.items() if name != "PYTHONPATH"})
        return json.loads(Path(folder, "found.json").read_text())


def runs_on(data, seed):
    classes, y = np.unique(data.y, return_inverse=True)
    y_test, shifts = np.searchsorted(classes, data.y_test), dict(shifted_rows(data, np.random.default_rng(seed)))
    for predictor, estimator in predictors(seed):
        model = ConfidentClassifier(estimator, random_state=seed).fit(data.X, y)
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        reference = as_log(cross_val_predict(clone(estimator), data.X, y, cv=folds, method="predict_proba"))
        log, (answers, expected) = as_log(model.predict_proba(data.X_test)), model.predict_with_error(data.X_test)
        peer = cbpe(reference.assign(label=y), {name: log.iloc[rows] for name, rows in shifts.items()})
        for name, rows in shifts.items():
            seconds, ours = timed(model.estimate_mean_error, data.X_test.iloc[rows])
            truth, (value, low, high, peer_seconds) = np.mean(answers[rows] != y_test[rows]), peer[name]
            found = {
                "true error": truth,
                "off by": abs(ours.value - truth),
                "peer off by": abs(value - truth),
                # What knowing every row's true chance of error would still miss by, were ours those chances.
                "luck alone": np.sqrt(2 / np.pi * expected[rows] @ (1 - expected[rows])) / len(rows),
                "band held": ours.low <= truth <= ours.high,
                "peer's held": low <= truth <= high,
                "width": ours.high - ours.low,
                "peer's width": high - low,
                "shift seen": ours.shift,
            }
            kind = {"set": data.name, "predictor": predictor, "shift": name.rstrip(" 0123456789")}
            yield (
                kind
                | {key: 100.0 * each for key, each in found.items()}
                | {"ms": 1e3 * seconds, "peer ms": 1e3 * peer_seconds}
            )


FAULTS = {
    "empty": lambda values: values * np.nan,
    "stuck at its median": lambda values: 0 * values + values.median(),
    "times 100": lambda values: values * 100,
    "times 0.01": lambda values: values * 0.01,
    "times 2.2": lambda values: values * 2.2,
}


def faulty_rows(X, rng):
    """What was done, the table, and the positions of its rows in X."""
    every = np.arange(len(X))
    yield "clean", X, every
    for name, rows in shifted_rows(Dataset("", X, None, X, None), rng):
        yield name.split()[0], X.iloc[rows], rows
    parts = {
        "all rows": every >= 0,
        "a random quarter": rng.random(len(X)) < 0.25,
        "the last 15%": every > 0.85 * len(X),
    }
    for column in rng.choice(list(X.select_dtypes("number")), 2, replace=False):
        values = X[column].astype(float)
        for (fault, change), (part, where) in itertools.product(FAULTS.items(), parts.items()):
            yield f"{fault}, {part}", X.assign(**{column: values.mask(where, change(values))}), every


def runs_with_faults(data, has_classes, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(data.y))
    fitting, new = np.split(order, [min(4000, len(order) * 6 // 10)])
    model = ConfidentClassifier(max_error=0.05) if has_classes else ConfidentRegressor()
    model.set_params(random_state=seed, n_jobs=1).fit(data.X.iloc[fitting], data.y[fitting])
    for change, X, rows in faulty_rows(data.X.iloc[new[:2000]], rng):
        ours, errors = model.estimate_mean_error(X), model.measure_errors(X, data.y[new[rows]])
        truth, accepted = errors.mean(), ours.accepted
        yield {
            "change": change,
            "band held, %": 100.0 * (ours.low <= truth <= ours.high),
            "for accepted rows, %": accepted
            and 100.0 * (accepted.low <= errors[model.accept(X)].mean() <= accepted.high),
            "fault found, %": 100.0 * bool(ours.faults),
            "width over true error": (ours.high - ours.low) / truth if truth else None,
        }


def run(options):
    tasks = {"classification": True, "regression": False}
    runs = (
        pd.DataFrame(
            each
            for task, has_classes in tasks.items()
            for data in options.datasets(task)
            for seed in range(options.seeds)
            for each in runs_with_faults(data, has_classes, seed)
        )
        .set_index("change")
        .astype(float)
    )
    means = runs.groupby("change", sort=False).mean()
    means.loc["every fault"] = runs.drop(["clean", "tilted"]).mean()
    show("The band without labels, after a fault in one column", means.T.to_dict())
    if "NANNYML_PYTHON" not in os.environ:
        print(f"\nSkipped: {__doc__}")
        return
    sets = options.datasets("classification")
    runs = pd.DataFrame([each for data in sets for seed in range(options.seeds) for each in runs_on(data, seed)])
    for keys in (["shift", "set"], ["shift", "predictor"], ["shift"]):
        means = runs.groupby(keys).mean(numeric_only=True)
        means.insert(3, "times nearer", list(map(ratio, means["peer off by"], means["off by"], strict=True)))
        means.index = [", ".join(np.atleast_1d(key)) for key in means.index]
        show(f"`estimate_mean_error` against CBPE by {' and '.join(keys)}, in percent", means.T.to_dict())
