"""The categories or terms that a model knows. It keeps nothing of those that few rows had, or of secrets."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from diffident.core.stored_types import stored
from diffident.table.cells import MISSING_WORDS, loose_index, loosely
from diffident.table.secrets import is_secret as is_secret

MIN_ROWS_AS_TEXT = 5  # or as a digest, which would confirm a guess


class Texts(Protocol):
    """A list, or something that spells out a text only when asked for it."""

    def __getitem__(self, at: int, /) -> str: ...


def digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), signed=True)


def merge_slips(texts: Sequence[str], n_rows: np.ndarray) -> np.ndarray:
    """Move the rows of a stray spelling, such as "london" among "London", to the usual one.

    Spellings that are both common, such as the codes "a" and "A", stay apart.
    """
    merged, usual = n_rows.copy(), dict[str, int]()
    for at in np.argsort(-n_rows, kind="stable").tolist():
        main = usual.setdefault(loosely(texts[at]), at)
        if n_rows[at] < min(MIN_ROWS_AS_TEXT, n_rows[main] / 2):
            merged[main], merged[at] = merged[main] + n_rows[at], 0
    return merged


@stored("Vocabulary", "texts digests")
@dataclass
class Vocabulary:
    """Entries, the commonest first."""

    texts: list[str]
    digests: np.ndarray  # of further, rare entries; only files of format 1 have any

    @classmethod
    def fit(cls, texts: Texts, n_rows: np.ndarray, most: int) -> tuple[Vocabulary, np.ndarray]:
        """Keep the commonest of `texts`, each seen in `n_rows` rows. Also return their positions."""
        fewest = MIN_ROWS_AS_TEXT
        if 0 < most < len(n_rows):
            fewest = max(fewest, np.partition(n_rows, -most)[-most])  # spares sorting what will not be kept
        # Ties go by spelling, so that the order of rows does not shape the model.
        spelt = {at: texts[at] for at in np.flatnonzero(n_rows >= fewest).tolist()}
        ranked = sorted((at for at, text in spelt.items() if not is_secret(text)), key=spelt.__getitem__)
        kept = np.array(ranked, np.int64)[np.argsort(-n_rows[ranked], kind="stable")][:most]
        return cls([spelt[at] for at in kept.tolist()], np.empty(0, np.int64)), kept

    @classmethod
    def empty(cls) -> Vocabulary:
        return cls([], np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.texts) + len(self.digests)

    @cached_property
    def _positions(self) -> dict[str | int, int]:
        return {key: position for position, key in enumerate([*self.texts, *self.digests.tolist()])}

    @cached_property
    def loose_positions(self) -> dict[str, int]:
        positions = loose_index(self.texts)
        missing = [position for spelling, position in positions.items() if spelling in MISSING_WORDS]
        return dict.fromkeys(MISSING_WORDS, missing[0]) | positions if len(missing) == 1 else positions

    def positions(self, texts: Sequence[str], *, forgiving: bool = False) -> np.ndarray:
        """The position of each text, or -1. `forgiving` falls back on any letter case, or spelling of a gap."""
        find = self._positions.get
        listed = [find(text, -1) for text in texts]
        found = np.array(listed, np.int32)
        if -1 not in listed:
            return found
        for at in np.flatnonzero(found < 0).tolist() if forgiving or len(self.digests) else ():
            found[at] = find(digest(texts[at]), -1)
            if forgiving and found[at] < 0:
                found[at] = self.loose_positions.get(loosely(texts[at]), -1)
        return found
