"""Fit time with cross-fitting, and the ranking that it buys, against deup around the same predictor."""

import numpy as np
from common import ratio, show, timed
from deup import DEUPClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from diffident import ConfidentClassifier
from diffident.metrics import excess_aurc

PREDICTORS = {
    "logistic regression": LogisticRegression(max_iter=500),
    "boosted trees (deup's default)": HistGradientBoostingClassifier(random_state=0),
}


def run(options):
    for name, predictor in PREDICTORS.items():
        rows = {}
        for data in options.datasets("classification"):
            X, X_test = data.scaled()
            classes, y = np.unique(data.y, return_inverse=True)
            peer_seconds, peer = timed(DEUPClassifier(predictor, cv=5, random_state=0).fit, X, y)
            answers, expected = peer.predict(X_test, return_uncertainty=True)
            peer_area = excess_aurc(expected, classes[answers] != data.y_test)
            rows[data.name] = {"deup seconds": peer_seconds}
            for folds in (5, 2):
                seconds, model = timed(ConfidentClassifier(predictor, cv=folds, random_state=0).fit, X, y)
                answers, expected = model.predict_with_error(X_test)
                rows[data.name] |= {
                    f"times faster, cv={folds}": peer_seconds / seconds,
                    f"gain, cv={folds}": ratio(peer_area, excess_aurc(expected, classes[answers] != data.y_test)),
                }
        show(f"Against deup, around {name}", rows, list(rows[data.name])[1:])
