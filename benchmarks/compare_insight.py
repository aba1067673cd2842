"""Estimates, slices, choices of rows and streams on generated inputs of awkward shapes, beside the usual recipes."""

import numpy as np
from common import show, timed
from compare_shapes import long_texts, table
from river import compose, feature_extraction, linear_model, preprocessing
from scipy import special, stats
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import ComplementNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from diffident import ConfidenceModule, find_slices, stream

# How to make the rows; how many fit the predictor, as many the module; how many of the rest are streamed.
SHAPES = {
    "200 rows": (lambda: table(1200, 20, 3), 500, 200),
    "1,000,000 rows": (lambda: table(1_004_000, 20, 3), 2000, 20_000),
    "5,000 columns": (lambda: table(2800, 5000, 3), 400, 200),
    "1,000 classes": (lambda: table(11_000, 20, 1000), 3000, 1000),
    "texts of 1,000 words": (lambda: long_texts(1800, 1000), 400, 200),
}


def as_matrix(X):
    return TfidfVectorizer().fit_transform(X) if isinstance(X, list) else X


def doubt_and_drift(before, X, scores):
    """The mean of one less the top probability, with a test of each column or word."""
    if isinstance(X, list):
        words = as_matrix(before + X) > 0
        counts = np.vstack([words[: len(before)].sum(axis=0), words[len(before) :].sum(axis=0)])
        return 1 - scores.max(axis=1).mean(), stats.chi2_contingency(counts).pvalue
    return 1 - scores.max(axis=1).mean(), stats.ks_2samp(before, X, method="asymp").pvalue


def small_tree(X, errors):
    return DecisionTreeClassifier(max_depth=3, min_samples_leaf=8).fit(as_matrix(X), errors)


def diverse_margins(X, scores, n=100):
    """The closest calls, one from each cluster of them."""
    best = np.partition(scores, -2, axis=1)
    closest = np.argsort(best[:, -1] - best[:, -2])[: 3 * n]
    points = as_matrix([X[at] for at in closest] if isinstance(X, list) else X[closest])
    return closest[KMeans(n, n_init=1, max_iter=5, random_state=0).fit_transform(points).argmin(axis=0)]


def table_jobs(X, y, n_known):
    is_text = isinstance(X, list)
    predictor = make_pipeline(TfidfVectorizer(), ComplementNB()) if is_text else GaussianNB(var_smoothing=0.1)
    predictor.fit(X[:n_known], y[:n_known])
    scores = special.softmax(predictor.predict_log_proba(X[n_known:]), axis=1)
    said = predictor.classes_[scores.argmax(axis=1)]
    before, new, errors = X[n_known : 2 * n_known], X[2 * n_known :], (said != y[n_known:])[n_known:]
    module = ConfidenceModule(random_state=0)
    module.fit(
        before, y[n_known : 2 * n_known], prediction=said[:n_known], scores=scores[:n_known], classes=predictor.classes_
    )
    told = {"prediction": said[n_known:], "scores": scores[n_known:]}
    return {
        "estimate_mean_error": (
            lambda: module.estimate_mean_error(new, **told),
            "mean doubt + a test per column",
            lambda: doubt_and_drift(before, new, told["scores"]),
        ),
        "find_slices": (lambda: find_slices(new, errors), "depth-3 tree", lambda: small_tree(new, errors)),
        "choose_to_label": (
            lambda: module.choose_to_label(new, 100, **told),
            "margins + k-means",
            lambda: diverse_margins(new, told["scores"]),
        ),
    }


def stream_jobs(X, y):
    is_text, y = isinstance(X, list), y.tolist()
    rows = [{"text": x} for x in X] if is_text else [{f"x{at}": v for at, v in enumerate(x)} for x in X.tolist()]
    is_wrong = [label % 3 == 0 for label in y]

    def river(last):
        return compose.Pipeline(
            feature_extraction.TFIDF(on="text") if is_text else preprocessing.StandardScaler(), last
        )

    def play(model, labels):
        for x, label in zip(rows, labels, strict=True):
            model.predict_proba_one(x)
            model.learn_one(x, label)

    def play_module():
        module = stream.ConfidenceModule()
        for x, label, wrong in zip(rows, y, is_wrong, strict=True):
            module.predict_one(x, label + wrong, 0.8)
            module.learn_one(x, label)

    return {
        "stream.DifferentialClassifier": (
            lambda: play(stream.DifferentialClassifier(seed=0), y),
            "river's softmax regression",
            lambda: play(river(linear_model.SoftmaxRegression()), y),
        ),
        "stream.ConfidenceModule": (
            play_module,
            "river's logistic regression",
            lambda: play(river(linear_model.LogisticRegression()), is_wrong),
        ),
    }


def milliseconds(action):
    """The best of three runs, or the one run of a slow job."""
    first = timed(action)[0]
    return 1000 * min([first, *(timed(action)[0] for _ in range(2 * (first < 0.5)))])


def run(options):
    X, y = table(1500, 20, 3)
    for ours, _, _ in (table_jobs(X, y, 500) | stream_jobs(X, y)).values():
        ours()  # timings are warm
    rows = {}
    for shape, (make, n_known, n_streamed) in SHAPES.items():
        if options.only and not any(word in shape for word in options.only):
            continue
        X, y = make()
        jobs = table_jobs(X, y, n_known) | stream_jobs(X[:n_streamed], y[:n_streamed])
        for name, (ours, peer_name, peer) in jobs.items():
            own, other = milliseconds(ours), milliseconds(peer)
            n_rows = n_streamed if name.startswith("stream") else len(y) - 2 * n_known
            found = {"rows": n_rows, "ms": own, "peer": peer_name, "peer ms": other, "times faster": other / own}
            rows[f"{shape}: {name}"] = found
    show("Audits and streams on awkward shapes", rows)
