import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import diffident
from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor


def make_rows(n_rows, rng, tilt=0.0):
    """Labels grow noisy as `hard` rises."""
    X = pd.DataFrame({name: rng.normal(size=n_rows) for name in ("a", "b")})
    X["hard"], X["plan"] = rng.normal(tilt, size=n_rows), rng.choice(["basic", "plus", "pro"], n_rows)
    return X, (X.a + X.b > 0).to_numpy() ^ (rng.random(n_rows) < 0.4 * expit(2 * X.hard - 3))


def answers(X):
    return (X.a + X.b > 0).to_numpy()


@pytest.fixture(scope="module")
def module():
    rng = np.random.default_rng(0)
    (X, y), (X_new, y_new) = make_rows(5000, rng), make_rows(3000, rng)
    module = ConfidenceModule(random_state=0).fit(X, y, prediction=answers(X))
    module.certify(X_new, y_new, 0.03, prediction=answers(X_new))
    return module


def estimate(module, X, y=None, **options):
    return module.estimate_mean_error(X, y, prediction=answers(X), **options)


@pytest.mark.parametrize("tilt", [0.0, 1.0])
def test_the_band_holds_the_truth_and_shift_is_named_only_when_there_is_one(module, rng, tilt):
    n_held = n_accepted_held = n_shifted = 0
    for _ in range(30):
        X, y = make_rows(1000, rng, tilt)
        found, errors = estimate(module, X), answers(X) != y
        among_accepted = errors[module.accept(X, prediction=answers(X))].mean()
        n_held += found.low <= errors.mean() <= found.high
        n_accepted_held += found.accepted.low <= among_accepted <= found.accepted.high
        n_shifted += found.shift
        assert found.shifted_columns[:1] == (["hard"] if tilt else [])
        assert found.high - found.low < (0.15 if tilt else 0.05)
    assert min(n_held, n_accepted_held) >= 27
    assert n_shifted == (30 if tilt else 0)
    assert found.value == pytest.approx(0.15 if tilt else 0.052, abs=0.025)


def test_the_band_keeps_the_modules_own_uncertainty_however_many_rows_there_are(rng):
    widths = []
    for n_rows in (200, 5000):
        X, y = make_rows(n_rows, rng)
        fitted = ConfidenceModule(learner="net", random_state=0).fit(X, y, prediction=answers(X))
        found = estimate(fitted, make_rows(50_000, rng)[0])
        widths.append(found.high - found.low)
    assert widths[0] > 2 * widths[1] > 0.02


def test_labels_tighten_the_estimate_and_overrule_it_when_the_answers_have_changed(module, rng):
    X, y = make_rows(4000, rng, 1.0)
    is_known = np.arange(4000) < 500
    without, with_some = estimate(module, X), estimate(module, X, np.where(is_known, y, None))
    assert with_some.n_labelled == 500
    assert with_some.high - with_some.low < 0.6 * (without.high - without.low)

    y ^= rng.random(4000) < 0.3
    truth, changed = np.mean(answers(X) != y), estimate(module, X, np.where(is_known, y, np.nan))
    assert without.high < changed.low < truth < changed.high
    known = estimate(module, X, y)
    assert known.low == known.value == known.high == pytest.approx(truth)


def test_labels_on_familiar_rows_do_not_vouch_for_shifted_ones(module, rng):
    (X, y), (later, _) = make_rows(5000, rng), make_rows(5000, rng, 1.5)
    both = estimate(module, pd.concat([X, later]), np.append(y.astype(object), [None] * 5000))
    assert both.high - both.low > 0.03


def test_copies_widen_the_band(module, rng):
    X = make_rows(3000, rng)[0]
    fresh, copied = estimate(module, X), estimate(module, pd.concat([X[:150]] * 20))
    assert copied.high - copied.low > 2 * (fresh.high - fresh.low)
    assert not copied.shift


@pytest.mark.parametrize(
    ("change", "column"),
    [
        (lambda X: X.assign(plan=np.where(X.a > 1, "gold", X.plan)), "plan"),
        (lambda X: X.assign(hard=X.hard.where(X.a < 1)), "hard"),
        (lambda X: X.assign(hard=X.hard * 100), "hard"),
    ],
    ids=["a new category", "new gaps", "new units"],
)
def test_each_kind_of_change_names_its_column(module, rng, change, column):
    assert estimate(module, change(make_rows(1000, rng)[0])).shifted_columns == [column]


def test_a_small_move_in_many_columns_is_a_shift(rng):
    X, y = rng.normal(size=(4000, 60)), rng.random(4000) < 0.1
    fitted = ConfidenceModule(learner="counts").fit(X, y, prediction=np.zeros(4000))
    same, moved = (fitted.estimate_mean_error(rng.normal(mean, size=(2000, 60))) for mean in (0, 0.06))
    assert (same.shift, moved.shift) == (False, True)


