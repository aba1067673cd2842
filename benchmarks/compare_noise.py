"""CFM against our own cross-entropy, tuned the same way, when a fifth of the training labels are wrong."""

import numpy as np
from common import ratio, show

from diffident import DifferentialClassifier


def flipped(y, rng):
    classes, codes = np.unique(y, return_inverse=True)
    others = (codes + rng.integers(1, len(classes), len(y))) % len(classes)
    return classes[np.where(rng.random(len(y)) < 0.2, others, codes)]


def run(options):
    rows = {}
    for data in options.datasets("classification"):
        errors = {"cfm": 0.0, "cross_entropy": 0.0}
        for seed in range(options.seeds):
            y = flipped(data.y, np.random.default_rng(seed))
            for objective in errors:
                model = DifferentialClassifier(discriminator="mlp", size=64, objective=objective, random_state=seed)
                errors[objective] += 100 * (1 - model.fit(data.X, y).score(data.X_test, data.y_test)) / options.seeds
        rows[data.name] = {
            "CFM error %": errors["cfm"],
            "cross-entropy error %": errors["cross_entropy"],
            "error ratio": ratio(*errors.values()),
        }
    show("64 hidden units with 20% of labels flipped", rows, ["error ratio"])
