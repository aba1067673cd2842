"""Rules for the parts that `monitor/` stores."""

from typing import TYPE_CHECKING

import numpy as np

from diffident.persist.rules.base import are_numbers, rule

if TYPE_CHECKING:
    from diffident.monitor.reference_profile import ReferenceProfile


@rule("ReferenceProfile")
def _profile(profile: ReferenceProfile) -> bool:
    return profile.reliance is None or are_numbers(
        profile.reliance, len(profile.bins.positions), least=0, dtype=np.floating
    )
