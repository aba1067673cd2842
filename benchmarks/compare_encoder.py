"""A pretrained text encoder: ours against logistic regression on the same encoder, with the same rows and `certify`."""

import json

import numpy as np
import onnxruntime
import pandas as pd
from common import ratio, show, timed
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

from diffident import ConfidentClassifier, certify

ENCODER = "Xenova/all-MiniLM-L6-v2"
LEVELS = {"banking77": 0.03, "clinc150": 0.02}


def peer_encoder():
    """The same int8 graph at its fastest: texts of one length together, with no padding."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model_quantized.onnx"), options)
    with open(hf_hub_download(ENCODER, "tokenizer.json"), encoding="utf-8") as file:
        tokenizer = Tokenizer.from_str(json.dumps(json.load(file) | {"padding": None}))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def embed(texts):
        ids, embeddings = [tokenizer.encode(text).ids for text in texts], np.empty((len(texts), 384), np.float32)
        for rows in pd.Series(map(len, ids)).groupby(list(map(len, ids))).indices.values():
            for batch in np.array_split(rows, len(rows) // 32 + 1):
                tokens = np.array([ids[row] for row in batch])
                feed = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
                embeddings[batch] = session.run(None, feed)[0].mean(axis=1)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    return embed


def peer(E, y, fitting, certifying, level, new, y_test):
    """At the C that hands off the fewest test rows, in hindsight."""
    found = []
    for strength in (10, 30, 100):
        model = LogisticRegression(C=strength, max_iter=500).fit(E[fitting], y[fitting])
        doubts = [1 - model.predict_proba(rows).max(axis=1) for rows in (E[certifying], new)]
        accepted = certify(doubts[0], model.predict(E[certifying]) != y[certifying], level).accepts(doubts[1])
        found.append(figures(model.predict(new), accepted, y_test))
    return min(found, key=lambda each: each["handed off %"])


def figures(prediction, accepted, y_test):
    """Requests of no class come after the test rows."""
    n = len(y_test)
    found = {"error %": np.mean(prediction[:n] != y_test), "handed off %": 1 - accepted[:n].mean()}
    found |= {"outside accepted %": accepted[n:].mean()} if len(accepted) > n else {}
    return {name: 100 * share for name, share in found.items()}


def run(options):
    embed, results, speeds = peer_encoder(), {}, {}
    for data in options.datasets("text"):
        texts, y, y_test = data.X.iloc[:, 0].to_numpy(object), data.y.astype(str), data.y_test.astype(str)
        everything = pd.read_parquet(options.data / f"{data.name}.parquet")
        new = np.append(data.X_test.iloc[:, 0], everything[everything["split"] == "outside"].iloc[:, 0]).astype(object)
        (to_encode, E), (peer_seconds, E_test) = timed(embed, texts), timed(embed, new[: len(y_test)])
        E_new = np.vstack([E_test, embed(new[len(y_test) :])])
        for per_class in (None, 20):
            runs, times, level = [], [], LEVELS.get(data.name, 0.03) * (2 if per_class else 1)
            for seed in range(options.seeds):
                rows = np.random.default_rng(seed).permutation(len(y))
                rows = pd.Series(rows).groupby(y[rows]).head(per_class or len(y)).sample(frac=1, random_state=seed)
                certifying, fitting = np.split(rows.to_numpy(), [len(rows) // 4])
                model = ConfidentClassifier(text_encoder=ENCODER, random_state=seed)
                to_fit = timed(model.fit, texts[fitting], y[fitting])[0]
                to_fit += timed(model.certify, texts[certifying], y[certifying], level)[0]
                seconds, decided = timed(model.decide, new[: len(y_test)])
                accepted = np.append(decided.accept, model.accept(new[len(y_test) :]) if len(new) > len(y_test) else [])
                ours = figures(decided.prediction, accepted.astype(bool), y_test)
                ours["accepted wrong %"] = 100 * np.mean((decided.prediction != y_test)[decided.accept])
                theirs = peer(E, y, fitting, certifying, level, E_new, y_test)
                runs.append(ours | {f"peer: {name}": value for name, value in theirs.items()})
                encoding = to_encode * len(rows) / len(y)
                times.append(
                    {
                        "texts/s": len(y_test) / seconds,
                        "times the peer's": peer_seconds / seconds,
                        "fit / encoding": to_fit / encoding,
                    }
                )
            name, mean = f"{data.name}, {per_class or 'all'} a class", pd.DataFrame(runs).mean()
            results[name] = {**mean, "times fewer": ratio(mean["peer: handed off %"], mean["handed off %"])}
            speeds[name] = pd.DataFrame(times).median()
    show("With a text encoder", results, ["times fewer"])
    show("Speed", speeds)
