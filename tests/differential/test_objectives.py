"""The compiled gradients against finite differences of the formulas, written out here on their own."""

import itertools

import numpy as np
import pytest
from gradients import compiled_gradient
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax

from diffident.differential import elementary, objectives
from diffident.differential.descent import backward, sparse_step
from diffident.differential.discriminators import DISCRIMINATORS, start_network
from diffident.differential.forward import MASK_PERIOD, Weights, forward
from diffident.differential.pruning import without_curves
from diffident.differential.task import Task
from diffident.differential.training import Hyperparameters, round_schedule
from diffident.table.inputs import Inputs


def losses(g, targets, objective, q=0.0, width=1.0, squash=False):
    g = expit(g.astype(float)) if squash else g.astype(float)
    if objective == objectives.SQUARED:
        return ((g - targets) ** 2).sum(axis=1) / 2
    if objective == objectives.BERNOULLI:
        return (np.logaddexp(0, g) - targets * g).sum(axis=1)
    if objective == objectives.TWEEDIE:
        powers = [g if power == 0 else np.exp(power * g) / power for power in (1 - q, -q)]
        return (powers[0] - targets * powers[1]).sum(axis=1)
    p = softmax(g / width, axis=1)
    return (targets * ((1 - p**q) / q if q else -np.log(p))).sum(axis=1)


