"""Stream models in the middle of their work. `python tests/saved_streams.py` saves those that the format lacks."""

import json
from pathlib import Path

import numpy as np

import diffident
from diffident import stream
from diffident.packing import FORMAT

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


if __name__ == "__main__":
    (folder := FOLDER / str(FORMAT)).mkdir(exist_ok=True)
    for name, make in MODELS.items():
        if not (path := folder / f"{name}.dfd").exists():
            play(model := make(), name, 0, 60)
            diffident.save(model, path)
            path.with_suffix(".json").write_text(json.dumps(play(model, name, 60, 70)) + "\n")
