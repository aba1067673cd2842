"""What `decide` costs around a slow model, with its check that the model is unchanged, against the model alone."""

import numpy as np
import torch
from common import show, timed
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from transformers import pipeline

from diffident import ConfidentClassifier, wrap


def ratio_of(ours, theirs, batches):
    """In turns, so that both meet the same machine."""
    ours(batches[0]), theirs(batches[0])
    times = np.array([[timed(each, batch)[0] for each in (ours, theirs)] for batch in batches])
    return {"ms": 1000 * np.median(times[:, 1]), "ratio": np.median(times[:, 0] / times[:, 1])}


def race(frozen, own, X, y, new, n_rows):
    model = ConfidentClassifier(frozen, max_error=0.2, random_state=0).fit(X, y)
    batch, one = (
        ratio_of(model.decide, own, [new[:n_rows]] * 3),
        ratio_of(model.decide, own, [new[at : at + 1] for at in range(30)]),
    )
    return {
        f"{size}: {name}": value
        for size, found in (("batch", batch), ("one row", one))
        for name, value in found.items()
    }


def run(options):
    torch.set_num_threads(1)
    rows = {}
    for data in options.datasets("classification"):
        if data.name in ("letter", "spambase") or options.only:
            X, X_test = data.scaled()
            own, others = np.array_split(np.random.default_rng(0).permutation(len(X))[:8000], 2)
            forest = RandomForestClassifier(1000, random_state=0).fit(X[own], data.y[own])
            found = race(FrozenEstimator(forest), forest.predict, X[others], data.y[others], X_test, 1000)
            rows[f"1,000 trees, {data.name}"] = found
    for data in options.datasets("text"):
        classify = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        texts = data.X.iloc[:, 0].sample(600, random_state=0).tolist()
        # Only time is measured, so the labels are the model's own, with the least sure tenth turned.
        found = classify(texts, batch_size=8)
        is_turned = np.array([each["score"] for each in found]) < np.quantile([each["score"] for each in found], 0.1)
        y = np.where(is_turned ^ [each["label"] == "POSITIVE" for each in found], "POSITIVE", "NEGATIVE")
        new = data.X_test.iloc[:, 0].sample(200, random_state=0).tolist()
        own = lambda texts, classify=classify: classify(texts, batch_size=min(len(texts), 16))  # noqa: E731
        rows[f"DistilBERT, {data.name}"] = race(wrap(classify), own, texts, y, new, 200)
    show("The model's own time, and that of decide over it", rows)
