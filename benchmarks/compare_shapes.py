"""The default models on generated tables of awkward shapes, which nothing was tuned on, against the fastest peer."""

import numpy as np
from common import show, timed
from lightgbm import LGBMClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from diffident import ConfidentClassifier, DifferentialClassifier


def table(n_rows, n_columns, n_classes):
    """Each class is three blobs in a space of 12 dimensions, which the columns mix with noise."""
    rng = np.random.default_rng(0)
    blobs = rng.integers(3 * n_classes, size=n_rows)
    centers = rng.normal(size=(3 * n_classes, 12)) * (0.8 if n_classes < 100 else 2)
    hidden = (centers[blobs] + rng.normal(size=(n_rows, 12))).astype(np.float32)
    X = hidden @ rng.standard_normal((12, n_columns), np.float32) / 4
    return X + rng.standard_normal(X.shape, np.float32) / 3, blobs % n_classes


def long_texts(n_rows, n_words):
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefghijklmnop"), rng.integers(3, 9))) for _ in range(30_000)])
    y, ranks = rng.integers(5, size=n_rows), (30_000 ** rng.random((n_rows, n_words))).astype(int)
    on_topic = rng.random(ranks.shape) < 0.02
    return [" ".join(row) for row in words[np.where(on_topic, 1000 + 200 * y[:, None] + ranks % 200, ranks)]], y


def trees():
    return LGBMClassifier(reg_lambda=0.1, n_jobs=1, verbose=-1)


# How to make the rows, of which the last 2,000 test, and the peers that can finish.
SHAPES = {
    "200 rows": (lambda: table(2200, 20, 3), {"LightGBM": trees, "MLPClassifier": MLPClassifier}),
    "1,000,000 rows": (lambda: table(1_002_000, 20, 3), {"LightGBM": trees}),
    "5,000 columns": (lambda: table(4000, 5000, 3), {"MLPClassifier": MLPClassifier}),
    "1,000 classes": (lambda: table(22_000, 20, 1000), {"MLPClassifier": MLPClassifier}),
    "texts of 1,000 words": (
        lambda: long_texts(4000, 1000),
        {"TF-IDF + LinearSVC": lambda: make_pipeline(TfidfVectorizer(), LinearSVC())},
    ),
}


def measure(model, X, y):
    fit_seconds = timed(model.fit, X[:-2000], y[:-2000])[0]
    seconds, answers = timed(getattr(model, "predict_with_error", model.predict), X[-2000:])
    answers = answers[0] if isinstance(answers, tuple) else answers
    return {"fit seconds": fit_seconds, "predict ms": 1000 * seconds, "error %": 100 * np.mean(answers != y[-2000:])}


def run(options):
    rows = {}
    for shape, (make, peers) in SHAPES.items():
        if options.only and not any(word in shape for word in options.only):
            continue
        X, y = make()
        models = {kind.__name__: kind(random_state=0) for kind in (DifferentialClassifier, ConfidentClassifier)}
        for name, model in (models | {name: make_peer() for name, make_peer in peers.items()}).items():
            rows[f"{shape}: {name}"] = measure(model, X, y)
    show("Awkward shapes", rows)
