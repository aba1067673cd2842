"""Raw text: error and file size, and training time against linear peers on the very same features."""

import tempfile
from pathlib import Path

from common import race, show
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from diffident import ConfidentClassifier, DifferentialClassifier, save
from diffident.table.source import Table


def megabytes(model):
    with tempfile.TemporaryDirectory() as folder:
        save(model, path := Path(folder) / "model.dfd")
        return path.stat().st_size / 1e6


def run(options):
    for data in options.datasets("text"):

        def ours(seed):
            return DifferentialClassifier(random_state=seed)

        seconds, error, models = race(ours, data.X, data.y, data.X_test, data.y_test, options.seeds)
        rows = {"ours, from raw text": {"seconds": seconds, "error %": error, "file MB": megabytes(models[0])}}
        encoded = [models[0].encoder_.encode(Table(X)) for X in (data.X, data.X_test)]
        X, X_test = (
            sparse.csr_matrix((e.values, e.columns, e.starts.astype("int32")), e.matrix.shape) for e in encoded
        )
        our_seconds, error, _ = race(ours, X, data.y, X_test, data.y_test, options.seeds)
        rows["ours, on the features"] = {"seconds": our_seconds, "error %": error}
        for peer in (LogisticRegression(C=30), LinearSVC()):
            seconds, error, _ = race(lambda seed, peer=peer: peer, X, data.y, X_test, data.y_test, 1)
            rows[f"`{peer!r}` on the features"] = {
                "seconds": seconds,
                "error %": error,
                "times slower": seconds / our_seconds,
            }
        seconds, error, models = race(
            lambda seed: ConfidentClassifier(random_state=seed), data.X, data.y, data.X_test, data.y_test, 1
        )
        rows["`ConfidentClassifier()`, from raw text"] = {
            "seconds": seconds,
            "error %": error,
            "file MB": megabytes(models[0]),
        }
        show(f"Text: {data.name}", rows)
