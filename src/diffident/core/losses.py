"""What a model's outputs predict under each objective, and how far that is from the targets."""

import numpy as np

SIZE_EXPONENTS = {"tweedie": 0.5, "gamma": 1.0}  # gamma judges by relative error, but cannot take zeros
LARGEST_OUTPUT = 30


def output_means(objective: str, outputs: np.ndarray) -> np.ndarray:
    """`objective` is "squared", "bernoulli", "softmax" or one of SIZE_EXPONENTS. The precision is that of `outputs`."""
    if objective == "squared":
        return outputs
    means: np.ndarray = np.exp(outputs.clip(-LARGEST_OUTPUT, LARGEST_OUTPUT))
    if objective == "softmax":
        means /= means @ np.ones((means.shape[1], 1), means.dtype)
    return means / (1 + means) if objective == "bernoulli" else means


def deviances(objective: str, means: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if objective == "gamma":
        return np.asarray(targets / means - np.log(targets / means) - 1)
    if objective == "tweedie":
        return np.asarray((np.sqrt(means) - np.sqrt(targets)) ** 2 / np.sqrt(means))
    return np.asarray((means - targets) ** 2)
