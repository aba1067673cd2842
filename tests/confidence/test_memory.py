"""The batch module's memory, and curiosity."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from diffident import ConfidenceModule, load, save

EARLY, LATER, LAST = slice(1200), slice(1200, 3500), slice(3500, None)
DELAY = 3


@pytest.fixture(scope="module")
def log():
    """Answers are wrong in rare spells, and whenever the input five rows back was high."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    wrong = (np.roll(X[:, 0], 5) > 1) | (np.convolve(rng.random(6000) < 0.003, np.ones(30))[:6000] > 0)
    said = rng.integers(2, size=6000)
    return X, np.where(wrong, 1.0 - said, said), said, wrong


@pytest.fixture(scope="module")
def module(log):
    X, y, said, _ = log
    return ConfidenceModule(random_state=0).fit_in_order(X[EARLY], y[EARLY], prediction=said[EARLY], label_delay=DELAY)


def test_memory_finds_errors_that_depend_on_the_past_alone(log, module):
    X, y, said, wrong = (each[LAST] for each in log)
    assert roc_auc_score(wrong, module.predict_in_order(X, y, prediction=said)) > 0.93
    assert roc_auc_score(wrong, module.predict(X, prediction=said)) < 0.56


def test_only_labels_that_would_have_arrived_are_used(log, module):
    X, y, said, _ = (each[LAST] for each in log)
    changed = np.where(np.arange(len(y)) >= 500, 1 - y, y)
    before, after = (module.predict_in_order(X, labels, prediction=said) for labels in (y, changed))
    assert np.flatnonzero(before != after)[0] == 500 + DELAY + 1


def test_without_recent_labels_it_is_the_module_that_fit_gives(log, module):
    X, y, said, _ = log
    plain = ConfidenceModule(random_state=0).fit(X[EARLY], y[EARLY], prediction=said[EARLY]).predict(X, prediction=said)
    np.testing.assert_array_equal(module.predict(X, prediction=said), plain)
    np.testing.assert_array_equal(module.predict_in_order(X, None, prediction=said), plain)
    stopping = np.where(np.arange(len(y)) < 1000, y, np.nan)
    np.testing.assert_array_equal(module.predict_in_order(X, stopping, prediction=said)[1010:], plain[1010:])


def test_memory_has_a_certificate_of_its_own_which_the_file_keeps(log, module, tmp_path):
    X, y, said, wrong = log
    module.certify_in_order(X[LATER], y[LATER], max_error=0.1, prediction=said[LATER])
    assert module.certificate_ is None
    save(module, tmp_path / "module.dfd")
    accepted = module.accept_in_order(X[LAST], y[LAST], prediction=said[LAST])
    assert accepted.mean() > 0.5
    assert wrong[LAST][accepted].mean() < 0.6 * wrong[LAST].mean()  # a handful of spells cannot show the promise itself
    loaded = load(tmp_path / "module.dfd")
    np.testing.assert_array_equal(loaded.accept_in_order(X[LAST], y[LAST], prediction=said[LAST]), accepted)
    assert not loaded.accept_in_order(X[LAST], None, prediction=said[LAST]).any()


def test_amounts_whose_noise_comes_in_spells_with_no_inputs_and_labels_missing(rng):
    loud = np.cumsum(rng.random(3000) < 0.01) % 2 == 1
    y = np.where(rng.random(3000) < 0.8, rng.normal(0, np.where(loud, 3, 0.3)), np.nan)
    module = ConfidenceModule(error="absolute", learner="net", random_state=0)
    module.fit_in_order(None, y[:2000], prediction=np.zeros(2000), memory=3)
    assert roc_auc_score(loud[2100:], module.predict_in_order(None, y, prediction=np.zeros(3000))[2100:]) > 0.9
    with pytest.raises(ValueError, match="fit_in_order"):
        module.fit(None, y[:200], prediction=np.zeros(200)).predict_in_order(None, y, prediction=np.zeros(3000))


@pytest.mark.parametrize(
    ("learner", "settings", "message"),
    [
        ("counts", {}, "For memory"),
        ("auto", {"label_delay": -1}, "label_delay"),
        ("auto", {"label_delay": 99}, "more rows"),
    ],
)
def test_mistakes_are_named(log, learner, settings, message):
    X, y, said, _ = (each[:200] for each in log)
    with pytest.raises(ValueError, match=message):
        ConfidenceModule(learner=learner).fit_in_order(X, y, prediction=said, **settings)


def test_only_the_curious_agent_has_learned_its_world_in_a_thousand_steps(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "curiosity.py"
    command = [sys.executable, script, "--runs", "2", "--steps", "1000"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert [line.split("| ")[-1] for line in done.stdout.splitlines()[2:]] == ["2 of 2 |", *3 * ["0 of 2 |"]]
    assert (tmp_path / "curiosity.png").exists()
