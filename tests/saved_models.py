"""Small models that answer the same few rows. `golden.py` saves them for each format, with more."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from conftest import make_customers, make_tickets

from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, save
from diffident.core.packing import FORMAT

FOLDER = Path(__file__).parent / "saved"


def rows(n_rows=1200):
    X, y = make_customers(n_rows)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n_rows) * 7 % 365, unit="D")
    return X.assign(day=days, message=make_tickets(n_rows)[0]), y


def asked():
    """Fixed rows, so that stored outputs do not depend on a random generator."""
    return pd.DataFrame(
        {
            "age": [25, 47, 52, 70, 900],
            "income": [20_000, np.nan, 31_000, 9000, 1e9],
            "plan": ["basic", "pro", "plus", "gold", None],
            "noise": [0.1, -1.0, 2.0, 0.0, 0.5],
            "day": pd.to_datetime(["2024-03-01", "2024-06-15", None, "2025-01-01", "2024-12-24"]),
            "message": ["refund my invoice", "Café password", "", "parcel 📦 again", "völlig fremd"],
        }
    )


def plain():
    X, y = rows()
    return X.drop(columns=["message", "day"]), y


def answers_for(kind, X):
    old, loud = (X.age > 55).to_numpy(), (X.noise > 0).to_numpy()
    return {"classes": np.where(old, "stay", "leave"), "labels": np.column_stack([old, loud]), "numbers": X.age / 10}[
        kind
    ]


def fit_module(kind, **options):
    X, y = plain()
    truth = {"classes": y, "labels": np.column_stack([y == "stay", X.noise > 0.5]), "numbers": X.age / 9 + X.noise}[
        kind
    ]
    return ConfidenceModule(random_state=0, **options).fit(X, truth, prediction=answers_for(kind, X))


def classifier(discriminator, size):
    return DifferentialClassifier(discriminator=discriminator, size=size, random_state=0)


def fit_regressor():
    X = plain()[0]
    return ConfidentRegressor(tolerance=0.5, max_error=0.2, cv=2, random_state=0).fit(
        X, X.age / 9 + X.noise * np.sin(X.index)
    )


KINDS = {
    "certified": lambda: ConfidentClassifier(classifier("mlp", 4), max_error=0.05, cv=2, random_state=0).fit(*rows()),
    "polynomial": lambda: classifier("polynomial", (2, 1)).fit(*plain()),
    "rbf": lambda: classifier("rbf", 2).set_params(cost_matrix=[[0, 1], [3, 0]]).fit(*plain()),
    "logistic": lambda: classifier("logistic", "auto").fit(*plain()),
    "regressor": fit_regressor,
    "classes": lambda: fit_module("classes"),
    "labels": lambda: fit_module("labels", per_output=True),
    "numbers": lambda: fit_module("numbers", error="absolute"),
    "counts": lambda: fit_module("classes", learner="counts"),
    "net": lambda: fit_module("classes", learner="net"),
}


def outputs(model):
    X = asked()
    if isinstance(model, ConfidenceModule):
        kind = "labels" if model.per_output else "numbers" if model.error == "absolute" else "classes"
        return {"predict": model.predict(X, prediction=answers_for(kind, X)).ravel().tolist()}
    methods = [name for name in ("predict", "predict_proba", "predict_error", "accept") if hasattr(model, name)]
    return {name: getattr(model, name)(X).ravel().tolist() for name in methods}


def write():
    (folder := FOLDER / str(FORMAT)).mkdir(exist_ok=True)
    for kind, fit in KINDS.items():
        if not (path := folder / f"{kind}.dfd").exists():
            save(model := fit(), path)
            path.with_suffix(".json").write_text(json.dumps(outputs(model)) + "\n")
