"""What the saved files of each format answered when they were written.

`python tests/golden.py` fits the models of the current format, saves those that its folders lack, and records
the results of all. To rewrite a format that is not yet released, delete its two folders first.
"""

import dataclasses
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import saved_models
import saved_streams
from saved_models import FOLDER, answers_for, asked, classifier
from sklearn.base import BaseEstimator, ClassifierMixin

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    NetRegressor,
    audit,
    load,
    save,
    wrap,
)
from diffident.confidence.stack import ForwardSelector
from diffident.core.packing import FORMAT

EXTENDED = "extended"  # the subfolder of files that need more than `load(path)` and the rows of `asked`
ENCODER = FOLDER / "encoder"
INPUTS = ["age", "income", "plan", "noise"]
AXES = [f"axis {at}" for at in range(12)]
TOPICS = [
    ["refund", "invoice", "charged", "payment"],
    ["password", "locked", "signin", "account"],
    ["parcel", "delivery", "courier", "tracking"],
]
FILLER = ["please", "help", "my", "the", "today", "again", "with", "about", "Café"]


def table(n_rows, seed):
    """Rows like those of `saved_models`, with every target. numpy never changes what a RandomState draws."""
    rng = np.random.RandomState(seed)
    rows = pd.DataFrame(
        {
            "age": rng.randint(18, 80, n_rows),
            "income": np.where(rng.rand(n_rows) < 0.1, np.nan, rng.lognormal(10, 0.5, n_rows).round(2)),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
            "noise": rng.normal(size=n_rows).round(4),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.randint(365, size=n_rows), unit="D"),
            "message": [
                " ".join(rng.permutation([*rng.choice(TOPICS[topic], 2), *rng.choice(FILLER, 4)]))
                for topic in rng.randint(3, size=n_rows)
            ],
        }
    )
    lean = (rows.age - 50) / 10 + 2 * (rows.plan == "pro") - 2 * rows.income.isna() - 0.5
    rows["outcome"] = np.where(rng.logistic(size=n_rows) < 3 * lean, "stay", "leave")
    rows["amount"] = rows.age / 9 + rows.noise * np.sin(rows.index)
    rows["logged"], rows["score"] = answers_for("classes", rows), (abs(rows.age - 55) / 40).round(2)
    rows["note"] = [
        f"{text} code{at} ref{at}" for text, at in zip(rows.message, rng.randint(150, size=n_rows), strict=True)
    ]
    rows["town"] = [f"town {at}" for at in (rng.rand(n_rows) ** 2 * 120).astype(int)]
    rows[AXES] = rng.normal(size=(n_rows, len(AXES))).round(3)
    rows["opens"] = [f"{hour}:30" for hour in rng.randint(24, size=n_rows)]
    rows["position"] = rows[AXES[:3]].to_numpy().tolist()
    rows["tags"] = [text.split()[:2] for text in rows.message]
    rows["sent"] = rows.day.dt.tz_localize("Asia/Tokyo")
    return rows


def expert(X):
    return np.where((X.age - 50) / 10 + 2 * (X.plan == "pro") - 2 * X.income.isna() > 0.5, "stay", "leave")


class AgeRule(ClassifierMixin, BaseEstimator):
    """An estimator from outside, which is the same whatever it is fitted on."""

    def fit(self, X=None, y=None):
        self.classes_ = np.array(["leave", "stay"])
        return self

    def predict_proba(self, X):
        stay = 1 / (1 + np.exp((50 - X.age.to_numpy()) / 8))
        return np.column_stack([1 - stay, stay])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def overshoot(y, prediction):
    return (prediction > y) * 1.0


