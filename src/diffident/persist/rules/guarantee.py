"""Rules for the parts that `guarantee/` stores."""

import math
from typing import TYPE_CHECKING

from diffident.persist.rules.base import are_numbers, rule

if TYPE_CHECKING:
    from diffident.guarantee.certificate import Certificate
    from diffident.guarantee.class_plans import ClassPlans
    from diffident.guarantee.looks import Looks


@rule("Certificate")
def _certificate(certificate: Certificate) -> bool:
    from diffident.guarantee.promises.base import ClassPromise

    thresholds = [certificate.threshold, *(certificate.thresholds or {}).values()]
    sizes_fit = 0 < certificate.confidence_level < 1 and all(0 < each.limit < math.inf for each in certificate.promises)
    is_complete = not certificate.n_accepted or all(
        (each.threshold is not None and each.code >= 0)
        == (isinstance(each, ClassPromise) and not certificate.per_stage)
        for each in certificate.further_promises
    )
    shares_fit = bool(certificate.promises) and all(each.limit < 1 for each in certificate.further_promises)
    return sizes_fit and is_complete and shares_fit and all(threshold < math.inf for threshold in thresholds)


@rule("ClassPlans")
def _class_plans(plans: ClassPlans) -> bool:
    from diffident.guarantee.class_plans import MISS_RATES, SIZES

    if not are_numbers(plans.shares, None, least=0):
        return False
    tables_fit = all(are_numbers(each, len(plans.shares), len(SIZES)) for each in (plans.doubts, plans.risks))
    return tables_fit and are_numbers(plans.misses, len(plans.shares), len(MISS_RATES))


@rule("Looks")
def _looks(looks: Looks) -> bool:
    return looks.count >= 0 and 0 < looks.share <= 1 and 0 < looks.left <= 1
