"""The whole graph: from a model's input columns to its prediction, expected error and decision."""

import numpy as np
import onnx

from diffident.confidence.certifying import PREDICTION
from diffident.confidence.learners.stacked import StackedLearner
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, LABELS, NO_PREDICTION, NUMBERS, UNSTATED, LogColumns
from diffident.confidence.request import is_lenient
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.regressor import NetRegressor
from diffident.guarantee.certificate import Certificate
from diffident.models.deployment import Deployment
from diffident.onnx.columns import GraphInputs, InputColumns, embedding_of, names_of
from diffident.onnx.encoding import Encoded, encode
from diffident.onnx.estimators import classified, regressed
from diffident.onnx.evidence import GraphPredictions
from diffident.onnx.graph import Graph, Shape, Value, concat, where
from diffident.onnx.module import ReadPredictions, judge
from diffident.onnx.policy import propose
from diffident.onnx.ragged import previous
from diffident.table.cells import as_answer, as_number, as_text
from diffident.table.columns.category import CategoryEncoder
from diffident.table.kinds import CATEGORY, DATE, NUMBER, TEXT, VECTOR
from diffident.table.labels import as_numbers
from diffident.table.source import Table
from diffident.table.vocabulary import digest

_ROWS_AT_ONCE = 1024
_TEXTS_AT_ONCE = 128  # every term of every row is held, with its weights
_LONG_TEXT = r"(?s).{1000}.*"