def module_arguments(name, rows):
    """The truth, and the predictor's answers, for the module of this name."""
    is_stay = (rows.outcome == "stay").to_numpy()
    if name == "labels":
        return np.column_stack([is_stay, rows.noise > 0.5]), answers_for("labels", rows)
    if name == "label_opinion":
        return np.column_stack([is_stay, rows.noise > 0]), np.column_stack([rows.index % 2, rows.index % 3]) == 0
    if name in ("numbers", "function"):
        return (rows.age / 9 + rows.noise).to_numpy(), answers_for("numbers", rows).to_numpy()
    if name == "answer_record":  # errors that follow the answer alone
        answers = np.array([f"class {at * at % 23}" for at in rows.index])
        return np.where(is_stay & (rows.index**2 % 23 % 2 == 0), "other", answers), answers
    if name == "distance":  # errors far from the middle, whichever the direction
        is_far = np.square(rows[AXES]).sum(axis=1) > 1.3 * len(AXES)
        return np.where(is_far, "other", "usual"), np.full(len(rows), "usual")
    if name == "memory":  # errors come in runs
        return np.where((rows.index // 40 % 3 == 0) & is_stay, "other", rows.logged), rows.logged.to_numpy()
    return rows.outcome.to_numpy(), rows.logged.to_numpy()


def fit_module(name, n_rows, columns=INPUTS, **options):
    y, prediction = module_arguments(name, rows := table(n_rows, 0))
    module = ConfidenceModule(random_state=0, **options)
    return module.fit(rows[columns], y, prediction=prediction)


def fit_memory():
    (y, prediction), later = module_arguments("memory", rows := table(900, 0)), table(1500, 3)
    module = ConfidenceModule(learner="net", random_state=0)
    module.fit_in_order(rows[INPUTS], y, prediction=prediction, label_delay=1, memory=2)
    y, prediction = module_arguments("memory", later)
    module.certify_in_order(later[INPUTS], y, 0.06, prediction=prediction)
    return module


def fit(model, n_rows, target="outcome", columns=INPUTS):
    rows = table(n_rows, 0)
    return model.set_params(random_state=0).fit(rows[columns], rows[target])


def wrapper(estimator, kind=ConfidentClassifier, **options):
    return kind(estimator, module=ConfidenceModule(learner="net"), cv=2, **options)


def linear():
    return classifier("linear", "auto")


def fit_cascade():
    stages = [("rule", wrapper(AgeRule())), ("own", wrapper(linear())), ("expert", expert)]
    return fit(Cascade(stages, max_error=0.12, module=ConfidenceModule(learner="net")), 1200)


def write_encoder():
    """A toy one, since the last digits of a real int8 graph depend on the processor."""
    import onnx

    words = ["?", *sorted({word for words in (*TOPICS, FILLER) for word in words})]
    vectors = np.random.RandomState(0).normal(size=(len(words), 6)).astype(np.float32)
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> '
        "toy (int64[n, k] input_ids) => (float[n, k, 6] tokens) { tokens = Gather(vectors, input_ids) }"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(vectors, "vectors"))
    ENCODER.mkdir()
    onnx.save(graph, ENCODER / "model.onnx")
    model = {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(words)}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (ENCODER / "tokenizer.json").write_text(json.dumps(tokenizer) + "\n")


def fit_embedded(estimator, kind, target):
    """With all evidence kept, and with no trace of where this copy of the project lies."""
    with mock.patch.object(ForwardSelector, "_pays", return_value=True):
        model = kind(estimator, text_encoder=ENCODER, cv=2)
        fit(model, 400, target, ["age", "message"])
    model.text_encoder = model.estimator_.text_encoder = ENCODER.name
    for encoder in model.deployment().sentence_encoders:
        encoder.name = ENCODER.name
    model.after_loading()
    return model


def command(*arguments):
    subprocess.run([sys.executable, "-m", "diffident", *map(str, arguments)], check=True, capture_output=True)


def fit_file(columns, *options):
    with tempfile.TemporaryDirectory() as folder:
        data, path = Path(folder, "rows.csv"), Path(folder, "model.dfd")
        table(1600, 0)[[*columns, "outcome"]].to_csv(data, index=False, date_format="%d/%m/%Y")
        command("fit", data, "--target", "outcome", "--max-error", 0.08, "-o", path, *options)
        return load(path)


MODELS = {
    "answer_record": lambda: fit_module("answer_record", 1500, ["noise"]),
    "distance": lambda: fit_module("distance", 200, AXES),
    "label_opinion": lambda: fit_module("label_opinion", 150, per_output=True),
    "function": lambda: fit_module("function", 300, error=overshoot, learner="net"),
    "memory": fit_memory,
    "outside": lambda: fit(wrapper(AgeRule(), max_error=0.2), 1000),
    "by_column": lambda: fit(wrapper(linear(), max_error=0.15, by="plan"), 2000),
    "by_prediction": lambda: fit(wrapper(linear(), max_error=0.15, by="prediction"), 1500),
    "promises": lambda: fit(
        wrapper(linear(), min_precision={"stay": 0.7}, max_missed={"stay": 0.05}, max_handoff=0.2), 2000
    ),
    "bound": lambda: fit(
        wrapper(NetRegressor(discriminator="linear"), ConfidentRegressor, max_error=0.5, bound=2.0), 1500, "amount"
    ),
    "pooled": lambda: fit(wrapper(linear().set_params(max_trees=24), max_error=0.2), 1000),
    "pooled_amounts": lambda: fit(wrapper(NetRegressor(size=1, max_trees=24), ConfidentRegressor), 500, "amount"),
    "migrated_trees": lambda: load(FOLDER / "1" / "certified.dfd"),
    "rare_words": lambda: fit(wrapper(linear()), 120, columns=["age", "note", "town"]),
    "kinds": lambda: fit(wrapper(linear()), 300, columns=["age", "opens", "position", "tags", "sent"]),
    "wrapped": lambda: fit(wrapper(wrap(expert), max_error=0.2), 1000),
    "embedded": lambda: fit_embedded(linear(), ConfidentClassifier, "outcome"),
    "embedded_amounts": lambda: fit_embedded(NetRegressor(discriminator="linear"), ConfidentRegressor, "amount"),
    "cascade": fit_cascade,
    "command": lambda: fit_file([*INPUTS, "day"]),
    "log": lambda: fit_file([*INPUTS, "logged", "score"], "--prediction", "logged", "--score", "score"),
}


def paths(version):
    return sorted((FOLDER / str(version)).rglob("*.dfd"))


def opened(path):
    outside = {"outside": AgeRule().fit(), "cascade": {"rule": AgeRule().fit(), "expert": expert}}
    outside["wrapped"] = expert
    model = load(path, estimator=outside.get(path.stem), text_encoder=ENCODER if "embedded" in path.stem else None)
    return model.set_params(error=overshoot) if path.stem == "function" else model


def audited(model, X, y, said):
    summary = audit(model, X, y, **said)
    found = {name: summary["estimate"][name] for name in ("value", "low", "high", "shifted_columns")}
    return found | {"status": summary["check"] and summary["check"]["status"]}


def results(model, name):
    """Decisions on usual and on odd rows, the certificate, and audits of usual and of mildly shifted rows."""
    usual = table(1000, 1)
    odd = usual[:5].assign(**asked(), note=["code7 ref7", "code8", "", "ref9 refund", "new"])
    few, columns = pd.concat([usual[:15], odd], ignore_index=True), list(model.feature_names_in_)
    is_module = isinstance(model, ConfidenceModule)

    def arguments(rows):
        if not is_module:
            return rows[columns], rows["amount" if isinstance(model, ConfidentRegressor) else "outcome"], {}
        y, prediction = module_arguments(name, rows)
        return rows[columns], y, {"prediction": prediction} | ({"scores": rows.score} if name == "log" else {})

    X, y, said = arguments(few)
    found = {"predict": model.predict(X, **said)}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(X)
    if hasattr(model, "decide"):
        found["decide"] = model.decide(X)._asdict()
    if certificate := getattr(model, "certificate_", None):
        found["certificate"] = dataclasses.asdict(certificate) | {"reason": certificate.reason is not None}
        found["accept"] = model.accept(X, **said)
    if isinstance(model, ConfidentRegressor) or name == "numbers":
        found["intervals"] = [model.predict_interval(X, coverage, **said) for coverage in (0.5, 0.9)]
    if isinstance(model, Cascade) or not hasattr(model, "estimate_mean_error"):
        return plain(found)

    module = model if is_module else model.module_
    found |= {field: getattr(module, field, None) for field in ("evidence_", "target_", "log_columns_")}
    if module.set_model_:
        found["sets"] = [model.predict_set(X, 0.97, by=by, **said) for by in (None, "class")]
    X, y, said = arguments(usual)
    if name == "memory":
        found["predict_in_order"] = model.predict_in_order(X, y, **said)[::20]
        found["accept_in_order"] = model.accept_in_order(X, y, **said)[::20]
    for label, rows in {"usual": usual, "shifted": usual[(usual.age > 45) | (usual.index % 3 == 0)]}.items():
        X, y, said = arguments(rows)
        found[f"audit of {label} rows"] = audited(model, X, None, said)
        found[f"audit of {label} rows with labels"] = audited(model, X, y, said)
    return plain(found)


def plain(value):
    """As JSON holds it, to six digits."""
    text = json.dumps(value, default=lambda array: array.tolist())
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))


def write():
    if not ENCODER.exists():
        write_encoder()
    saved_models.write()
    saved_streams.write()
    (folder := FOLDER / str(FORMAT) / EXTENDED).mkdir(exist_ok=True)
    for name, make in MODELS.items():
        if not (path := folder / f"{name}.dfd").exists():
            save(make(), path)
    (folder := FOLDER / str(FORMAT) / "results").mkdir(exist_ok=True)
    for path in paths(FORMAT):
        if not (record := folder / f"{path.stem}.json").exists():
            record.write_text(json.dumps(results(opened(path), path.stem)) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write()
