"""Rows handed off under a promise, against peers certified by MAPIE on the same labelled rows."""

import numpy as np
from common import ratio, show
from lightgbm import LGBMClassifier
from mapie.risk_control import BinaryRisk, MultiClassificationLTTController, abstention_rate
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split

from diffident import ConfidentClassifier

WRONG_AMONG_ANSWERED = BinaryRisk(lambda y, answer: y != answer, lambda y, answer: ~np.isnan(answer), False)


def mapie_answers(p_fit, p_certify, y_certify, p_test, max_error):
    """Its answers on the test rows for each of several settings; NaN where it hands off.

    It is given the model's probabilities as its X, so that the model runs once and not for every threshold.
    """
    top = p_fit.max(axis=1)
    grids = [np.linspace(0, 0.99, 100)]  # its default; then grids whose strictest threshold keeps more and more rows
    grids += [np.unique(np.append(0, np.quantile(top, np.linspace(0, 1 - kept, 100)))) for kept in (0.1, 0.25, 0.5)]
    for grid in grids:
        for method in ("fixed_sequence", "bonferroni_holm"):
            controller = MultiClassificationLTTController(
                np.asarray,
                [WRONG_AMONG_ANSWERED],
                [max_error],
                0.95,
                abstention_rate,
                grid,
                np.arange(p_fit.shape[1]),
                method,
            ).calibrate(p_certify, y_certify)
            is_certified = controller.best_predict_param is not None
            yield controller.predict(p_test) if is_certified else np.full(len(p_test), np.nan)


PEERS = {
    "logistic regression": lambda: LogisticRegressionCV(Cs=6, cv=3, max_iter=300),
    "LightGBM": lambda: LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1),
}


def run(options):
    for name, make_peer in PEERS.items():
        show(f"`ConfidentClassifier(max_error=e)` against {name} + MAPIE", compare(options, make_peer), ["times fewer"])


def compare(options, make_peer):
    rows = {}
    for data in options.datasets("classification"):
        scaled, scaled_test = data.scaled()
        classes, y = np.unique(data.y, return_inverse=True)
        y_test, runs = np.searchsorted(classes, data.y_test), []
        for seed in range(options.seeds):
            X_fit, X_certify, y_fit, y_certify = train_test_split(
                scaled, y, test_size=0.25, stratify=y, random_state=seed
            )
            peer = make_peer().fit(X_fit, y_fit)
            max_error = max((1 - peer.score(scaled_test, y_test)) / 2, 0.01)
            p_fit, p_certify, p_test = map(peer.predict_proba, (X_fit, X_certify, scaled_test))
            # The peer gets whichever setting answers most, chosen in hindsight.
            peer_share = min(
                np.isnan(each).mean() for each in mapie_answers(p_fit, p_certify, y_certify, p_test, max_error)
            )
            model = ConfidentClassifier(max_error=max_error, random_state=seed).fit(data.X, y)
            accepted = model.accept(data.X_test)
            error = np.sum((model.predict(data.X_test) != y_test) & accepted) / max(accepted.sum(), 1)
            runs.append([max_error, error, 1 - accepted.mean(), peer_share])
        promised, error, share, peer_share = 100 * np.mean(runs, axis=0)
        rows[data.name] = {
            "promised %": promised,
            "test error among accepted %": error,
            "handed off %": share,
            "peer handed off %": peer_share,
            "times fewer": ratio(peer_share, share),
        }
    return rows
