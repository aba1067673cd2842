"""8 × 8 digits, 600 to train and 600 to test: three discriminators under three objectives, on the same splits."""

import matplotlib.pyplot as plt
import numpy as np
from shared import OBJECTIVES, interval, read_options, save_plot
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from diffident import DifferentialClassifier

options = read_options(__doc__, runs=25)
X, y = load_digits(return_X_y=True)
splits = list(StratifiedShuffleSplit(options.runs, train_size=600, test_size=600, random_state=0).split(X, y))


def errors_of(model):
    return np.array(
        [100 - 100 * model.fit(X[train] / 16, y[train]).score(X[test] / 16, y[test]) for train, test in splits]
    )


_, panels = plt.subplots(1, 3, figsize=(11, 3.5), sharey=True, layout="constrained")
print(
    "| Discriminator | CFM | cross-entropy | squared error | CFM − cross-entropy | CFM − squared error |\n|---|"
    + "--:|" * 5
)
for (discriminator, size), panel in zip([("linear", "auto"), ("logistic", "auto"), ("rbf", 3)], panels, strict=True):
    errors = [
        errors_of(DifferentialClassifier(discriminator=discriminator, size=size, objective=objective, random_state=0))
        for objective in OBJECTIVES
    ]
    differences = ["{:+.2f} ± {:.2f}".format(*interval(errors[0] - rival)) for rival in errors[1:]]
    print(f"| {discriminator} | " + " | ".join([*(f"{each.mean():.2f}" for each in errors), *differences]) + " |")
    panel.boxplot(errors, tick_labels=list(OBJECTIVES.values()))
    panel.set_title(discriminator)
panels[0].set_ylabel("test error, %")

outside = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-1, 3, 5)}, cv=3)
print(f"\nscikit-learn's logistic regression, with its penalty cross-validated: {errors_of(outside).mean():.2f}")
save_plot(options, "digits.png")
