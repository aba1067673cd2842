"""Small models that know when they are wrong."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diffident import metrics as metrics
    from diffident.annotating.job import annotate as annotate
    from diffident.confidence.module import ConfidenceModule as ConfidenceModule
    from diffident.confidence.module import SecondOpinionWarning as SecondOpinionWarning
    from diffident.differential.classifier import DifferentialClassifier as DifferentialClassifier
    from diffident.differential.regressor import NetRegressor as NetRegressor
    from diffident.guarantee.certificate import Certificate as Certificate
    from diffident.guarantee.certificate import certify as certify
    from diffident.guarantee.certificate import rows_needed as rows_needed
    from diffident.models.cascade.estimator import Cascade as Cascade
    from diffident.models.classifier import ConfidentClassifier as ConfidentClassifier
    from diffident.models.regressor import ConfidentRegressor as ConfidentRegressor
    from diffident.models.wrapping import wrap as wrap
    from diffident.monitor.estimate import Estimate as Estimate
    from diffident.monitor.slices import Slice as Slice
    from diffident.monitor.slices import find_slices as find_slices
    from diffident.onnx import export_onnx as export_onnx
    from diffident.persist.model_file import load as load
    from diffident.persist.model_file import save as save
    from diffident.report.audit import audit as audit
    from diffident.report.compare import compare as compare
    from diffident.report.page import write_report as write_report
    from diffident.report.plots import figures as figures
    from diffident.report.summary import summarize as summarize

__version__ = "0.2.0"

# Imported on first use, so that `diffident --help` loads no numerical library.
_HOMES = {
    "Cascade": "models.cascade.estimator",
    "Certificate": "guarantee.certificate",
    "ConfidenceModule": "confidence.module",
    "ConfidentClassifier": "models.classifier",
    "ConfidentRegressor": "models.regressor",
    "DifferentialClassifier": "differential.classifier",
    "Estimate": "monitor.estimate",
    "NetRegressor": "differential.regressor",
    "SecondOpinionWarning": "confidence.module",
    "Slice": "monitor.slices",
    "annotate": "annotating.job",
    "audit": "report.audit",
    "certify": "guarantee.certificate",
    "compare": "report.compare",
    "export_onnx": "onnx",
    "figures": "report.plots",
    "find_slices": "monitor.slices",
    "load": "persist.model_file",
    "rows_needed": "guarantee.certificate",
    "save": "persist.model_file",
    "summarize": "report.summary",
    "wrap": "models.wrapping",
    "write_report": "report.page",
}
__all__ = [*_HOMES, "metrics"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"diffident.{_HOMES[name]}"), name)
    if name in ("dask", "metrics", "stream", "torch"):
        return importlib.import_module(f"diffident.{name}")
    raise AttributeError(f"module 'diffident' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
