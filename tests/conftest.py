import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run one process to a core

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from sklearn.datasets import load_digits

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def make_customers(n_rows, seed=0):
    """A mixed table whose label depends on a number, a category and a gap; about 8% cannot be got right."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "income": np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(10, 0.5, n_rows).round(2)),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
            "noise": rng.normal(size=n_rows).round(4),
        }
    )
    lean = (frame.age - 50) / 10 + 2 * (frame.plan == "pro") - 2 * frame.income.isna() - 0.5
    return frame, np.where(rng.logistic(size=n_rows) < 3 * lean, "stay", "leave")


@pytest.fixture(scope="session")
def customers():
    return make_customers


def make_tickets(n_rows, seed=0, topics=None):
    rng = np.random.default_rng(seed)
    topics = topics or {
        "billing": ["refund", "invoice", "charged", "payment"],
        "login": ["password", "locked", "signin", "account"],
        "shipping": ["parcel", "delivery", "courier", "tracking"],
    }
    filler = ["please", "help", "my", "the", "today", "again", "with", "about", "Café"]
    labels = rng.choice(list(topics), n_rows)
    texts = [" ".join(rng.permutation([*rng.choice(topics[label], 2), *rng.choice(filler, 4)])) for label in labels]
    return texts, labels


@pytest.fixture(scope="session")
def tickets():
    return make_tickets
