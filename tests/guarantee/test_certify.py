"""The promise, simulated on sources whose true risk is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from diffident import certify
from diffident.guarantee.candidates import Sample
from diffident.guarantee.certificate import ErrorTest, certify_sample
from diffident.guarantee.dependence import rows_per_independent_row
from diffident.guarantee.sequence import RiskCoverageCurve

GRID = (np.arange(20_000) + 0.5) / 20_000
N_RUNS = 400
MOST_BROKEN = binom.ppf(0.999, N_RUNS, 0.05)

# From a uniform draw: the score, the chance of an error, and the median share that 5% must accept.
SOURCES = {
    "smooth": (lambda u: u, lambda u: 0.4 * u**3, 0.6),
    "tied": (lambda u: np.floor(u * 5), lambda u: np.array([0.01, 0.02, 0.125, 0.2, 0.5])[(u * 5).astype(int)], 0.39),
    "flat": (lambda u: u, lambda u: np.full_like(u, 0.0505), 0),
    "one score": (np.zeros_like, lambda u: 0.101 * u, 0),
    "confidently wrong": (lambda u: u, lambda u: np.where(u < 0.02, 0.4, 0.3 * u**6), 0.3),
    "backwards": (lambda u: -u, lambda u: 0.0505 + 0.2 * u, 0),
}


def outcome(certificate, score, chance):
    accepted = score(GRID) <= certificate.threshold
    return accepted.mean(), accepted.any() and chance(GRID)[accepted].mean() > certificate.max_error


@pytest.mark.parametrize("plan", ["none", "good", "misleading"])
@pytest.mark.parametrize(("score", "chance", "least_share"), SOURCES.values(), ids=SOURCES)
def test_promises_hold(rng, score, chance, least_share, plan):
    known = {"none": None, "good": chance(GRID), "misleading": 0.1 * GRID}[plan]
    planned = None if known is None else RiskCoverageCurve.of(known, known)
    outcomes = []
    for draws in rng.random((N_RUNS, 2000)):
        errors = (rng.random(2000) < chance(draws)).astype(float)
        reference = None if planned is None else score(rng.random(2000))
        certificate = certify_sample(
            Sample(score(draws), errors), ErrorTest.checked(0.05, 0.95, None, errors), reference, planned
        )
        outcomes.append(outcome(certificate, score, chance))
    shares, broken = np.transpose(outcomes)
    assert broken.sum() <= MOST_BROKEN
    assert np.median(shares) >= least_share - (0.1 if plan == "misleading" else 0)


def test_two_wrong_labels_among_the_surest_rows_seldom_cost_the_promise(rng):
    """The plan foresees next to no error there, so a start on few rows would look certain."""
    plan, shares = RiskCoverageCurve.of(0.12 * GRID**3, 0.12 * GRID**3), []
    for draws in np.sort(rng.random((100, 600))):
        errors = (rng.random(600) < 0.12 * draws**3).astype(float)
        errors[rng.choice(150, 2, replace=False)] = 1
        promise = ErrorTest.checked(0.03, 0.96, None, errors)
        shares.append(certify_sample(Sample(draws, errors), promise, plan=plan).coverage)
    assert np.median(shares) > 0.4


@pytest.mark.parametrize("sizes", ["equal", "uneven"])
def test_groups_that_fail_together_do_not_count_as_independent(rng, sizes):
    score, chance, _ = SOURCES["smooth"]
    broken, shares = np.zeros(2), []
    for draws in rng.random((N_RUNS, 800)):
        groups = np.repeat(np.arange(800), 8 if sizes == "equal" else rng.geometric(1 / 8, 800))
        errors = (rng.random(800) < chance(draws))[groups]
        certificates = [certify(draws[groups], errors, 0.05, groups=given) for given in (groups, None)]
        broken += [outcome(certificate, score, chance)[1] for certificate in certificates]
        shares.append(certificates[0].coverage)
    assert broken[0] <= MOST_BROKEN < broken[1]
    assert np.median(shares) > 0.4
    assert 8 <= certificates[0].group_cap <= (8 if sizes == "equal" else 30)


@pytest.mark.parametrize(("share", "size"), [(0.05, 50), (0.01, 100)])
def test_large_groups_that_fail_more_often_break_few_promises(rng, share, size):
    """Errors come in proportion to a group's size, and 5.5% of all rows have one."""
    usual = (share * size**2 + 1 - share) / (share * size + 1 - share)
    n_passed = 0
    for _ in range(200):
        sizes = np.where(rng.random(600) < share, size, 1)
        groups, errors = np.repeat(np.arange(600), sizes), rng.random(600) < 0.055 * sizes / usual
        n_passed += certify(rng.random(600)[groups], errors[groups], 0.05, groups=groups).n_accepted > 0
    assert n_passed <= binom.ppf(0.99, 200, 0.05)


