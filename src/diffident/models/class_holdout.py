"""How many rows to hold out for promises on classes, which rest on the rows of those classes alone."""

import numpy as np

from diffident.confidence.request import PromiseRequest
from diffident.confidence.verdicts import are_verdicts
from diffident.table.labelled import Labelled

_LEAST, _MOST = 0.25, 0.5
_LOSSES_WANTED = 15  # that the promised rate would come to; with fewer, most of the allowance goes to the margin


def holdout_for_classes(request: PromiseRequest, rows: Labelled) -> float:
    """It goes by the number of rows of each class, and by nothing that a model says of them."""
    if are_verdicts(rows.y):
        return _LEAST
    wanted = [_LOSSES_WANTED / each.rate / max(each.is_class(rows.y).sum(), 1) for each in request.on_classes]
    return float(np.clip(max(wanted, default=0), _LEAST, _MOST))
