"""Rules for the parts that `guarantee/` stores."""

import math
from typing import TYPE_CHECKING

from diffident.persist.rules.base import rule

if TYPE_CHECKING:
    from diffident.guarantee.certificate import Certificate
    from diffident.guarantee.looks import Looks


@rule("Certificate")
def _certificate(certificate: Certificate) -> bool:
    thresholds = [certificate.threshold, *(certificate.thresholds or {}).values()]
    sizes_fit = 0 < certificate.confidence_level < 1 and 0 < certificate.max_error < math.inf
    return sizes_fit and all(threshold < math.inf for threshold in thresholds)


@rule("Looks")
def _looks(looks: Looks) -> bool:
    return looks.count >= 0 and 0 < looks.share <= 1 and 0 < looks.left <= 1
