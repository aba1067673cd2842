"""Targets and row weights as users pass them."""

import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.exceptions import DataConversionWarning

from diffident.table.cells import as_text, factorize, factorize_texts, is_missing, is_number
from diffident.table.source import quoted, series_values

MAX_CLASSES = 5_000


def as_values(values: Any, name: str, n_rows: int | None = None) -> np.ndarray:
    """Targets, predictions or groups as an array with one entry, or one row, per row of X."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target {name} is None.")
    native = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(native, nw.Series):
        # Through objects where there are gaps, or whole numbers would turn into floats.
        has_gaps = native.dtype.is_integer() and native.null_count()
        array = np.array(native.to_list(), object) if has_gaps else series_values(native)
        if native.dtype == nw.Boolean and not native.null_count():
            array = array.astype(bool)
    elif isinstance(native, nw.DataFrame):
        array = native.to_numpy()
    elif isinstance(values, list | tuple) and any(isinstance(value, str) for value in values):
        array = np.array(values, dtype=object)
    else:
        array = np.asarray(values)
    if array.ndim == 0 or (n_rows is not None and len(array) != n_rows):
        found = len(array) if array.ndim else "no"
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows} rows and {name} has {found}.")
    return array


def as_column(values: Any, name: str, n_rows: int | None = None) -> np.ndarray:
    """`as_values` for a single column."""
    array = as_values(values, name, n_rows)
    if array.ndim == 2 and array.shape[1] == 1:
        message = f"A column-vector {name} was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
        return array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} should be a 1d array with one value per row; its shape is {array.shape}.")
    return array


def is_present(values: np.ndarray) -> np.ndarray:
    """Per row, whether every value is there. Blank text counts as missing."""
    if values.dtype.kind in "OUT":
        codes, texts = factorize_texts(values.ravel())
        present: np.ndarray = np.array([text != "" for text in texts], bool)[codes]
    else:
        present = values == values
    return present.reshape(len(values), -1).all(axis=1)


def find_classes(labels: np.ndarray) -> np.ndarray:
    """The sorted classes among labels that are all present, in the labels' own type."""
    if labels.dtype == object:
        distinct = factorize(labels.tolist())[1]
        if all(isinstance(label, str) for label in distinct):
            classes = np.array(sorted(distinct), dtype=object)
        elif all(is_number(label) for label in distinct):
            classes = np.unique(np.array(distinct))
        else:
            raise ValueError(f"Unknown label type: y mixes {quoted(distinct)}. Use all strings or all numbers.")
    else:
        classes = np.unique(labels)
    if classes.dtype.kind == "c" or (
        classes.dtype.kind == "f" and not np.all(np.isfinite(classes) & (classes == np.round(classes)))
    ):
        raise ValueError(
            f"Unknown label type: y is continuous, with values such as {quoted(classes.tolist(), 3)}. "
            "Predict numbers with a regressor, or pass the classes as strings."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Is it an identifier?")
    return classes


def class_codes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`, or -1. The number 7 and the text "7" are one class."""
    if labels.dtype == object:
        codes, distinct = factorize(labels.tolist())
    else:
        unique, codes = np.unique(labels, return_inverse=True)
        distinct = unique.tolist()
    known = classes.tolist()
    exact = {label: position for position, label in enumerate(known)}
    spelled = {as_text(label): position for position, label in enumerate(known)}
    positions = [-1 if is_missing(label) else exact.get(label, spelled.get(as_text(label), -1)) for label in distinct]
    return np.array(positions, np.int32).take(codes)


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; X has {n_rows} rows.")
    if not np.all((weights >= 0) & np.isfinite(weights)):
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero: there is nothing to learn from.")
    return weights


def as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """Targets or predictions as finite float64."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers for this task: {error}.") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} contains NaN or infinity, first in row {np.argwhere(~np.isfinite(numbers))[0, 0]}.")
    return numbers
