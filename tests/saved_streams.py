"""Stream models in the middle of their work. `golden.py` saves them for each format."""

import json
from pathlib import Path

import numpy as np
from river import base

import diffident
from diffident import stream
from diffident.core.packing import FORMAT

FOLDER = Path(__file__).parent / "saved" / "streams"
MODELS = {
    "wrapper": lambda: stream.ConfidentClassifier(
        stream.DifferentialClassifier(seed=0, size=4), max_error=0.2, module=stream.ConfidenceModule(memory=1)
    ),
    "amounts": lambda: stream.ConfidenceModule(error="absolute", per_output=True, memory=0),
    "counts": lambda: stream.ConfidenceModule(learner="counts", forgetting=0.1),
}


def row(at):
    return {"wave": round(np.sin(at % 11), 2), "kind": "ab"[at % 3 == 0]}


def play(model, name, start, end):
    """The expected errors of some rows, whose labels come two rows late."""
    found = []
    for at in range(start, end):
        if name == "wrapper":
            found.append(model.predict_error_one(row(at)))
        else:
            found.append(model.predict_one(row(at), [0.5, 0.0] if name == "amounts" else True, 0.8))
        if at >= 2:
            wave = row(at - 2)["wave"]
            model.learn_one(row(at - 2), [wave, 2 * wave] if name == "amounts" else bool(wave > 0))
    return found


class Doubling(base.Regressor):
    """A model from outside, which never changes."""

    def predict_one(self, x):
        return 2 * x["wave"]

    def learn_one(self, x, y):
        pass


def decisions(model, name, start, end):
    """`play`, with all that the model says of each row."""
    found = []
    for at in range(start, end):
        if name in ("wrapper", "regressor"):
            found.append([ask(row(at)) for ask in (model.predict_one, model.predict_error_one, model.accept_one)])
        else:
            found.append(model.predict_one(row(at), [0.5, 0.0] if name == "amounts" else True, 0.8))
        x = row(at - 2)
        wave = x["wave"]
        truths = {"amounts": [wave, 2 * wave], "regressor": 2 * wave + (x["kind"] == "b")}
        model.learn_one(x, truths.get(name, bool(wave > 0)))
    return found


def paths(version):
    return sorted((FOLDER / str(version)).rglob("*.dfd"))


def results(path):
    model = diffident.load(path, estimator=Doubling() if path.stem == "regressor" else None)
    return decisions(model, path.stem, 60, 360)[::10]


def write():
    (folder := FOLDER / str(FORMAT)).mkdir(exist_ok=True)
    for name, make in MODELS.items():
        if not (path := folder / f"{name}.dfd").exists():
            play(model := make(), name, 0, 60)
            diffident.save(model, path, keep_rows=True)
            path.with_suffix(".json").write_text(json.dumps(play(model, name, 60, 70)) + "\n")
    for subfolder in ("extended", "results"):
        (folder / subfolder).mkdir(exist_ok=True)
    if not (path := folder / "extended" / "regressor.dfd").exists():
        model = stream.ConfidentRegressor(Doubling(), 0.5, 0.2, module=stream.ConfidenceModule(learner="counts"))
        decisions(model, "regressor", 0, 60)
        diffident.save(model, path, keep_rows=True)
    for path in paths(FORMAT):
        if not (record := folder / "results" / f"{path.stem}.json").exists():
            record.write_text(json.dumps(results(path)) + "\n")
