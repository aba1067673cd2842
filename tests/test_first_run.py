import os
import subprocess
import sys

PROGRAM = """
from sklearn.datasets import load_wine
from diffident import DifferentialClassifier
X, y = load_wine(return_X_y=True)
print(DifferentialClassifier(discriminator="mlp", size=20, random_state=0).fit(X, y).decision_function(X).tolist())
"""


def test_the_first_run_says_that_it_compiles_and_gives_the_same_model_as_later_ones(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stderr.count("Compiling diffident") == 1
    assert "Compiling" not in second.stderr
    assert first.stdout == second.stdout
