"""A model as one ONNX graph, from raw cells to the decision."""

from typing import Any, TypedDict

from diffident.core.writing import PathLike, WrittenFile, check_destination


class ShippedEncoder(TypedDict):
    """What to ship beside a graph, and how to run it, to fill the inputs of embeddings."""

    inputs: dict[str, str]  # for each of those, the input of texts that it is of
    name: str
    revision: str | None
    files: list[str]
    pooling: str
    max_tokens: int
    most_windows: int
    prompt: str
    lowers_case: bool


class ExportSummary(TypedDict):
    inputs: dict[str, str]  # the kind of each
    outputs: list[str]
    n_made_up_rows: int
    n_given_rows: int
    file: WrittenFile
    text_encoder: ShippedEncoder | None


def export_onnx(
    model: object, path: PathLike, *, X: Any = None, prediction: Any = None, scores: Any = None, prefix: str = ""
) -> ExportSummary:
    """Write a fitted model, with its encoding, module and threshold, as one ONNX graph.

    The graph is first run in onnxruntime on made-up rows. If a decision differs from the model's,
    nothing is written. Returns the graph's inputs and outputs, and how many rows were checked.

    Parameters
    ----------
    X : rows of your own to check on as well. For a module alone, with their `prediction` and `scores`.
    prefix : put before the names of the outputs, where a column has one of those names.
    """
    from diffident.onnx.export import Export

    check_destination(path)
    export = Export(model, prefix)
    if X is not None or prediction is not None:
        export.check(X, prediction, scores)
    return export.write(path)
