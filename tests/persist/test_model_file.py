import copy
import errno
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tampering
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from saved_models import FOLDER, KINDS, outputs
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    DifferentialClassifier,
    NetRegressor,
    load,
    save,
)
from diffident.core import packing
from diffident.persist.model_file import unseal


@pytest.mark.parametrize("kind", KINDS)
def test_loading_gives_the_same_outputs(kind, tmp_path):
    model = KINDS[kind]()
    save(model, tmp_path / "model.dfd")
    loaded = load(tmp_path / "model.dfd")
    assert outputs(loaded) == outputs(model)
    assert getattr(loaded, "certificate_", None) == getattr(model, "certificate_", None)
    save(loaded, tmp_path / "again.dfd")
    assert outputs(load(tmp_path / "again.dfd")) == outputs(model)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.dfd")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_released_formats_still_open(path):
    found = outputs(load(path))
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert found[name] == (
            pytest.approx(expected, rel=1e-3, abs=1e-5) if isinstance(expected[0], float) else expected
        )


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        RandomForestClassifier(5),
        HistGradientBoostingClassifier(max_iter=3),
        LGBMClassifier(n_estimators=3, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_foreign_estimator_stays_outside_and_is_checked(rng, estimator, frozen, tmp_path):
    X = rng.normal(size=(1200, 3))
    y = X[:, 0] + 0.3 * rng.normal(size=1200) > 0
    given = FrozenEstimator(estimator.fit(X[:300], y[:300])) if frozen else estimator
    model = ConfidentClassifier(given, max_error=0.1, cv=2, random_state=0).fit(X[300:], y[300:])
    save(model, path := tmp_path / "model.dfd")
    with pytest.raises(ValueError, match=f"wraps a {type(estimator).__name__}"):
        load(path)
    kept = pickle.loads(pickle.dumps(estimator if frozen else model.estimator_))
    np.testing.assert_array_equal(load(path, estimator=kept).accept(X), model.accept(X))
    with pytest.raises(ValueError, match="not the same estimator"):
        load(path, estimator=kept.fit(X[:200], y[:200]))


def test_a_foreign_estimator_is_recognised_in_another_process(rng, tmp_path):
    X, y = rng.normal(size=(100, 3)), rng.choice(["a", "b"], 100).astype(object)
    model = ConfidentClassifier(RandomForestClassifier(3), cv=2).fit(X, y)
    save(model, tmp_path / "model.dfd")
    (tmp_path / "forest").write_bytes(pickle.dumps(model.estimator_))
    program = "import diffident, pickle; diffident.load('model.dfd', estimator=pickle.load(open('forest', 'rb')))"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 0


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_cascade_gets_its_functions_and_foreign_estimators_back(rng, tmp_path, has_labels):
    def expert(rows):
        return rows[:, 0] * rows[:, 1] + rows[:, 2] > 0

    X = rng.normal(size=(1500, 3))
    own = ConfidentClassifier(DifferentialClassifier(discriminator="linear"), cv=2)
    stages = [("own", own), ("forest", ConfidentClassifier(RandomForestClassifier(3), cv=2)), ("expert", expert)]
    cascade = Cascade(stages, max_error=0.1, random_state=0).fit(X, expert(X) if has_labels else None)
    save(cascade, path := tmp_path / "cascade.dfd")
    forest = pickle.loads(pickle.dumps(cascade.stages_[1].predictor.estimator_))
    with pytest.raises(ValueError, match=r"stage 'expert' .* is a function"):
        load(path, estimator={"forest": forest})
    loaded = load(path, estimator={"forest": forest, "expert": expert})
    assert loaded.certificate_ == cascade.certificate_
    np.testing.assert_equal(loaded.decide(X), cascade.decide(X))
    with pytest.raises(ValueError, match="has no stage 'extra'"):
        load(path, estimator={"forest": forest, "expert": expert, "extra": expert})
    with pytest.raises(ValueError, match="not the same estimator"):
        load(path, estimator={"forest": forest.fit(X[:99], expert(X[:99])), "expert": expert})


def test_rare_words_categories_and_answers_are_not_in_the_file(tickets, tmp_path):
    texts, y = tickets(300)
    X = pd.DataFrame({"message": texts, "city": ["Springfield"] * 296 + ["Zzyzx"] * 4})
    X.loc[:3, "message"] += [f" qwxjohn{'!' * n}" for n in range(4)]
    answers = np.where(np.arange(300) < 3, "Vvobscure", y)
    for model in (ConfidentClassifier(cv=2).fit(X, y), ConfidenceModule().fit(X, answers, prediction=answers[::-1])):
        save(model, tmp_path / "model.dfd")
        content = (tmp_path / "model.dfd").read_bytes()
        assert b"Springfield" in content
        content += json.dumps(unseal(tmp_path / "model.dfd")[1]).encode()
        assert not any(secret in content for secret in (b"Zzyzx", b"qwx", b"john", b"Vvobscure"))


def test_an_error_function_is_not_saved_but_can_be_given_back(rng, tmp_path):
    def overshoot(y, prediction):
        return (prediction > y + 1) * 1.0

    X, y, prediction = rng.normal(size=(3, 400, 1))
    module = ConfidenceModule(error=overshoot).fit(X[:200], y[:200], prediction=prediction[:200])
    save(module, tmp_path / "model.dfd")
    loaded = load(tmp_path / "model.dfd")
    np.testing.assert_array_equal(loaded.predict(X, prediction=prediction), module.predict(X, prediction=prediction))
    with pytest.raises(ValueError, match=r"set_params\(error=overshoot\)"):
        loaded.certify(X[200:], y[200:], prediction=prediction[200:])
    assert loaded.set_params(error=overshoot).certify(X[200:], y[200:], 0.5, prediction=prediction[200:]).coverage > 0.5


def test_what_cannot_be_saved_is_refused(rng, tmp_path):
    X, y = rng.normal(size=(50, 2)), rng.integers(2, size=50)
    with pytest.raises(NotFittedError):
        save(DifferentialClassifier(), tmp_path / "model.dfd")
    with pytest.raises(TypeError, match="not LogisticRegression"):
        save(LogisticRegression().fit(X, y), tmp_path / "model.dfd")
    with pytest.raises(ValueError, match="without saving code"):
        save(ConfidenceModule(learner=LogisticRegression()).fit(X, y, prediction=y[::-1]), tmp_path / "model.dfd")
    assert not list(tmp_path.iterdir())


@given(st.floats(0, 1, exclude_max=True), st.sampled_from(["cut", "flip"]), st.integers(1, 255))
def test_a_damaged_file_is_refused(tmp_path_factory, where, harm, bits):
    content = bytearray((FOLDER / "1" / "certified.dfd").read_bytes())
    at = int(where * len(content))
    content[at] ^= bits
    path = tmp_path_factory.mktemp("damaged") / "model.dfd"
    path.write_bytes(content[:at] if harm == "cut" else content)
    with pytest.raises(ValueError, match="cut short or altered"):
        load(path)


def test_a_changed_file_with_a_fitting_checksum_works_or_is_refused_clearly(tmp_path):
    tampering.warm_up()
    assert {tampering.try_one(seed, tmp_path) for seed in range(300)} == {"works", "refused"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda model: setattr(model.network_, "used", model.network_.used + 10**9), "do not fit"),
        (lambda model: setattr(model.network_.polynomial, "n_others", 10**9), "Network do not fit"),
        (lambda model: setattr(model, "classes_", model.classes_[:1]), "DifferentialClassifier do not fit"),
        (lambda model: setattr(model.calibration_, "scale", "wide"), "scale has the wrong type"),
        (lambda model: model.network_.weights.dense.fill(np.nan), "Network do not fit"),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused_when_loaded(tmp_path, change, reason):
    change(model := load(FOLDER / "1" / "polynomial.dfd"))
    save(model, tmp_path / "model.dfd")
    with pytest.raises(ValueError, match=f"is damaged.*{reason}"):
        load(tmp_path / "model.dfd")


def test_a_header_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "model.dfd").open("wb") as file:
        file.write((packing.MAX_HEADER_BYTES + 1).to_bytes(8, "little") + b"{")
        file.truncate(2 * packing.MAX_HEADER_BYTES)
    with pytest.raises(ValueError, match="header of 50,000,001 bytes; the limit is 50,000,000"):
        load(path)


