import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor


def make_pool(n_rows, rng):
    """Four classes by quadrant, and a third of the rows far off with random labels."""
    X = rng.normal(size=(n_rows, 4))
    y, noisy = 2 * (X[:, 0] > 0) + (X[:, 1] > 0), rng.random(n_rows) < 1 / 3
    X[noisy, :2] /= 4
    X[noisy, 2] += 8
    return X, np.where(noisy, rng.integers(4, size=n_rows), y), noisy


@pytest.fixture(scope="module")
def model():
    X, y, _ = make_pool(400, np.random.default_rng(1))
    return ConfidentClassifier(LogisticRegression(), random_state=0).fit(X, y)


def test_it_picks_close_calls_and_not_noise(model, rng):
    X, _, noisy = make_pool(3000, rng)
    chosen, best = model.choose_to_label(X), np.sort(model.predict_proba(X), axis=1)
    margins = best[:, -1] - best[:, -2]
    assert len(set(chosen)) == 100
    assert noisy[chosen].mean() < 0.1 < 0.5 < noisy[np.argsort(margins)[:100]].mean()
    assert np.median(margins[chosen]) < np.quantile(margins[~noisy], 0.2)


def test_it_spreads_out_over_near_copies(model, rng):
    X = make_pool(300, rng)[0]
    X = np.repeat(X, 3, axis=0) + rng.normal(size=(900, 4)) * 1e-3
    assert len(set(model.choose_to_label(X, 30) // 3)) >= 27
    assert len(set(model.choose_to_label(np.repeat(X[::3], 50, axis=0), 30) // 50)) == 30


def test_among_many_rows_it_finds_the_few_close_calls_that_are_not_noise(model, rng):
    X, _, noisy = make_pool(60_000, rng)
    chosen, best = model.choose_to_label(X, 20), np.sort(model.predict_proba(X), axis=1)
    margins = best[:, -1] - best[:, -2]
    assert not noisy[chosen].any()
    assert margins[chosen].max() < np.quantile(margins[~noisy], 0.05)


def test_more_rows_than_there_are_and_bad_arguments(model, rng):
    X = make_pool(20, rng)[0]
    assert sorted(model.choose_to_label(np.vstack([X, X]), 50)) == list(range(40))
    with pytest.raises(ValueError, match="not a number of rows"):
        model.choose_to_label(X, 0)
    with pytest.raises(ValueError, match="'improve', 'certify'"):
        model.choose_to_label(X, purpose="both")


def test_a_sample_to_certify_is_random_and_large_enough(model, rng):
    X, y, noisy = make_pool(20_000, rng)
    chosen = model.choose_to_label(X, purpose="certify", max_error=0.1)
    assert len(set(chosen)) == model.rows_needed(0.1)
    assert model.certify(X[chosen], y[chosen], 0.1).coverage > 0.3
    assert noisy[model.choose_to_label(X, 3000, "certify")].mean() == pytest.approx(1 / 3, abs=0.03)
    with pytest.warns(UserWarning, match="there are only 20"):
        assert len(model.choose_to_label(X[:20], purpose="certify", max_error=0.1)) == 20


def test_a_regressor_avoids_the_region_that_is_only_noisy(rng):
    X = rng.uniform(size=(3600, 3))
    y = X[:, 1] + rng.normal(size=3600) * np.where(X[:, 0] > 2 / 3, 1, 0.05)
    fitted = ConfidentRegressor(LinearRegression(), random_state=0).fit(X[:600], y[:600])
    assert np.mean(X[600:][fitted.choose_to_label(X[600:]), 0] > 2 / 3) < 0.15


def test_a_log_of_texts_with_no_scores(tickets, rng):
    texts, labels = tickets(900)
    said = np.where((labels == "login") & (rng.random(900) < 0.3), "billing", labels)
    module = ConfidenceModule(random_state=0).fit(texts[:600], labels[:600], prediction=said[:600])
    chosen = module.choose_to_label(texts[600:], 10, prediction=said[600:])
    assert len(set(chosen)) == 10
    assert np.mean((said != labels)[600:][chosen]) > 0.5


def test_a_log_with_no_inputs_goes_by_its_scores(rng):
    scores, y = rng.random(1000), rng.random(1000) < 0.5
    said = y ^ (rng.random(1000) > 0.5 + scores / 2)
    module = ConfidenceModule(random_state=0).fit(None, y, prediction=said, scores=scores)
    assert scores[module.choose_to_label(None, 20, prediction=said, scores=scores)].max() < 0.3
