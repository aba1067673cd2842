"""At most so many of the accepted answers are wrong."""

import numpy as np

from diffident.guarantee.promises.base import Outcomes, Promise


class MaxError(Promise):
    """A certificate holds this one in fields of its own, with its `bound` and `by`, so it is not stored as a part."""

    parameter = "max_error"
    example = "To allow 2% errors among accepted rows, pass max_error=0.02."
    counted_rows, lost_rows = "the answers it accepts", "wrong"

    def count(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        return outcomes.accepted, outcomes.errors
