"""Size of conformal sets against LightGBM with MAPIE's, each fitted and calibrated on the same number of rows."""

import numpy as np
from common import show
from lightgbm import LGBMClassifier
from mapie.classification import SplitConformalClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

from diffident import ConfidentClassifier

COVERAGES = [0.95, 0.99]
METHODS = [("lac", True), ("top_k", True), *((name, last) for name in ("aps", "raps") for last in (True, "randomized"))]


def peer_sets(trees, X, y, X_test, seed):
    """Rows by classes by coverages, for each of MAPIE's methods that suits the task."""
    for name, last in METHODS if len(trees.classes_) > 2 else METHODS[:1]:
        if name == "raps" and len(y) / 10 <= 1 / (1 - max(COVERAGES)):  # it tunes itself on a tenth of the rows
            continue
        peer = SplitConformalClassifier(trees, COVERAGES, conformity_score=name, random_state=seed).conformalize(X, y)
        yield peer.predict_set(X_test, conformity_score_params={"include_last_label": last})[1]


def compare(data, seed):
    """All rows are shuffled together, since coverage is promised only for rows like those that calibrated it."""
    X, y = np.vstack(data.scaled()), np.unique(np.append(data.y, data.y_test), return_inverse=True)[1]
    rest, test = train_test_split(np.arange(len(y)), test_size=0.3, stratify=y, random_state=seed)
    fitting, held = train_test_split(rest, test_size=0.25, stratify=y[rest], random_state=seed)
    # With its default settings, LightGBM's training diverges where a class is very rare.
    rivals = [
        LGBMClassifier(n_jobs=1, verbose=-1, reg_lambda=penalty).fit(X[fitting], y[fitting]) for penalty in (0, 1)
    ]
    trees = max(rivals, key=lambda each: each.score(X[held], y[held]))
    peers = list(peer_sets(trees, X[held], y[held], X[test], seed))
    ours = ConfidentClassifier(random_state=seed, n_jobs=1).fit(X[fitting], y[fitting]).conformalize(X[held], y[held])
    around = ConfidentClassifier(FrozenEstimator(trees), random_state=seed, n_jobs=1).fit(X[held], y[held])

    found = {}
    for at, coverage in enumerate(COVERAGES):
        sets, wrapped = (model.predict_set(X[test], coverage) for model in (ours, around))
        sizes = [each[:, :, at].sum(axis=1) for each in peers]
        best = min(range(len(peers)), key=lambda method: sizes[method].mean())
        covered = [100 * each[np.arange(len(test)), y[test]].mean() for each in (sets, peers[best][:, :, at], wrapped)]
        size, filled = sets.sum(axis=1).mean(), min(np.maximum(each, 1).mean() for each in sizes)
        found[coverage] = {
            "covered %": covered[0],
            "MAPIE covered %": covered[1],
            "size": size,
            "MAPIE size": sizes[best].mean(),
            "MAPIE empty %": 100 * np.mean(sizes[best] == 0),
            "size over MAPIE": size / sizes[best].mean(),
            "over MAPIE, none empty": size / filled,
            "around its LightGBM: covered %": covered[2],
            "around it, over MAPIE, none empty": wrapped.sum(axis=1).mean() / filled,
        }
    return found


def run(options):
    runs = {
        data.name: [compare(data, seed) for seed in range(options.seeds)] for data in options.datasets("classification")
    }
    for coverage in COVERAGES:
        rows = {
            name: {column: np.mean([each[coverage][column] for each in seeds]) for column in seeds[0][coverage]}
            for name, seeds in runs.items()
        }
        ratios = [column for column in next(iter(rows.values())) if "over MAPIE" in column]
        show(f"`predict_set` at {coverage:.0%}, against MAPIE's best method in hindsight", rows, ratios)
