"""Frozen regressors against LightGBM fitted to their errors (NannyML's method), and frozen multi-label models."""

import numpy as np
from common import ratio, show
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from diffident import ConfidenceModule, ConfidentRegressor
from diffident.metrics import aurc, excess_aurc

TREES = LGBMRegressor(n_jobs=1, verbose=-1)
REGRESSORS = {
    "ridge": RidgeCV(),
    "forest": RandomForestRegressor(random_state=0),
    "LightGBM": MultiOutputRegressor(TREES),
}
CLASSIFIERS = {"logistic": LogisticRegression(C=0.02), "forest": RandomForestClassifier(random_state=0)}


def halves(data, seed):
    return np.array_split(np.random.default_rng(seed).permutation(len(data.y)), 2)


def mean_ratio(area, peer_scores, peer_errors, expected, errors):
    """The geometric mean over outputs."""
    pairs = zip(peer_scores.T, peer_errors.T, expected.T, errors.T, strict=True)
    return np.exp(np.mean([np.log(ratio(area(a, b), area(c, d))) for a, b, c, d in pairs]))


def peer_gain(objective, columns, errors, test_columns, test_errors, expected):
    peer = MultiOutputRegressor(clone(TREES).set_params(objective=objective)).fit(columns, errors + 1e-9)
    return mean_ratio(excess_aurc, peer.predict(test_columns), test_errors, expected, test_errors)


def compare_regressor(data, regressor, seed):
    (encoded, encoded_test), (first, second) = data.scaled(), halves(data, seed)
    y, y_test = (values.reshape(len(values), -1).astype(float) for values in (data.y, data.y_test))
    frozen = clone(regressor).fit(encoded[first], y[first])
    said, test_said = (frozen.predict(rows).reshape(len(rows), -1) for rows in (encoded[second], encoded_test))
    errors, test_errors = np.abs(said - y[second]), np.abs(test_said - y_test)
    module = ConfidenceModule(error="absolute", per_output=True, random_state=seed)
    expected = module.fit(data.X.iloc[second], y[second], prediction=said).predict(data.X_test, prediction=test_said)
    columns, test_columns = np.hstack([encoded[second], said]), np.hstack([encoded_test, test_said])

    found = {
        "gain": peer_gain("l2", columns, errors, test_columns, test_errors, expected),
        "gain over a gamma loss": peer_gain("gamma", columns, errors, test_columns, test_errors, expected),
        "expected over real mean error": expected.mean() / test_errors.mean(),
    }
    if seed == 0:  # it is slow
        both = ConfidentRegressor(regressor, module=module, cv=3, random_state=seed).fit(encoded, y)
        retrained = both.predict_error(encoded_test), both.measure_errors(encoded_test, y_test)
        found["AURC, cross-fitted on all rows over frozen"] = mean_ratio(aurc, *retrained, expected, test_errors)
    return found


def compare_labels(data, classifier, seed):
    (encoded, encoded_test), (first, second) = data.scaled(), halves(data, seed)
    frozen = MultiOutputClassifier(classifier).fit(encoded[first], data.y[first])
    p, test_p = (
        np.column_stack([each[:, 1] for each in frozen.predict_proba(rows)]) for rows in (encoded[second], encoded_test)
    )
    module = ConfidenceModule(per_output=True, random_state=seed).fit(
        data.X.iloc[second], data.y[second], prediction=p > 0.5, scores=p
    )
    expected, wrong = module.predict(data.X_test, prediction=test_p > 0.5, scores=test_p), (test_p > 0.5) != data.y_test
    return {
        "gain": mean_ratio(excess_aurc, -np.abs(test_p - 0.5), wrong, expected, wrong),
        "expected over real mean error": expected.mean() / wrong.mean(),
    }


def run(options):
    for title, tasks, models, compare in [
        (
            "Frozen regressors, against LightGBM on the absolute error",
            ("regression", "multi-output"),
            REGRESSORS,
            compare_regressor,
        ),
        (
            "Frozen multi-label classifiers, against each label's own probability",
            ("multi-label",),
            CLASSIFIERS,
            compare_labels,
        ),
    ]:
        rows = {}
        for data in options.datasets(*tasks):
            for name, model in models.items():
                runs = [compare(data, model, seed) for seed in range(options.seeds)]
                rows[f"{data.name}, {name}"] = {
                    column: np.median([found[column] for found in runs if column in found]) for column in runs[0]
                }
        if rows:
            show(title, rows, [column for column in runs[0] if column.startswith("gain")])
