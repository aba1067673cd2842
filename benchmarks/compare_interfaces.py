"""Answering through each interface, against peers' `predict_proba`, which gives no learned error."""

import compileall
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from common import peer_encoder, show, timed
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diffident
from diffident import ConfidentClassifier, save


def seconds(action, X, repeats):
    return min(timeit.repeat(lambda: action(X), number=1, repeat=repeats, timer=time.process_time))


def process_seconds(*arguments):
    return min(timed(subprocess.run, [sys.executable, *arguments], check=True)[0] for _ in range(2))


def run(options):
    compileall.compile_dir(Path(diffident.__file__).parent, quiet=1)  # as installing it does
    rows = {}
    for data in options.datasets("classification"):
        model = ConfidentClassifier(max_error=0.05, random_state=0).fit(data.X, data.y)
        peer = LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1).fit(data.X, data.y)
        found = rows[data.name] = {}
        found["a frame, times faster than LightGBM"] = seconds(peer.predict_proba, data.X_test, 3) / seconds(
            model.predict_error, data.X_test, 3
        )
        is_numeric = data.X.select_dtypes("number").shape == data.X.shape
        for form, convert in [("frame", lambda X: X.copy()), ("array", lambda X: X.to_numpy())][: 1 + is_numeric]:
            line = make_pipeline(StandardScaler() if is_numeric else peer_encoder(), LogisticRegression(max_iter=5))
            row = convert(data.X_test[:1])
            ours, theirs = (
                seconds(model.predict_with_error, row, 200),
                seconds(line.fit(convert(data.X), data.y).predict_proba, row, 200),
            )
            found[f"one row of {'an' if form == 'array' else 'a'} {form}, times faster than a pipeline"] = theirs / ours
        with tempfile.TemporaryDirectory() as folder:
            saved, new, answers = (Path(folder) / name for name in ("model.dfd", "new.csv", "answers.csv"))
            save(model, saved)
            data.X_test[:100].to_csv(new, index=False)
            found["file, times smaller"] = len(peer.booster_.model_to_string()) / saved.stat().st_size
            command = process_seconds("-m", "diffident", "predict", saved, new, "-o", answers, "--quiet")
            imports = process_seconds("-c", "import pandas, sklearn.linear_model")
            found["`diffident predict`, in imports of pandas and scikit-learn"] = command / imports
    show("`ConfidentClassifier` with its module, against peers alone", rows, list(max(rows.values(), key=len)))
