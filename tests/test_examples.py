"""The examples run. Those that download a model are left to be run by hand."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("frozen_lightgbm.py", "Same decisions after loading: True"),
        ("robot_arm.py", "wrist"),
        pytest.param("torch_loss.py", "CFM", marks=pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")),
        ("paper/scalar_problems.py --runs 1", "| uniform | (1, 2, 1) | 2.00 |"),
        ("paper/digits.py --runs 2", "| rbf |"),
        ("paper/efficiency.py --runs 2", "| mixture, 5,000 rows |"),
    ],
)
def test_example_runs(command, expected, tmp_path):
    script, *options = command.split()
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    arguments = [sys.executable, EXAMPLES / script, *options]
    done = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout
    assert len(list(tmp_path.glob("*.png"))) == script.startswith("paper")
