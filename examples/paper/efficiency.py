"""The theory's claim: error above the Bayes rate, against the size of the sample and of the model."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist
from shared import GAUSSIAN, GRID, OBJECTIVES, UNIFORM, interval, read_options, save_plot

from diffident import DifferentialClassifier

options = read_options(__doc__, runs=25)
CENTERS = np.random.default_rng(0).normal(0, 2, (24, 4))  # three unit Gaussians for each of eight classes


def mixture(n_rows, rng):
    parts = rng.integers(24, size=n_rows)
    return rng.normal(CENTERS[parts]), parts % 8


FRESH = mixture(20_000, np.random.default_rng(1))[0]
POSTERIORS = np.exp(-cdist(FRESH, CENTERS, "sqeuclidean") / 2).reshape(-1, 3, 8).sum(axis=1)
POSTERIORS /= POSTERIORS.sum(axis=1, keepdims=True)


def on_line(problem, n_rows, degrees, rng, **settings):
    model = DifferentialClassifier(discriminator="polynomial", size=degrees, **settings).fit(
        *problem.sample(n_rows, rng)
    )
    return problem.error(model.predict(GRID[:, None])) - problem.bayes_error


def on_mixture(n_rows, n_units, rng, **settings):
    answers = (
        DifferentialClassifier(discriminator="mlp", size=n_units, **settings).fit(*mixture(n_rows, rng)).predict(FRESH)
    )
    return 100 * np.mean(POSTERIORS.max(axis=1) - POSTERIORS[np.arange(len(FRESH)), answers])


ROWS = [50, 200, 1000, 5000]
EXPERIMENTS = [
    ("Gaussian, degrees (1, 0, 1)", "rows", ROWS, lambda n, **rest: on_line(GAUSSIAN, n, (1, 0, 1), **rest)),
    ("uniform, degrees (1, 0, 1)", "rows", ROWS, lambda n, **rest: on_line(UNIFORM, n, (1, 0, 1), **rest)),
    ("mixture, 4 hidden units", "rows", [200, 1000, 5000, 20_000], lambda n, **rest: on_mixture(n, 4, **rest)),
    ("Gaussian, 1,000 rows", "degree", [1, 2, 4, 8], lambda d, **rest: on_line(GAUSSIAN, 1000, d, **rest)),
    ("uniform, 1,000 rows", "degree", [1, 2, 4, 8], lambda d, **rest: on_line(UNIFORM, 1000, d, **rest)),
    ("mixture, 5,000 rows", "hidden units", [2, 4, 8, 32], lambda units, **rest: on_mixture(5000, units, **rest)),
]

_, panels = plt.subplots(2, 3, figsize=(11, 6), layout="constrained")
print("| Problem | Varied | Values | CFM | cross-entropy | squared error |\n" + "|---" * 6 + "|")
for (title, varied, values, excess), panel in zip(EXPERIMENTS, panels.flat, strict=True):
    cells = []
    for objective, label in OBJECTIVES.items():
        runs = [
            [excess(value, rng=np.random.default_rng(run), objective=objective, random_state=run) for value in values]
            for run in range(options.runs)
        ]
        means, widths = interval(runs)
        panel.errorbar(values, means, widths, marker="o", capsize=3, label=label)
        cells.append(", ".join(f"{mean:.2f}" for mean in means))
    panel.set(title=title, xlabel=varied, ylabel="points above the Bayes error", xscale="log", yscale="log")
    panel.set_xticks(values, map(str, values))
    panel.set_xticks([], minor=True)
    print(f"| {title} | {varied} | {', '.join(map(str, values))} | " + " | ".join(cells) + " |")
panels[0, 0].legend()
save_plot(options, "efficiency.png")
