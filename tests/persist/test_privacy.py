"""Secrets are planted in the training rows, and then searched for in files and graphs."""

import json
import zlib

import numpy as np
import onnx
import pandas as pd
import pytest
from conftest import make_tickets
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

import diffident
from diffident import Cascade, ConfidenceModule, ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, stream
from diffident.models.deployment import deployment_of
from diffident.onnx.hashing import keys_of
from diffident.stream.rows import read_row
from diffident.table.copies import row_keys
from diffident.table.source import Table
from diffident.table.vocabulary import digest, is_secret

N_ROWS = 300
SHARED = ["zyxqw.vukjo@wqzmail.xv", "+44 (7946) 095-831", "4929 8861 7352 6047", "7391856204"]  # each in many rows
PARTS = ["zyxq", "vukj", "wqzm", "7946", "8861", "6047", "7391", "6204"]
RARE = [f"qj{''.join(letters)}" for letters in np.random.default_rng(0).choice([*"bcdfgklmnpvwxz"], (75, 6))]


def planted():
    """The label follows the secrets, so that a model would gain by keeping them. A rare word is in four rows."""
    rng, each = np.random.default_rng(0), np.arange(N_ROWS)
    texts, y = make_tickets(N_ROWS)
    y = np.where(each % 4 == 0, "billing", y)
    X = pd.DataFrame(
        {
            "message": [f"{text} {RARE[at % 75]} reach me at {SHARED[at % 4]} ok" for at, text in enumerate(texts)],
            "contact": [SHARED[at % 4] for at in each],
            "name": [RARE[at % 75] for at in each],
            "postcode": rng.choice(["90210", "10115"], N_ROWS),
            "amount": rng.lognormal(size=N_ROWS) + (y == "login"),
        }
    )
    return X, y


class Stored:
    """All the bytes and numbers in a model file or a graph."""

    def __init__(self, path):
        self.content, numbers = path.read_bytes(), []
        if path.suffix == ".onnx":
            arrays = list(self._constants(onnx.load(path).graph))
        else:
            tensors = load_file(path)
            self.content += (tree := zlib.decompress(tensors.pop("tree")))
            json.loads(tree, parse_float=lambda text: numbers.append(float(text)))
            arrays = list(tensors.values())
        self.content += b"".join(array.astype(np.int64).tobytes() for array in arrays if array.dtype.kind in "iu")
        self.numbers = np.concatenate([numbers, *(array.ravel() for array in arrays if array.dtype.kind == "f")])

    def _constants(self, graph):
        yield from map(onnx.numpy_helper.to_array, graph.initializer)
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("t"):
                yield onnx.numpy_helper.to_array(attribute.t)
            yield np.array(attribute.ints, np.int64)
            yield from self._constants(attribute.g)

    def has_hash(self, value):
        return str(value).encode() in self.content or value.to_bytes(8, "little", signed=value < 0) in self.content

    def has(self, text):
        # Four digits would turn up by chance in the digits of other numbers, so these count only as whole terms.
        forms = [f'"{text}"'.encode(), b"\xff%b\xff" % text.encode()] if len(text) <= 4 else [text.encode()]
        hashes = digest(text), int(keys_of([text])[0])
        return any(form in self.content for form in forms) or any(map(self.has_hash, hashes))


def saved(model, tmp_path, **options):
    diffident.save(model, tmp_path / "model.dfd", **options)
    return Stored(tmp_path / "model.dfd")


def exported(model, tmp_path):
    diffident.export_onnx(model, tmp_path / "model.onnx")
    return Stored(tmp_path / "model.onnx")


SETTINGS = {"random_state": 0, "n_jobs": 1}
KINDS = {"name": "category", "contact": "category"}
MODELS = {
    "classifier": lambda X, y: DifferentialClassifier(discriminator="linear", column_kinds=KINDS, **SETTINGS).fit(X, y),
    "wrapper": lambda X, y: ConfidentClassifier(max_error=0.2, **SETTINGS).fit(X, y),
    "regressor": lambda X, y: ConfidentRegressor(**SETTINGS).fit(X.drop(columns="amount"), X.amount),
    "cascade": lambda X, y: Cascade([("own", DifferentialClassifier())], max_error=0.2, **SETTINGS).fit(X, y),
    "open answers": lambda X, y: ConfidenceModule(**SETTINGS).fit(X[["postcode"]], X.message, prediction=X.message),
    "net": lambda X, y: ConfidenceModule(learner="net", **SETTINGS).fit(X, y, prediction=np.roll(y, 1)),
}


