"""At most so many rows are handed off."""

import numpy as np

from diffident.guarantee.promises.base import Outcomes, Promise, promise_kind


@promise_kind("max_handoff")
class MaxHandoff(Promise):
    example = "To hand off at most a tenth of the rows, pass max_handoff=0.1."
    counted_rows, lost_rows = "all rows", "handed off"
    needs_labels = False
    weight = 0.5  # it counts every row

    def count(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(outcomes.accepted), bool), 1.0 - outcomes.accepted
