"""Smaller networks cut from a trained MLP: fewer units, inputs or knots."""

from dataclasses import replace

import numpy as np

from diffident.differential.discriminators import NO_KNOTS
from diffident.differential.forward import Weights
from diffident.differential.network import Network, Prepared


def prune_units(network: Network, prepared: Prepared, rows: np.ndarray, n_units: int) -> Network:
    """Drop the hidden units that the others can best stand in for, and let those make up for them.

    This is backward elimination in the least-squares fit of the outputs on the hidden units.
    """
    hidden = network.hidden_units(prepared, rows[:2000]).astype(np.float64)
    means = hidden.mean(axis=0)
    covariance = (hidden - means).T @ (hidden - means)
    inverse = np.linalg.inv(covariance + (1e-4 * np.trace(covariance) / len(means) + 1e-9) * np.eye(len(means)))
    old = network.weights
    output, kept = old.output.astype(np.float64), np.ones(len(means), bool)
    for _ in range(len(means) - n_units):
        harm = np.where(kept, np.sum(output**2, axis=1) / np.where(kept, np.diag(inverse), 1), np.inf)
        unit = harm.argmin()
        stand_in = inverse[:, unit] / inverse[unit, unit]
        output -= np.outer(stand_in, output[unit])
        inverse -= np.outer(stand_in, inverse[unit])
        kept[unit] = False
    output_bias = old.output_bias + means @ (old.output - output)
    arrays = old.curves, old.dense[:, kept], old.bias[:, kept], output[kept], output_bias, old.sparse[:, kept]
    return replace(network, weights=Weights(*(np.array(array, np.float32, order="C") for array in arrays)))


def prune_inputs(network: Network, prepared: Prepared, rows: np.ndarray, n_inputs: int) -> Network:
    """Keep the dense inputs that move the first layer most."""
    old = network.copy().weights
    given = prepared.inputs.dense[rows[:2000]][:, network.used]
    reach = np.linalg.norm(old.dense, axis=1) * given.std(axis=0)
    kept = np.sort(np.argsort(-reach, kind="stable")[:n_inputs])
    old.bias[:] += np.delete(given.mean(axis=0), kept) @ np.delete(old.dense, kept, axis=0)
    weights = old._replace(dense=old.dense[kept], curves=old.curves[kept[kept < len(old.curves)]])
    return replace(network, weights=weights, used=network.used[kept])


def without_curves(network: Network) -> Network:
    return replace(network, weights=network.copy().weights._replace(curves=NO_KNOTS.copy()), knots=NO_KNOTS)


def thin_curves(networks: list[Network], share: float) -> list[Network]:
    """Keep a share of the knots, which the networks have in common: the ends, then those that mend the most."""
    knots = networks[0].knots
    heights = np.zeros((len(networks), *knots.shape))
    reach = np.zeros((len(networks), len(knots), 1))
    for at, network in enumerate(networks):
        curved = network.used[: len(network.weights.curves)]
        heights[at, curved] = network.weights.curves
        reach[at, curved, 0] = np.linalg.norm(network.weights.dense[: len(curved)], axis=1)
    sizes = np.isfinite(knots).sum(axis=1)
    kept, losses = np.zeros(knots.shape, bool), np.zeros(knots.shape)

    def keep(column: int, chosen: list[int]) -> None:
        kept[column, chosen] = True
        xs, on = knots[column, : sizes[column]], kept[column, : sizes[column]]
        gaps = [ys - np.interp(xs, xs[on], ys[on]) for ys in heights[:, column, : len(xs)]]
        losses[column, : len(xs)] = np.sum((reach[:, column] * gaps) ** 2, axis=0)

    for column, size in enumerate(sizes):
        keep(column, [0, size - 1])
    for _ in range(int(share * sizes[reach.any(axis=(0, 2))].sum())):
        column = int(losses.sum(axis=1).argmax())
        keep(column, [int(losses[column].argmax())])

    order = np.argsort(~kept, axis=1, kind="stable")[:, : kept.sum(axis=1).max()]
    fewer = np.take_along_axis(np.where(kept, knots, np.float32(np.inf)), order, axis=1)

    def thinned(network: Network) -> Network:
        old = network.copy().weights
        curves = np.take_along_axis(old.curves, order[network.used[: len(old.curves)]], axis=1)
        return replace(network, weights=old._replace(curves=curves), knots=fewer)

    return [thinned(network) for network in networks]
