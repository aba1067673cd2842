"""What the comparisons share: the data sets, the peers' preprocessing, timing and printing."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


@dataclass
class Dataset:
    name: str
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray

    def scaled(self):
        """Training and test rows as the peers want them: one-hot, imputed, standardised, float32."""
        encoder = peer_encoder().fit(self.X)
        return [encoder.transform(X).astype(np.float32) for X in (self.X, self.X_test)]


@dataclass
class Options:
    data: Path
    only: list[str] | None
    seeds: int

    def datasets(self, *tasks):
        for name, entry in json.loads((self.data / "index.json").read_text()).items():
            if entry["task"] in tasks and (not self.only or name in self.only):
                frame = pd.read_parquet(self.data / entry["file"])
                frame = frame[frame["split"] != "outside"]  # requests of no class are not for these comparisons
                is_train = (frame.pop("split") == "train").to_numpy()
                y = frame[entry["target"]].to_numpy()
                y = y[:, 0] if y.shape[1] == 1 else y
                X = frame.drop(columns=entry["target"])
                yield Dataset(name, X[is_train], y[is_train], X[~is_train], y[~is_train])


def peer_encoder():
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((numbers, make_column_selector(dtype_include="number")), remainder=categories)


def processor_seconds():
    """Of this process and its finished children. On one thread it is the wall clock, less other programs' turns."""
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def timed(action, *arguments, **keywords):
    """The processor seconds that a call took, and its result."""
    start = processor_seconds()
    result = action(*arguments, **keywords)
    return processor_seconds() - start, result


def race(make_model, X, y, X_test, y_test, seeds):
    """Over seeds: the median seconds to fit, the mean test error in percent, and the models."""
    runs = [timed(make_model(seed).fit, X, y) for seed in range(seeds)]
    errors = [100 * np.mean(model.predict(X_test) != y_test) for _, model in runs]
    return np.median([seconds for seconds, _ in runs]), np.mean(errors), [model for _, model in runs]


def ratio(above, below):
    """Two zeros are a tie."""
    return 1.0 if above == below else np.inf if below == 0 else above / below


def show(title, rows, summarised=()):
    """Print a Markdown table, closed by the median, geometric mean and range of the `summarised` columns."""
    table = pd.DataFrame(rows).T
    ratios = table[list(summarised)].astype(float)
    with np.errstate(divide="ignore"):
        summary = {"median": ratios.median(), "geometric mean": np.exp(np.log(ratios).mean())}
    if len(summarised):
        table = pd.concat([table, pd.DataFrame(summary).T])

    def cell(value):
        if isinstance(value, str) or pd.isna(value):
            return value if isinstance(value, str) else ""
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    print(f"\n### {title}\n\n| | " + " | ".join(table.columns) + " |\n|---|" + "--:|" * table.shape[1])
    for name, row in table.iterrows():
        print(f"| {name} | " + " | ".join(map(cell, row)) + " |", flush=True)
