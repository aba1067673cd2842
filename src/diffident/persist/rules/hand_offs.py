"""Rules for what sets and reasons store."""

from typing import TYPE_CHECKING

import numpy as np

from diffident.persist.rules.base import are_positions, is_array, rule

if TYPE_CHECKING:
    from diffident.confidence.alternatives import Alternatives
    from diffident.confidence.sets import SetModel
    from diffident.confidence.weak_spots import WeakSpot


@rule("Alternatives")
def _alternatives(alternatives: Alternatives) -> bool:
    labels, schema, pairs = alternatives.labels, alternatives.schema, alternatives.confusions
    labels_fit = len(labels) == len(schema.classes) and all(isinstance(at, str | int | float | None) for at in labels)
    pairs_fit = is_array(pairs, np.int64, None, 3) and are_positions(pairs[:, :2].ravel(), len(labels))
    scores_fit = schema.kind == "classes" and (alternatives.score_reader is not None) == (schema.n_scores > 1)
    return labels_fit and pairs_fit and scores_fit and 0 < alternatives.inverse_temperature < np.inf


@rule("SetModel")
def _set_model(model: SetModel) -> bool:
    from diffident.guarantee.sets import COVERAGES

    tables = (model.overall, 1), (model.by_class, len(model.alternatives.labels)), (model.by_accept, 2)
    return all(table is None or is_array(table, np.uint8, n_rows, len(COVERAGES)) for table, n_rows in tables)


@rule("WeakSpot")
def _weak_spot(spot: WeakSpot) -> bool:
    return 0 < len(spot.columns) == len(spot.tests) == len(spot.values) and all(
        (len(values) == 1 and isinstance(values[0], float))
        if test in ("<=", ">")
        else test in ("is", "is not", "contains", "lacks") and all(isinstance(each, str) for each in values)
        for test, values in zip(spot.tests, spot.values, strict=True)
    )
