"""Curiosity: an agent that goes where its confidence module's predicted error is falling.

The world is a grid. In each cell the agent sets three dials at random and predicts the reading that comes back.
Most cells read 0. Machines read a fixed mix of the dials, which takes tens of visits to learn. Televisions read noise.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from river import linear_model, optim

from diffident.stream import ConfidenceModule

SIDE, N_MACHINES, N_TELEVISIONS, N_DIALS = 10, 8, 8, 3
GOAL = 0.2  # the model's error on machines, as a share of its error at the start
MAPPED_STEPS = 600
DISCOUNT, INTEREST_RATE = 0.9, 0.3
# Each agent's share of random moves. Of shares from 0.05 to 0.9, tried in worlds 100 to 109, the curious agent did
# best at 0.1 and the one that seeks error at 0.9.
WHIMS = {"curious": 0.1, "random": 1.0, "seeks error": 0.1, "seeks error, 90% random": 0.9}

_rows, _columns = np.divmod(np.arange(SIDE * SIDE), SIDE)
MOVES = np.column_stack(  # for each cell: itself, then its neighbours
    [
        np.clip(_rows + down, 0, SIDE - 1) * SIDE + np.clip(_columns + right, 0, SIDE - 1)
        for down, right in [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    ]
)


class World:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.machines, self.televisions, _ = np.split(
            rng.permutation(len(MOVES)), np.cumsum([N_MACHINES, N_TELEVISIONS])
        )
        self.mixes, self.noise = np.zeros((len(MOVES), N_DIALS)), np.zeros(len(MOVES))
        self.mixes[self.machines] = rng.choice([-1, 1], (N_MACHINES, N_DIALS)) / np.sqrt(N_DIALS)
        self.noise[self.televisions] = 1  # as loud as a machine


def explore(agent, seed, n_steps):
    """The model's error on machines after each step, and the early visits to each cell."""
    world, rng = World(seed), np.random.default_rng([seed, 1])
    models = [linear_model.LinearRegression(optim.SGD(0.04), intercept_lr=0) for _ in MOVES]
    module = ConfidenceModule(error="absolute", learner="counts", forgetting=0.3, clock="learn")
    interest, worth = np.ones(len(MOVES)), np.zeros(len(MOVES))  # at first, every cell is promising
    visits, distances, errors = np.zeros(len(MOVES), int), np.linalg.norm(world.mixes, axis=1), []
    cell, path = 0, []
    for _ in range(n_steps):
        dials, place = 2.0 * rng.integers(2, size=N_DIALS) - 1, {"cell": cell}
        reading = world.mixes[cell] @ dials + world.noise[cell] * rng.normal()
        prediction = models[cell].predict_one(x := dict(enumerate(dials.tolist())))
        before = module.predict_one(place)
        module.learn_one(place, reading, prediction=prediction)
        models[cell].learn_one(x, reading)
        after = module.predict_one(place)

        visits[cell] += 1
        path.append(cell)
        if agent.startswith("seeks error"):
            interest[cell] += max(INTEREST_RATE, 1 / visits[cell]) * (abs(reading - prediction) - interest[cell])
        elif visits[cell] == 1:  # there was no estimate to fall from; but an error of 0 has nowhere to fall
            interest[cell] *= after > 0
        else:
            interest[cell] += INTEREST_RATE * (before - after - interest[cell])
        if cell in world.machines:
            distances[cell] = np.linalg.norm(world.mixes[cell] - list(models[cell].weights.values()))
        errors.append(distances.sum() / N_MACHINES)

        if rng.random() < WHIMS[agent]:
            cell = int(rng.choice(MOVES[cell, 1:]))
            continue
        for _ in range(3):  # a few sweeps of planning: head for the best cell, discounted by the way there
            worth = np.maximum(interest, DISCOUNT * worth[MOVES[:, 1:]].max(axis=1))
        options = worth[MOVES[cell]]
        cell = int(rng.choice(MOVES[cell, options == options.max()]))
    return np.array(errors), np.bincount(path[:MAPPED_STEPS], minlength=len(MOVES))


def steps_to_goal(errors):
    """A run that never gets there counts as getting there on the next step, which flatters it."""
    return int(np.argmax(np.append(errors, 0) <= GOAL)) + 1


def plot(runs, path):
    figure, axes = plt.subplot_mosaic([["curves"] * len(runs), list(runs)], figsize=(9, 6), layout="constrained")
    curves, world = axes["curves"], World(0)
    for agent, results in runs.items():
        low, median, high = np.quantile([errors for errors, _ in results], [0.25, 0.5, 0.75], axis=0)
        curves.plot(median, label=agent)
        curves.fill_between(range(len(median)), low, high, alpha=0.2)
        axes[agent].imshow(np.sqrt(results[0][1]).reshape(SIDE, SIDE), cmap="Blues", vmin=0, vmax=8)
        for cells, marker in [(world.machines, "$M$"), (world.televisions, "$T$")]:
            axes[agent].scatter(cells % SIDE, cells // SIDE, marker=marker, color="black", linewidths=0.3, s=60)
        axes[agent].set(title=agent, xticks=[], yticks=[])
    curves.axhline(GOAL, color="grey", linestyle=":")
    curves.set(xlabel="steps", ylabel="model error (median and quartiles)")
    curves.legend()
    figure.supxlabel(
        f"Visits in the first {MAPPED_STEPS} steps of one world. M: machine, T: television.", size="medium"
    )
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="worlds")
    parser.add_argument("--steps", type=int, default=5000)
    given = parser.parse_args()
    runs = {agent: [explore(agent, seed, given.steps) for seed in range(given.runs)] for agent in WHIMS}
    print(f"| Agent | Median steps to an error of {GOAL} | Worlds where it got there |\n|---|--:|--:|")
    for agent, results in runs.items():
        steps = np.array([steps_to_goal(errors) for errors, _ in results])
        print(f"| {agent} | {np.median(steps):,.0f} | {np.sum(steps <= given.steps)} of {given.runs} |")
    plot(runs, "curiosity.png")
