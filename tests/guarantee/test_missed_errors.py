import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from diffident.guarantee.missed_errors import Check, chances_of, cheapest_plan


@given(
    st.lists(st.tuples(st.integers(1, 40), st.floats(0.2, 1), st.floats(0.2, 1)), min_size=1, max_size=4),
    st.floats(0.001, 0.2),
    st.floats(0.001, 0.2),
)
def test_the_score_has_a_mean_of_one_over_every_way_that_two_rounds_can_go(errors, first_stake, second_stake):
    sizes, *kept = map(np.array, zip(*errors, strict=True))
    stakes, mean = (first_stake, second_stake), 0.0
    chances = [chances_of(stake, sizes, each) for stake, each in zip(stakes, kept, strict=True)]
    for found_in in map(np.array, itertools.product(range(3), repeat=len(sizes))):  # 2 is never
        check, probability = Check(0.0), 1.0
        for at in range(2):
            is_found = found_in == at
            probability *= chances[at][is_found].prod() * (1 - chances[at][found_in > at]).prod()
            check = check.after(stakes[at], sizes[is_found], chances[at][is_found])
        mean += probability * math.exp(check.stakes * sizes[found_in == 2].sum() - check.debt)
    assert mean == pytest.approx(1)


def test_stopping_at_the_first_pass_breaks_few_promises_though_the_errors_hide_where_few_rows_are_checked(rng):
    """Just over the 100 errors allowed, all among the rows that are thought safest."""
    risks, sizes, n_broken = np.geomspace(1e-4, 0.1, 4000), np.ones(4000), 0
    stake, chances = cheapest_plan(Check.at(0.1), risks, sizes, 100).part(0.25, sizes)
    for _ in range(2000):
        check, missed = Check.at(0.1), np.arange(115)
        while len(missed) > 100 and check.most_missed > 100:
            is_found = rng.random(len(missed)) < chances[missed]
            found, missed = missed[is_found], missed[~is_found]
            check = check.after(stake, sizes[found], chances[found])
        n_broken += len(missed) > 100
    assert 20 < n_broken <= binom.ppf(0.999, 2000, 0.1)


def test_a_plan_costs_and_shows_what_it_says_and_less_where_risks_are_known(rng):
    risks, sizes = np.geomspace(1e-4, 0.2, 20_000), np.ones(20_000)
    plan = cheapest_plan(Check.at(0.05), risks, sizes, 600)
    stake, chances = plan.part(1, sizes)
    found = (rng.random(20_000) < risks * chances for _ in range(100))
    bounds = [Check.at(0.05).after(stake, sizes[at], chances[at]).most_missed for at in found]
    assert chances.sum() == pytest.approx(plan.calls, rel=0.1)
    assert np.mean(bounds) == pytest.approx(600, rel=0.1)
    assert plan.calls < 0.8 * cheapest_plan(Check.at(0.05), np.full(20_000, risks.mean()), sizes, 600).calls
    short = cheapest_plan(Check.at(0.05), risks, sizes, 600, plan.calls / 3)
    assert short.calls == pytest.approx(plan.calls / 3)
    assert 600 < short.most_missed < 2000