class Decider:
    """A model taken apart into what a graph needs."""

    def __init__(self, deployment: Deployment) -> None:
        self.predictor, self.module, self.certificate = deployment.network, deployment.module, deployment.certificate
        learner = self.module.error_model_.learner if self.module else None
        self.stacked = learner if isinstance(learner, StackedLearner) else None
        self.policy = self.certificate.policy if self.certificate else None
        self.alternatives = self.module.require_sets().alternatives if self.module and self.policy else None
        self.changes_answers = deployment.changes_answers
        self.encoders, self.layout = deployment.encoders, deployment.layouts[0]
        self.prediction_input: str | None = None
        self.scores_input: str | None = None
        self.group_input: str | None = None
        self.columns = InputColumns()
        readers = [(encoder, encoder.sentence_encoders) for encoder in self.encoders]
        readers += [(self.predictor.encoder_, self.predictor.sentence_encoders)] if self.predictor else []
        # By the name of a text column.
        self.embedded = {name: found[0] for each, found in readers if found for name in names_of(each.layout, TEXT)}
        if len({each.checksum for each in deployment.sentence_encoders}) > 1:
            raise ValueError("The estimator and the module have different text encoders. For ONNX, give them the same.")
        self._gather_columns()

    def _gather_columns(self) -> None:
        columns, module = self.columns, self.module
        for encoder in self.encoders:
            columns.need_encoder(encoder)
        for name, sentence_encoder in self.embedded.items():
            if embedding_of(name) in columns:
                raise ValueError(f"X has a column {embedding_of(name)!r}, the name of another input. Rename it.")
            columns.need(embedding_of(name), VECTOR, sentence_encoder.width)
        if module and not module.error_model_.encoder:
            columns.need_layout(module.layout_)
            for name in names_of(module.layout_, CATEGORY, TEXT):
                columns.need_label(name)
        if module and not self.predictor:
            self._gather_answers(module.log_columns_)
            if self.stacked and not (self.layout.names or self.layout.kinds != [NUMBER] or self.encoders[0].n_numbers):
                del columns["x0"]  # the constant that stands in for X=None
        if module and self.certificate and self.certificate.by is not None:
            self._gather_groups(self.certificate, module)
        if not columns:
            raise ValueError("This model reads no column, and an ONNX graph needs an input.")

    def _gather_answers(self, log: LogColumns | None) -> None:
        """A module alone is given the predictor's answers and scores as inputs."""
        schema = self.stacked.output_schema if self.stacked else self.alternatives.schema if self.alternatives else None
        by_answer = self.certificate and self.certificate.by == PREDICTION
        if not (schema or log or by_answer):
            return
        name = None if schema and schema.kind == UNSTATED else log["prediction"] if log else "prediction"
        scores = (log["score"] if log else "scores") if schema and schema.n_scores else None
        if taken := {name, scores} & set(self.columns):
            raise ValueError(f"X has a column {taken.pop()!r}, the name of another input. Rename it, and fit again.")
        self.prediction_input, self.scores_input = name, scores
        kinds = schema.encoder.layout.kinds if schema else [NUMBER if log and log["is_numeric"] else CATEGORY]
        for kind in kinds if name else ():
            self.columns.need(str(name), kind, len(kinds))
        if name and schema and CATEGORY in kinds:
            known = [each.vocabulary for each in schema.encoder.column_encoders if isinstance(each, CategoryEncoder)]
            self.columns.need_label(name, (text for each in known for text in each.texts), len(kinds))
        if schema and scores:
            self.columns.need(scores, NUMBER, schema.n_scores)

    def _gather_groups(self, certificate: Certificate, module: ConfidenceModule) -> None:
        by = certificate.by
        name = self.prediction_input if by == PREDICTION else by if isinstance(by, str) else f"x{by}"
        if name is None:
            return
        kind = self.columns[name].kind if name in self.columns else CATEGORY
        if kind == DATE or (by != PREDICTION and not module.layout_.kinds):
            raise ValueError(
                f"A promise by {by!r} cannot be exported to ONNX exactly: its groups must be categories or "
                "numbers, in a table that is not sparse."
            )
        self.group_input = name
        if kind != NUMBER:
            self.columns.need_label(name, map(as_text, certificate.thresholds or ()))

    def build(self, prefix: str) -> onnx.ModelProto:
        shapes = self.output_shapes
        names = {output: prefix + output for output in shapes}
        for output, name in names.items():
            if name in self.columns and (
                self.changes_answers or (output, name) != ("prediction", self.prediction_input)
            ):
                raise ValueError(
                    f"The model reads a column {name!r}, which is also the name of an output. "
                    'Name the outputs apart with --prefix new_ (in Python, prefix="new_").'
                )
        graph = Graph([*self.columns, *names.values()])
        given = self.columns.declare(graph)
        found = self._in_pieces(graph, given)
        if isinstance(self.predictor, DifferentialClassifier):  # only now: strings out of a loop crash onnxruntime 1.22
            found["prediction"] = graph.constant(_exportable(self.predictor.classes_))[found["prediction"]]
        elif self.prediction_input:
            own = given[self.prediction_input]
            found["prediction"] = self._changed(own, found["prediction"]) if self.changes_answers else own
        return graph.finish({names[output]: (found[output], shape) for output, shape in shapes.items()})

    def _changed(self, own: Value, codes: Value) -> Value:
        """The answers that a module alone was given, but for those that its promises replace."""
        assert self.alternatives
        labels = np.array(self.alternatives.labels, object)
        spelled = (
            as_numbers(labels, "classes") if own.dtype == np.float64 else np.array([*map(as_text, labels)], object)
        )
        return where(codes < 0, own, own.graph.constant(spelled)[codes])

    @property
    def output_shapes(self) -> dict[str, Shape]:
        """Those of the Python methods; a prediction that is an input keeps the shape of one."""
        shapes: dict[str, Shape] = {}
        if isinstance(self.predictor, NetRegressor):
            shapes["prediction"] = ["n", *self.predictor.target_center_.shape]
        elif self.predictor:
            shapes["prediction"] = ["n"]
        elif self.prediction_input:
            shapes["prediction"] = ["n", self.columns[self.prediction_input].width]
        if self.module:
            shapes["expected_error"] = (
                ["n", len(self.module.error_model_.unsafe_error)] if self.module.per_output else ["n"]
            )
        if self.certificate:
            shapes["accept"] = shapes["expected_error"] if self.certificate.per_output else ["n"]
        return shapes

    def _in_pieces(self, graph: Graph, given: dict[str, Value]) -> dict[str, Value]:
        """Pieces bound the memory. Text is padded to the longest cell of its piece, so a long one is a piece alone."""
        texts = [given[name] for name, column in self.columns.items() if column.kind == TEXT]
        each, names = graph.range(GraphInputs(self.columns, given).n_rows), list[str]()
        size = each.size().at_least(1).at_most(_TEXTS_AT_ONCE if texts else _ROWS_AT_ONCE)
        is_first = (each % size).equals(0)
        if texts:
            is_long = concat(texts, 1).matches(_LONG_TEXT).astype(np.int64).max()[:, 0] > 0
            is_first = is_first | is_long | previous(is_long, False)
        starts, pieces = each[is_first], is_first.cumsum() - 1
        ends = concat([starts, each.size()[None]], 0)[1:]

        def decide(turn: Value) -> list[Value | bool]:
            rows = slice(starts[turn], ends[turn])
            found = self._decide(GraphInputs(self.columns, {name: values[rows] for name, values in given.items()}))
            names.extend(found)
            # A loop stacks results of one shape, so the last row is repeated.
            filled = (ends[turn] - starts[turn] - 1).at_most(graph.range(size))
            return [True, *(values[filled] for values in found.values())]

        stacked, shapes = graph.loop(starts.size(), [], decide), self.output_shapes
        places = pieces * size + each - starts[pieces]
        return {
            name: values.reshape(starts.size() * size, *shapes[name][1:])[places]  # type: ignore[arg-type]
            for name, values in zip(names, stacked, strict=True)
        }

    def _decide(self, cells: GraphInputs) -> dict[str, Value]:
        found, predictor, choices = {}, self.predictor, None
        read_predictions: ReadPredictions
        if isinstance(predictor, DifferentialClassifier):
            g, scores, distances = classified(predictor, cells)
            found["prediction"] = choices = g.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)
            read_predictions = lambda schema: _read_classes(schema, predictor.classes_, choices, scores, distances)  # noqa: E731
        elif isinstance(predictor, NetRegressor):
            numbers = regressed(predictor, cells)
            found["prediction"] = numbers.reshape(cells.n_rows, *predictor.target_center_.shape)
            read_predictions = lambda schema: _read_numbers(schema, cells, numbers, None)  # noqa: E731
        else:
            read_predictions = lambda schema: self._read_inputs(schema, cells)  # noqa: E731
        if self.module:
            expected, is_unfamiliar = judge(
                self.module.error_model_, cells, read_predictions, is_lenient(self.certificate)
            )
            found["expected_error"] = expected if self.module.per_output else expected[:, 0]
        if self.certificate:
            found |= self._accept(self.certificate, cells, expected, ~is_unfamiliar, read_predictions, choices)
        return found

    def _accept(
        self,
        certificate: Certificate,
        cells: GraphInputs,
        expected: Value,
        is_familiar: Value,
        read_predictions: ReadPredictions,
        choices: Value | None,
    ) -> dict[str, Value]:
        """`ConfidenceModule.with_acceptance`: `accept`, and the outputs that a promise on classes changes."""
        scores, codes = expected, None
        if self.policy and self.alternatives:
            predictions = read_predictions(self.alternatives.schema)
            codes, scores = propose(self.policy, self.alternatives, predictions, expected)
        limits = self._thresholds(certificate, cells, choices)
        if codes and self.changes_answers and self.alternatives and certificate.by == PREDICTION:
            of_classes = certificate.limits(np.array(self.alternatives.labels, object))
            limits = where(codes < 0, limits, cells.graph.constant(of_classes)[codes])
        accept = (scores <= limits) & (limits > -np.inf) & is_familiar
        if self.prediction_input and self.columns[self.prediction_input].kind != NUMBER:
            accept &= cells.values[self.prediction_input].matches(r"\s*").astype(np.int64).max() < 1
        found = {"accept": accept if certificate.per_output else accept[:, 0]}
        if codes and self.changes_answers:
            is_changed = accept & (codes >= 0)
            doubts = where(is_changed, scores + (scores < 0).astype(float), expected)
            answers = where(is_changed, codes, choices[:, None] if choices else -1)
            found |= {"prediction": answers[:, 0] if choices else answers, "expected_error": doubts[:, 0]}
        return found

    def _read_inputs(self, schema: OutputSchema, cells: GraphInputs) -> GraphPredictions:
        name, scores = self.prediction_input, cells.values[self.scores_input] if self.scores_input else None
        if name is None:
            encoded = schema.encoded(np.array([NO_PREDICTION]))
            return GraphPredictions(Encoded.rows_of(encoded, cells.graph.full(0, cells.n_rows)), None, None, scores)
        if self.columns[name].kind != NUMBER:
            codes = cells.labels(name).answer_digests.position_among(schema.classes) if schema.kind == CLASSES else None
            return GraphPredictions(encode(schema.encoder, cells, name), codes and codes[:, None], None, scores)
        numbers = cells.values[name]
        if schema.kind in (NUMBERS, LABELS):
            problem = f"Column {name!r} has NaN or infinity where a prediction is due"
            numbers = numbers + cells.graph.refuse(~(abs(numbers) < np.inf), problem).astype(float)
        return _read_numbers(schema, cells, numbers, scores)

    def _thresholds(self, certificate: Certificate, cells: GraphInputs, choices: Value | None) -> Value:
        """To compare with rows by outputs."""
        graph = cells.graph
        if certificate.thresholds is None or certificate.per_output:
            return graph.constant(certificate.limits(None))
        known = {as_answer(as_text(group)): threshold for group, threshold in certificate.thresholds.items()}
        if self.group_input is None:
            if not (choices and isinstance(self.predictor, DifferentialClassifier)):
                raise ValueError("A promise for each predicted number cannot be exported to ONNX exactly.")
            return graph.constant([known.get(as_answer(as_text(c)), -np.inf) for c in self.predictor.classes_])[
                choices
            ][:, None]
        if self.columns[self.group_input].kind == NUMBER:
            numbers, values = np.array([as_number(group) for group in known]), cells.values[self.group_input][:, 0]
            if_missing = int(np.isnan(numbers).argmax()) if np.isnan(numbers).any() else -1
            at = where(values.is_nan(), if_missing, values.position_among(numbers))
        else:
            at = cells.labels(self.group_input).answer_digests.position_among(np.array([*map(digest, known)], np.int64))
        return graph.constant([*known.values(), -np.inf])[at][:, None]


