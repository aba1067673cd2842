"""Pipelines of transformers that classify."""

from typing import Any

import numpy as np

from diffident.models.libraries import Meaning, Outputs, Runner, public_name, runs
from diffident.models.libraries.pytorch import TorchRunner, evaluating
from diffident.table.source import Table

_TEXT, _ZERO_SHOT = "TextClassificationPipeline", "ZeroShotClassificationPipeline"
_KINDS = {_TEXT, _ZERO_SHOT, "ImageClassificationPipeline", "AudioClassificationPipeline"}
_TOKENS_PER_BATCH = 1024  # about: more are no faster on a CPU, and padding to the longest costs
_CHARACTERS_PER_TOKEN = 4


@runs("transformers", "Pipeline")
class PipelineRunner(Runner):
    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        super().__init__(model, classes)
        self._kind = next((name for base in type(model).__mro__ if (name := public_name(base)[1]) in _KINDS), None)
        if self._kind is None:
            raise ValueError(
                f"A {type(model).__name__} does not give one class for each row. Wrap a function that calls it and "
                "returns an answer for each row."
            )
        if self._kind == _ZERO_SHOT and classes is None:
            raise ValueError("A zero-shot pipeline needs the classes to choose from: wrap(pipeline, classes=[...]).")
        own = [label for _, label in sorted(model.model.config.id2label.items())]
        self._labels = list(map(str, classes)) if self._kind == _ZERO_SHOT and classes is not None else own
        self.classes = np.array(self._labels, object)

    def run(self, X: Any) -> Outputs:
        inputs, position = self._inputs(Table.of(X)), {label: at for at, label in enumerate(self._labels)}
        scores = np.zeros((len(inputs), len(position)))
        with evaluating(self.model.model):
            for rows in self._batches(inputs):
                for row, found in zip(rows, self._call([inputs[row] for row in rows]), strict=True):
                    scores[row, [position[label] for label in found]] = list(found.values())
        return Outputs(Meaning.PROBABILITIES, scores)

    def _inputs(self, table: Table) -> list[object]:
        columns = [table.values(at).tolist() for at in range(min(table.n_columns, 3))]
        if self._kind in (_TEXT, _ZERO_SHOT):
            columns = [[cell if isinstance(cell, str) else "" for cell in column] for column in columns]
        if len(columns) == 2 and self._kind == _TEXT:
            return [{"text": text, "text_pair": pair} for text, pair in zip(*columns, strict=True)]
        if len(columns) > 1 or table.is_numeric.any():
            raise ValueError(
                f"A pipeline takes one column of texts or paths, or two of texts, and X has {table.n_columns} "
                "of any kind. Pass only those, or wrap a function that picks them out and calls the pipeline."
            )
        return list(columns[0])

    def _batches(self, inputs: list[object]) -> list[list[int]]:
        """Of rows that are about as long."""
        if self._kind == _TEXT and self.model.tokenizer.pad_token is None:
            return [[row] for row in range(len(inputs))]
        lengths, batches = [len(str(each)) // _CHARACTERS_PER_TOKEN + 8 for each in inputs], list[list[int]]()
        for row in np.argsort(lengths, kind="stable").tolist():
            if not batches or (len(batches[-1]) + 1) * lengths[row] > _TOKENS_PER_BATCH:
                batches.append([])
            batches[-1].append(row)
        return batches

    def _call(self, inputs: list[object]) -> list[dict[str, float]]:
        if self._kind == _ZERO_SHOT:
            found = self.model([each or " " for each in inputs], candidate_labels=self._labels)
            return [dict(zip(each["labels"], each["scores"], strict=True)) for each in found]
        options = {"truncation": True} if self._kind == _TEXT else {}
        found = self.model(inputs, top_k=len(self._labels), batch_size=len(inputs), **options)
        return [{entry["label"]: entry["score"] for entry in each} for each in found]

    @staticmethod
    def state(model: Any) -> object:
        return TorchRunner.state(model.model)
