"""Fitting and answering on a Dask cluster, without gathering the table on one machine."""

import os
from typing import TYPE_CHECKING, Any

from sklearn.base import clone, is_classifier

from diffident.core.arguments import generator_of
from diffident.core.writing import PathLike
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile
from diffident.io.predicting import TablePredictor
from diffident.models.base import ConfidentModel
from diffident.out_of_core.answering import answer_frame, write_answers
from diffident.out_of_core.cluster import Cluster, distributed
from diffident.out_of_core.fitting import fit_by_passes, input_kinds
from diffident.out_of_core.survey import Survey
from diffident.persist.model_file import load
from diffident.table.source import find_column

if TYPE_CHECKING:
    from dask.dataframe import DataFrame

__all__ = ["fit", "predict"]


def _table(data: PathLike | DataFrame) -> DataFile | DataFrame:
    if isinstance(data, str | os.PathLike):
        return DataFile(data)
    if not hasattr(data, "to_delayed") or not hasattr(data, "columns"):
        raise TypeError(
            f"data is a {type(data).__name__}. Pass a Dask DataFrame, or the path of a Parquet file or folder. "
            "A table in memory goes straight to the model's own methods."
        )
    return data


def _client(client: distributed.Client | None) -> distributed.Client:
    try:
        return client or distributed.get_client()
    except ValueError:
        raise ValueError("There is no Dask client. Start one with distributed.Client(), or pass client=.") from None


def fit[Model: ConfidentModel](
    model: Model, data: Any, target: str, *, client: distributed.Client | None = None
) -> Model:
    """Return a fitted copy of `model`. With `max_error` it is certified, on rows that had no part in fitting.

    Parameters
    ----------
    model : a `ConfidentClassifier` or `ConfidentRegressor`, around one of our own estimators
    data : the path of a Parquet file or folder that every worker can read, or a Dask DataFrame
    target : the column with the true answers; all others are inputs
    client : a `distributed.Client`; by default the current one
    """
    if not isinstance(model, ConfidentModel):
        raise TypeError(
            f"fit takes a ConfidentClassifier or a ConfidentRegressor first, not a {type(model).__name__}: "
            'fit(ConfidentClassifier(max_error=0.02), "rows.parquet", target="label").'
        )
    fitted: Model = clone(model)
    table = _table(data)
    fitted.n_jobs = model.n_jobs or -1  # for the work that is done here, while the cluster waits
    fitted.unfitted_parts()  # refuses bad parameters before any time is spent
    workers = Cluster(_client(client), table)
    target = workers.names[find_column(target, workers.names)]
    kinds = input_kinds(fitted, [name for name in workers.names if name != target])
    survey = Survey.of(workers, target, int(generator_of(fitted.random_state).integers(1 << 62)))
    reading = survey.reading(CellFormats(table if isinstance(table, DataFile) else None), kinds, is_classifier(fitted))
    fit_by_passes(fitted, workers, survey, reading)
    return fitted


def predict(
    model: object,
    data: Any,
    output: PathLike | None = None,
    *,
    prefix: str = "",
    interval: float | None = None,
    client: distributed.Client | None = None,
) -> Any:
    """The columns of `data` with `prediction`, `expected_error` and `accept` beside them.

    Without `output`, return a lazy Dask DataFrame. With it, the workers write a new folder of Parquet files there, and
    the counts of rows are returned.

    Parameters
    ----------
    model : a fitted model, or the path of a model file
    data, client : as in `fit`
    prefix : put before the names of the new columns
    interval : for amounts, also give `low` and `high` with this coverage
    """
    table_predictor, table = (
        TablePredictor(load(model) if isinstance(model, str | os.PathLike) else model, interval),
        _table(data),
    )
    if output is None:
        return answer_frame(table_predictor, table, prefix)
    totals = write_answers(table_predictor, Cluster(_client(client), table), table, output, prefix)
    return {
        "n_rows": totals.n_rows,
        "n_accepted": totals.n_accepted if table_predictor.deployment.certificate else None,
    }
