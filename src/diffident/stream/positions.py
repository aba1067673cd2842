"""Dicts from a digest to its position, some of whose entries were left out of a saved file.

A vacant position has itself as its key, and goes to the next new digest.
"""

from collections.abc import Collection


def vacated(positions: dict[int, int], dropped: Collection[int]) -> dict[int, int]:
    return {at if at in dropped else key: at for key, at in positions.items()}


def fill_vacancy(positions: dict[int, int], key: int) -> bool:
    """Give `key` the first vacant position, if there is one."""
    if (vacant := next(filter(positions.__contains__, range(len(positions))), None)) is None:
        return False
    keys = [key if each == vacant else each for each in positions]
    positions.clear()
    positions.update(zip(keys, range(len(keys)), strict=True))
    return True
