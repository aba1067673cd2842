"""Calls to label a whole table with at most 3% errors at 95%, with its true labels as the labeller.

The peers train a proxy on a random sample, whose calls count. The proxy and that size are the best in hindsight.
"""

import numpy as np
import pandas as pd
from BARGAIN import BARGAIN_A, Oracle, Proxy
from common import peer_encoder, show, timed
from scipy import sparse
from scipy.stats import hypergeom
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC

from diffident import annotate
from diffident.table.encoder import Encoder
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table

MAX_ERROR, LEVEL, ENCODER = 0.03, 0.05, "Xenova/all-MiniLM-L6-v2"
# The sizes of the training sample that are tried.
SIZES = {
    "banking77": (1500, 2500, 4000),
    "clinc150": (1500, 2500, 4000),
    "letter": (1500, 2500, 4000),
    "pendigits": (250, 500, 1000),
    "adult": (1000, 2000, 4000, 8000),
}


class Guesses(Proxy):
    def __init__(self, guesses, sureness):
        super().__init__(verbose=False)
        self.guesses, self.sureness = guesses, sureness

    def get_preds_and_scores(self, indices, records):
        return self.guesses[records], self.sureness[records]


class Truth(Oracle):
    def __init__(self, y):
        super().__init__(verbose=False, max_workers=1)
        self.y = y

    def oracle_func(self, record, guess):
        return self.y[record] == guess, self.y[record]


def bargain(guesses, sureness, y, n_allowed, seed):
    oracle = Truth(y)
    BARGAIN_A(Guesses(guesses, sureness), oracle, 1 - n_allowed / len(y), LEVEL, verbose=False, seed=seed).process(
        np.arange(len(y))
    )
    return oracle.get_number_preds()


def exact_test(guesses, sureness, y, n_allowed, seed, n_sampled):
    """Accept ever more of the surest guesses while a hypergeometric test passes, and ask about all others."""
    is_wrong = (guesses != y)[np.argsort(-sureness)]
    is_sampled = np.random.default_rng(seed).permutation(len(y)) < n_sampled
    n_accepted = n_allowed
    for n_rows in np.linspace(len(y) / 4, len(y), 76).astype(int):
        n_found, n_seen = np.sum((is_wrong & is_sampled)[:n_rows]), is_sampled[:n_rows].sum()
        if hypergeom.cdf(n_found, n_rows, n_allowed + n_found + 1, n_seen) > LEVEL:  # the errors found are mended
            break
        n_accepted = n_rows
    return len(y) - n_accepted + is_sampled[:n_accepted].sum()


def proxies(X, is_text):
    """Each is its features, and a model."""
    if not is_text:
        numbers = peer_encoder().fit_transform(X).astype(np.float32)
        svm = OneVsRestClassifier(SVC(C=10, gamma=0.1))
        boosted = HistGradientBoostingClassifier(learning_rate=0.05, max_depth=4)
        other = {"SVM": (numbers, svm)} if (X.dtypes != "category").all() else {"boosted trees": (numbers, boosted)}
        return {"extra-trees": (numbers, ExtraTreesClassifier(random_state=0))} | other
    table = Table.of(X)
    embeddings, words = SentenceEncoder.named(ENCODER).embed(table, 0), Encoder.fit_encode(table, ["text"])[1].matrix
    both = sparse.hstack([sparse.csr_matrix(embeddings), sparse.csr_matrix(words / 2)], format="csr")
    return {
        "MiniLM, logistic": (embeddings, LogisticRegression(alpha=0.03, tol=1e-3)),
        "MiniLM and words, SVM": (both, LinearSVC(tol=0.1, random_state=0)),
    }


def peer_calls(name, X, y, is_text, seeds):
    """The mean calls of BARGAIN and of the exact test, for each of their settings."""
    of_bargain, of_test, n_allowed = {}, {}, int(MAX_ERROR * len(y))
    for proxy, (features, model) in proxies(X, is_text).items():
        for size in SIZES[name]:
            for seed in range(seeds):
                training, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [size])
                model.fit(features[training], y[training])
                scores = getattr(model, "predict_proba", None) or model.decision_function
                scores = scores(features[rest])
                top_two = np.sort(scores, axis=1)[:, -2:]
                given = model.classes_[scores.argmax(axis=1)], top_two[:, 1] - top_two[:, 0], y[rest], n_allowed, seed
                of_bargain.setdefault(f"{proxy}, {size}", []).append(size + bargain(*given))
                for n_sampled in (250, 500, 1000, 2000, 4000):
                    of_test.setdefault((proxy, size, n_sampled), []).append(size + exact_test(*given, n_sampled))
    return (pd.DataFrame(calls).mean() for calls in (of_bargain, of_test))


def run(options):
    rows = {}
    for data in options.datasets("classification", "text"):
        if data.name not in SIZES:
            continue
        X, y = pd.concat([data.X, data.X_test], ignore_index=True), np.append(data.y, data.y_test)
        y, is_text = np.unique(y, return_inverse=True)[1], X.shape[1] == 1
        table, settings = Table(X), {"max_error": MAX_ERROR, "text_encoder": ENCODER if is_text else None}
        if is_text:
            SentenceEncoder.named(ENCODER).embed(table, 0)  # the table keeps them
        runs = [
            timed(annotate, table, lambda asked, y=y: y[asked.index], random_state=seed, **settings)
            for seed in range(options.seeds)
        ]
        calls = np.mean([result.n_calls for _, result in runs])
        of_bargain, of_test = peer_calls(data.name, table if is_text else X, y, is_text, options.seeds)
        print(data.name, [result.n_calls for _, result in runs], of_bargain.round().to_dict(), flush=True)
        rows[data.name] = {
            "rows": len(y),
            "calls": calls,
            "worst error %": max(100 * np.mean(result.labels != y) for _, result in runs),
            "seconds": np.median([seconds for seconds, _ in runs]),
            "BARGAIN": of_bargain.min(),
            "its proxy and sample": of_bargain.idxmin(),
            "exact test": of_test.min(),
            "BARGAIN / ours": of_bargain.min() / calls,
            "exact test / ours": of_test.min() / calls,
        }
    show("Calls to label every row, 3% at 95%", rows, ["BARGAIN / ours", "exact test / ours"])
