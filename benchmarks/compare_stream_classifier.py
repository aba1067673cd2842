"""The stream classifier against river's softmax regression and adaptive forest, on shuffled rows."""

import numpy as np
import pandas as pd
from common import ratio, show, timed
from river import forest, linear_model, optim, preprocessing

from diffident import stream

OPTIMIZERS = [(optim.SGD, 0.01), (optim.SGD, 0.03), (optim.SGD, 0.1), (optim.AdaGrad, 0.1), (optim.AdaGrad, 0.3)]


def percent_wrong(model, rows):
    n_wrong = 0
    for x, y in rows:
        n_wrong += model.predict_one(x) != y
        model.learn_one(x, y)
    return 100 * n_wrong / len(rows)


def softmax(optimizer, rate):
    return preprocessing.StandardScaler() | linear_model.SoftmaxRegression(optimizer(rate))


def run(options):
    """Softmax regression gets its best optimiser for errors, and its fastest for speed. Peers see the first shuffle."""
    stream.DifferentialClassifier().learn_one({"warm": 1.0}, 0)
    table = {}
    for data in options.datasets("classification"):
        if not (options.only or data.name in ("letter", "optdigits")):
            continue
        X, y = pd.concat([data.X, data.X_test]), np.concatenate([data.y, data.y_test])
        rows = list(zip(X.to_dict("records"), y.tolist(), strict=True))
        shuffles = [
            [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))] for seed in range(options.seeds)
        ]
        ours = [timed(percent_wrong, stream.DifferentialClassifier(seed), each) for seed, each in enumerate(shuffles)]
        seconds, error = np.median([seconds for seconds, _ in ours]), np.mean([error for _, error in ours])
        theirs = np.min([timed(percent_wrong, softmax(*each), shuffles[0]) for each in OPTIMIZERS], axis=0)
        # With every feature open to each split, the forest makes far fewer errors than by default.
        trees = timed(percent_wrong, forest.ARFClassifier(max_features=None, seed=0), shuffles[0])
        table[data.name] = {
            "rows/s": len(rows) / seconds,
            "error %": error,
            "softmax rows/s": len(rows) / theirs[0],
            "softmax error %": theirs[1],
            "times faster": theirs[0] / seconds,
            "error ratio": ratio(error, theirs[1]),
            "forest rows/s": len(rows) / trees[0],
            "forest error %": trees[1],
        }
    show("The stream classifier, predicting and then learning each row", table)
