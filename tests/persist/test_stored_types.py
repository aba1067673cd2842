"""What a file holds is declared, and does not follow the names in the code."""

import json
import subprocess
import sys
from pathlib import Path

import golden
import pytest
import saved_streams
from declared_types import STORED_TYPES

from diffident import load, save, stream
from diffident.core.packing import FORMAT, seal
from diffident.models.fingerprint import Fingerprint
from diffident.persist.model_file import unseal
from diffident.persist.rules.base import RULES

BATCH, STREAM = golden.FOLDER / str(FORMAT), saved_streams.FOLDER / str(FORMAT)


def objects(tree):
    if isinstance(tree, dict) and "fields" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from objects(child)


@pytest.mark.parametrize("tag", STORED_TYPES)
def test_a_class_takes_its_declared_fields(tag):
    stored = STORED_TYPES[tag]
    assert sorted(stored.arguments.values()) == sorted(stored.parameters)
    assert stored.arguments.keys().isdisjoint(stored.state)


def test_every_rule_is_for_a_tag():
    assert RULES.keys() <= STORED_TYPES.keys()


@pytest.mark.parametrize(
    ("path", "change", "name"),
    [
        (BATCH / "classes.dfd", lambda model: setattr(model, "extra_", 1), "extra_"),
        (BATCH / "classes.dfd", lambda model: delattr(model, "looks_"), "looks_"),
        (STREAM / "counts.dfd", lambda model: setattr(model, "_extra", 1), "_extra"),
        (STREAM / "counts.dfd", lambda model: delattr(model, "n_rows"), "n_rows"),
    ],
)
def test_an_estimator_that_differs_from_its_declaration_is_not_saved(path, change, name, tmp_path):
    change(model := load(path))
    with pytest.raises(ValueError, match=f"differs from its declaration .* by {name}"):
        save(model, tmp_path / "model.dfd")


def test_a_part_with_an_undeclared_field_is_not_saved(tmp_path, monkeypatch):
    model, glm = load(BATCH / "classes.dfd"), STORED_TYPES["GLM"]
    monkeypatch.setattr(glm, "arguments", {"slopes": "slopes"})
    with pytest.raises(ValueError, match="by intercept"):
        save(model, tmp_path / "model.dfd")


@pytest.mark.parametrize("original", [BATCH / "classes.dfd", BATCH / "polynomial.dfd", STREAM / "wrapper.dfd"])
def test_a_file_with_any_field_missing_or_unknown_is_refused(original, tmp_path):
    needs, tree, tensors = unseal(original)

    def assert_refused(reason):
        (path := tmp_path / "model.dfd").write_bytes(seal(needs, tree, tensors))
        with pytest.raises(ValueError, match=f"is damaged.*{reason}"):
            load(path)

    for tag, node in {node["type"]: node for node in objects(tree)}.items():
        fields = node["fields"]
        for missing in fields:
            node["fields"] = {name: item for name, item in fields.items() if name != missing}
            assert_refused(f"a {tag} lacks {missing}")
        node["fields"] = fields | {"extra_": None}
        assert_refused(f"a {tag} has the unknown field")
        node["fields"] = fields


def test_rows_that_wait_name_their_fields_once(tmp_path):
    module = stream.ConfidenceModule(memory=0)
    for at in range(50):
        module.predict_one({"a": float(at)}, True, row_id=("row", at))
    save(module, path := tmp_path / "model.dfd", keep_rows=True)
    assert json.dumps(unseal(path)[1]).count("is_accepted") == 2  # for the latest row, and for all the others
    assert load(path).n_waiting == 50


def test_a_stream_refuses_a_label_that_would_come_back_as_another(tmp_path):
    class Label(str):
        pass

    model = stream.DifferentialClassifier()
    model.learn_one({"a": 1.0}, Label("yes"))
    with pytest.raises(ValueError, match=r"holds a Label.*Use pickle"):
        save(model, tmp_path / "model.dfd")


def test_our_estimators_inside_another_keep_the_digest_that_format_1_gave_them():
    inside = [load(golden.FOLDER / "1" / f"{name}.dfd").estimator_ for name in ("certified", "regressor")]
    assert Fingerprint.of(inside, []).digest == "b49d10a4cff25217006ef3c4f4ddc20c"


RENAMED = r"""
import importlib.machinery, json, re, sys, warnings
from pathlib import Path

folder, renames = Path(sys.argv[1]), json.loads(sys.argv[2])
read_code = importlib.machinery.SourceFileLoader.get_code

def renamed_code(loader, module):
    if not module.startswith("diffident") or module.endswith("migrations"):
        return read_code(loader, module)
    pieces = re.split(r"(?s)(@stored\(.*?\)\n)", loader.get_source(module))
    for old, new in renames.items():
        # Quoted names that start with a capital are tags.
        pieces[::2] = [re.sub(rf'(?<!")\b{old}\b' if old[0].isupper() else rf"\b{old}\b", new, p) for p in pieces[::2]]
        if not old[0].isupper():
            pieces[1::2] = [re.sub(rf"(?<==){old}\b", new, p) for p in pieces[1::2]]
            pieces[1::2] = [re.sub(rf'(?<=[ "]){old}(?=[ "])', f"{old}={new}", p) for p in pieces[1::2]]
    source = "".join(pieces)
    return compile(source, loader.path, "exec")

importlib.machinery.SourceFileLoader.get_code = renamed_code
warnings.simplefilter("ignore")
import golden, saved_streams
from diffident import load, save
from declared_types import STORED_TYPES

assert STORED_TYPES["StackedLearner"].cls.__name__ == "RenamedLearner"
for version in (1, 2):
    model = load(golden.FOLDER / str(version) / "classes.dfd")
    assert model.renamed_profile_ is not None
    save(model, folder / f"batch{version}.dfd")
    path = saved_streams.FOLDER / str(version) / "wrapper.dfd"
    assert load(path).model._renamed_schedule.n_rows
    save(load(path), folder / f"stream{version}.dfd", keep_rows=True)
    results = [golden.results(model, "classes"), saved_streams.results(path)]
    (folder / f"results{version}.json").write_text(json.dumps(results))
"""


def test_renaming_classes_and_attributes_changes_no_file_and_no_result(tmp_path):
    """Another process imports the source after a search and replace, which in a declaration spares the stored names."""
    renames = {
        STORED_TYPES["StackedLearner"].cls.__name__: "RenamedLearner",
        STORED_TYPES["DriftSchedule"].cls.__name__: "RenamedSchedule",
        STORED_TYPES["ConfidenceModule"].state["reference_profile_"]: "renamed_profile_",
        STORED_TYPES["ReferenceProfile"].arguments["bias_effects"]: "renamed_effects",
        STORED_TYPES["StreamDifferentialClassifier"].state["schedule"]: "_renamed_schedule",
    }
    command = [sys.executable, "-c", RENAMED, tmp_path, json.dumps(renames)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for version in (1, 2):
        model, path = load(golden.FOLDER / str(version) / "classes.dfd"), saved_streams.FOLDER / str(version)
        save(model, tmp_path / "batch.dfd")
        save(load(path / "wrapper.dfd"), tmp_path / "stream.dfd", keep_rows=True)
        for name in ("batch", "stream"):
            assert (tmp_path / f"{name}{version}.dfd").read_bytes() == (tmp_path / f"{name}.dfd").read_bytes()
        results = [golden.results(model, "classes"), saved_streams.results(path / "wrapper.dfd")]
        assert json.loads((tmp_path / f"results{version}.json").read_text()) == results
