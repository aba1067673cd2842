"""A linear model trained on the count of errors, against logistic regression with its penalty cross-validated."""

from common import race, ratio, show
from sklearn.linear_model import LogisticRegressionCV

from diffident import DifferentialClassifier


def run(options):
    rows = {}
    for data in options.datasets("classification"):
        scaled, scaled_test = data.scaled()
        peer_seconds, peer_error, _ = race(
            lambda seed: LogisticRegressionCV(max_iter=300), scaled, data.y, scaled_test, data.y_test, 1
        )
        (seconds, error, _), (_, entropy_error, _) = (
            race(
                lambda seed, objective=objective: DifferentialClassifier(
                    discriminator="linear", objective=objective, random_state=seed
                ),
                data.X,
                data.y,
                data.X_test,
                data.y_test,
                options.seeds,
            )
            for objective in ("cfm", "cross_entropy")
        )
        rows[data.name] = {
            "times faster": peer_seconds / seconds,
            "error %": error,
            "peer error %": peer_error,
            "error ratio": ratio(error, peer_error),
            "with our cross-entropy": ratio(entropy_error, peer_error),
        }
    show("Linear CFM against `LogisticRegressionCV`", rows, ["times faster", "error ratio", "with our cross-entropy"])