def _exportable(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind not in "biufOUT":
        raise ValueError(f"Classes of type {classes.dtype} cannot be exported to ONNX. Fit on numbers or strings.")
    return classes.astype({"i": np.int64, "f": np.float64}.get(classes.dtype.kind, classes.dtype))


def _read_classes(
    schema: OutputSchema, classes: np.ndarray, choices: Value, scores: Value, distances: Value | None
) -> GraphPredictions:
    """Every form of each class is worked out now, by the module itself."""
    graph, has_numbers = choices.graph, schema.kind in (NUMBERS, LABELS)
    encoded = Encoded.rows_of(schema.encoder.encode(Table(classes[:, None])), choices)
    codes = graph.constant(schema.codes(classes)[:, None])[choices] if schema.kind == CLASSES else None
    numbers = graph.constant(as_numbers(classes, "classes")[:, None])[choices] if has_numbers else None
    return GraphPredictions(encoded, codes, numbers, scores, distances)


def _read_numbers(schema: OutputSchema, cells: GraphInputs, numbers: Value, scores: Value | None) -> GraphPredictions:
    if set(schema.encoder.layout.kinds) != {NUMBER}:
        raise ValueError("A module that takes a regressor's predictions as classes cannot be exported to ONNX exactly.")
    return GraphPredictions(encode(schema.encoder, cells, numbers), None, numbers, scores)
