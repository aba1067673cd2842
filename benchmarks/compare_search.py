"""The default classifier, size search included, against LightGBM's errors and size and `MLPClassifier`'s time."""

import numpy as np
from common import race, ratio, show, timed
from lightgbm import LGBMClassifier
from sklearn.neural_network import MLPClassifier

from diffident import DifferentialClassifier


def run(options):
    rows = {}
    for data in options.datasets("classification"):
        split = data.X, data.y, data.X_test, data.y_test
        _, peer_error, (trees,) = race(lambda seed: LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1), *split, 1)
        peer_numbers = 3 * sum(tree["num_leaves"] for tree in trees.booster_.dump_model()["tree_info"])
        mlp_seconds, _ = timed(MLPClassifier(random_state=0).fit, data.scaled()[0], data.y)
        seconds, error, models = race(lambda seed: DifferentialClassifier(random_state=seed), *split, options.seeds)
        numbers = np.median([model.n_parameters_ for model in models])
        rows[data.name] = {
            "error %": error,
            "LightGBM error %": peer_error,
            "error ratio": ratio(error, peer_error),
            "numbers": numbers,
            "times fewer": peer_numbers / numbers,
            "seconds": seconds,
            "in `MLPClassifier` fits": seconds / mlp_seconds,
        }
    show("`DifferentialClassifier()` against LightGBM", rows, ["error ratio", "times fewer", "in `MLPClassifier` fits"])
