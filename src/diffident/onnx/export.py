"""A graph that is run in onnxruntime beside its model before it is written."""

import copy
import dataclasses
import json
import math
import warnings
from typing import Any

import numpy as np

try:
    import onnx
    import onnxruntime
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Exporting needs onnx and onnxruntime. Install them with: pip install onnx onnxruntime", name=error.name
    ) from error

from diffident import __version__
from diffident.confidence.measures import differ
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import read_log
from diffident.core.writing import PathLike, replacing
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.regressor import NetRegressor
from diffident.models.base import ConfidentModel
from diffident.models.deployment import Deployment, deployment_of
from diffident.onnx import ExportSummary, ShippedEncoder
from diffident.onnx.columns import embedding_of
from diffident.onnx.deciding import Decider
from diffident.onnx.feeding import Feed, feed_of, rows_of
from diffident.onnx.made_up import made_up_rows
from diffident.table.cells import as_text
from diffident.table.encoder_folder import settings_of
from diffident.table.sentence_encoder import MOST_WINDOWS
from diffident.table.source import Table

_CLOSE = 1e-3  # relative: amounts that differ by more are not merely rounded otherwise
_ROUNDING = 1e-5  # what float32 sums in another order usually stay within
_RARE_JUMPS = 0.01  # of rows: a tree takes the other branch for a value within rounding of its threshold
_ROWS_PER_RUN, _CELLS_PER_RUN = 2000, 20_000_000


def _exportable(model: object) -> Deployment:
    if not isinstance(model, ConfidentModel | ConfidenceModule | NetworkEstimator):
        raise ValueError(
            f"A {'stream ' * hasattr(model, 'learn_one')}{type(model).__name__} cannot be exported to ONNX. "
            "These can: diffident's ConfidentClassifier, ConfidentRegressor, ConfidenceModule, "
            "DifferentialClassifier and NetRegressor."
        )
    if (deployment := deployment_of(model)).outside:
        raise ValueError(
            f"This model wraps a {type(deployment.outside[0]).__name__}, which cannot be exported to ONNX exactly. "
            "Export model.module_: its graph takes that estimator's prediction and scores as inputs."
        )
    deployment.check_certificate()
    if deployment.module:
        deployment.module = copy.copy(deployment.module)
        deployment.module.forget_rare_inputs()
    return deployment


