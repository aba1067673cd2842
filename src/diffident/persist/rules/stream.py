"""Rules for the parts that `stream/` stores."""

from typing import TYPE_CHECKING

import numpy as np

from diffident.persist.rules.base import is_array, rule

if TYPE_CHECKING:
    from diffident.stream.classifier import DifferentialClassifier as StreamClassifier
    from diffident.stream.classifier import DriftSchedule
    from diffident.stream.learners import CountLearner as StreamCountLearner
    from diffident.stream.module import ConfidenceModule as StreamModule
    from diffident.stream.threshold import AdaptiveThreshold


@rule("StreamConfidenceModule", "StreamDifferentialClassifier")
def _stream_estimator(estimator: StreamModule | StreamClassifier) -> bool:
    """Its `resume` has compared the arrays with those that its parameters lead to."""
    return bool(0 <= estimator.n_rows < 1 << 62)


@rule("StreamCountLearner")
def _stream_counts(counts: StreamCountLearner) -> bool:
    return bool(counts.overall) and not any(len(tally) % 2 for tally in (counts.overall, *counts.tallies.values()))


@rule("AdaptiveThreshold")
def _adaptive_threshold(threshold: AdaptiveThreshold) -> bool:
    fresh = type(threshold)(threshold.max_error)
    return is_array(threshold.tallies, np.float64, *fresh.tallies.shape) and threshold.n_pauses in range(64)


@rule("DriftSchedule")
def _schedule(schedule: DriftSchedule) -> bool:
    return 0 <= schedule.usual_error <= 1 and schedule.age >= 0 and schedule.n_rows >= 0
