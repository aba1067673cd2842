"""A real model of each library, with its data, the ways to store it, and a change to it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CLASSES = ["low", "middle", "high"]


def frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["first one", "second", "third"])
    X["plan"] = pd.Categorical(rng.choice(["free", "team", "pro"], n_rows))
    X["seats"] = rng.integers(1, 5, n_rows)
    value = 2 * X["first one"] + X.second * (X.plan == "pro") + rng.normal(size=n_rows) * 0.4
    return X, np.digitize(value, [-1, 1])


def numbers(n_rows, seed):
    X, y = frame(n_rows, seed)
    return X.drop(columns="plan").to_numpy(), y


def reviews(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n_rows)
    words = np.array([["dull", "awful", "tedious", "long"], ["superb", "moving", "lovely", "odd"]])
    subjects, filler = ["film", "plot", "cast", "ending", "score"], [f"seat {n}" for n in range(n_rows)]
    texts = [f"from {filler[at]} the {rng.choice(subjects)} was {rng.choice(words[k])}" for at, k in enumerate(y)]
    return texts, np.array(["NEGATIVE", "POSITIVE"])[y]


def by_pickle(model, path):
    path.write_bytes(pickle.dumps(model))


def from_pickle(path):
    return pickle.loads(path.read_bytes())


@dataclass
class Case:
    library: str
    make: Callable
    change: Callable
    data: Callable = frame
    classes: list | None = None
    n_rows: int = 1200
    own_ways: dict = field(default_factory=dict)

    @property
    def ways(self):
        return {"pickle": (by_pickle, from_pickle), **self.own_ways}

    def rows(self, n_rows, seed):
        X, y = self.data(n_rows, seed)
        return X, y if self.classes is None else np.array(self.classes)[y]


def lightgbm_booster(path=None):
    import lightgbm

    if path:
        return lightgbm.Booster(model_file=path)
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    return lightgbm.train(settings, lightgbm.Dataset(*frame(500, 0)), 30)


def one_round_fewer(booster):
    booster.model_from_string(booster.model_to_string(num_iteration=29))


def xgboost_booster(path=None):
    import xgboost

    if path:
        return xgboost.Booster(model_file=path)
    rows = xgboost.DMatrix(*frame(500, 0), enable_categorical=True)
    return xgboost.train({"objective": "multi:softmax", "num_class": 3, "max_depth": 3, "nthread": 1}, rows, 20)


def one_more_round(booster):
    import xgboost

    booster.update(xgboost.DMatrix(*frame(100, 9), enable_categorical=True), 20)


def xgboost_classifier(path=None):
    import xgboost

    model = xgboost.XGBClassifier(n_estimators=20, max_depth=3, enable_categorical=True, n_jobs=1)
    if path:
        model.load_model(path)
    return model if path else model.fit(*frame(500, 0))


def catboost_model(kind, path=None):
    import catboost

    settings = {"iterations": 40, "verbose": 0, "allow_writing_files": False, "cat_features": ["plan"]}
    settings |= {"loss_function": "MultiClass", "thread_count": 1}
    if path:
        return getattr(catboost, kind)().load_model(path)
    model = catboost.CatBoost(settings) if kind == "CatBoost" else catboost.CatBoostClassifier(**settings)
    return model.fit(*frame(500, 0))


def torch_module(path=None):
    import torch
    from torch import nn

    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))
    if path:
        net.load_state_dict(torch.load(path))
        return net
    X, y = map(torch.tensor, numbers(500, 0))
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(X.float()), y).backward()
        optimizer.step()
    return net


def save_checkpoint(net, path):
    import torch

    torch.save(net.state_dict(), path)


def text_pipeline(path=DISTILBERT):
    import transformers

    return transformers.pipeline("text-classification", str(path))


class Rule:
    """A function whose behaviour lies in what it closes over."""

    def __init__(self):
        self.slope = 2.0

    def __call__(self, X):
        value = self.slope * X["first one"].to_numpy()
        return np.column_stack([-1 - value, 0 * value, value - 1])


def save_model(model, path):
    model.save_model(path)


def forest():
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(60, random_state=0).fit(*numbers(500, 0))


CASES = {
    "lightgbm": Case(
        "lightgbm",
        lightgbm_booster,
        one_round_fewer,
        classes=CLASSES,
        own_ways={"txt": (save_model, lightgbm_booster)},
    ),
    "xgboost": Case(
        "xgboost",
        xgboost_booster,
        one_more_round,
        classes=CLASSES,
        own_ways=dict.fromkeys(["json", "ubj"], (save_model, xgboost_booster)),
    ),
    "XGBClassifier": Case(
        "xgboost",
        xgboost_classifier,
        lambda model: model.fit(*frame(500, 8)),
        own_ways={"json": (save_model, xgboost_classifier)},
    ),
    **{
        kind: Case(
            "catboost",
            partial(catboost_model, kind),
            lambda model: model.shrink(39),
            own_ways={"cbm": (save_model, partial(catboost_model, kind))},
        )
        for kind in ("CatBoost", "CatBoostClassifier")
    },
    "torch": Case(
        "torch",
        torch_module,
        lambda net: net[0].weight.data.mul_(1.05),
        numbers,
        CLASSES,
        own_ways={"pt": (save_checkpoint, torch_module)},
    ),
    "transformers": Case(
        "transformers",
        text_pipeline,
        lambda pipeline: pipeline.model.classifier.weight.data.mul_(0.95),
        reviews,
        n_rows=300,
        own_ways={"folder": (lambda pipeline, path: pipeline.save_pretrained(path), text_pipeline)},
    ),
    "function": Case("numpy", Rule, lambda rule: setattr(rule, "slope", 2.1), classes=CLASSES),
    "forest": Case("sklearn", forest, lambda model: model.estimators_[7].fit(*numbers(100, 9)), numbers),
}
