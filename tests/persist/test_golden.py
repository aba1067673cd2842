"""Files of every format open whole, and answer as they did when they were written."""

import json
import subprocess
import sys

import golden
import pytest
import saved_streams
from declared_types import STORED_TYPES

from diffident import save
from diffident.core import packing
from diffident.core.stored_types import ESTIMATOR_MODULES
from diffident.persist.model_file import unseal

FORMATS = range(1, packing.FORMAT + 1)
# The types that a format's files cannot hold, because they came later.
FIRST_FORMAT = dict.fromkeys(["ClassDistance", "Gate", "Looks", "RowSketch", "Support"], 2)
FIRST_FORMAT |= dict.fromkeys(["ClockEncoder", "TagsEncoder", "VectorEncoder", "Probes", "ProbeRows"], 2)
FIRST_FORMAT |= dict.fromkeys(["ClassPrototypes", "EmbeddedTextEncoder", "EmbeddingDistance", "EmbeddingLimit"], 2)
FIRST_FORMAT |= dict.fromkeys(["SentenceEncoder", "TextHeads", "Alternatives", "SetModel", "WeakSpot"], 2)
FIRST_FORMAT |= dict.fromkeys(["ClassPlans", "MaxHandoff", "MaxMissed", "MinPrecision", "ObliviousTrees", "Pool"], 2)


def each_file(paths):
    cases = [(version, path) for version in FORMATS for path in paths(version)]
    return pytest.mark.parametrize(("version", "path"), cases, ids=[f"{at}-{path.stem}" for at, path in cases])


def recorded(folder, version, path):
    return json.loads((folder / str(version) / "results" / f"{path.stem}.json").read_text())


def leaves(tree, place=""):
    if not isinstance(tree, dict | list) or not tree:
        return {place: tree if not isinstance(tree, dict | list) else "empty"}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {at: leaf for key, item in items for at, leaf in leaves(item, f"{place}/{key}").items()}


def assert_same(found, expected):
    """A result may gain entries. Those recorded must all be there."""
    found, expected = leaves(found), leaves(expected)
    for place, value in expected.items():
        assert found[place] == (pytest.approx(value, rel=2e-3, abs=1e-5) if isinstance(value, float) else value), place


@each_file(golden.paths)
def test_a_saved_model_gives_its_recorded_results(version, path):
    assert_same(golden.results(golden.opened(path), path.stem), recorded(golden.FOLDER, version, path))


@each_file(golden.paths)
def test_saving_it_again_loses_nothing(version, path, tmp_path):
    save(golden.opened(path), again := tmp_path / path.name)
    assert_same(golden.results(golden.opened(again), path.stem), recorded(golden.FOLDER, version, path))


@each_file(saved_streams.paths)
def test_a_saved_stream_goes_on_as_recorded(version, path):
    assert_same(saved_streams.results(path), recorded(saved_streams.FOLDER, version, path))


@pytest.mark.parametrize("module", sorted(set(ESTIMATOR_MODULES.values())))
def test_an_estimators_module_declares_every_part_that_its_files_hold(module):
    """A fresh process has imported nothing else when it opens one."""
    program = f"import diffident.{module}, diffident.core.stored_types as types; print(*types.STORED_TYPES)"
    declared = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    for path in [*golden.paths(packing.FORMAT), *saved_streams.paths(packing.FORMAT)]:
        tags = [word for place, word in leaves(unseal(path)[1]).items() if place.endswith("/type")]
        if ESTIMATOR_MODULES[tags[0]] == module:
            assert {*tags} & STORED_TYPES.keys() <= {*declared, *ESTIMATOR_MODULES}, path


@pytest.mark.parametrize("version", FORMATS)
def test_the_files_of_a_format_hold_every_stored_type(version):
    def absent(names, paths):
        words = {word for path in paths for word in leaves(unseal(path)[1]).values()}
        return {name for name in names if FIRST_FORMAT.get(name, 1) <= version} - words

    for is_stream, paths in ((False, golden.paths(version)), (True, saved_streams.paths(version))):
        tags = [tag for tag, stored in STORED_TYPES.items() if stored.is_stream == is_stream]
        assert not absent([*tags, "outside"], paths)


@pytest.mark.parametrize("version", FORMATS)
def test_the_files_of_a_format_hold_digests_and_promises_that_accept_rows(version):
    models = {path.stem: golden.opened(path) for path in golden.paths(version)}
    fields = leaves(unseal(golden.FOLDER / str(version) / golden.EXTENDED / "rare_words.dfd")[1])
    assert any(size for place, size in fields.items() if place.endswith("digests/shape/0")) == (version == 1)
    for name in ("by_column", "by_prediction", "bound", "outside", "cascade", "command", "log"):
        assert models[name].certificate_.n_accepted
