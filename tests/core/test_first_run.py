import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import diffident
from diffident.core.compiled import kernel_sources

PACKAGE = Path(diffident.__file__).parent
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
    assert first.stderr.count("Compiling") == 1
    assert "another kind of data or model may need a few more" in first.stderr
    assert "Compiling" not in second.stderr
    assert first.stdout == second.stdout


def test_a_change_to_one_kernel_reaches_its_callers_and_replaces_their_cached_code(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "diffident", ignore=shutil.ignore_patterns("__pycache__"))
    source = "from diffident.core.compiled import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
    (package / "caller.py").write_text(source.format("from diffident.called import inner", "outer", "inner() + 1"))
    program = "import numba; from diffident.caller import outer; print(outer(), numba.config.CACHE_LOCATOR_CLASSES)"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    def run(value):
        (package / "called.py").write_text(source.format("", "inner", value))
        command = [sys.executable, "-B", "-c", program]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        return done.stdout.strip(), "Compiling" in done.stderr, len(list(package.rglob("*.nb[ic]")))

    assert [run(1), run(1), run(2)] == [("2", True, 4), ("2", False, 4), ("3", True, 4)]


def test_kernels_use_nothing_of_ours_from_files_that_the_cache_does_not_follow():
    followed = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in kernel_sources()}
    n_kernels = 0
    for path in followed.values():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        unfollowed = {
            name.asname or name.name
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module.startswith("diffident") and node.module not in followed
            for name in node.names
            if f"{node.module}.{name.name}" not in followed
        }
        for node in tree.body:
            if any("kernel" in ast.unparse(each) for each in getattr(node, "decorator_list", ())):
                n_kernels += 1
                assert not unfollowed & {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}, path
    assert n_kernels
