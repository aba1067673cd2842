"""A kind of column that is defined here alone works everywhere."""

import copy
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from commands import run

from diffident import ConfidentClassifier, DifferentialClassifier, export_onnx, load, save
from diffident.core.stored_types import STORED_TYPES, stored
from diffident.onnx.converters import CONVERTERS, ColumnConverter, converts
from diffident.onnx.converters.date import tokens
from diffident.onnx.graph import where
from diffident.table.columns import INPUT_KINDS, ColumnEncoder, column_kind

DURATION = r"(\d+)h(\d+)m"


def minutes_of(table, column):
    codes, texts = table.texts(column)
    matches = [re.fullmatch(DURATION, text) for text in texts]
    return np.array([60 * int(each[1]) + int(each[2]) if each else np.nan for each in matches])[codes]


@dataclass
class DurationEncoder(ColumnEncoder):
    """Cells like 2h15m."""

    longest: float
    kind, cause, n_numbers = "duration", "a value out of range", 1

    @classmethod
    def detect(cls, sample):
        return bool(sample.texts) and all(re.fullmatch(DURATION, text) for text in sample.texts[:100])

    @classmethod
    def fit(cls, table, column, most_terms):
        return cls(float(np.nanmax(minutes_of(table, column))))

    def read(self, table, column):
        return minutes_of(table, column)

    def is_unfamiliar(self, table, column):
        return minutes_of(table, column) > self.longest


class DurationConverter(ColumnConverter):
    description = "Durations like 2h15m."

    def numbers(self, encoder, cells, name):
        is_duration = cells.values[name].matches(DURATION)
        fields = tokens(where(is_duration, cells.values[name], "0h0m"), r"\d+", 2).astype(float)
        return where(is_duration, (fields * [60.0, 1.0]).sum(), np.nan)

    def is_unfamiliar(self, encoder, cells, name):
        return self.numbers(encoder, cells, name) > encoder.longest

    def like_training(self, encoder, numbers, rng):
        return spelled(abs(numbers[:, 0]).astype(int))[:, None]


def spelled(minutes):
    return np.array([f"{each // 60}h{each % 60}m" for each in minutes], object)


def calls(n_rows, seed):
    rng = np.random.default_rng(seed)
    minutes = rng.integers(6000, size=n_rows)
    X = pd.DataFrame({"noise": rng.normal(size=n_rows), "took": spelled(minutes), "plan": rng.choice([*"ab"], n_rows)})
    return X, np.where(minutes + 200 * rng.normal(size=n_rows) > 3000, "long", "short")


@pytest.fixture(scope="module")
def model():
    """The decorators are applied here, so that other tests do not meet the kind."""
    column_kind(stored("DurationEncoder", "longest")(DurationEncoder))
    estimator = DifferentialClassifier(discriminator="linear")
    yield ConfidentClassifier(estimator, max_error=0.1, cv=2, random_state=0).fit(*calls(1500, 0))
    del INPUT_KINDS["duration"], STORED_TYPES["DurationEncoder"]


def test_it_is_detected_and_learned_from(model):
    X, y = calls(500, 1)
    assert model.module_.layout_.kinds == ["number", "duration", "category"]
    assert model.score(X, y) > 0.9
    assert model.predict(X[:1]) == model.predict(X)[0]


def test_the_gate_hands_off_its_unfamiliar_cells(model):
    assert model.accept(calls(2, 1)[0].assign(noise=0.0, took=["99h0m", "100h0m"])).tolist() == [True, False]


def test_it_is_saved_and_loaded(model, tmp_path):
    X = calls(200, 1)[0].replace({"took": {r"^5\dh": "500h"}}, regex=True)
    save(model, path := tmp_path / "model.dfd")
    for found, due in zip(load(path).decide(X), model.decide(X), strict=True):
        np.testing.assert_array_equal(found, due)


def test_it_is_read_from_files(model, tmp_path):
    X, y = calls(600, 1)
    X.assign(y=y).to_csv(data := tmp_path / "calls.csv", index=False)
    run("fit", data, "--target", "y", "--kind", "took=duration", "-o", path := tmp_path / "model.dfd")
    run("predict", path, data, "-o", answers := tmp_path / "answers.csv")
    assert np.mean(pd.read_csv(answers).prediction == y) > 0.9


def test_it_is_exported_once_it_has_a_converter(model, tmp_path):
    """An export compares the graph with the model, on the rows given and on rows that it makes up."""
    X, path = calls(200, 1)[0].replace({"took": {r"^5\dh": "500h"}}, regex=True), tmp_path / "model.onnx"
    with pytest.raises(ValueError, match="kind 'duration', which cannot be exported"):
        export_onnx(model, path)
    converts(DurationEncoder)(DurationConverter)
    try:
        export_onnx(model, path, X=X)
    finally:
        del CONVERTERS["duration"]
    assert path.exists()


def test_a_change_to_its_encoder_voids_the_certificate(model):
    changed, X = copy.deepcopy(model), calls(1, 1)[0]
    changed.decide(X)
    changed.decide(X)  # by now the estimator is compared with a shallow copy, and no longer hashed
    changed.estimator_.encoder_.by_name()["took"].longest += 1
    assert changed.certificate_ is None
