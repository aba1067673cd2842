"""How much a certificate accepts beside MAPIE's and zugzwang's, whether it survives copies and drift, and its speed."""

import numpy as np
import pandas as pd
from common import show, timed
from compare_handoff import WRONG_AMONG_ANSWERED, mapie_answers
from mapie.risk_control import MultiClassificationLTTController, abstention_rate
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from zugzwang import core

from diffident import ConfidentClassifier, certify

MAX_ERROR = 0.03


def outcome(model, X, y):
    prediction, _, accepted = model.decide(X)
    error = np.sum((prediction != y) & accepted) / max(accepted.sum(), 1)
    return {"answered %": 100 * accepted.mean(), "test error among accepted %": 100 * error}


def mean_outcome(data, X, y, max_error, seeds):
    models = [ConfidentClassifier(max_error=max_error, random_state=seed).fit(X, y) for seed in range(seeds)]
    return dict(pd.DataFrame([outcome(model, data.X_test, data.y_test) for model in models]).mean())


def same_score(data, n_certifying, n_draws):
    """Word TF-IDF and logistic regression, frozen with 2,000 training rows kept back to draw from."""
    y, rng = np.unique(data.y, return_inverse=True)[1], np.random.default_rng(0)
    words = TfidfVectorizer().fit(data.X.iloc[2000:, 0])
    X, X_test = (words.transform(frame.iloc[:, 0]) for frame in (data.X, data.X_test))
    frozen = LogisticRegression(C=20, max_iter=300).fit(X[2000:], y[2000:])
    p = np.vstack([frozen.predict_proba(X[:2000]), frozen.predict_proba(X_test)])
    top_two, wrong, test = np.sort(p)[:, -2:], p[:2000].argmax(axis=1) != y[:2000], np.arange(2000, len(p))
    top, margin, shares = top_two[:, 1], top_two[:, 1] - top_two[:, 0], []
    for _ in range(n_draws):
        rows = rng.choice(2000, n_certifying, replace=False)
        ours = [certify(-score[rows], wrong[rows], MAX_ERROR).accepts(-score[test]).mean() for score in (top, margin)]
        try:
            sgr = np.mean(margin[test] >= core.certify_threshold(margin[rows], wrong[rows], MAX_ERROR).threshold)
        except core.UncertifiableRiskError:
            sgr = 0.0
        answers = mapie_answers(p[test], p[rows], y[rows], p[test], MAX_ERROR)
        shares.append([*ours, sgr, *(1 - np.isnan(each).mean() for each in answers)])
    means = 100 * np.mean(shares, axis=0)
    names = "ours, top probability", "ours, margin", "zugzwang, margin", "MAPIE, its best of 8 settings"
    return dict(zip(names, [*means[:3], means[3:].max()], strict=True))


def speed(n_rows):
    rng = np.random.default_rng(0)
    doubt = rng.random(n_rows) / 2
    wrong, p = (rng.random(n_rows) < doubt**2).astype(int), np.column_stack([1 - doubt, doubt])
    peer = MultiClassificationLTTController(
        lambda X: p,
        [WRONG_AMONG_ANSWERED],
        [MAX_ERROR],
        0.95,
        abstention_rate,
        classes=np.arange(2),
        fwer_method="fixed_sequence",
    )
    ours, theirs = timed(certify, doubt, wrong, MAX_ERROR)[0], timed(peer.calibrate, doubt[:, None], wrong)[0]
    return {"seconds": ours, "MAPIE seconds": theirs, "times faster": theirs / ours}


def run(options):
    rows = {}
    for data in options.datasets("text"):
        draws = {f"{n_rows:,} certifying rows": same_score(data, n_rows, n) for n_rows, n in [(500, 50), (2000, 1)]}
        show(f"Test rows answered at 3% with one frozen model, %: {data.name}", draws)
        rows[f"{data.name} from raw text, 3%"] = mean_outcome(data, data.X, data.y, MAX_ERROR, options.seeds)
    for data in options.datasets("classification"):
        if len(data.y) < 4000 and data.X.shape[1] < 100:
            copies = np.random.default_rng(0).permutation(np.repeat(np.arange(len(data.y)), 3))
            X, y = data.X.iloc[copies], data.y[copies]
            rows[f"{data.name} tripled, 3%"] = mean_outcome(data, X, y, MAX_ERROR, options.seeds)
    for data in options.datasets("stream"):
        for level in (0.05, 0.15):
            rows[f"{data.name} in order, {level:.0%}"] = mean_outcome(data, data.X, data.y, level, options.seeds)
    show("`ConfidentClassifier(max_error=e)` with default settings", rows)
    show("`certify` against MAPIE", {f"{n_rows:,} rows": speed(n_rows) for n_rows in (1000, 1_000_000)})
