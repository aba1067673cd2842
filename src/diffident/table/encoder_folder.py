"""The files of a pretrained sentence encoder: finding them, and reading how it is meant to be run."""

import functools
import hashlib
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

# The int8 export is a quarter of the size, faster, and no less accurate.
GRAPHS = "onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx"
_SETTINGS = "config.json", "config_sentence_transformers.json", "sentence_bert_config.json", "tokenizer_config.json"
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_POOLINGS = {"cls_token": "cls", "max_tokens": "max", "lasttoken": "lasttoken"}
_MOST_TOKENS = 512  # where nothing says
SUGGESTED = "Xenova/all-MiniLM-L6-v2"


class Settings(NamedTuple):
    pooling: str
    max_tokens: int
    prompt: str
    lowers_case: bool


def check_extra() -> None:
    if absent := [name for name in ("huggingface_hub", "onnxruntime", "tokenizers") if not find_spec(name)]:
        raise ValueError(f"A text encoder needs {' and '.join(absent)}. Install with: pip install {' '.join(absent)}")


def find_folder(name: str, revision: str | None, *, may_download: bool) -> Path | None:
    """The folder itself, or the model hub's in its cache. None if that would take a download, which is not allowed."""
    check_extra()
    if Path(name).is_dir():
        graph_in(Path(name), name)
        return Path(name).resolve()
    import huggingface_hub as hub

    def fetch(graph: str, is_offline: bool) -> Path | None:
        files = [graph, f"{graph}_data", _TOKENIZER, _POOLING, *_SETTINGS]
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=files, local_files_only=is_offline))
        return folder if (folder / graph).exists() and (folder / _TOKENIZER).exists() else None

    for is_offline in (True, False) if may_download else (True,):
        try:
            if folder := next(filter(None, (fetch(graph, is_offline) for graph in GRAPHS)), None):
                return folder
        except Exception as error:  # the client raises those of its HTTP library too
            if not is_offline:
                raise ValueError(
                    f"The text encoder {name!r} is no folder, and could not be fetched from the model hub "
                    f"({type(error).__name__}: {' '.join(str(error).split()):.150}). Check the name and the network, "
                    "or give a folder that holds it."
                ) from None
    if may_download:
        raise _no_encoder(name)
    return None


def _no_encoder(name: str) -> ValueError:
    return ValueError(
        f"{name!r} does not have the files of a text encoder: {_TOKENIZER}, and an ONNX graph as model.onnx or "
        f"onnx/model.onnx. Name one that has, such as {SUGGESTED}."
    )


def graph_in(folder: Path, name: str) -> Path:
    graphs = [folder / graph for graph in GRAPHS if (folder / graph).is_file()]
    if not graphs or not (folder / _TOKENIZER).is_file():
        raise _no_encoder(name)
    return graphs[0]


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except ValueError, TypeError:
        raise ValueError(f"{path} is not the JSON that a text encoder has. Fetch the encoder again.") from None


def tokenizer_json(folder: Path) -> str:
    """With no padding and no cut, which are done here."""
    return json.dumps(_read(folder / _TOKENIZER) | {"padding": None, "truncation": None})


def settings_of(folder: Path) -> Settings:
    """As sentence-transformers writes them. Without its files, the mean of the tokens and the tokenizer's length."""
    model, prompts, sentences, tokenizer = (_read(folder / name) for name in _SETTINGS)
    pooling, cut = _read(folder / _POOLING), _read(folder / _TOKENIZER).get("truncation") or {}
    named = (short for long, short in _POOLINGS.items() if pooling.get(f"pooling_mode_{long}"))
    limit = min(tokenizer.get("model_max_length") or 1e9, model.get("max_position_embeddings") or _MOST_TOKENS)
    return Settings(
        str(pooling.get("pooling_mode") or next(named, "mean")),
        int(sentences.get("max_seq_length") or cut.get("max_length") or limit),
        (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), ""),
        bool(sentences.get("do_lower_case")),
    )


def checksum_of(folder: Path, graph: str) -> str:
    """Of all that shapes an embedding."""
    paths = filter(Path.is_file, [folder / graph, folder / f"{graph}_data", folder / _TOKENIZER])
    digests = [_file_digest(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths]
    return hashlib.sha256(json.dumps([digests, settings_of(folder)]).encode()).hexdigest()


@functools.lru_cache(32)
def _file_digest(path: Path, modified: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
