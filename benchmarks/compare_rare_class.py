"""Hand-offs at one precision and one miss rate beside LightGBM with MAPIE's, and whether such promises hold."""

import itertools
import sys
from pathlib import Path

import numpy as np
from common import Dataset, ratio, show
from compare_handoff import PEERS
from mapie.risk_control import BinaryClassificationController, BinaryRisk, abstention_rate, precision
from scipy.special import expit
from sklearn.model_selection import cross_val_predict, train_test_split

from diffident import ConfidentClassifier
from diffident.table.source import Table

PROMISES = (0.95, 0.05), (0.8, 0.02)  # precision and misses
MISSES = BinaryRisk(lambda y, answer: answer == 0, lambda y, answer: y == 1, higher_is_better=False)
# For each table, the first classes in sorted order that have 2 to 10% of its rows.
N_CLASSES = {"letter": 3, "pendigits": 2, "optdigits": 2, "satimage": 1, "shuttle": 1}
THINNED = "adult", "spambase", "dna"  # whose rarest class is cut down to a tenth of the rows


def tasks(options):
    for data in options.datasets("classification"):
        classes, counts = np.unique(data.y, return_counts=True)
        for label in classes[abs(counts / len(data.y) - 0.06) <= 0.04][: N_CLASSES.get(data.name, 0)]:
            yield Dataset(
                f"{data.name}: {label}", data.X, 1 * (data.y == label), data.X_test, 1 * (data.y_test == label)
            )
        if data.name in THINNED:
            label, parts = classes[counts.argmin()], []
            for X, y in ((data.X, data.y == label), (data.X_test, data.y_test == label)):
                kept = ~y | (np.random.default_rng(0).random(len(y)) < np.sum(~y) / 9 / y.sum())
                parts += [X[kept], 1 * y[kept]]
            yield Dataset(f"{data.name}: {label}, thinned", *parts)


def two_thresholds(p, low, high):
    return np.where(p >= high, 1.0, np.where(p <= low, 0.0, np.nan))


def grids(p_fit, y_fit, missed):
    """Evenly spaced, in probability or in log odds; or at quantiles of the positives' cross-fitted probabilities."""
    scales = [(np.linspace(0.001, 0.999, n),) * 2 for n in (10, 25)]
    scales += [(expit(np.linspace(-14, 7, n)),) * 2 for n in (10, 25)]
    scales += [
        (
            np.quantile(p_fit[y_fit == 1], np.linspace(0, missed, n)),
            np.quantile(p_fit[y_fit == 1], np.geomspace(0.01, 0.7, m)),
        )
        for n, m in ((4, 3), (8, 6), (16, 12))
    ]
    return [np.array([(low, max(low, high)) for low, high in itertools.product(*each)]) for each in scales]


def mapie_hand_offs(data, seed):
    """Promises by settings (hold-out, grid and method): the share of test rows, or 1 where nothing is certified."""
    (X, X_test), shares = data.scaled(), {promise: [] for promise in PROMISES}
    for holdout in (0.25, 0.5):
        X_fit, X_certify, y_fit, y = train_test_split(X, data.y, test_size=holdout, stratify=data.y, random_state=seed)
        peer = PEERS["LightGBM"]().fit(X_fit, y_fit)
        p_fit = cross_val_predict(PEERS["LightGBM"](), X_fit, y_fit, cv=3, method="predict_proba")[:, 1]
        p, p_test = (peer.predict_proba(each)[:, 1] for each in (X_certify, X_test))
        for promise, method in itertools.product(PROMISES, ("bonferroni_holm", "split_fixed_sequence")):
            for grid in grids(p_fit, y_fit, promise[1]):
                controller = BinaryClassificationController(
                    two_thresholds, [precision, MISSES], list(promise), 0.95, abstention_rate, grid, method
                )
                if method == "split_fixed_sequence":
                    controller.learn_fixed_sequence_order(p_fit, y_fit, np.logspace(-12, 0, 100), binary=True)
                is_certified = controller.calibrate(p, y).best_predict_param is not None
                shares[promise].append(np.isnan(controller.predict(p_test)).mean() if is_certified else 1.0)
    return list(shares.values())


def our_outcome(data, least_precision, most_missed, seed):
    model = ConfidentClassifier(min_precision={1: least_precision}, max_missed={1: most_missed}, random_state=seed)
    decided = model.fit(data.X, data.y).deployment().decide(Table(data.X_test))
    answers, accepted, y = decided.predictions.answers, decided.accept, data.y_test
    right = np.mean(y[accepted & (answers == 1)]) if accepted.any() else np.nan
    missed = np.mean((accepted & (answers == 0))[y == 1]) if accepted.any() else np.nan
    return 1 - accepted.mean(), np.mean(decided.causes >= 0), right, missed


def compare(options):
    tables, seeds = {promise: {} for promise in PROMISES}, range(options.seeds)
    for data in tasks(options):
        peers = 100 * np.mean([mapie_hand_offs(data, seed) for seed in seeds], axis=0).min(axis=1)  # in hindsight
        for (promise, rows), peer in zip(tables.items(), peers, strict=True):
            outcomes = [our_outcome(data, *promise, seed) for seed in seeds]
            ours, unfamiliar, right, missed = 100 * np.nanmean(outcomes, axis=0)
            rows[data.name] = {
                "positives": data.y.sum(),
                "handed off %": ours,
                "unfamiliar %": unfamiliar,
                "MAPIE, its best of 28 settings %": peer,
                "times fewer": ratio(peer, ours),
                "where MAPIE hands off some but not all": ratio(peer, ours) if 0 < peer < 100 else np.nan,
                "test precision %": right,
                "test misses %": missed,
            }
    for promise, rows in tables.items():
        title = "Precision {:.0%} and misses {:.0%}, against LightGBM + MAPIE".format(*promise)
        show(title, rows, ["times fewer", "where MAPIE hands off some but not all"])


def simulate(n_runs=1000):
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from promise_simulation import CASES, Source

    rows = {}
    for name, (n_classes, asked) in CASES.items():
        n_broken, n_refused, coverage = Source(n_classes).simulate(n_runs, 4000, **asked)
        rows[name] = {
            "broken %": 100 * n_broken / n_runs,
            "refused %": 100 * n_refused / n_runs,
            "accepted %": 100 * coverage,
        }
    show(f"Promises at 95% confidence, in {n_runs} draws of 4,000 certifying rows", rows)


def run(options):
    compare(options)
    if not options.only:
        simulate()
