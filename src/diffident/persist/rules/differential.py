"""Rules for the parts that `differential/` stores."""

import math
from typing import TYPE_CHECKING

import numpy as np

from diffident.persist.rules.base import are_distinct, are_numbers, are_positions, is_array, rule

if TYPE_CHECKING:
    from diffident.differential.calibration import Calibration
    from diffident.differential.classifier import DifferentialClassifier
    from diffident.differential.network import Network
    from diffident.differential.polynomial import Polynomial
    from diffident.differential.pool import Pool
    from diffident.differential.regressor import NetRegressor
    from diffident.differential.text_heads import TextHeads


@rule("Network")
def _network(network: Network) -> bool:
    arrays = network.weights
    if not all(is_array(each, np.float32, None, None) for each in (*arrays, network.knots)):
        return False
    knots = network.knots
    knots_rise = np.isfinite(knots[:, :1]).all() and np.all(knots[:, 1:] >= knots[:, :-1])
    sizes_fit = len(arrays.bias) == len(arrays.output_bias) == 1 and arrays.bias.size and network.n_outputs
    used_fit = is_array(network.used, np.uint32, len(arrays.dense)) and len(arrays.curves) <= len(network.used)
    is_finite = all(np.isfinite(each).all() for each in arrays)
    if (polynomial := network.polynomial) and not (
        polynomial.n_others <= len(network.used) and len(polynomial.degrees) == network.n_outputs
    ):
        return False
    return bool(network.kind in range(3) and knots_rise and sizes_fit and used_fit and is_finite)


@rule("Polynomial")
def _polynomial(polynomial: Polynomial) -> bool:
    from diffident.differential.polynomial import fits_limits

    if not (are_numbers(polynomial.shifts, None, None) and are_numbers(polynomial.norms, *polynomial.shifts.shape)):
        return False
    degree, n_numbers = polynomial.shifts.shape
    degrees_fit = 1 <= degree <= 50 and are_positions(polynomial.degrees, degree + 1)
    return degrees_fit and fits_limits(1, n_numbers, degree) and polynomial.n_others >= 0


@rule("DifferentialClassifier")
def _classifier(classifier: DifferentialClassifier) -> bool:
    n_classes, heads = classifier.network_.n_outputs, classifier.text_heads_
    if heads is not None:
        n_numbers = heads.sentence_encoder.width * classifier.encoder_.layout.kinds.count("text")
        sizes = {len(heads.prototypes.usual), *(network.n_outputs for network in heads.networks)}
        if sizes != {n_classes} or len(heads.center) != n_numbers:
            return False
    if (pool := classifier.pool_) is not None and pool.trees.n_outputs != (n_classes if n_classes > 2 else 1):
        return False
    return is_array(classifier.classes_, np.generic, n_classes) and are_distinct(classifier.classes_)


@rule("NetRegressor")
def _regressor(regressor: NetRegressor) -> bool:
    shape = regressor.target_center_.shape
    numbers_fit = all(are_numbers(each, *shape) for each in (regressor.target_center_, regressor.target_scale_))
    parts = (regressor.network_,) if regressor.pool_ is None else (regressor.network_, regressor.pool_.trees)
    return numbers_fit and all(part.n_outputs == math.prod(shape) for part in parts)


@rule("Pool")
def _pool(pool: Pool) -> bool:
    return are_numbers(pool.weights, 2, least=0) and pool.sure_log_p <= 0


@rule("Calibration")
def _calibration(calibration: Calibration) -> bool:
    return calibration.scale > 0 and all(are_numbers(each, None) for each in (calibration.slopes, calibration.offsets))


@rule("TextHeads")
def _text_heads(heads: TextHeads) -> bool:
    width, whitening = len(heads.center), heads.prototypes.whitening
    scaling_fits = all(are_numbers(each, width, dtype=np.float32) for each in (heads.center, heads.scale))
    members_fit = len(heads.calibrations) == len(heads.networks) + 1 and are_numbers(
        heads.weights, len(heads.calibrations)
    )
    prototypes_fit = are_numbers(heads.prototypes.prototypes, len(heads.prototypes.owners), width, dtype=np.float32)
    return scaling_fits and members_fit and prototypes_fit and are_numbers(whitening, width, width, dtype=np.float32)
