"""Sharing one confidence level among all the times that a model is certified (alpha spending)."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from diffident.core.stored_types import stored

_FIRST_SHARE = 0.8  # most models are certified once


@stored("Looks", "count share left checksum")
@dataclass(frozen=True)
class Looks:
    """Shares of `1 - confidence_level`. However many looks there are, theirs add up to at most 1."""

    count: int = 0
    share: float = 1.0  # of the latest look
    left: float = 1.0
    checksum: int = -1  # of the latest look's question: asking it again is no new look

    @property
    def next_share(self) -> float:
        return self.left / (self.count + 1) if self.count else _FIRST_SHARE

    def after(self, checksum: int, least_share: float) -> Looks:
        """With one more look, whose rows could not pass on less than `least_share` even with no error."""
        if checksum == self.checksum:
            return self
        share = self.next_share if self.count else max(self.next_share, least_share * (1 + 1e-9))
        if least_share > share or share >= self.left:  # it cannot pass, so it spends nothing
            return replace(self, share=min(share, self.left), checksum=-1)
        return Looks(self.count + 1, share, self.left - share, checksum)


def checksum_of(*parts: np.ndarray | str) -> int:
    """Of a whole sample, in any order. It is too short to say anything of one row."""
    content = (part.encode() if isinstance(part, str) else np.sort(part).tobytes() for part in parts)
    return zlib.crc32(b"".join(content))
