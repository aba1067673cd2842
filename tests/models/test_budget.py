import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from diffident import ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, load, save


def saved_size(model, tmp_path):
    save(model, tmp_path / "model.dfd")
    return (tmp_path / "model.dfd").stat().st_size


def test_a_file_keeps_to_its_budget_and_the_model_stays_useful(digits, tmp_path):
    X, y = digits
    model = ConfidentClassifier(max_error=0.05, max_bytes=12_000, cv=2, random_state=0).fit(X[:1400], y[:1400])
    assert saved_size(model, tmp_path) <= 12_000
    assert model.score(X[1400:], y[1400:]) > 0.9
    assert load(tmp_path / "model.dfd").accept(X[1400:]).mean() > 0.5


def test_a_loose_budget_changes_nothing(customers):
    X, y = customers(600)
    free, bounded = (ConfidentClassifier(max_bytes=most, cv=2, random_state=0).fit(X, y) for most in (None, 10**7))
    assert np.array_equal(free.predict_error(X), bounded.predict_error(X))


def test_text_amounts_and_foreign_estimators_keep_to_it(rng, tickets, digits, tmp_path):
    topics = {name: ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(40)] for name in "uvwxyz"}
    X = rng.normal(size=(1500, 6))
    for model, data in [
        (ConfidentClassifier(), tickets(1500, topics=topics)),
        (ConfidentRegressor(), (X, np.sin(2 * X[:, 0]) + X[:, 1] * rng.normal(size=1500) / 5)),
        (ConfidentClassifier(LogisticRegression(C=1e-6)), digits),
    ]:
        model.set_params(max_bytes=16_000, cv=2, random_state=0).fit(*data)
        assert saved_size(model, tmp_path) <= 16_000
        assert model.score(*data) > 0.5


def test_a_limit_that_cannot_be_met_is_refused(digits):
    with pytest.raises(ValueError, match="smallest tried takes"):
        ConfidentClassifier(max_bytes=500, cv=2).fit(digits[0][:200], digits[1][:200])
    with pytest.raises(ValueError, match="max_parameters"):
        DifferentialClassifier(size=64, max_parameters=500).fit(*digits)
    assert DifferentialClassifier(max_parameters=500, random_state=0).fit(*digits).n_parameters_ <= 500
