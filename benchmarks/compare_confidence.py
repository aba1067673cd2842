"""The module around frozen classifiers: each is fitted on half the training rows, and the module on the other half."""

import numpy as np
from common import peer_encoder, ratio, show
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from diffident import ConfidenceModule, ConfidentClassifier
from diffident.metrics import aurc, excess_aurc

PREDICTORS = {
    "logistic": LogisticRegression(max_iter=500),
    "forest": RandomForestClassifier(random_state=0),
    "LightGBM": LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1),
}


class Outputs:
    """A fitted predictor's answers on some rows."""

    def __init__(self, model, encoded, y):
        self.scores = model.predict_proba(encoded)
        self.prediction, self.top = model.classes_[self.scores.argmax(axis=1)], self.scores.max(axis=1)
        self.wrong = self.prediction != y


def gain(peer_scores, expected, wrong):
    return ratio(excess_aurc(peer_scores, wrong), excess_aurc(expected, wrong))


def compare(data, name, seed):
    classes, y = np.unique(data.y, return_inverse=True)
    y_test = np.searchsorted(classes, data.y_test)
    first, second = map(np.sort, np.array_split(np.random.default_rng(seed).permutation(len(y)), 2))
    encoder = peer_encoder().fit(data.X.iloc[first])
    encoded, encoded_test = encoder.transform(data.X), encoder.transform(data.X_test)
    frozen = clone(PREDICTORS[name]).fit(encoded[first], y[first])
    seen, test = Outputs(frozen, encoded[second], y[second]), Outputs(frozen, encoded_test, y_test)

    def expected_errors(rows=slice(None), with_scores=True):
        scores, test_scores = (seen.scores[rows], test.scores) if with_scores else (None, None)
        module = ConfidenceModule(random_state=seed)
        told = {"prediction": seen.prediction[rows], "scores": scores, "classes": frozen.classes_}
        module.fit(data.X.iloc[second[rows]], y[second[rows]], **told)
        return module.predict(data.X_test, prediction=test.prediction, scores=test_scores)

    expected = expected_errors()
    isotonic = IsotonicRegression(increasing=False, out_of_bounds="clip").fit(seen.top, seen.wrong).predict(test.top)
    differences = (expected - test.wrong) ** 2 - (isotonic - test.wrong) ** 2
    few = np.random.default_rng(seed).permutation(len(second))[:200]
    found = {
        "gain": gain(-test.top, expected, test.wrong),
        "gain, 200 rows": gain(-test.top, expected_errors(few), test.wrong),
        "Brier ratio": ratio(np.mean((expected - test.wrong) ** 2), np.mean((isotonic - test.wrong) ** 2)),
        "Brier excess in standard errors": differences.mean() * np.sqrt(len(y_test)) / differences.std(),
    }

    if name == "forest":
        columns, answer = np.column_stack([encoded[second], seen.prediction]), [encoded.shape[1]]
        peer = clone(PREDICTORS["LightGBM"]).fit(columns, seen.wrong, categorical_feature=answer)
        peer_scores = peer.predict_proba(np.column_stack([encoded_test, test.prediction]))[:, 1]
        found["gain, labels only"] = gain(peer_scores, expected_errors(with_scores=False), test.wrong)
    if seed > 0:  # the rest is slow
        return found

    # What the module itself adds: the same rows given to the predictor alone, or to both.
    both = ConfidentClassifier(PREDICTORS[name], random_state=seed).fit(encoded, y)
    retrained = Outputs(both.estimator_, encoded_test, y_test)
    found["gain, cross-fitted"] = gain(-retrained.top, both.predict_error(encoded_test), retrained.wrong)
    found["AURC, retrained over frozen + module"] = ratio(
        aurc(-retrained.top, retrained.wrong), aurc(expected, test.wrong)
    )
    return found


def run(options):
    for name in PREDICTORS:
        rows = {}
        for data in options.datasets("classification"):
            runs = [compare(data, name, seed) for seed in range(options.seeds)]
            rows[data.name] = {
                column: np.median([found[column] for found in runs if column in found]) for column in runs[0]
            }
        show(f"The module around a frozen {name} model", rows, [column for column in runs[0] if "errors" not in column])
