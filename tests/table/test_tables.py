"""Columns of every kind, in every container, through the classifier."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diffident import DifferentialClassifier


def net(**options):
    return DifferentialClassifier(**{"discriminator": "mlp", "size": 8, "random_state": 0} | options)


CONTAINERS = {
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "objects": lambda frame: frame.to_numpy(dtype=object),
    "lists": lambda frame: frame.to_numpy(dtype=object).tolist(),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype({"plan": "category"}),
    "odd index": lambda frame: frame.set_axis(np.arange(len(frame))[::-1] // 2),
    "numbered columns": lambda frame: frame.set_axis(range(frame.shape[1]), axis=1),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_model(customers, convert):
    X, y = customers(600)
    X["member"] = pd.array(np.where(X.index % 7 == 3, None, X.age % 2 == 0), dtype=object)
    expected = net().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(net().fit(convert(X), y).predict_proba(convert(X)), expected, atol=1e-6)
    np.testing.assert_allclose(net().fit(X, y).predict_proba(convert(X)), expected, atol=1e-6)


@pytest.mark.parametrize("discriminator", ["linear", "mlp"])
@pytest.mark.parametrize("flaw", ["scales", "constant", "empty", "int8", "outlier", "infinity", "sentinel"])
def test_untidy_numbers_cost_no_accuracy(rng, flaw, discriminator):
    tidy = rng.normal(size=(3000, 3))
    y = tidy.sum(axis=1) > 0
    X = {
        "scales": tidy * [1, 1e-9, 1e200] + [1e9, 0, 0],
        "constant": np.column_stack([tidy, np.full(3000, 7.0)]),
        "empty": np.column_stack([tidy, np.full(3000, np.nan)]),
        "int8": (tidy * 30).clip(-127, 127).astype(np.int8),
    }.get(flaw, tidy.copy())
    if flaw in ("outlier", "infinity", "sentinel"):
        X[: 25 if flaw == "sentinel" else 1, 0] = np.inf if flaw == "infinity" else 1e12
    assert net(discriminator=discriminator).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.97


def test_prediction_forgives_order_extras_case_and_novelties(customers):
    X, y = customers(600)
    model = net().fit(X, y)
    changed = X[X.columns[::-1]].assign(extra="x", plan=X.plan.str.upper()).rename(columns={"age": " AGE"})
    np.testing.assert_array_equal(model.predict_proba(changed), model.predict_proba(X))
    novel = X.head(3).assign(plan=["gold", None, "basic"], age=[30, np.nan, 70])
    assert np.isfinite(model.predict_proba(novel)).all()


def test_an_absent_column_and_a_bad_cell_are_named(customers):
    X, y = customers(200)
    model = net().fit(X, y)
    with pytest.raises(ValueError, match=r"no column 'income'. Did you mean 'incmoe'\?"):
        model.predict(X.rename(columns={"income": "incmoe"}))
    spoiled = X.astype({"age": object})
    spoiled.loc[[20, 30], "age"] = ["NA", "abc"]
    for action in (model.predict, lambda frame: net().fit(frame, y)):
        with pytest.raises(ValueError, match="'age' has 'abc' in row 30"):
            action(spoiled)


def test_codes_are_read_as_in_training():
    X = pd.DataFrame({"code": ["10", "20", "A3"] * 20})
    model = net().fit(X, ["x", "y", "z"] * 20)
    assert model.predict(pd.DataFrame({"code": [20, 10]})).tolist() == ["y", "x"]
    assert model.predict(pd.DataFrame({"code": [20.0, 10.0]})).tolist() == ["y", "x"]


@pytest.mark.parametrize(
    "column", [{"row": np.arange(600)}, {"n": np.arange(600)}, {"ticket": [f"T-{n}" for n in range(600)]}]
)
def test_identifiers_are_left_out(customers, column):
    X, y = customers(600)
    order = np.argsort(y, kind="stable")  # so that the identifier would give the label away
    X, y = X.iloc[order], y[order]
    np.testing.assert_array_equal(net().fit(X.assign(**column), y).predict_proba(X), net().fit(X, y).predict_proba(X))


def test_a_declared_kind_wins(rng):
    X = pd.DataFrame({"n": np.arange(300), "noise": rng.normal(size=300)})
    assert net(column_kinds={"n": "number"}).fit(X, X.n > 150).score(X, X.n > 150) > 0.95


def test_a_category_with_thousands_of_values(rng):
    shop, amount = rng.integers(3000, size=30_000), rng.normal(size=30_000)
    y = rng.normal(size=3000)[shop] + amount > 0
    X = pl.DataFrame({"shop": [f"shop {n}" for n in shop], "amount": amount})
    assert DifferentialClassifier(random_state=0).fit(X[:25_000], y[:25_000]).score(X[25_000:], y[25_000:]) > 0.87


@pytest.mark.parametrize(
    "spell",
    [
        lambda moments: moments,
        lambda moments: moments.dt.tz_localize("Asia/Tokyo"),
        lambda moments: moments.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda moments: moments.dt.strftime("%d/%m/%Y %H:%M"),
        lambda moments: moments.dt.strftime("%m/%d/%y %I:%M %p"),
        lambda moments: moments.dt.strftime("%d.%m.%Y %H:%M"),
        lambda moments: moments.dt.strftime("%b %d, %Y %H:%M"),
    ],
)
def test_dates_in_any_spelling(rng, spell):
    moments = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(12_000, size=1500), unit="h"))
    y = (moments.dt.day_of_week >= 5) | (moments.dt.hour < 8)
    moments[::50] = pd.NaT
    model = net().fit(spell(moments).to_frame("at")[:1000], y[:1000])
    assert model.score(moments.to_frame("at")[1000:], y[1000:]) > 0.95


def test_ambiguous_dates_are_refused_unless_training_settled_them():
    with pytest.raises(ValueError, match="both as day/month and as month/day"):
        net().fit(pd.DataFrame({"day": ["01/02/2024", "03/04/2024"] * 5}), [0, 1] * 5)
    model = net().fit(pd.DataFrame({"day": ["01/02/2024", "23/04/2024"] * 5}), [0, 1] * 5)
    both = [model.predict_proba(pd.DataFrame({"day": [day]})) for day in ("01/02/2024", "2024-02-01")]
    np.testing.assert_array_equal(*both)


@pytest.mark.parametrize(
    "topics",
    [
        None,
        {"a": ["返金", "請求書", "支払い"], "b": ["パスワード", "登録", "認証"]},
        {"a": ["वापसी", "भुगतान", "बिल"], "b": ["पासवर्ड", "खाता", "लॉगिन"]},
        {"a": ["استرداد", "فاتورة"], "b": ["مرور", "حساب"]},
        {"a": ["คืนเงิน", "ใบแจ้งหนี้"], "b": ["รหัสผ่าน", "บัญชี"]},
        {"a": ["😡", "👎"], "b": ["😍", "👍"]},
    ],
)
def test_text_in_any_script(tickets, topics):
    texts, y = tickets(400, topics=topics)
    if topics and topics["a"][0] in ("返金", "คืนเงิน"):
        texts = [text.replace(" ", "") for text in texts]
    model = DifferentialClassifier(random_state=0).fit(texts[:300], y[:300])
    assert model.score(texts[300:], y[300:]) > 0.97
    assert np.isfinite(model.predict_proba(["", None, "?"])).all()


def test_text_beside_other_columns(tickets, rng):
    texts, topic = tickets(1500)
    X = pd.DataFrame({"message": texts, "amount": rng.normal(size=1500)})
    y = (topic == "billing") ^ (X.amount > 0)
    assert DifferentialClassifier(random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.93


cells = st.one_of(
    st.lists(st.none() | st.floats(), min_size=8, max_size=8),
    st.lists(st.none() | st.integers(-(2**62), 2**62), min_size=8, max_size=8),
    st.lists(st.none() | st.text(max_size=30), min_size=8, max_size=8),
    st.lists(st.none() | st.dates(), min_size=8, max_size=8),
    st.lists(st.none() | st.booleans(), min_size=8, max_size=8),
)


@given(st.lists(cells, min_size=1, max_size=4), st.sampled_from(["linear", "mlp", "rbf", "polynomial"]))
def test_any_table_gives_probabilities(columns, discriminator):
    X = pl.DataFrame({f"c{at}": column for at, column in enumerate(columns)})
    p = net(discriminator=discriminator, size=2).fit(X, [0, 1] * 4).predict_proba(X)
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_durations_and_huge_whole_numbers_are_categories_like_any_other():
    X = np.array([[np.timedelta64(1, "h"), 10**400], [np.timedelta64(2, "h"), "a"]] * 10, object)
    model = DifferentialClassifier(column_kinds={0: "category", 1: "category"}).fit(X, [0, 1] * 10)
    assert model.predict(X[:2]).tolist() == [0, 1]
