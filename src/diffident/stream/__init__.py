"""Learning a row at a time, as river's estimators do."""

try:
    import river  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("diffident.stream needs river. Install it with: pip install river") from error

from diffident.stream.classifier import DifferentialClassifier
from diffident.stream.module import ConfidenceModule
from diffident.stream.threshold import AdaptiveThreshold
from diffident.stream.wrappers import ConfidentClassifier, ConfidentRegressor

__all__ = [
    "AdaptiveThreshold",
    "ConfidenceModule",
    "ConfidentClassifier",
    "ConfidentRegressor",
    "DifferentialClassifier",
]
