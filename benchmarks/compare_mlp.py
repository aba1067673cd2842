"""Our net of 100 units on the raw table, against scikit-learn's on inputs scaled beforehand."""

from common import race, ratio, show
from sklearn.neural_network import MLPClassifier

from diffident import DifferentialClassifier


def run(options):
    rows = {}
    for data in options.datasets("classification"):
        scaled, scaled_test = data.scaled()
        peer_seconds, peer_error, _ = race(
            lambda seed: MLPClassifier(random_state=seed), scaled, data.y, scaled_test, data.y_test, options.seeds
        )
        seconds, error, _ = race(
            lambda seed: DifferentialClassifier(discriminator="mlp", size=100, random_state=seed),
            data.X,
            data.y,
            data.X_test,
            data.y_test,
            options.seeds,
        )
        rows[data.name] = {
            "seconds": seconds,
            "peer seconds": peer_seconds,
            "times faster": peer_seconds / seconds,
            "error %": error,
            "peer error %": peer_error,
            "error ratio": ratio(error, peer_error),
        }
    show("100 hidden units against `MLPClassifier()`", rows, ["times faster", "error ratio"])
