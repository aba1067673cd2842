"""Rules for the parts that `models/` stores."""

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from diffident.core.stored_types import tag_of
from diffident.persist.rules.base import MOST_OUTPUTS, are_numbers, is_array, rule

if TYPE_CHECKING:
    from diffident.models.base import ConfidentModel
    from diffident.models.cascade.estimator import Cascade
    from diffident.models.identity import Identity
    from diffident.models.probes import Probes

_PROBE_DTYPE = re.compile(r"(category )?(str|bool|u?int\d+|float\d+|datetime64\[\w+\])")


@rule("Cascade")
def _cascade(cascade: Cascade) -> bool:
    names = [stage.name for stage in cascade.stages_]
    thresholds = (cascade.issued_ and cascade.issued_.thresholds) or {}
    thresholds_fit = is_array(cascade.thresholds_, np.floating, len(names)) and list(thresholds) == names
    return len(names) > 0 and thresholds_fit and cascade.thresholds_.tolist() == list(thresholds.values())


@rule("Identity")
def _identity(identity: Identity) -> bool:
    return bool(identity.fingerprint or identity.probes)


@rule("Probes")
def _probes(probes: Probes) -> bool:
    from diffident.models.probe_rows import LONGEST_TEXT
    from diffident.models.probes import MOST_PROBES

    rows, n_columns = probes.rows, math.prod(probes.rows.shape)
    sizes_fit = min(rows.shape, default=1) > 0 and (rows.container == "sparse" or n_columns <= MOST_OUTPUTS)
    dtypes_fit = all(_PROBE_DTYPE.fullmatch(dtype) for dtype in rows.dtypes) and len(rows.dtypes) in (1, n_columns)
    outputs_fit = are_numbers(probes.outputs, None, 4, dtype=np.float32) and 0 < len(probes.outputs) <= MOST_PROBES
    longest = max((len(text) for pool in rows.texts for text in pool), default=0)
    return sizes_fit and dtypes_fit and outputs_fit and longest <= LONGEST_TEXT


@rule("ConfidentClassifier", "ConfidentRegressor")
def _wrapper(wrapper: ConfidentModel) -> bool:
    return (tag_of(wrapper.module_), tag_of(wrapper.identity_)) == ("ConfidenceModule", "Identity")
