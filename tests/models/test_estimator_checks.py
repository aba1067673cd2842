"""scikit-learn's own checks of its conventions."""

from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from diffident import ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, NetRegressor

WEIGHTS_ARE_NOT_COPIES = "Repeating a row changes the random batches and the held-out rows; weighting it does not."


def expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": WEIGHTS_ARE_NOT_COPIES,
        "check_sample_weight_equivalence_on_sparse_data": WEIGHTS_ARE_NOT_COPIES,
    }


@parametrize_with_checks(
    [
        DifferentialClassifier(),
        DifferentialClassifier(discriminator="linear", objective="cross_entropy"),
        DifferentialClassifier(discriminator="rbf", size=2),
        NetRegressor(discriminator="mlp", size=8),
        ConfidentClassifier(DifferentialClassifier(discriminator="mlp", size=8), cv=2),
        ConfidentClassifier(LogisticRegression(), cv=2),
        ConfidentRegressor(NetRegressor(discriminator="linear"), cv=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_follows_scikit_learn(estimator, check):
    check(estimator)
