"""Answering through each interface, against LightGBM's `predict_proba`, which gives no learned error."""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from common import show, timed
from lightgbm import LGBMClassifier

from diffident import ConfidentClassifier, save


def seconds(action, X, repeats):
    return min(timeit.repeat(lambda: action(X), number=1, repeat=repeats))


def process_seconds(*arguments):
    return min(timed(subprocess.run, [sys.executable, *arguments], check=True)[0] for _ in range(2))


def run(options):
    rows, imports = {}, process_seconds("-c", "import pandas, sklearn.linear_model")
    for data in options.datasets("classification"):
        model = ConfidentClassifier(max_error=0.05, random_state=0).fit(data.X, data.y)
        peer = LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1).fit(data.X, data.y)
        found = rows[data.name] = {}
        for name, X, repeats in [("a frame", data.X_test, 3), ("one row", data.X_test[:1], 30)]:
            found[f"{name}, times faster"] = seconds(peer.predict_proba, X, repeats) / seconds(
                model.predict_error, X, repeats
            )
        with tempfile.TemporaryDirectory() as folder:
            saved, new, answers = (Path(folder) / name for name in ("model.dfd", "new.csv", "answers.csv"))
            save(model, saved)
            data.X_test.to_csv(new, index=False)
            found["file, times smaller"] = len(peer.booster_.model_to_string()) / saved.stat().st_size
            command = process_seconds("-m", "diffident", "predict", saved, new, "-o", answers, "--quiet")
            found["`diffident predict`, in imports of pandas and scikit-learn"] = command / imports
    show("`ConfidentClassifier` with its module, against LightGBM alone", rows, list(found))
