import json

import numpy as np
import pandas as pd
import pytest
from commands import fit, run
from sklearn.linear_model import LogisticRegression

from diffident import Cascade, audit, summarize, write_report
from diffident.report import sections


def make_rows(n_rows, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)) + np.array([shift, 0]), columns=["a", "b"])
    return X, np.where(boundary(X) + 0.15 * rng.normal(size=n_rows) > 0, "yes", "no")


def boundary(X):
    return X.a + 0.7 * np.sin(3 * X.b)


class Large:
    n_calls = 0

    def __call__(self, rows):
        self.n_calls += len(rows)
        return np.where(boundary(rows) > 0, "yes", "no"), np.abs(boundary(rows))


@pytest.fixture(scope="module")
def cascade():
    stages = [("small", LogisticRegression()), ("large", Large())]
    return Cascade(stages, max_error=0.03, costs=[1, 20, 300], random_state=0).fit(*make_rows(4000, 0))


def test_summary_has_the_certified_calls_and_cost(cascade, tmp_path):
    summary = json.loads(json.dumps(summarize(cascade), allow_nan=False))
    stages = summary["cascade"]["stages"]
    counts = {each["name"]: (each["n_calls"], each["n_accepted"], each["n_errors"]) for each in stages}
    assert counts == cascade.certificate_.counts
    assert summary["cascade"]["cost"] == pytest.approx(cascade.cost_)
    assert "for each" not in summary["promise"]
    write_report(summary, tmp_path / "report.html")
    assert "By stage" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_audit_counts_the_calls_that_were_made(cascade):
    (X, y), large = make_rows(3000, 1), cascade.stages[1][1]
    before = large.n_calls
    summary = audit(cascade, X, y)
    n_calls, decided = large.n_calls - before, cascade.decide(X)
    small, second = summary["cascade"]["stages"]
    assert (small["n_calls"], second["n_calls"]) == (3000, n_calls)
    assert second["n_errors"] == np.sum((decided.prediction != y) & decided.accept & (decided.stage == "large"))
    assert summary["cascade"]["cost"] == pytest.approx((3000 + 20 * n_calls + 300 * np.sum(~decided.accept)) / 3000)
    assert summary["verdict"]["status"] == "ok"
    assert [row[0] for row in sections.parts(summary, 12).rows][:2] == ["small", "large"]


def test_audit_of_a_cascade_sees_shifts_and_broken_promises(cascade):
    X, y = make_rows(3000, 2)
    unlabelled = audit(cascade, X)
    assert unlabelled["verdict"]["status"] == "ok"
    assert unlabelled["estimate"]["low"] < 1 - cascade.score(X, y) < unlabelled["estimate"]["high"]
    assert audit(cascade, X, np.where(X.b > 1, "no", y))["verdict"]["status"] == "broken"
    assert audit(cascade, make_rows(3000, 3, shift=1)[0])["estimate"]["shifted_columns"] == ["a"]
    assert audit(cascade, X.assign(a=X.a * 100))["faults"][0]["column"] == "a"


def test_words_name_the_target_and_no_column_that_the_user_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_rows(600, 0)
    X.assign(label=y).to_csv("rows.csv", index=False)
    assert fit("rows.csv")["target"] == "label"
    make_rows(1000, 1, shift=1.5)[0].to_csv("new.csv", index=False)
    result = run("audit", "model.dfd", "new.csv", "--json")
    assert "prediction" in json.loads(result.stdout)["estimate"]["shifted_columns"]
    assert "prediction" not in result.stderr
    assert "'a' and the mix of answers" in " ".join(result.stderr.split())
