import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from diffident import find_slices


def make_table(n_rows, rng):
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "income": np.where(rng.random(n_rows) < 0.15, np.nan, rng.lognormal(10, 0.5, n_rows)),
            "city": rng.choice(list("ABCDEFGH"), n_rows),
            "joined": np.datetime64("2025-01-01") + rng.integers(0, 365, n_rows),
            "note": [" ".join(rng.choice([f"word{number}" for number in range(30)], 6)) for _ in range(n_rows)],
            "user_id": np.arange(n_rows),
        }
    )


@pytest.fixture(scope="module")
def table():
    return make_table(3000, np.random.default_rng(1))


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        (lambda X: (X.age > 50) & (X.city == "C"), ["age > ", "city is 'C'"]),
        (lambda X: X.income.isna() & (X.age <= 45), ["income is missing", "age <= "]),
        (lambda X: X.note.str.contains(r"\bword7\b") & (X.income > 20_000), ["note contains 'word7'", "income > "]),
        (lambda X: X.city.isin(["B", "F"]) & (X.joined > "2025-08-01"), ["city is 'B' or 'F'", "joined > 2025-0"]),
        (lambda X: X.age.between(40, 48), [" < age <= "]),
    ],
)
def test_a_planted_slice_is_found_once_and_reads_well(table, rng, planted, words):
    inside = planted(table).to_numpy()
    errors = rng.random(3000) < np.where(inside, 0.4, 0.08)
    (found,) = find_slices(table, errors)
    mask = found.mask(table)
    assert np.sum(mask & inside) / np.sum(mask | inside) > 0.7
    assert all(word in found.rule for word in words)
    assert (found.n_rows, found.error) == (mask.sum(), pytest.approx(errors[mask].mean()))
    assert found.confirmed_error == pytest.approx(0.4, abs=0.12)
    columns = [name for name in reversed(list(table)) if name in found.rule]
    assert found.mask(pl.from_pandas(table[columns])).tolist() == mask.tolist()


def test_two_slices_come_worst_first(table, rng):
    errors = rng.random(3000) < np.select([table.city == "A", table.age > 65], [0.7, 0.35], 0.05)
    first, second = find_slices(table, errors)
    assert (first.rule, second.rule[:7]) == ("city is 'A'", "age > 6")
    assert len(find_slices(table, errors, max_slices=1)) == 1


@pytest.mark.parametrize("kind", ["failures", "heavy tails", "copies", "groups"])
def test_noise_has_no_slices(rng, kind):
    n_found = 0
    for _ in range(40):
        X, errors, groups = rng.normal(size=(600, 5)), rng.random(600) < 0.1, None
        if kind == "heavy tails":
            errors = rng.lognormal(0, 2, 600)
        elif kind in ("copies", "groups"):
            units = rng.integers(100, size=600)
            X, errors, groups = X[units] + (kind == "groups") * X / 100, errors[units], units
        n_found += bool(find_slices(X, errors, groups=groups if kind == "groups" else None))
    assert n_found <= 2


def test_sizes_of_error_gaps_in_them_and_sparse_rows(rng):
    X = sparse.random_array((2000, 40), density=0.2, rng=rng, format="csr")
    inside = X[:, [7]].toarray()[:, 0] > 0.3
    errors = np.where(rng.random(2000) < 0.2, np.nan, rng.exponential(1 + 4 * inside))
    found = find_slices(X, errors)[0]
    assert found.rule.startswith("x7 > 0.")
    assert found.error == pytest.approx(np.nanmean(errors[found.mask(X)]))


def test_missing_errors_of_a_nullable_type_are_left_out(table):
    errors = (table.city == "A").astype("boolean").mask(table.index % 5 == 0)
    (found,) = find_slices(table, errors)
    assert (found.rule, found.n_rows) == ("city is 'A'", errors.sum())


def test_too_little_to_go_on_and_bad_input(table):
    assert find_slices(table[:10], [1, 0] * 5) == find_slices(table, np.zeros(3000)) == []
    assert find_slices(np.ones((100, 2)), np.arange(100) % 2) == []
    with pytest.raises(ValueError, match="3000 rows and errors has 2"):
        find_slices(table, [0, 1])
    with pytest.raises(ValueError, match="not negative"):
        find_slices(table, -np.ones(3000))
