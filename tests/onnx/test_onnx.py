import json
import sys
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import make_customers, make_tickets
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_models import FOLDER, answers_for, asked
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    DifferentialClassifier,
    NetRegressor,
    export_onnx,
    load,
)
from diffident.cli import main
from diffident.confidence.stack import ForwardSelector
from diffident.onnx import deciding
from diffident.table.vocabulary import Vocabulary, digest


class Exported:
    """An exported file, used as a program without diffident would."""

    def __init__(self, model, folder, **options):
        export_onnx(model, path := folder / "model.onnx", **options)
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 4  # the export's own check runs on one
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(path, settings)

    def __call__(self, X, /, **others):
        X = pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray) else X
        feed = {}
        for given_input in self.session.get_inputs():
            cells = np.asarray(others[given_input.name] if given_input.name in others else X[given_input.name])
            if given_input.type == "tensor(string)":
                cells = np.where(pd.isna(cells), "", cells.astype(str if cells.dtype != object else object))
            dtype = object if given_input.type == "tensor(string)" else float
            feed[given_input.name] = cells.astype(dtype).reshape(len(cells), given_input.shape[1])
        return dict(zip([each.name for each in self.session.get_outputs()], self.session.run(None, feed), strict=True))


def assert_same(found, **due):
    for name, values in due.items():
        assert found[name].shape == values.shape
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=5e-5, atol=1e-5 * (name == "prediction"))
        else:
            np.testing.assert_array_equal(found[name], values)


def small(discriminator="mlp", size=4, **options):
    return DifferentialClassifier(discriminator=discriminator, size=size, random_state=0, **options)


@pytest.fixture
def all_evidence(monkeypatch):
    monkeypatch.setattr(ForwardSelector, "_pays", lambda *_: True)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.dfd")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_saved_kind_gives_the_same_outputs(path, tmp_path):
    model, X = load(path), asked()
    graph = Exported(model, tmp_path)
    if isinstance(model, ConfidenceModule):
        answers = answers_for(
            "labels" if model.per_output else "numbers" if model.error == "absolute" else "classes", X
        )
        assert_same(graph(X, prediction=answers), expected_error=model.predict(X, prediction=answers))
    elif hasattr(model, "decide"):
        assert_same(graph(X), **model.decide(X)._asdict())
    else:
        assert_same(graph(X), prediction=model.predict(X))


def test_a_classifier_with_every_kind_of_evidence_decides_alike_in_any_batch(all_evidence, tmp_path):
    X, y = make_customers(900)
    model = ConfidentClassifier(small(), max_error=0.1, cv=2, random_state=0).fit(X, y)
    assert {"score", "margin", "distance", "answer", "net", "trees", "prototypes", "error trees"} <= set(
        model.module_.evidence_
    )
    graph, new = Exported(model, tmp_path), make_customers(3000, seed=1)[0]
    whole = graph(new)
    assert_same(whole, **model.decide(new)._asdict())
    assert 0.3 < whole["accept"].mean() < 1
    one_by_one = [graph(new[row : row + 1])["expected_error"][0] for row in range(50)]
    np.testing.assert_allclose(one_by_one, whole["expected_error"][:50], rtol=1e-9)
    assert all(len(values) == 0 for values in graph(new[:0]).values())

    inputs = [(each.name, each.type, each.shape) for each in graph.session.get_inputs()]
    assert inputs == [(name, "tensor(string)" if name == "plan" else "tensor(double)", ["n", 1]) for name in X]
    certificate = json.loads(graph.session.get_modelmeta().custom_metadata_map["certificate"])
    assert certificate["threshold"] == model.certificate_.threshold
    assert (certificate["max_error"], certificate["confidence_level"]) == (0.1, 0.95)


@pytest.mark.parametrize(
    ("discriminator", "size"), [("linear", 1), ("logistic", 1), ("polynomial", (3, 0, 1)), ("rbf", 2), ("mlp", 6)]
)
def test_every_discriminator_on_an_array_with_its_own_classes(rng, discriminator, size, tmp_path):
    X = np.column_stack([rng.normal(size=(400, 3)), rng.integers(2, size=400)])
    y = np.array([10, 20, 70], np.int8)[(X[:, 0] > 0) * 1 + (X[:, 1] * X[:, 2] > 0.3)]
    model = small(discriminator, size, class_weight={10: 3, 20: 1, 70: 1}).fit(X, y)
    assert_same(Exported(model, tmp_path)(X), prediction=model.predict(X))