@pytest.mark.parametrize("fit", MODELS.values(), ids=MODELS)
def test_no_secret_is_in_a_file_or_a_graph(fit, tmp_path):
    model = fit(*planted())
    for store in [saved] if isinstance(model, Cascade) else [saved, exported]:
        stored = store(model, tmp_path)
        assert not [text for text in SHARED + PARTS + RARE if stored.has(text)]
        assert stored.has("90210")  # a common code is kept, and the search can find it


@pytest.mark.parametrize(
    "text",
    [*SHARED, "555-0142", "(555) 123 4567", "078-05-1120", "4000 0000 0000 0002", "DE89370400440532013000", "é@é.fr"],
)
def test_what_is_secret(text):
    assert is_secret(text)
    assert is_secret(f"see {text}.")


@pytest.mark.parametrize(
    "text",
    [
        "90210",
        "110001",
        "2024",
        "2024-01-31",
        "31/01/2024",
        "2019-2020",
        "50000-74999",
        "1000000+",
        "SW1A 1AA",
        "@home",
    ],
)
def test_what_is_not(text):
    assert not is_secret(text)


@given(st.integers(10**9, 10**16), st.sampled_from(["", " ", "-", "."]), st.integers(2, 4))
def test_a_long_number_is_secret_however_it_is_grouped(number, separator, size):
    digits = f"73{number}"
    assert is_secret(separator.join(digits[at : at + size] for at in range(0, len(digits), size)))


def test_no_stored_number_is_the_value_of_a_row(rng, tmp_path):
    X = pd.DataFrame(rng.lognormal(size=(601, 3)), columns=[*"abc"]).assign(d=rng.choice([0.0, 1234.5678], 601))
    scores = rng.uniform(0.001, 1, 601)
    y = (np.sin(5 * np.log(X.a)) > 0).to_numpy()
    module = ConfidenceModule(**SETTINGS).fit(X, y, prediction=np.ones(601, bool), scores=scores)
    classifier = DifferentialClassifier(discriminator="mlp", size=4, **SETTINGS).fit(X, y)
    trees = next(
        each
        for name, each in zip(module.evidence_, module.error_model_.learner.evidence, strict=True)
        if "trees" in name
    )
    values = np.append(X, scores)
    values = np.concatenate([values, values / 2])[np.tile(values, 2) > 0]
    for model in (module, classifier):
        for stored in (saved(model, tmp_path), exported(model, tmp_path)):
            assert not np.isin(stored.numbers, values).any()

    def among_rows(numbers, model):
        scaler = deployment_of(model).encoders[0].scaler
        scaled = ((X.to_numpy()[:, scaler.columns] - scaler.centers) / scaler.scales).astype(np.float32)
        ordered = np.sort(scaled, axis=0)
        return np.isin(numbers, np.append(ordered[:, :3], (ordered[1:, :3] + ordered[:-1, :3]) / 2)).any()

    assert len(classifier.network_.knots)
    assert not among_rows(classifier.network_.knots, classifier)
    assert not among_rows(trees.fitted.model.thresholds, module)


def test_a_few_dozen_texts_still_teach_and_export(tmp_path):
    texts, y = make_tickets(30)
    model, new = DifferentialClassifier(**SETTINGS).fit(texts, y), make_tickets(200, seed=1)
    assert model.score(*new) > 0.85
    words = {word for text in texts for word in text.casefold().split()}
    rare = [word for word in words if sum(word in text.casefold().split() for text in texts) < 5 and len(word) > 4]
    assert rare
    for stored in (saved(model, tmp_path), exported(model, tmp_path)):  # the export checks its own outputs
        assert not any(map(stored.has, rare))
    assert list(diffident.load(tmp_path / "model.dfd").predict(new[0])) == list(model.predict(new[0]))


def test_a_log_keeps_only_its_common_labels(tmp_path):
    y = np.array(["billing", "login", SHARED[0]] * 40 + RARE[:5] * 4)
    module = ConfidenceModule(**SETTINGS).fit(np.arange(140) % 3, y, prediction=np.roll(y, 3))
    for stored in (saved(module, tmp_path), exported(module, tmp_path)):
        assert [label for label in dict.fromkeys(y) if stored.has(label)] == ["billing", "login"]


