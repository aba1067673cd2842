"""The compiled gradient, which the tests of the objectives and of the PyTorch loss compare with."""

import numpy as np

from diffident.differential.descent import output_gradient


def compiled_gradient(g, targets, objective, q=0.0, width=1.0, squash=False):
    gradient = np.array(g, np.float32)
    lines = np.arange(len(g))
    output_gradient(gradient, targets.astype(np.float32), lines, objective, np.float32(q), np.float32(width), squash)
    return gradient
