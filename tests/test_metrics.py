import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from diffident import ConfidentClassifier, metrics


def test_a_worked_example():
    scores, errors = [0.1, 0.4, 0.2, 0.3], [0, 1, 1, 0]
    curve = metrics.risk_coverage_curve(scores, errors)
    np.testing.assert_allclose(curve, [[0.25, 0.5, 0.75, 1], [0, 1 / 2, 1 / 3, 1 / 2], [0.1, 0.2, 0.3, 0.4]])
    assert metrics.aurc(scores, errors) == pytest.approx(1 / 3)
    assert metrics.excess_aurc(scores, errors) == pytest.approx(1 / 8)
    assert metrics.coverage_at_error(scores, errors, 0.4) == 0.75


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=5))
def test_ties_count_as_the_mean_of_all_their_orders(rows):
    orders = [np.transpose(sorted(order, key=lambda row: row[0]))[1] for order in itertools.permutations(rows)]
    expected = np.mean([np.cumsum(errors) / np.arange(1, len(rows) + 1) for errors in orders])
    assert metrics.aurc(*np.transpose(rows)) == pytest.approx(expected)


def test_augrc_agrees_with_its_formula_in_the_roc_area(rng):
    scores = rng.integers(10, size=500)
    errors = rng.random(500) < scores / 20
    rate = errors.mean()
    assert metrics.augrc(scores, errors) == pytest.approx(
        (1 - roc_auc_score(errors, scores)) * rate * (1 - rate) + rate**2 / 2
    )


@pytest.mark.parametrize("scorer", [metrics.aurc_scorer, metrics.augrc_scorer])
def test_scorers_prefer_the_model_that_knows_its_errors(digits, scorer):
    X, y = digits[0][:900, 20:40], digits[1][:900]
    plain, confident = (
        cross_val_score(make_pipeline(StandardScaler(), model), X, y, scoring=scorer, cv=2).mean()
        for model in (LogisticRegression(C=0.01), ConfidentClassifier(LogisticRegression(C=0.01), random_state=0))
    )
    assert plain < confident < 0
