"""Polynomial classifiers under each objective on two scalar problems, against their closed forms."""

import matplotlib.pyplot as plt
import numpy as np
from shared import GAUSSIAN, GRID, OBJECTIVES, UNIFORM, read_options, save_plot

from diffident import DifferentialClassifier

options = read_options(__doc__, runs=5)
_, axes = plt.subplots(2, 3, figsize=(11, 5.5), sharex=True, layout="constrained")
print("| Problem | Degrees | Bayes | CFM | cross-entropy | squared error | its closed form |\n|---|---|" + "--:|" * 5)
for problem, panels in zip((GAUSSIAN, UNIFORM), axes, strict=True):
    for degrees in [(1, 0, 1), (1, 2, 1), (10, 10, 10)]:
        errors = []
        for (objective, title), panel in zip(OBJECTIVES.items(), panels, strict=True):
            models = [
                DifferentialClassifier(
                    discriminator="polynomial", size=degrees, objective=objective, random_state=run
                ).fit(*problem.sample(20_000, np.random.default_rng(run)))
                for run in range(options.runs)
            ]
            errors.append(np.mean([problem.error(model.predict(GRID[:, None])) for model in models]))
            if degrees == (1, 0, 1):
                shown = np.abs(GRID) < 6
                panel.plot(GRID[shown], models[0].decision_function(GRID[shown, None]))
                for boundary in (-1, 1) * np.array(2.7 if problem is GAUSSIAN else 4):
                    panel.axvline(boundary, color="grey", linestyle=":")
                panel.set_title(f"{problem.name}, {title}: {errors[-1]:.2f}%")
        figures = [problem.bayes_error, *errors, problem.least_squares_error(degrees)]
        print(f"| {problem.name} | {degrees} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")
plt.suptitle("Discriminants of degrees (1, 0, 1), and their error. Dotted: the Bayes boundaries.")
save_plot(options, "scalar_problems.png")