class Export:
    def __init__(self, model: object, prefix: str = "") -> None:
        self.deployment = deployment = _exportable(model)
        self.decider, self.prefix = Decider(deployment), prefix
        graph = self.decider.build(prefix)
        graph.producer_name, graph.producer_version = "diffident", __version__
        onnx.helper.set_model_props(graph, self._metadata())
        self.content: bytes = graph.SerializeToString()

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])
        feed = made_up_rows(self.decider)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # wild cells overflow, as intended
            due = self.python_outputs(*rows_of(self.decider, feed))
        self.n_made_up, self.n_given = self._compare(due, self.run(feed), "made-up"), 0

    def check(self, X: Any, prediction: Any = None, scores: Any = None) -> None:
        """Raise if the graph decides one of these rows otherwise than the model."""
        table, predictions = read_log(X, prediction, scores) if self.deployment.is_log else read_log(X, None, None)
        n_cells = sum(column.width for column in self.decider.columns.values())
        step = int(np.clip(_CELLS_PER_RUN // n_cells, 1, _ROWS_PER_RUN))
        due = self.python_outputs(table, predictions.prediction, predictions.scores)
        pieces = np.split(np.arange(table.n_rows), range(step, table.n_rows, step))
        parts = ((table.take(rows), predictions.take(rows)) for rows in pieces)
        runs = [self.run(feed_of(self.decider, rows, part.prediction, part.scores)) for rows, part in parts]
        self.n_given += self._compare(due, {name: np.concatenate([run[name] for run in runs]) for name in due}, "given")

    def write(self, path: PathLike) -> ExportSummary:
        with replacing(path) as file:
            file.write(self.content)
        return {
            "inputs": self._kinds,
            "outputs": [self.prefix + name for name in self.decider.output_shapes],
            "n_made_up_rows": self.n_made_up,
            "n_given_rows": self.n_given,
            "file": {"path": str(path), "bytes": len(self.content)},
            "text_encoder": self._shipped_encoder(),
        }

    def _shipped_encoder(self) -> ShippedEncoder | None:
        if not (embedded := self.decider.embedded):
            return None
        encoder = next(iter(embedded.values()))
        settings = settings_of(encoder.folder)
        return ShippedEncoder(
            inputs={embedding_of(name): name for name in embedded},
            name=encoder.name,
            revision=encoder.revision,
            files=[encoder.graph, "tokenizer.json"],
            pooling=settings.pooling,
            max_tokens=settings.max_tokens,
            most_windows=MOST_WINDOWS,
            prompt=settings.prompt,
            lowers_case=settings.lowers_case,
        )

    def run(self, feed: Feed) -> Feed:
        return dict(zip(self.decider.output_shapes, self._session.run(None, feed), strict=True))

    def python_outputs(self, table: Table, prediction: Any = None, scores: Any = None) -> Feed:
        deployment = self.deployment
        is_given = prediction is not None or deployment.predictor is None
        given = deployment.module.read_log(table, prediction, scores)[1] if is_given and deployment.module else None
        decided = deployment.decide(table, given)
        found = {
            "prediction": decided.predictions.prediction,
            "expected_error": decided.expected_error,
            "accept": decided.accept,
        }
        return {name: values for name, values in found.items() if name in deployment.outputs and values is not None}

    def _compare(self, due: Feed, found: Feed, origin: str) -> int:
        """Return the number of rows."""
        predictor, problems = self.decider.predictor, []
        for name, wanted in due.items():
            n_rows = len(wanted)
            if name == "expected_error":
                same = np.isclose(found[name], wanted, _CLOSE, 1e-12)
            elif name == "prediction" and isinstance(predictor, NetRegressor):
                same = np.isclose(found[name], wanted, _ROUNDING, _CLOSE * predictor.target_scale_)
            elif name == "prediction" and not predictor:
                same = ~differ(found[name].ravel(), wanted.ravel())
            else:
                same = found[name] == wanted
            differing = np.flatnonzero(~same.reshape(n_rows, -1).all(axis=1))
            if name == "accept" and origin == "made-up" and len(differing) == 1:
                # A row that happened to be made up right on the threshold would bar this model for good.
                ours, theirs = (each["expected_error"][differing] for each in (found, due))
                differing = differing[
                    np.all((ours == theirs) | ~np.isclose(ours, theirs, _ROUNDING, 0), keepdims=True).ravel()
                ]
            if len(differing) > (math.ceil(_RARE_JUMPS * n_rows) if name == "expected_error" else 0):
                problems.append(f"{name} differs in {len(differing):,} of {n_rows:,} {origin} rows")
        if problems:
            raise ValueError(f"Nothing was written: in onnxruntime, {' and '.join(problems)}.")
        return n_rows

    @property
    def _kinds(self) -> dict[str, str]:
        return {name: column.kind for name, column in self.decider.columns.items()}

    def _metadata(self) -> dict[str, str]:
        facts: dict[str, object] = {"columns": self._kinds}
        if shipped := self._shipped_encoder():
            facts["text_encoder"] = shipped
        if module := self.decider.module:
            measure = "custom" if callable(module.error) else module.error
            facts["error"] = {"measure": measure, "tolerance": module.tolerance}
        if certificate := self.decider.certificate:
            further = [
                {"parameter": each.parameter} | dataclasses.asdict(each) for each in certificate.further_promises
            ]
            facts["certificate"] = _as_json(dataclasses.asdict(certificate) | {"further_promises": further})
        return {name: json.dumps(fact, allow_nan=False, default=float) for name, fact in facts.items()}


def _as_json(value: object) -> object:
    """JSON has no -inf, so a threshold that accepts nothing is null."""
    if isinstance(value, dict):
        return {as_text(key): _as_json(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
