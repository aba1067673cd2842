"""A pretrained sentence encoder, run by onnxruntime. A model holds its name and checksum, and not its weights."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diffident.core.stored_types import stored
from diffident.core.threads import map_threads
from diffident.table.encoder_folder import (
    SUGGESTED,
    checksum_of,
    find_folder,
    graph_in,
    settings_of,
    tokenizer_json,
)
from diffident.table.source import Table

MOST_WINDOWS = 8  # of a long text; the rest of it is left to the words
_CHARACTERS_PER_TOKEN = 20  # at most, in any text that has words
_TEXTS_PER_JOB = 64

type EncoderName = str | os.PathLike[str] | SentenceEncoder | None


@stored("SentenceEncoder", "name revision graph checksum width")
@dataclass
class SentenceEncoder:
    name: str  # on the model hub, or a folder
    revision: str | None
    graph: str  # the file in it
    checksum: str
    width: int

    _folder = None  # where it has been found and checked, on this machine

    @classmethod
    def named(cls, given: EncoderName) -> SentenceEncoder | None:
        """A hub's model is downloaded unless it is in the cache. `name@revision` picks a revision."""
        if given is None or isinstance(given, SentenceEncoder):
            return given
        folder, name, revision = _found(given, None)
        graph = graph_in(folder, name).relative_to(folder).as_posix()
        checksum = checksum_of(folder, graph)
        encoder = cls(name, revision, graph, checksum, len(_runtime(folder, graph, checksum).embed("a")))
        encoder._folder = folder
        return encoder

    def open(self, given: EncoderName = None) -> Path:
        """Find it where it was, with no use of the network; or else where `given` says."""
        if given is not None:
            folder = _found(given.name if isinstance(given, SentenceEncoder) else given, self)[0]
        elif (cached := find_folder(self.name, self.revision, may_download=False)) is None:
            way = f"--text-encoder {self.name} to download it" if self.revision else "--text-encoder FOLDER"
            raise ValueError(
                f"This model needs the text encoder {self.name!r:.200}, which is not on this machine. Pass {way}; "
                "in Python, text_encoder= to load."
            )
        else:
            folder = cached
        if checksum_of(folder, self.graph) != self.checksum:
            raise ValueError(
                f"{folder} does not hold the text encoder that this model was fitted with: {self.described:.300}. "
                "Give that one, or fit again."
            )
        self._folder = folder
        return folder

    @property
    def described(self) -> str:
        revision = f" at revision {self.revision}" if self.revision else ""
        return f"{self.graph} of {self.name}{revision}"

    @property
    def folder(self) -> Path:
        return self._folder if self._folder and self._folder.is_dir() else self.open()

    def embed(self, table: Table, column: int, n_jobs: int | None = None) -> np.ndarray:
        """Rows by `width`, of length 1; zeros for no text."""
        codes, texts = table.texts(column)
        return self.embed_texts(texts, table, n_jobs).take(codes, axis=0)

    def embed_texts(self, texts: list[str], table: Table, n_jobs: int | None) -> np.ndarray:
        """All parts of `table` share the texts that are done."""
        done = table.memo(self.checksum)
        done[""] = np.zeros(self.width, np.float32)
        if new := [text for text in texts if text not in done]:
            runtime = _runtime(self.folder, self.graph, self.checksum)
            jobs = [new[at : at + _TEXTS_PER_JOB] for at in range(0, len(new), _TEXTS_PER_JOB)]
            for found in map_threads(lambda job: {text: runtime.embed(text) for text in job}, jobs, n_jobs):
                done.update(found)
        return np.array([done[text] for text in texts], np.float32).reshape(-1, self.width)


def _found(given: str | os.PathLike[str], wanted: SentenceEncoder | None) -> tuple[Path, str, str | None]:
    """Its folder, and the name and revision to remember it by."""
    if not isinstance(given, str | os.PathLike):
        raise ValueError(f"text_encoder={given!r:.60} is neither a name such as {SUGGESTED!r} nor a folder.")
    is_folder = Path(given).is_dir()
    name, _, revision = (os.fspath(given), "", "") if is_folder else os.fspath(given).partition("@")
    usual = wanted.revision if wanted and wanted.name == name else None
    folder = find_folder(name, revision or usual, may_download=True)
    assert folder
    return (folder, str(folder), None) if is_folder else (folder, name, folder.name)


class _Runtime:
    def __init__(self, folder: Path, graph: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # threads share out the texts instead
        self.settings = settings_of(folder)
        try:
            self._session = onnxruntime.InferenceSession(folder / graph, options, providers=["CPUExecutionProvider"])
            tokenizer = Tokenizer.from_str(tokenizer_json(folder))
            # From tokenizers 1.0 on, it is compiled first. transformers still requires an earlier release.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # both libraries raise plain ones
            raise ValueError(f"The text encoder in {folder} cannot be read ({error!s:.150}). Fetch it again.") from None
        self._inputs = {
            each.name: np.int32 if "int32" in each.type else np.int64 for each in self._session.get_inputs()
        }
        if unknown := self._inputs.keys() - {"input_ids", "attention_mask", "token_type_ids", "position_ids"}:
            raise ValueError(f"{folder / graph} is no sentence encoder: it has the input {min(unknown)!r}.")
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        marked, bare = (list(self._tokenizer.encode("a", add_special_tokens=marks).ids) for marks in (True, False))
        at = marked.index(bare[0])
        self._before, self._after = marked[:at], marked[at + len(bare) :]

    def embed(self, text: str) -> np.ndarray:
        """One text to a run. In a batch, an int8 graph would scale each by the others."""
        step = self.settings.max_tokens - len(self._before) - len(self._after)
        text = self.settings.prompt + text[: step * MOST_WINDOWS * _CHARACTERS_PER_TOKEN]
        text = (text.lower() if self.settings.lowers_case else text).encode(errors="replace").decode()
        ids = list(self._tokenizer.encode(text, add_special_tokens=False).ids)[: step * MOST_WINDOWS]
        windows = [ids[at : at + step] for at in range(0, max(len(ids), 1), step)]
        return _unit(np.sum([max(len(window), 1) * _unit(self._pooled(window)) for window in windows], axis=0))

    def _pooled(self, window: list[int]) -> np.ndarray:
        ids = np.array([self._before + window + self._after])
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        given["position_ids"] = np.arange(ids.size)[None]
        feed = {name: given[name].astype(dtype) for name, dtype in self._inputs.items()}
        tokens: np.ndarray = self._session.run([self._output], feed)[0][0].astype(np.float32)
        if tokens.ndim == 1:
            return tokens
        ways = {"cls": tokens[0], "lasttoken": tokens[-1]}
        pooling = self.settings.pooling
        return np.asarray(ways[pooling] if pooling in ways else tokens.max(0) if pooling == "max" else tokens.mean(0))


def _unit(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12), np.float32)


@functools.lru_cache(4)
def _runtime(folder: Path, graph: str, checksum: str) -> _Runtime:
    return _Runtime(folder, graph)
