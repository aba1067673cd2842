"""How often `reasons` names a cause that was planted in a real table, and its time against that of `decide`."""

import numpy as np
import pandas as pd
from common import show, timed

from diffident import ConfidentClassifier

N_TIMED = 100_000


def fitted(X, y, seed):
    """With a promise of half its error, or more where that hands off every row."""
    model = ConfidentClassifier(max_error=0.05, random_state=seed, n_jobs=1).fit(X, y)
    for max_error in (0.1, 0.2):
        if not model.certificate_.n_accepted:
            model.set_params(max_error=max_error).fit(X, y)
    return model


def share_naming(reasons, *names):
    """Of the rows that are handed off, in percent; NaN if they are too few to tell."""
    said = pd.Series(reasons[reasons != ""], dtype=str)
    words = said.str.split(r": | is |,? or (?:else )?|; | where | and | <= | > | < | of class ", regex=True)
    return 100 * np.mean([set(map(str, names)) <= set(each) for each in words]) if len(said) >= 10 else np.nan


def broken_columns(model, X, columns):
    """A change of units and a lost column, each in turn in several columns."""
    for name, change in {"other units": lambda values: values * 1000 + 1000, "missing": lambda _: np.nan}.items():
        rows = X[model.accept(X)]  # so that every hand-off is due to the fault
        reasons = {column: model.reasons(rows.assign(**{column: change(rows[column] * 1.0)})) for column in columns}
        shares = np.array([share_naming(said, column) for column, said in reasons.items()])
        counts = np.array([np.sum(said != "") for said in reasons.values()]) * ~np.isnan(shares)
        yield f"{name} %", np.nansum(shares * counts) / counts.sum() if counts.any() else np.nan


def confused_classes(data, rng, seed):
    """Two classes whose labels are swapped in 40% of their rows."""
    classes, counts = np.unique(data.y, return_counts=True)
    if len(classes) < 3:
        return np.nan
    pair = rng.choice(classes[counts > 100], 2, replace=False)
    is_swapped = np.isin(data.y, pair) & (rng.random(len(data.y)) < 0.4)
    model = fitted(data.X, np.where(is_swapped, np.where(data.y == pair[0], pair[1], pair[0]), data.y), seed)
    return share_naming(model.reasons(data.X_test[np.isin(data.y_test, pair)]), *pair)


def noisy_region(data, column, rng, seed):
    """Random labels in about the top tenth of one column."""
    cut = data.X[column].quantile(0.9, interpolation="lower")
    model = fitted(data.X, np.where(data.X[column] > cut, rng.choice(np.unique(data.y), len(data.y)), data.y), seed)
    return share_naming(model.reasons(data.X_test[data.X_test[column] > cut]), column)


def run(options):
    rows = {}
    for data in options.datasets("classification"):
        rng, runs = np.random.default_rng(0), []
        numbers = data.X.select_dtypes("number")
        varied = numbers.columns[(numbers > numbers.quantile(0.9)).mean() > 0.03]
        for seed in range(options.seeds):
            model = fitted(data.X, data.y, seed)
            found = dict(broken_columns(model, data.X_test, rng.permutation(numbers.columns)[:10]))
            found["confused classes %"] = confused_classes(data, rng, seed)
            found["noisy region %"] = noisy_region(data, rng.choice(varied), rng, seed) if len(varied) else np.nan
            many = data.X_test.sample(N_TIMED, replace=True, random_state=seed)
            broken = many.assign(**{column: many[column] * 1000.0 + rng.random(N_TIMED) for column in varied[:3]})
            for name, X in {"time over decide": many, "with broken columns": broken}.items():
                seconds = [min(timed(method, X)[0] for _ in range(2)) for method in (model.reasons, model.decide)]
                found[name] = seconds[0] / seconds[1]
            runs.append(found)
        rows[data.name] = pd.DataFrame(runs).mean().to_dict()
    show(f"`reasons` that name a planted cause, and their time on {N_TIMED:,} rows", rows, list(found))
