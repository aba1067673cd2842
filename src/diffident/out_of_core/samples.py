"""Random samples of bounded size, drawn part by part.

Each row has a priority from 0 to 1, and a sample is all rows below a cutoff. Priorities are hashes, so the sample does
not depend on how the table is cut into parts.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from diffident.table.sketch import mixed

_MOST_BYTES = 64 << 20  # of one sample
_FEWEST_ROWS = 2000


def chances(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each 64-bit key, as if drawn at random."""
    drawn: np.ndarray = (mixed(keys, seed) >> np.uint64(11)) / float(1 << 53)
    return drawn


def bytes_of(frame: pl.DataFrame) -> int:
    """polars counts the characters of a text, but not the 16 bytes that point to them."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())


def _room(frame: pl.DataFrame, most: int) -> int:
    return min(most, max(int(_MOST_BYTES * frame.height / max(bytes_of(frame), 1)), _FEWEST_ROWS))


@dataclass
class Sample:
    """Rows as the file has them, in its order."""

    frame: pl.DataFrame
    positions: np.ndarray
    priorities: np.ndarray
    most: int
    cutoff: float = 1.0

    def take(self, rows: np.ndarray) -> Sample:
        return Sample(self.frame[rows], self.positions[rows], self.priorities[rows], self.most, self.cutoff)

    def below(self, cutoff: float) -> Sample:
        if cutoff >= self.cutoff:
            return self
        kept = self.take(np.flatnonzero(self.priorities < cutoff))
        kept.cutoff = cutoff
        return kept

    def thinned(self, n_candidates: float | None) -> Sample:
        """A part's share of a sample that is drawn from about `n_candidates` rows in all."""
        if n_candidates is None or not self.frame.height:
            return self
        return self.below(1.2 * _room(self.frame, self.most) / max(n_candidates, 1))

    def trimmed(self, slack: float = 1.0) -> Sample:
        room = _room(self.frame, self.most)
        return self.below(np.partition(self.priorities, room)[room]) if self.frame.height > slack * room else self

    def extended(self, other: Sample) -> Sample:
        frame = pl.concat([self.frame, other.frame], how="vertical_relaxed")
        positions, priorities = np.append(self.positions, other.positions), np.append(self.priorities, other.priorities)
        return Sample(frame, positions, priorities, self.most, self.cutoff)

    def followed_by(self, other: Sample) -> Sample:
        """The sample of both parts together."""
        cutoff = min(self.cutoff, other.cutoff)
        return self.below(cutoff).extended(other.below(cutoff)).trimmed(slack=1.25)
