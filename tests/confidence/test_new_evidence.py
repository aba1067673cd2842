"""A kind of evidence that the package does not know is chosen, saved and exported like any other."""

import subprocess
import sys

PROGRAM = """
from dataclasses import dataclass

import numpy as np

from diffident import ConfidenceModule, export_onnx, load, save
from diffident.confidence.evidence.base import Candidate, Evidence, proposes
from diffident.confidence.scores import EvidenceFeatures
from diffident.core.stored_types import stored
from diffident.onnx.evidence import GraphFeatures, read


@stored("Ripple", "frequency")
@dataclass
class Ripple(Evidence):
    frequency: float

    def read(self, given):
        return EvidenceFeatures(np.sin(self.frequency * given.inputs.dense[:, :1, None].astype(float)))


@read.register
def _(ripple: Ripple, given):
    return GraphFeatures([(given.inputs.dense[:, :1].astype(float) * ripple.frequency).op("Sin")])


@proposes
def ripple(data):
    yield lambda: Candidate("ripple", Ripple(90.0).read(data.given), lambda: Ripple(90.0))


X = np.random.default_rng(0).uniform(-1, 1, (600, 1))
answers = np.zeros(600, int)
encoder = ConfidenceModule(learner="net").fit(X, X[:, 0] > 0, prediction=answers).error_model_.encoder
y = 1 * (np.sin(90 * (X[:, 0] - encoder.scaler.centers) / encoder.scaler.scales) > 0.5)
module = ConfidenceModule(random_state=0).fit(X, y, prediction=answers)
assert module.evidence_[0] == "ripple", module.evidence_
save(module, "model.dfd")
assert np.mean(abs(load("model.dfd").predict(X, prediction=answers) - y)) < 0.1
export_onnx(module, "model.onnx", X=X, prediction=answers)
"""


def test_one_file_is_enough(tmp_path):
    """In another process, since a kind cannot be taken back."""
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
