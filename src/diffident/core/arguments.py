"""Checking the arguments that many estimators take."""

import numpy as np
from sklearn.utils import check_random_state

type Seed = int | np.random.Generator | np.random.RandomState | None


def generator_of(random_state: Seed) -> np.random.Generator:
    """scikit-learn's meaning of `random_state`, with NumPy's newer generators accepted too."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= least)