def test_text_and_sparse_rows_shift_too(tickets, rng):
    texts, labels = tickets(900)
    fitted = ConfidenceModule(learner="counts").fit(texts, labels, prediction=labels)
    assert not fitted.estimate_mean_error(tickets(400, seed=1)[0]).shift
    assert fitted.estimate_mean_error(tickets(400, topics={"billing": ["refund", "invoice"]})[0]).shift

    def matrix(density):
        return sparse.random_array((600, 30), density=density, rng=rng, format="csr")

    fitted = ConfidenceModule(learner="counts").fit(matrix(0.1), labels[:600], prediction=labels[:600])
    assert [fitted.estimate_mean_error(matrix(density)).shift for density in (0.1, 0.3)] == [False, True]


DAYS = np.arange(2100) // 25


@pytest.mark.parametrize(
    ("time", "first", "n_periods"),
    [
        (np.datetime64("2026-01-05") + DAYS, "2026-01-05", 12),
        ((np.datetime64("2026-01-05") + DAYS // 4).astype(str), "2026-01-05", 21),
        (np.datetime64("2026-01-05T00:00") + np.arange(2100), "2026-01-05 00:00", 35),
        (np.datetime64("2020-01-01") + np.arange(2100), "2020", 6),
        (DAYS, "0", 42),
        (np.arange(2100) / 1000, "0", 42),
        (17 * 10**17 + DAYS * 10**14, "1.7e+18", 42),
        (DAYS.astype("m8[s]"), "0", 42),
        (np.where(DAYS < 42, "2026-Q1", "2026-Q2"), "2026-Q1", 2),
    ],
    ids=["weeks", "days", "hours", "years", "whole", "fractions", "nanoseconds", "durations", "names"],
)
def test_periods_show_when_the_shift_came(module, rng, time, first, n_periods):
    X = pd.concat([make_rows(1050, rng)[0], make_rows(1050, rng, 2.0)[0]]).assign(when=time)
    periods = estimate(module, X.sample(frac=1, random_state=0), time="when").periods
    early, *_, late = periods.values()
    assert (next(iter(periods)), len(periods)) == (first, n_periods)
    assert sum(each.n_rows for each in periods.values()) == 2100
    assert (early.shift, late.shift) == (False, True)
    assert late.value > 2 * early.value


def test_a_row_with_no_time_counts_only_overall(module, rng):
    found = estimate(module, make_rows(100, rng)[0], time=np.where(np.arange(100) < 90, 1.0, np.nan))
    assert (found.n_rows, [each.n_rows for each in found.periods.values()]) == (100, [90])


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_error_of_a_regressor_in_any_unit(rng, unit):
    def rows(n_rows, tilt):
        X = rng.normal([0, tilt], size=(n_rows, 2))
        return X, unit * (X[:, 0] + rng.normal(size=n_rows) * expit(2 * X[:, 1]))

    model = ConfidentRegressor(LinearRegression(), random_state=0).fit(*rows(2000, 0))
    for tilt in (0, 1):
        X, y = rows(2000, tilt)
        found, truth = model.estimate_mean_error(X), model.measure_errors(X, y).mean()
        assert 0.7 * truth < found.low < truth < found.high < 1.7 * truth
        assert found.shifted_columns == ["x1"] * tilt
    tripled = model.estimate_mean_error(X, np.where(np.arange(2000) < 300, 3 * y, np.nan))
    assert tripled.low < model.measure_errors(X, 3 * y).mean() < tripled.high


@pytest.mark.parametrize("learner", ["auto", "counts", LogisticRegression()], ids=str)
@pytest.mark.parametrize("wrong", [False, True])
def test_a_predictor_that_was_never_wrong_or_never_right_and_a_single_row(rng, learner, wrong):
    X, y = rng.normal(size=(200, 2)), rng.random(200) < 0.5
    fitted = ConfidenceModule(learner=learner).fit(X, y, prediction=y ^ wrong)
    for n_rows in (1, 200):
        found = fitted.estimate_mean_error(rng.normal(size=(n_rows, 2)), prediction=y[:n_rows])
        assert 0 <= found.low <= found.value <= found.high <= 1
        assert abs(found.value - wrong) < 0.05


def test_a_saved_model_estimates_alike_from_a_few_kilobytes_and_no_rare_text(customers, tmp_path):
    X, y = customers(1000)
    X.loc[:3, "plan"] = "secret"
    model = ConfidentClassifier(diffident.DifferentialClassifier(discriminator="linear"), random_state=0).fit(X, y)
    new = customers(500, seed=1)[0].query("age > 40")
    diffident.save(model, tmp_path / "with.dfd")
    assert diffident.load(tmp_path / "with.dfd").estimate_mean_error(new) == model.estimate_mean_error(new)
    assert b"secret" not in (tmp_path / "with.dfd").read_bytes()

    model.module_.baseline_ = None
    diffident.save(model, tmp_path / "without.dfd")
    assert (tmp_path / "with.dfd").stat().st_size - (tmp_path / "without.dfd").stat().st_size < 3000
    bare = model.estimate_mean_error(new)
    assert bare.low < model.predict_error(new).mean() < bare.high
