"""What a learner is given to learn from."""

from typing import NamedTuple

import numpy as np

from diffident.confidence.crossfit import CrossFitter
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.labelled import Labelled


class FitData(NamedTuple):
    rows: Labelled
    encoder: Encoder
    inputs: Inputs
    errors: np.ndarray  # rows by outputs
    is_probability: bool  # whether they are 0 or 1, and not sizes
    fitter: CrossFitter
    room: float  # bytes that evidence may add to the model file
