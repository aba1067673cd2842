"""Peak memory on a large table, and the cost of a first run. Each is measured in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile

from common import show

LARGE_FIT = """
import json, resource, time, warnings
import lightgbm
import numpy as np
from diffident import ConfidentClassifier, DifferentialClassifier

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
X = rng.standard_normal((1_000_000, 50), dtype=np.float32)
y = np.digitize(X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.3 * rng.standard_normal(len(X)), [-1, 0, 1])
model, before, start = {model}, peak(), time.perf_counter()
model.fit(X, y)
print(json.dumps({{
    "seconds": time.perf_counter() - start,
    "whole process, in tables": peak() / X.nbytes,
    "added by fit, in tables": (peak() - before) / X.nbytes,
}}))
"""
FIRST_RUN = """
import json, time
from numba.core import event
start = time.perf_counter()
from diffident.cli import main
compiling = []
with event.install_timer("numba:compile", compiling.append):
    main(["demo", "--quiet"], standalone_mode=False)
print(json.dumps({"seconds": time.perf_counter() - start, "of which compiling": sum(compiling)}))
"""


def measure(program, **environment):
    command = [sys.executable, "-c", program]
    return json.loads(subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout)


def run(options):
    models = [
        'DifferentialClassifier(discriminator="mlp", size=100)',
        "DifferentialClassifier()",
        "ConfidentClassifier(max_error=0.05)",
        "lightgbm.LGBMClassifier(verbose=-1)",
    ]
    show("`fit` on 1,000,000 × 50 float32", {f"`{model}`": measure(LARGE_FIT.format(model=model)) for model in models})
    with tempfile.TemporaryDirectory() as cache:
        show(
            "`diffident demo`", {run: measure(FIRST_RUN, NUMBA_CACHE_DIR=cache) for run in ("first run", "second run")}
        )
