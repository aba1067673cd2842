"""diffident as users get it: built, installed away from the checkout, and without its extras."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WITHOUT_EXTRAS = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        if name not in ("dask", "distributed", "onnx", "onnxruntime", "pandas", "river", "torch"):
            return super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
"""
# Root may write anywhere, unless it gives that up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)


def pip(*words):
    done = run(sys.executable, "-m", "pip", *words, "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")
    assert done.returncode == 0, done.stderr


def files_in(package):
    return {
        path.relative_to(package): path.read_bytes() for path in package.rglob("*.*") if "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    """A function that runs a command in a read-only home, with a read-only copy from a wheel and no extras."""
    home = tmp_path_factory.mktemp("home")
    pip("wheel", source, "--wheel-dir", home)
    pip("install", *home.glob("*.whl"), "--target", site := home / "site", "--no-compile")
    (site / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    folders = [home, *(path for path in home.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(0o555)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment = kept | {"HOME": str(home), "PYTHONPATH": str(site)}
    yield site, lambda *command: run(*UNPRIVILEGED, *command, cwd=home, env=environment)
    for folder in folders:
        folder.chmod(0o755)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_and_a_wheel_install_every_file(source, installed, tmp_path):
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        assert run(*git, *words).returncode == 0
    pip("install", f"git+{source.as_uri()}", "--target", tmp_path, "--no-compile")
    everything = files_in(ROOT / "src" / "diffident")
    assert files_in(tmp_path / "diffident") == everything
    assert files_in(installed[0] / "diffident") == everything


@pytest.mark.skipif(os.name != "posix", reason="folders are made read-only by their mode")
def test_the_demo_runs_where_nothing_can_be_written(installed):
    site, at_home = installed
    probe = at_home(sys.executable, "-c", "import diffident; print(diffident.__file__); open('file', 'w')")
    assert probe.stdout.startswith(str(site))
    assert "PermissionError" in probe.stderr
    done = at_home(site / "bin" / "diffident", "demo", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["predict"]["n_accepted"] > 150
    assert "every run does this" in done.stderr
    assert not list(site.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("use", "package"),
    [
        ("import diffident.torch", "torch"),
        ("import diffident.stream", "river"),
        ("import diffident.dask", "dask"),
        ("from diffident import *; export_onnx(None, sys.argv[1])", "onnxruntime"),
    ],
)
def test_a_missing_extra_names_the_install_command(installed, tmp_path, use, package):
    done = installed[1](sys.executable, "-c", f"import sys; {use}", tmp_path / "model.onnx")
    assert package in done.stderr.splitlines()[-1].partition("pip install")[2]
