"""A real pretrained encoder beside the words."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fit, refusal, run
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score

from diffident import (
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    DifferentialClassifier,
    export_onnx,
    load,
    save,
    summarize,
)
from diffident.table import sentence_encoder
from diffident.table.source import Table

onnxruntime, hub, _ = map(pytest.importorskip, ["onnxruntime", "huggingface_hub", "tokenizers"])

MINILM = "Xenova/all-MiniLM-L6-v2"
# The first six words of each are for training, and the others are new.
TOPICS = {
    "animal_care": "dog cat horse rabbit cow sheep goat puppy hamster",
    "fruit": "apple banana pear peach grape mango cherry apricot plum",
    "vehicle": "car truck bus van motorcycle tractor taxi jeep bicycle",
}
FORMS = "where is my {}", "i ordered a {}", "a question on the {}", "tell me about this {}", "my {} has a problem"
ENDINGS = "", "please", "today", "again", "thanks", "right now", "since monday", "as I said", "if you can", "urgent"
OFF_TOPIC = "guitar mortgage thunderstorm passport algebra parliament sofa volcano laptop wedding"


def requests(n_rows, seed, words=slice(6), topics=TOPICS):
    rng = np.random.default_rng(seed)
    y = rng.choice(list(topics), n_rows)
    texts = [
        " ".join([rng.choice(FORMS).format(rng.choice(topics[each].split()[words])), *rng.choice(ENDINGS, 2)])
        for each in y
    ]
    return texts, y


def mixed(n_rows, seed):
    """One text in five names two topics, and is of either."""
    (texts, y), (others, their) = requests(n_rows, seed), requests(n_rows, seed + 100)
    texts = [f"{text} {others[at]}" if at % 5 == 0 else text for at, text in enumerate(texts)]
    return texts, np.where(np.arange(n_rows) % 10 == 0, their, y)


@pytest.fixture
def embedded(monkeypatch):
    """The texts that the encoder is run on."""
    texts, embed = [], sentence_encoder._Runtime.embed
    monkeypatch.setattr(sentence_encoder._Runtime, "embed", lambda self, text: texts.append(text) or embed(self, text))
    return texts


@pytest.fixture(scope="module")
def model():
    texts, y = mixed(1000, 0)
    return ConfidentClassifier(text_encoder=MINILM, max_error=0.1, cv=2, random_state=0).fit(texts, y)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(sentence_encoder.SentenceEncoder.named(MINILM).folder, tmp_path / "encoder"))


def test_it_knows_words_that_training_lacked_and_each_text_is_embedded_once(embedded):
    (texts, y), (new, truth) = requests(90, 0), requests(100, 1, slice(6, None))
    model = ConfidentClassifier(text_encoder=MINILM, max_error=0.2, random_state=0).fit(texts * 2, np.tile(y, 2))
    assert len(embedded) == len(set(embedded))
    assert "animal care" in embedded
    assert model.score(new, truth) > 0.85
    plain = ConfidentClassifier(cv=2, random_state=0).fit(texts, y)
    assert plain.score(new, truth) < 0.6
    assert [any("--text-encoder" in note for note in summarize(each)["notes"]) for each in (plain, model)] == [1, 0]


def test_sure_texts_are_not_embedded_and_a_row_is_decided_alike_in_any_batch(model, embedded):
    texts, y = mixed(300, 1)
    decided = model.decide(texts)
    assert 0.1 < len(embedded) / len(set(texts)) < 0.6
    assert decided.accept.mean() > 0.8
    assert np.mean((decided.prediction != y)[decided.accept]) < 0.12
    alone = [model.decide([text]) for text in texts[:30]]
    np.testing.assert_array_equal([each.accept[0] for each in alone], decided.accept[:30])
    np.testing.assert_allclose([each.expected_error[0] for each in alone], decided.expected_error[:30], rtol=1e-5)


def test_requests_of_no_class_are_handed_off(model):
    assert model.accept(requests(100, 1, slice(None), {"none": OFF_TOPIC})[0]).mean() < 0.25


def test_a_file_names_its_encoder_and_refuses_another(model, folder, tmp_path, monkeypatch):
    texts = mixed(20, 2)[0]
    save(model, path := tmp_path / "model.dfd")
    assert path.stat().st_size < 1_500_000
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    for loaded in (load(path), load(path, text_encoder=folder)):
        np.testing.assert_equal(loaded.decide(texts), model.decide(texts))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    with pytest.raises(ValueError, match=f"does not hold the text encoder .* of {MINILM} at revision [0-9a-f]{{40}}"):
        load(path, text_encoder=folder)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(ValueError, match=f"not on this machine. Pass --text-encoder {MINILM} to download"):
        load(path)
    with pytest.raises(ValueError, match="could not be fetched from the model hub"):
        load(path, text_encoder=MINILM)


def test_mistakes_get_one_clear_message(folder, tmp_path, monkeypatch):
    texts, y = requests(40, 0)
    for encoder, X, message in [
        (tmp_path, texts, "does not have the files of a text encoder"),
        (True, texts, "neither a name"),
        (MINILM, np.arange(80.0).reshape(40, 2), "no column is read as text"),
    ]:
        with pytest.raises(ValueError, match=message):
            DifferentialClassifier(text_encoder=encoder).fit(X, y)
    (folder / "onnx" / "model_quantized.onnx").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="cannot be read"):
        DifferentialClassifier(text_encoder=folder).fit(texts, y)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ValueError, match="pip install tokenizers"):
        DifferentialClassifier(text_encoder=MINILM).fit(texts, y)


def test_it_follows_the_encoders_own_pooling_and_length(folder):
    def embed(text):
        return sentence_encoder.SentenceEncoder.named(folder).embed(Table([text]), 0)[0]

    session = onnxruntime.InferenceSession(folder / "onnx" / "model_quantized.onnx")
    ids = np.array([[101, 3899, 4937, 102]])
    tokens = session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0][0]
    np.testing.assert_allclose(embed("dog cat"), tokens.mean(0) / np.linalg.norm(tokens.mean(0)), atol=1e-5)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    first = embed("dog cat")
    np.testing.assert_allclose(first, tokens[0] / np.linalg.norm(tokens[0]), atol=1e-5)
    both = first + embed("car bus")
    np.testing.assert_allclose(embed("dog cat car bus"), both / np.linalg.norm(both), atol=1e-5)
    np.testing.assert_allclose(embed("dog cat " * 10_000), first, atol=1e-5)


def table(n_rows, seed, words=slice(6)):
    (subject, topic), body = requests(n_rows, seed, words), requests(n_rows, seed + 50)[0]
    X = pd.DataFrame({"subject": subject, "body": body, "size": np.random.default_rng(seed + 9).normal(size=n_rows)})
    return X.assign(body=X.body.where(X.index % 7 > 0)), topic


def test_texts_beside_other_columns_through_the_commands_and_onnx(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (X, topic) in {"rows": table(400, 0), "new": table(100, 1, slice(6, None))}.items():
        X.assign(label=np.where(X["size"] > 1, "large", topic)).to_csv(f"{name}.csv", index=False)
    assert fit("rows.csv", "--text-encoder", folder, "--max-error", "15%")["certificate"]["coverage"] > 0.7
    folder.rename("moved")
    assert "--text-encoder FOLDER" in refusal("predict", "model.dfd", "new.csv", "-o", "out.csv")
    run("predict", "model.dfd", "new.csv", "-o", "out.csv", "--text-encoder", "moved")
    answered = pd.read_csv("out.csv")
    assert np.mean(answered.prediction == answered.label) > 0.65
    run("audit", "model.dfd", "new.csv", "--text-encoder", "moved", "--target", "label", "-q")
    monkeypatch.setattr("diffident.onnx.made_up._MOST_ROWS", 100)
    said = run("export", "model.dfd", "-o", "m.onnx", "--check", "new.csv", "--text-encoder", "moved").stderr
    assert "Ship onnx/model_quantized.onnx and tokenizer.json" in said
    shapes = {each.name: each.shape for each in onnxruntime.InferenceSession("m.onnx").get_inputs()}
    assert shapes["subject_embedding"] == shapes["body_embedding"] == ["n", 384]


def test_a_graph_decides_as_the_model_does(model, tmp_path, monkeypatch):
    monkeypatch.setattr("diffident.onnx.made_up._MOST_ROWS", 100)
    texts = mixed(100, 3)[0] + requests(30, 1, slice(None), {"none": OFF_TOPIC})[0]
    summary = export_onnx(model, tmp_path / "model.onnx", X=texts)
    assert (summary["n_given_rows"], summary["text_encoder"]["inputs"]) == (130, {"x0_embedding": "x0"})


def test_a_regressor_and_a_module_read_embeddings_too(tmp_path, monkeypatch):
    monkeypatch.setattr("diffident.onnx.made_up._MOST_ROWS", 50)
    (texts, y), (new, truth) = requests(200, 0), requests(100, 1, slice(6, None))
    regressor = ConfidentRegressor(text_encoder=MINILM, cv=2, random_state=0).fit(texts, 1.0 * (y == "fruit"))
    save(regressor, tmp_path / "model.dfd")
    assert roc_auc_score(truth == "fruit", load(tmp_path / "model.dfd").predict(new)) > 0.9
    module = ConfidenceModule(text_encoder=MINILM, learner="net", random_state=0).fit(texts, correct=y != "fruit")
    assert roc_auc_score(truth == "fruit", module.predict(new)) > 0.8
    for each in (regressor, module):
        assert "x0_embedding" in export_onnx(each, tmp_path / "model.onnx", X=new)["inputs"]
    frozen = FrozenEstimator(DifferentialClassifier(random_state=0).fit(*requests(30, 5)))
    assert ConfidentClassifier(frozen, text_encoder=MINILM).unfitted_parts()[1].text_encoder == MINILM