@pytest.mark.parametrize(
    "options",
    [{"tolerance": 1.0, "max_error": 0.3}, {"module": ConfidenceModule(error="squared", per_output=True)}],
    ids=["tolerance", "per output"],
)
def test_a_regressor_of_several_outputs(rng, all_evidence, options, tmp_path):
    X = rng.normal(size=(500, 3))
    y = np.column_stack([X[:, 0] * X[:, 1], X[:, 2]]) + 0.3 * rng.normal(size=(500, 2)) * X[:, :1]
    model = ConfidentRegressor(NetRegressor(discriminator="polynomial", size=2), cv=2, random_state=0, **options)
    decided = model.fit(X, y).decide(X)._asdict()
    assert "residuals" in model.module_.evidence_
    assert_same(Exported(model, tmp_path)(X), **{name: v for name, v in decided.items() if v is not None})


def logged(kind, rng, n_rows=300):
    X = rng.normal(size=(n_rows, 2))
    noisy = X + rng.normal(size=X.shape) / 2
    classes, words = np.array(["a", "b", "c"]), np.array([f"word {number} of many" for number in range(n_rows)])
    three = [(each > 0).sum(axis=1) for each in (X, noisy)]
    chances = 1 / (1 + np.exp(-3 * noisy))
    return X, *{
        "margins": (classes[three[0]], classes[three[1]], rng.normal(size=(n_rows, 3)) + 2 * np.eye(3)[three[1]]),
        "one chance": (1 * (X[:, 0] > 0), 1 * (noisy[:, 0] > 0), chances[:, 0]),
        "labels": (X > 0, noisy > 0, chances),
        "amounts": (X[:, 0], noisy[:, 0], -np.abs(noisy - X)),
        "texts": (words, np.where(noisy[:, 0] > 0.5, "no idea at all", words), noisy[:, 1]),
        "many": (np.arange(n_rows) % 70, (np.arange(n_rows) + (noisy[:, 0] > 1)) % 70, None),
    }[kind]


@pytest.mark.parametrize("kind", ["margins", "one chance", "labels", "amounts", "texts", "many"])
def test_a_module_alone_takes_answers_and_scores_as_inputs(rng, all_evidence, kind, tmp_path):
    X, y, prediction, scores = logged(kind, rng)
    module = ConfidenceModule(tolerance=0.5 * (kind == "amounts"), random_state=0)
    module.fit(X, y, prediction=prediction, scores=scores)
    if scores is not None:
        scores[:3] = np.reshape([np.nan, np.inf, -np.inf], (3, *[1] * (scores.ndim - 1)))
    found = Exported(module, tmp_path)(X, prediction=prediction, scores=scores)
    assert_same(found, expected_error=module.predict(X, prediction=prediction, scores=scores))


def test_a_module_fitted_without_inputs_asks_for_none(rng, tmp_path):
    _, y, prediction, scores = logged("one chance", rng)
    said = {"prediction": prediction, "scores": scores}
    module = ConfidenceModule().fit(None, y, **said)
    assert_same(Exported(module, tmp_path, **said)({}, **said), expected_error=module.predict(None, **said))