@given(
    seed=st.integers(0, 1000),
    objective=st.sampled_from([objectives.COUNT, objectives.SQUARED, objectives.BERNOULLI, objectives.TWEEDIE]),
    q=st.sampled_from([0.0, 0.3, 0.7, 1.0]),
    width=st.sampled_from([0.3, 1.0]),
    squash=st.booleans(),
    with_costs=st.booleans(),
)
def test_objective_gradients_match_finite_differences(seed, objective, q, width, squash, with_costs):
    rng = np.random.default_rng(seed)
    g = rng.normal(size=(6, 4))
    targets = rng.random((6, 4)) if with_costs else np.eye(4)[rng.integers(4, size=6)]
    settings = targets, objective, q, width, squash
    numeric = np.column_stack([losses(g + step, *settings) - losses(g - step, *settings) for step in 1e-6 * np.eye(4)])
    np.testing.assert_allclose(compiled_gradient(g, *settings), numeric / 2e-6, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("with_costs", [False, True])
def test_narrow_width_gives_the_plain_count(rng, with_costs):
    """The loss is rebuilt from the compiled gradient, by integrating it from a tie out to each row's outputs."""
    g, labels = rng.normal(size=(60, 5)), rng.integers(5, size=60)
    top_two = np.sort(g, axis=1)[:, -2:]
    clear = top_two[:, 1] - top_two[:, 0] > 0.2
    g, labels = g[clear], labels[clear]
    costs = rng.integers(1, 5, (5, 5)) * (1 - np.eye(5)) if with_costs else 1 - np.eye(5)
    gains = (costs.max(axis=1, keepdims=True) - costs)[labels]

    def smooth_cost(width):
        ends = np.append(0, np.geomspace(1e-4, 1, 1500))
        rises = (
            (compiled_gradient(g * (a + b) / 2, gains, objectives.COUNT, 1.0, width) * g).sum() * (b - a)
            for a, b in itertools.pairwise(ends)
        )
        return costs[labels].mean(axis=1).sum() + sum(rises)

    plain = costs[labels, g.argmax(axis=1)].sum()
    assert smooth_cost(0.01) == pytest.approx(plain, abs=0.02)
    assert abs(smooth_cost(1.0) - plain) > 0.1


def make_task(rng, objective):
    dense = rng.normal(size=(60, 3))
    inputs = Inputs.of(dense, sparse.random_array((60, 7), density=0.3, format="csr", rng=rng))
    return Task(inputs, 2, 3, objective, np.eye(3), np.arange(60) % 3, np.ones(60))


@pytest.mark.parametrize("counting", [False, True])
def test_cfm_training_ends_on_the_count(rng, counting):
    task = make_task(rng, "cfm")
    schedule = round_schedule(task, Hyperparameters(0, counting), 200)
    assert np.all(np.diff(schedule.q) >= -1e-6)
    np.testing.assert_allclose(schedule.q[-15:], 1, atol=1e-6)
    assert schedule.lr_scale[-15:].min() > 0


@pytest.mark.parametrize(
    ("objective", "q"), [(objectives.COUNT, 1.0), (objectives.COUNT, 0.0), (objectives.SQUARED, 0.0)]
)
@pytest.mark.parametrize("discriminator", DISCRIMINATORS)
def test_every_weight_gradient_matches_finite_differences(rng, discriminator, objective, q):
    task, rows = make_task(rng, "cfm"), np.arange(60)
    network = start_network(task, discriminator, 2 if discriminator != "mlp" else 5, rows, rng)
    for array in network.weights:
        array[:] = 0.5 * rng.normal(size=array.shape)
    prepared, squash = network.prepare(task.inputs, for_many_passes=True), discriminator == "logistic"
    mask = ((rng.random(2 * MASK_PERIOD) > 0.2) / 0.8).astype(np.float32)
    x, g = np.empty((60, len(network.used)), np.float32), np.empty((60, 3), np.float32)
    hidden, slope = np.empty((2, 60, network.n_units), np.float32)
    shared = network.kind, network.weights, network.used, *prepared, rows, mask, rows * 7, x, hidden, slope
    settings = task.targets[task.target_indices], objective, q, 1.0, squash

    def total_loss():
        forward(*shared, g, False)
        return losses(g, *settings).sum()

    total_loss()
    gradient = Weights(*map(np.zeros_like, network.weights))
    a_gradient = backward(*shared[:3], prepared.places, *shared[6:], compiled_gradient(g, *settings), gradient)
    # With running sums too large to change, AdaGrad's step is a fixed multiple of the gradient.
    sums = np.full((7, 1), 1e16, np.float32)
    sparse_step(gradient.sparse, prepared.inputs, rows, mask, rows * 7, a_gradient, sums, np.float32(-1e8))
    for array, analytic in zip(network.weights, gradient, strict=True):
        numeric = np.empty_like(array)
        for index in np.ndindex(array.shape):
            original = array[index]
            array[index] = original + 0.003
            above = total_loss()
            array[index] = original - 0.003
            numeric[index] = (above - total_loss()) / 0.006
            array[index] = original
        np.testing.assert_allclose(analytic, numeric, atol=0.01 * np.abs(numeric).max(initial=0) + 0.003)


@given(st.integers(0, 1000), st.integers(20, 60_000))
def test_curves_interpolate_between_their_knots(seed, n_rows):
    rng = np.random.default_rng(seed)
    columns = np.column_stack([rng.normal(size=n_rows), rng.integers(3, size=n_rows)])
    task = Task(Inputs.of(columns), 2, 2, "cfm", np.eye(2), np.arange(n_rows) % 2, np.ones(n_rows))
    network = start_network(task, "mlp", 2, np.arange(n_rows), rng)
    curves = network.weights.curves
    curves[:] = rng.normal(size=curves.shape)
    x = 2 * rng.normal(size=(50, 2))
    bends = [np.interp(v, k[k < np.inf], c[k < np.inf]) for v, k, c in zip(x.T, network.knots, curves, strict=True)]
    expected = without_curves(network).outputs(Inputs.of(x + np.transpose(bends)))
    np.testing.assert_allclose(network.outputs(Inputs.of(x)), expected, atol=0.02)


@given(st.floats(-690, 690), st.lists(st.floats(allow_nan=False), min_size=1))
def test_the_vectorising_functions_agree_with_numpy(x, values):
    assert elementary.exp(x) == pytest.approx(np.exp(x), rel=1e-13, abs=0)
    assert elementary.log(np.exp(x)) == pytest.approx(x, rel=1e-14, abs=1e-14)
    assert elementary.largest(np.array(values)) == max(values)