def test_tied_scores_take_their_thresholds_from_a_reference(rng):
    scores, errors = np.repeat([1.0, 2.0], 200), np.arange(400) >= 200
    assert certify(scores, errors, 0.04, reference=rng.integers(1, 3, size=1000)).n_accepted == 200


def test_bounded_losses(rng):
    thresholds = [certify(u, 10 * u * rng.random(1500), 1.0, bound=10).threshold for u in rng.random((N_RUNS, 1500))]
    assert np.sum(np.array(thresholds) * 2.5 > 1.0) <= MOST_BROKEN  # the mean loss below t is 2.5 t
    assert np.median(thresholds) > 0.2


@pytest.mark.parametrize(("max_error", "needed"), [(0.05, 59), (0.02, 149), (0.01, 299)])
def test_the_fewest_rows_that_can_carry_a_promise(max_error, needed):
    assert certify(np.arange(needed), np.zeros(needed), max_error).coverage == 1
    for n_rows in (20, needed - 1):
        refused = certify(np.arange(n_rows), np.zeros(n_rows), max_error)
        assert (refused.threshold, refused.n_accepted) == (-np.inf, 0)
        assert f"at least {needed} accepted rows" in refused.reason


def test_a_block_of_ties_stands_or_falls_whole(rng):
    errors = np.arange(2000) >= 1600
    assert certify(np.full(2000, 0.1), errors, 0.03).n_accepted == 0
    rounding_noise = np.sort(rng.uniform(0, 1e-8, 2000))
    assert certify(0.1 + rounding_noise, errors, 0.03).n_accepted == 0


def test_the_surest_of_three_levels_is_accepted_with_room_around_it():
    scores = np.repeat([0.1, 0.2, 0.3], [1200, 500, 300])
    errors = np.concatenate([np.arange(1200) < 24, np.arange(500) < 100, np.arange(300) < 150])
    certificate = certify(scores, errors, 0.05)
    assert (certificate.n_accepted, certificate.n_errors) == (1200, 24)
    assert 0.1 * (1 + 1e-6) < certificate.threshold < 0.2 * (1 - 1e-6)


def test_a_refusal_never_offers_a_level_below_the_one_refused():
    errors = np.repeat([1, 0, 1], [8, 292, 100])  # the surest rows fail the early tests, and the rest the last
    refused = certify(np.arange(400), errors, 0.06)
    assert not refused.coverage
    assert "within reach" not in refused.reason
    assert "fresh random sample" in refused.reason


def test_the_sample_that_a_refusal_asks_for_allows_for_groups():
    def attempt(n_rows):
        return certify(np.zeros(n_rows), np.zeros(n_rows), 0.02, groups=np.arange(n_rows) // 10)

    needed = attempt(500).reason.split(", or ")[1].split()[0]
    assert attempt(int(needed.replace(",", ""))).coverage == 1


def test_a_refusal_says_what_is_within_reach(rng):
    errors = np.arange(600) < 7
    refused = certify(np.zeros(600), errors, 0.015)
    assert "within reach" in refused.reason
    assert certify(np.zeros(600), errors, float(refused.reason.split("About ")[1].split("%")[0]) / 100).coverage == 1


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.booleans()), min_size=1, max_size=200), st.randoms())
def test_counts_match_a_recount_in_any_order(rows, random):
    scores, errors = np.transpose(rows)
    certificate = certify(scores, errors, 0.6, 0.8)
    accepted = certificate.accepts(scores)
    assert (certificate.n_accepted, certificate.n_errors) == (accepted.sum(), errors[accepted].sum())
    random.shuffle(rows)
    assert certify(*np.transpose(rows), 0.6, 0.8) == certificate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 2}, "pass max_error=0.02"),
        ({"max_error": float("nan")}, "not a fraction"),
        ({"confidence_level": 95}, "confidence_level=0.95"),
        ({"errors": [0, 0.5]}, "pass bound="),
        ({"errors": [0, 3], "bound": 2}, "above bound"),
        ({"errors": [0]}, "one value per row"),
        ({"expected_error": [0, np.nan]}, "NaN in row 1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        certify(**{"expected_error": [0, 1], "errors": [0, 1]} | options)


def test_runs_of_errors_are_noticed_but_not_chance_or_sorting(rng):
    assert all(rows_per_independent_row(1.0 * (rng.random(2000) < rate)) == 1 for rate in rng.uniform(0, 0.5, 300))
    classes = np.repeat(range(4), 1000)
    by_class = 1.0 * (rng.random(4000) < np.array([0.01, 0.4, 0.05, 0.2])[classes])
    assert rows_per_independent_row(by_class, classes) == 1 < rows_per_independent_row(by_class)
    assert rows_per_independent_row(np.repeat(1.0 * (rng.random(2000) < 0.1), 10)) == pytest.approx(10, rel=0.3)
