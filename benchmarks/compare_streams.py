"""Streams against river, predicting and then learning each row: ranking errors, holding a level, speed and memory."""

import pickle

import numpy as np
import pandas as pd
from common import ratio, show, timed
from river import linear_model, preprocessing, tree

from diffident import ConfidenceModule, stream
from diffident.metrics import excess_aurc

MAX_ERROR, DELAYS = 0.05, (0, 48)
MODELS = {
    "scaled logistic regression": lambda: preprocessing.StandardScaler() | linear_model.LogisticRegression(),
    "Hoeffding tree": tree.HoeffdingTreeClassifier,
}


def play(model, rows, labels, delay):
    """For each row: whether the answer was wrong, the doubt by each score, and whether each score accepted it."""
    plain_rule, seen = stream.AdaptiveThreshold(MAX_ERROR), []
    for at, (x, y) in enumerate(zip(rows, labels, strict=True)):
        doubt = 1 - max(model.predict_proba_one(x).values(), default=0.0)
        wrong, expected = model.predict_one(x) != y, model.predict_error_one(x)
        seen.append((wrong, doubt, plain_rule.accepts(doubt), expected, model.accept_one(x)))
        if at >= delay:
            wrong, doubt, accepted = seen[at - delay][:3]
            plain_rule.update(doubt, float(wrong), accepted)
            model.learn_one(rows[at - delay], labels[at - delay])
    return pd.DataFrame(seen, columns=["wrong", "top", "top accepts", "module", "module accepts"])


def compare(name, rows, labels, n_training, seeds):
    ranking, holding = {}, {}
    for model_name, make in MODELS.items():
        for delay in DELAYS:
            modules = [stream.ConfidenceModule(seed=seed) for seed in range(seeds)] + [
                stream.ConfidenceModule(memory=0)
            ]
            *runs, forgetful = (
                play(stream.ConfidentClassifier(make(), MAX_ERROR, module=module), rows, labels, delay)
                for module in modules
            )

            def area(runs, score, start=0):
                return np.mean([excess_aurc(run[score][start:], run.wrong[start:]) for run in runs])

            title = f"{model_name}, labels {delay} rows late"
            ranking[title] = {
                "error %": 100 * forgetful.wrong.mean(),
                "top probability": area(runs, "top"),
                "module": area(runs, "module"),
                "times lower": ratio(area(runs, "top"), area(runs, "module")),
                "on the test rows alone": ratio(area(runs, "top", n_training), area(runs, "module", n_training)),
                "with memory=0": ratio(area(runs, "top"), area([forgetful], "module")),
            }
            holding[title] = {}
            for score in ("module", "top"):
                accepted = [run.wrong[run[f"{score} accepts"]] for run in runs]
                holding[title][f"{score}: accepted %"] = 100 * np.mean(list(map(len, accepted))) / len(rows)
                holding[title][f"{score}: their error %"] = 100 * max(wrong.mean() for wrong in accepted)
    show(f"Excess AURC on {name}", ranking)
    show(f"Accepted rows on {name} at max_error={MAX_ERROR}; the error is that of the worst seed", holding)


def speed_and_batch(name, X, rows, labels, n_training):
    def run_river():
        model, said = MODELS["scaled logistic regression"](), []
        for x, y in zip(rows, labels, strict=True):
            said.append(model.predict_proba_one(x))
            model.learn_one(x, y)
        return said

    scores = run_river()
    answers = [max(each, key=each.get) for each in scores]

    def run_module(module):
        for x, y, answer, score in zip(rows, labels, answers, scores, strict=True):
            module.predict_one(x, answer, score)
            module.learn_one(x, y, prediction=answer, scores=score)

    learners = ("auto", "net", "counts")
    rounds = [
        [timed(run_river)[0], *(timed(run_module, stream.ConfidenceModule(learner=each))[0] for each in learners)]
        for _ in range(5)
    ]
    speeds = len(rows) / np.median(rounds, axis=0)
    names = ["river's scaled logistic regression", *(f'module alone, "{each}"' for each in learners)]
    table = {
        each: {"rows/s": speed, "share of river's": speed / speeds[0]}
        for each, speed in zip(names, speeds, strict=True)
    }
    show(f"Speed on {name}", table)

    module, sizes = stream.ConfidenceModule(max_error=MAX_ERROR), {}
    while module.n_rows < 1_000_000:
        run_module(module)
        sizes[f"after {module.n_rows:,} rows"] = {"pickled bytes": len(pickle.dumps(module))}
    show("Size of the module", {title: sizes[title] for title in (next(iter(sizes)), next(reversed(sizes)))})

    y, answers, top = np.array(labels), np.array(answers), np.array([max(each.values()) for each in scores])
    early, late, table = slice(n_training), slice(n_training, None), {}
    for delay in DELAYS:
        batch, told = ConfidenceModule(random_state=0), {"prediction": answers[late], "scores": top[late]}
        batch.fit_in_order(X[early], y[early], prediction=answers[early], scores=top[early], label_delay=delay)
        found = -top[late], batch.predict(X[late], **told), batch.predict_in_order(X[late], y[late], **told)
        areas = [excess_aurc(each, answers[late] != y[late]) for each in found]
        table[f"labels {delay} rows late"] = dict(
            zip(["top probability", "predict", "predict_in_order"], areas, strict=True)
        )
    show(f"The batch module on a log of that regression: excess AURC on the test rows of {name}", table)


def run(options):
    stream.ConfidenceModule(max_error=MAX_ERROR).learn_one({"warm": 1.0}, True, prediction=True)
    for data in options.datasets("stream"):
        X, y = pd.concat([data.X, data.X_test], ignore_index=True), np.concatenate([data.y, data.y_test])
        rows, labels = X.to_dict("records"), (y == y[0]).tolist()
        compare(data.name, rows, labels, len(data.y), options.seeds)
        speed_and_batch(data.name, X, rows, labels, len(data.y))