def test_a_small_file_cannot_swell_but_a_wide_model_loads(rng, tmp_path, monkeypatch):
    names = [f"{'a long heading ' * 20}{number}" for number in range(2000)]
    X = pd.DataFrame(rng.normal(size=(20, 2000)), columns=names)
    model = DifferentialClassifier(discriminator="linear").fit(X, np.arange(20) % 2)
    save(model, path := tmp_path / "model.dfd")
    assert list(load(path).feature_names_in_) == names
    monkeypatch.setattr(packing, "MOST_DEFLATED_BYTES", 10**9)
    save(model, path)
    with pytest.raises(ValueError, match="cut short or altered"):
        load(path)


def test_a_shared_encoder_is_stored_once_and_the_size_is_known_beforehand():
    model = load(path := FOLDER / str(packing.FORMAT) / "certified.dfd")
    model.module_.error_model_.encoder = model.estimator_.encoder_
    shared = packing.stored_bytes(model)
    model.module_.error_model_.encoder = copy.deepcopy(model.module_.error_model_.encoder)
    assert packing.stored_bytes(model) > shared + 1000
    assert packing.stored_bytes(load(path)) == pytest.approx(path.stat().st_size, abs=100)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    model = load(FOLDER / "1" / "polynomial.dfd")
    with monkeypatch.context() as patch:
        patch.setattr(packing, "FORMAT", 99)
        save(model, tmp_path / "model.dfd")
    with pytest.raises(ValueError, match="newer version"):
        load(tmp_path / "model.dfd")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    (path := tmp_path / "model.dfd").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        save(load(FOLDER / "1" / "polynomial.dfd"), path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def test_saving_does_not_revive_void_intervals(rng, tmp_path):
    X = rng.normal(size=(80, 2))
    model = ConfidentRegressor(NetRegressor(discriminator="linear"), random_state=0).fit(X, X[:, 0] + X[::-1, 1])
    model.estimator_.fit(X, X[:, 1])
    with pytest.raises(ValueError, match="voids the intervals"):
        save(model, tmp_path / "model.dfd")


def test_the_empty_leaves_of_trees_take_a_bit_each(rng, tmp_path):
    X = rng.normal(size=(1500, 1)) + 0.3 * rng.normal(size=(1500, 4))  # so that most leaves have no row
    y = np.floor(3 * X[:, 0]).astype(int) % 8
    model = DifferentialClassifier(discriminator="linear", max_trees=100, random_state=0).fit(X, y)
    save(model, tmp_path / "model.dfd")
    assert (tmp_path / "model.dfd").stat().st_size < 0.8 * model.n_parameters_
    np.testing.assert_array_equal(load(tmp_path / "model.dfd").predict_proba(X), model.predict_proba(X))
