"""Labels needed to reach the error at which scikit-activeml's margin sampling ends, with the same learner.

"blob": a third of the pool is moved aside and given random labels. "side": the third that lies
farthest along the first principal component is; the test rows are then those of the other two thirds.
"""

import numpy as np
from common import ratio, show
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import UncertaintySampling
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from diffident import ConfidentClassifier

N_POOL, N_FIRST, N_BATCH, N_ROUNDS = 4000, 100, 50, 14


def learner():
    return LogisticRegression(max_iter=200)


def ours(X, y, known, rest, seed):
    model = ConfidentClassifier(learner(), random_state=seed).fit(X[known], y[known])
    return model.estimator_, rest[model.choose_to_label(X[rest], N_BATCH)]


def margin(X, y, known, rest, seed):
    labels = np.full(len(y), np.nan)
    labels[known] = y[known]
    model = SklearnClassifier(learner(), classes=np.unique(y), random_state=seed).fit(X, labels)
    sampler = UncertaintySampling("margin_sampling", random_state=seed)
    return model, sampler.query(X, labels, model, fit_clf=False, batch_size=N_BATCH)


def pool_of(data, kind, rng):
    X, X_test = (np.clip(each, -5, 5) for each in data.scaled())
    classes, y = np.unique(data.y, return_inverse=True)
    rows, y_test = rng.permutation(len(y))[:N_POOL], np.searchsorted(classes, data.y_test)
    X, y, noisy = X[rows], y[rows], np.zeros(len(rows), bool)
    if kind == "blob":
        noisy = rng.random(len(y)) < 1 / 3
        X[noisy] += rng.normal(0, 1.5, X.shape[1])
    elif kind == "side":
        axis = PCA(1, random_state=0).fit(X).components_[0]
        edge = np.quantile(X @ axis, 2 / 3)
        noisy, X_test, y_test = X @ axis > edge, X_test[X_test @ axis <= edge], y_test[X_test @ axis <= edge]
    y[noisy] = rng.integers(len(classes), size=noisy.sum())
    return X, y, X_test, y_test, noisy


def learning_curve(choose, X, y, X_test, y_test, noisy, seed):
    """The test error after each round, then the share of chosen rows that were noise."""
    known, errors = np.arange(N_FIRST), []
    for _ in range(N_ROUNDS + 1):
        model, chosen = choose(X, y, known, np.setdiff1d(np.arange(len(y)), known), seed)
        errors.append(np.mean(model.predict(X_test) != y_test))
        known = np.append(known, chosen)
    return [*errors, noisy[known[N_FIRST:]].mean()]


def labels_to_reach(errors, wanted):
    """Interpolated between rounds. A curve that never gets there counts as one round more."""
    best = np.append(np.minimum.accumulate(errors), min(errors.min(), wanted) - 1e-9)
    at = int(np.argmax(best <= wanted))
    return N_FIRST + N_BATCH * (at and at - (wanted - best[at]) / (best[at - 1] - best[at]))


def run(options):
    for kind in ("clean", "blob", "side"):
        rows = {}
        for data in options.datasets("classification"):
            pools = [pool_of(data, kind, np.random.default_rng(seed)) for seed in range(options.seeds)]
            own, peer = (
                np.mean([learning_curve(choose, *pool, seed) for seed, pool in enumerate(pools)], axis=0)
                for choose in (ours, margin)
            )
            # The errors that the peer has in the later half of its rounds, so that no single round decides.
            wanted = np.minimum.accumulate(peer[:-1])[N_ROUNDS // 2 :]
            needed = [np.mean([labels_to_reach(curve[:-1], each) for each in wanted]) for curve in (own, peer)]
            rows[data.name] = {
                "labels": needed[0],
                "peer labels": needed[1],
                "times fewer": ratio(needed[1], needed[0]),
                "last error %": 100 * own[-2],
                "peer's %": 100 * peer[-2],
                "noise chosen %": 100 * own[-1],
                "peer's noise %": 100 * peer[-1],
            }
        show(f"`choose_to_label` against margin sampling, {kind} pool", rows, ["times fewer"])