def test_counts_keep_rare_inputs_only_in_memory_and_only_until_they_are_certified(tmp_path):
    X, y = pd.DataFrame({"who": ["ann"] * 5 + ["bob"] * 4 + [SHARED[0]] * 11}), np.arange(20) < 9
    module = ConfidenceModule(learner="counts", column_kinds={"who": "category"}).fit(X, y, prediction=y & False)
    asked = X.drop_duplicates()
    keys = row_keys(Table(asked), module.layout_).view(np.int64).tolist()
    for stored in (saved(module, tmp_path), exported(module, tmp_path)):
        assert [stored.has_hash(key) or stored.has_hash(key % 2**64) for key in keys] == [True, False, False]
    assert module.predict(asked).tolist() == [1, 1, 0]
    assert diffident.load(tmp_path / "model.dfd").predict(asked).tolist() == [1, 0.45, 0.45]
    module.certify(pd.DataFrame({"who": [*"xy"] * 100}), [False] * 200, prediction=[False] * 200)
    assert module.predict(asked).tolist() == [1, 0.45, 0.45]


@pytest.mark.parametrize(("n_copies", "is_kept"), [(5, False), (25, True)])
def test_a_few_copies_of_a_text_do_not_make_its_words_common(n_copies, is_kept, tmp_path):
    texts, y = make_tickets(100)
    model = DifferentialClassifier(**SETTINGS).fit(texts + [RARE[0]] * n_copies, [*y, *["login"] * n_copies])
    assert saved(model, tmp_path).has(RARE[0]) == is_kept


# Streams

STREAMS = {
    "nets": stream.ConfidentClassifier,
    "counts": lambda: stream.ConfidentClassifier(module=stream.ConfidenceModule(learner="counts")),
}


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_a_saved_stream_holds_rows_only_if_asked(make, tmp_path):
    (X, y), model = planted(), make()
    rows = X.to_dict("records")
    rows += [{"contact": SHARED[0]}] * 10
    for row, label in zip(rows, [*y, *y[:10]], strict=True):
        model.learn_one(row, label)
    model.predict_one(rows[0], row_id="order-kappa")
    model.predict_one(rows[1])
    cells = [("name", RARE[0]), ("message", RARE[1]), ("contact", SHARED[0]), ("message", "vukjo"), ("message", "8861")]
    ids = [digest(f"{name}\0{text}") | 1 for name, text in cells]
    keys = [read_row(rows[at]).key.hex() for at in ([1] if make is STREAMS["nets"] else [1, 2, -1])]

    def found(stored):
        return [*map(stored.has_hash, ids), *map(stored.has, ["order-kappa", *keys])]

    assert not any(found(stored := saved(model, tmp_path)))
    assert stored.has_hash(digest("message\0refund") | 1)
    assert diffident.load(tmp_path / "model.dfd").module.n_waiting == 0
    assert all(found(saved(model, tmp_path, keep_rows=True)))  # and saving took nothing from the model itself


def test_a_saved_stream_has_no_recent_row_and_no_class_of_one_row(rng, tmp_path):
    model = stream.ConfidentClassifier()
    for values in rng.normal(size=(200, 2)).tolist():
        model.learn_one(values, values[0] > 0)
    model.learn_one([0.777, -1.313], "odd")
    row = model.model._state.gaussians.centers[2, 0, :2]
    assert np.sum(np.isin(saved(model, tmp_path, keep_rows=True).numbers, row)) >= 4  # its mean, and the memory
    assert not np.isin(saved(model, tmp_path).numbers, row).any()
    assert diffident.load(tmp_path / "model.dfd").model.classes == model.model.classes


def test_a_saved_stream_module_forgets_rare_labels(tmp_path):
    module = stream.ConfidenceModule()
    for label in ["common", SHARED[0]] * 10 + RARE[:3] * 4:
        module.learn_one({}, label, label)
    stored = saved(module, tmp_path)
    assert [text for text in ["common", SHARED[0], *RARE[:3]] if stored.has(text)] == ["common"]


def test_a_stream_that_is_saved_and_loaded_often_learns_as_well(tmp_path):
    steady, resumed = stream.ConfidentClassifier(), stream.ConfidentClassifier()
    misses = np.zeros((2, N_ROWS))
    for at, (row, label) in enumerate(zip(*make_tickets(N_ROWS), strict=True)):
        for which, model in enumerate((steady, resumed)):
            misses[which, at] = model.predict_one(row) != label
            model.learn_one(row, label)
        if at % 50 == 2:
            diffident.save(resumed, tmp_path / "model.dfd")
            resumed = diffident.load(tmp_path / "model.dfd")
    assert misses[1, 100:].mean() < misses[0, 100:].mean() + 0.02 < 0.1


def test_only_streams_can_keep_rows(rng, tmp_path):
    X = rng.normal(size=(50, 2))
    with pytest.raises(ValueError, match="keep_rows is for stream"):
        saved(ConfidentClassifier(LogisticRegression()).fit(X, X[:, 0] > 0), tmp_path, keep_rows=True)
