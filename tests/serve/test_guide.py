"""The commands of the production guide, with the real server. The test plays the traffic and the labellers."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from commands import run
from conftest import make_customers
from servers import records, serving

from diffident.io.decision_log import model_digest

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "production.md"


def customers(n_rows, seed):
    X, y = make_customers(n_rows, seed)
    return X.drop(columns="noise"), y


@pytest.mark.skipif(not shutil.which("curl"), reason="the guide uses curl")
def test_the_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = customers(2000, 0)
    X.assign(label=y)[X.age < 55].to_csv("train.csv", index=False)  # older customers come later
    truths, actual, said = {}, {"2027-03-01": datetime.now(UTC).isoformat()}, {}

    def week(seed, is_labelled):
        X, y = customers(6000, seed)
        decisions = client.predict(records(X))
        truths.update(zip((each["id"] for each in decisions), y.tolist(), strict=True))
        client.label((each["id"], truths[each["id"]]) for each in decisions if is_labelled(each))

    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    with ExitStack() as server:
        for line in re.split(r"\n| && ", "".join(blocks).strip()):
            if "2027-03-08" in line and "2027-03-08" not in actual:
                actual["2027-03-08"] = datetime.now(UTC).isoformat()
                week(2, lambda each: each["spot_check"])
            for written, real in actual.items():
                line = line.replace(written, real)
            program, *words = shlex.split(line)
            if words[0] == "serve":
                server.close()
                client = server.enter_context(serving(*words[1:]))  # its own --port comes last, and wins
                actual["127.0.0.1:8000"] = f"127.0.0.1:{client.port}"
            elif program == "diffident":
                said.setdefault(words[0], run(*words).stderr)
            elif program == "cp":
                shutil.copy(*words)
            else:
                assert words[0].startswith(f"http://127.0.0.1:{client.port}/")
                curl = subprocess.run([program, "--noproxy", "*", "--fail-with-body", *words], capture_output=True)
                assert curl.returncode == 0, curl.stdout
                said[words[0].rpartition("/")[2]] = json.loads(curl.stdout)
            if words[0].endswith("/predict"):
                actual['"ID"'] = json.dumps(said["predict"]["rows"][0]["id"])
                week(1, lambda each: not each["accept"])
            elif words[0] == "label":
                checks = pd.read_csv("checks.csv")
                checks.assign(label=checks.decision_id.map(truths)).to_csv("checks.csv", index=False)

    assert said["file"]["n_labels"] == len(checks) > 0
    assert "The new model is better" in said["compare"]
    assert said["health"]["model"] == model_digest(Path("new.dfd"))
    assert "Hand-offs" in Path("compare.html").read_text(encoding="utf-8")
    assert Path("audit.html").exists()
