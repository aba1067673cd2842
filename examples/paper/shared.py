"""The scalar problems with their closed forms, and what the experiments share."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

OBJECTIVES = {"cfm": "CFM", "cross_entropy": "cross-entropy", "mse": "squared error"}
PRIORS = np.array([0.1, 0.8, 0.1])
GRID = np.linspace(-10, 10, 20_000)


@dataclass
class Problem:
    """Three classes on a line. Errors are integrals over a fine grid, not counts on a sample."""

    name: str
    classes: list

    @property
    def joint(self):
        """P(x, class) for each point of the grid."""
        return np.column_stack([each.pdf(GRID) for each in self.classes]) * PRIORS * (GRID[1] - GRID[0])

    def sample(self, n_rows, rng):
        y = np.append([0, 1, 2], rng.choice(3, n_rows - 3, p=PRIORS))  # so that small samples have every class
        draws = np.column_stack([each.rvs(n_rows, random_state=rng) for each in self.classes])
        return draws[np.arange(n_rows), y][:, None], y

    def error(self, answers):
        """In percent, for a classifier that gives `answers` along the grid."""
        joint = self.joint
        return 100 * (1 - joint[np.arange(len(GRID)), answers].sum() / joint.sum())

    @property
    def bayes_error(self):
        return self.error(self.joint.argmax(axis=1))

    def least_squares_error(self, degrees):
        """Of the polynomials closest to P(class | x) in mean square: what squared error gives with endless data."""
        density = self.joint.sum(axis=1)
        posteriors = self.joint / np.maximum(density, 1e-300)[:, None]
        fits = [
            np.polynomial.Legendre.fit(GRID, p, d, w=np.sqrt(density))(GRID)
            for p, d in zip(posteriors.T, degrees, strict=True)
        ]
        return self.error(np.argmax(fits, axis=0))


# With means 4 apart, the Bayes boundary is at 2 + variance * log(8) / 4. This variance puts it at 2.7.
GAUSSIAN = Problem("Gaussian", [stats.norm(mean, np.sqrt(0.7 * 4 / np.log(8))) for mean in (-4, 0, 4)])
UNIFORM = Problem("uniform", [stats.uniform(-5.8, 2), stats.uniform(-4, 8), stats.uniform(3.8, 2)])


def read_options(description, runs):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=runs, help="random samples or splits")
    parser.add_argument("--out", type=Path, default=Path(), help="folder for the plot")
    return parser.parse_args()


def interval(values):
    """The mean over the first axis, and the half-width of its 95% interval."""
    values = np.asarray(values)
    return values.mean(axis=0), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


def save_plot(options, name):
    plt.savefig(options.out / name, dpi=90)
    print(f"\nThe plot is in {options.out / name}")