@pytest.mark.parametrize("learner", ["counts", "net"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_learners_that_see_only_the_inputs(rng, learner, is_sparse, tmp_path):
    X = rng.choice([0, 0, -1.5, 0.1, 5e-324, 3e30, np.nan], (20, 3))[rng.integers(20, size=300)]
    if is_sparse:
        X = sparse.csr_array(X)
    else:
        X = pd.DataFrame(X, columns=[*"abc"]).assign(c=rng.choice(["x", "é ", ""], 300), d=pd.Timestamp("1969-07-20"))
    module = ConfidenceModule(learner=learner).fit(X, rng.random(300) < 0.3, prediction=np.zeros(300, bool))
    found = Exported(module, tmp_path)(X, **({"X": X.toarray()} if is_sparse else {}))
    module.forget_rare_inputs()
    assert_same(found, expected_error=module.predict(X))
    assert learner != "counts" or len(set(found["expected_error"])) > 5


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A regressor's output moves with every term and category, and with the buckets of rare words."""
    rng = np.random.default_rng(0)
    rare = ["한국어", "naïve", "straße", "😀", "東京", "x" * 130, "ǆ", "नमस्ते"] + [f"w{n}ö" for n in range(240)]
    texts = [f"{text} {' '.join(rng.choice(rare, 2))}" for text in make_tickets(300)[0]]
    cities = [*rng.choice(["London", "São Paulo", "St. Louis", "N/A", "a", "A"], 200), *rare[:100]]
    X = pd.DataFrame({"message": texts, "city": cities})
    model = NetRegressor(discriminator="linear", column_kinds={"city": "category"}).fit(X, rng.normal(size=300))
    message, city = map(model.encoder_.by_name().get, ["message", "city"])
    assert message.phrases.n_buckets
    city.vocabulary, message.pieces.vocabulary = (  # with some digests, as in a file of format 1
        Vocabulary(known.texts[:-2], np.array([*map(digest, known.texts[-2:])]))
        for known in (city.vocabulary, message.pieces.vocabulary)
    )
    return model, Exported(model, tmp_path_factory.mktemp("reader")), [*rare[:12], *cities[:20], *texts[:5]]


@settings(max_examples=60)
@given(st.data())
def test_strings_are_read_as_python_reads_them(reader, data):
    model, graph, known = reader
    forms = [str, str.upper, str.title, " {}\u00a0".format, "{}.".format]
    forms += [lambda text, form=form: unicodedata.normalize(form, text) for form in ("NFD", "NFKD")]
    respelled = st.builds(lambda text, form: form(text), st.sampled_from(known), st.sampled_from(forms))
    marks = st.characters(categories=["Mn", "Zs", "Cc", "Po", "No"])
    cell = respelled | st.lists(respelled | marks | st.text(max_size=3) | st.just("null"), max_size=5).map("".join)
    X = pd.DataFrame(data.draw(st.lists(st.tuples(cell, cell), min_size=1, max_size=8)), columns=["message", "city"])
    assert_same(graph(X), prediction=model.predict(X))


def test_text_in_batches_of_any_size(reader):
    model, graph, _ = reader
    X = pd.DataFrame({"message": make_tickets(301, seed=1)[0], "city": "London"})
    X.loc[[0, 126, 127, 200, 300], "message"] *= 40
    for n_rows in (1, 128, 129, 301):
        assert_same(graph(X[:n_rows]), prediction=model.predict(X[:n_rows]))
    assert graph(X[:0])["prediction"].shape == (0,)


def test_no_sum_is_left_to_the_operator_whose_threads_race(tmp_path):
    def nodes(graph):
        for node in graph.node:
            yield node
            yield from (inner for attribute in node.attribute for inner in nodes(attribute.g))

    export_onnx(load(FOLDER / "1" / "certified.dfd"), path := tmp_path / "model.onnx")
    adding = {node.op_type for node in nodes(onnx.load(path).graph) if any(each.s == b"add" for each in node.attribute)}
    assert adding == {"ScatterElements"}


def test_dates_are_read_as_python_reads_them_or_refused(rng, tmp_path):
    moments = pd.Series(np.datetime64("1890-01-01", "us") + rng.integers(0, 7e15, 400).astype("timedelta64[us]"))
    model = NetRegressor(discriminator="linear").fit(moments.to_frame("day"), rng.normal(size=400))
    graph = Exported(model, tmp_path)
    spelled = ["2024-02-29", "1900-03-01 23:59", "2000-12-31T08:30:15.5", "0001-01-01", "", "N/A", "NaT"]
    for X in (moments.to_frame("day"), pd.DataFrame({"day": spelled})):
        assert_same(graph(X), prediction=model.predict(X))
    X = pd.DataFrame({"day": ["1969-12-31 12:00:00+02:00", "2024-01-31T08:30Z"]})
    with pytest.warns(UserWarning, match="read by its own clock"):
        assert_same(graph(X), prediction=model.predict(X))
    for unread in ("01/02/2024", "2023-02-29", "soon"):
        with pytest.raises(Exception, match="Column 'day' has a cell that is not a date"):
            graph(pd.DataFrame({"day": ["2024-01-01", unread]}))


@pytest.mark.parametrize("by", ["prediction", "plan", "tier", "region"])
def test_a_promise_for_each_group(rng, by, tmp_path):
    X, y = make_customers(2400)
    X = X.assign(tier=rng.choice([1, 2.5, np.nan], 2400), region=rng.choice(["1", "north"], 2400))
    estimator = small("linear", column_kinds={"region": "ignore"})
    model = ConfidentClassifier(estimator, module=ConfidenceModule(learner="net"), cv=2, random_state=0)
    model.fit(X[:600], y[:600]).certify(X[600:], y[600:], 0.15, by=by)
    X.loc[:9, ["plan", "tier", "region"]] = ["gold", 7, "south"]
    X.loc[10:99, ["plan", "region"]] = [" pro", "1.0"]
    found = Exported(model, tmp_path)(X)
    assert_same(found, **model.decide(X)._asdict())
    assert found["accept"].any()
    assert by == "prediction" or not found["accept"][:10].any()


def test_nothing_is_written_if_a_decision_differs(monkeypatch, tmp_path):
    right = deciding.Decider._thresholds
    monkeypatch.setattr(deciding.Decider, "_thresholds", lambda *given: right(*given) * 0.9)
    with pytest.raises(ValueError, match=r"Nothing was written.* accept differs in \d+ of 2,000 made-up rows"):
        export_onnx(load(FOLDER / "1" / "certified.dfd"), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused_by_name(rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["accept", "b"])
    y, path = X.b + rng.normal(size=200) > 0, tmp_path / "model.onnx"
    own = ConfidentClassifier(small("linear"), max_error=0.4, cv=2).fit(X, y)
    refused = {
        "wraps a LogisticRegression": ConfidentClassifier(LogisticRegression(), cv=2).fit(X, y),
        "holds a LogisticRegression": ConfidenceModule(learner=LogisticRegression()).fit(X, y, prediction=X.b > 0),
        "A Cascade cannot": Cascade([("own", own)]),
        "column 'accept', which is also the name of an output": own,
    }
    for reason, model in refused.items():
        with pytest.raises(ValueError, match=reason):
            export_onnx(model, path)
    with pytest.raises(NotFittedError):
        export_onnx(ConfidentClassifier(), path)
    assert not path.exists()
    assert export_onnx(own, path, X=X, prefix="new_")["outputs"] == [
        "new_prediction",
        "new_expected_error",
        "new_accept",
    ]
    own.estimator_.network_.weights.bias[0, 0] += 1
    with pytest.raises(ValueError, match="changed since it was certified"):
        export_onnx(own, path, prefix="new_")


def test_the_command_exports_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_customers(1500)
    log = X.assign(truth=y, prediction=np.where(X.age > 50, "stay", "leave"), sure=(X.age - 50).abs())
    log.to_csv("log.csv", index=False)

    def run(command, status=0):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == status, result.output
        return result

    run("fit log.csv --target truth --prediction prediction --score sure --max-error 15% -o log.dfd -q")
    run("predict log.dfd log.csv -o answers.csv -q")
    summary = json.loads(run("export log.dfd -o model.onnx --check log.csv --json").stdout)
    assert (summary["n_given_rows"], summary["outputs"]) == (1500, ["prediction", "expected_error", "accept"])
    answers = pd.read_csv("answers.csv")
    found = Exported(load("log.dfd"), tmp_path)(log)
    assert_same(found, expected_error=answers.expected_error.to_numpy(), accept=answers.accept.to_numpy())
    assert "never replaced" in run("export log.dfd -o log.dfd", 2).stderr

    monkeypatch.delitem(sys.modules, "diffident.onnx.export")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnx onnxruntime" in run("export log.dfd -o model.onnx", 2).stderr
