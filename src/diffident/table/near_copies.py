"""Finding rows that nearly agree: small sets of rows, far closer to each other than to any other row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from diffident.core.compiled import kernel
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY
from diffident.table.measurements import measurement_chunks, measurements
from diffident.table.prototypes import squared_distances
from diffident.table.source import Table

MOST_COPIES = 100
_LEAF_ROWS = 400
_N_DIMENSIONS = 32
_SAMPLED_DEPTH = 3  # a first look takes one leaf below each node of this depth
_N_TREES = 3
_GAP_OF_LARGE_SETS = 6.0
_N_HASHES, _HASHES_PER_BAND = 48, 3


class Links(NamedTuple):
    """Pairs of rows, and for each a row that is the next best match for the first."""

    rows: np.ndarray
    partners: np.ndarray
    outsiders: np.ndarray

    @classmethod
    def join(cls, parts: list[Links]) -> Links:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> Links:
        return Links(*(each[chosen] for each in self))


class Points(NamedTuple):
    values: np.ndarray
    n_dimensions: int  # in which rows vary smoothly; categories only make clumps


def points_of(table: Table, layout: Layout, rng: np.random.Generator) -> Points:
    """Standardised numbers, and a random direction for each category, projected to a few dimensions."""
    if not layout.kinds:
        projected = table.sparse_rows() @ rng.standard_normal((layout.n_columns, _N_DIMENSIONS))
        return Points(np.asarray(projected, np.float32), _N_DIMENSIONS)
    positions = layout.located(table)
    sample = measurements(table.take(np.arange(0, table.n_rows, table.n_rows // 2000 + 1)), layout)
    n_numbers = sample.shape[1]
    width = min(n_numbers + 4 * len(positions[CATEGORY]), _N_DIMENSIONS)
    points = np.zeros((table.n_rows, width), np.float32)
    if n_numbers:
        # A few wild values must not flatten the rest, nor must noise fill a column that is nearly always the same.
        bulk = sample.clip(*np.quantile(sample, [0.005, 0.995], axis=0))
        center, scale = bulk.mean(axis=0), np.maximum(bulk.std(axis=0), sample.std(axis=0) / 5)
        scale[scale == 0] = np.inf
        mixing = np.linalg.qr(rng.standard_normal((max(n_numbers, width), width)))[0][:n_numbers]
        mixing = (mixing * np.sqrt(max(n_numbers / width, 1))).astype(np.float32)
        for rows, block in measurement_chunks(table, layout):
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = ((block - center) / scale).astype(np.float32)
            points[rows] = (scaled if np.isfinite(scaled.sum()) else np.nan_to_num(scaled)).clip(-50, 50) @ mixing
    for column in positions[CATEGORY].tolist():
        codes, texts = table.texts(column)
        points += (rng.standard_normal((len(texts), width), np.float32) / np.float32(np.sqrt(width)))[codes]
    return Points(points, n_numbers or width)


def _leaves(points: np.ndarray, rows: np.ndarray, depth: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Of a random projection tree. Below `depth`, only one side of each cut is followed."""
    if len(rows) <= _LEAF_ROWS:
        yield rows
        return
    along = points[rows] @ (points[rng.choice(rows)] - points[rng.choice(rows)])
    sides = np.array_split(rows[np.argpartition(along, len(rows) // 2)], 2)
    for side in sides if depth > 0 else [sides[rng.integers(2)]]:
        yield from _leaves(points, np.sort(side), depth - 1, rng)


def _close_links(points: Points, rows: np.ndarray, least_gap: float = 1.8) -> Links:
    """Link each row to its k nearest if the next one is so much further that chance would seldom do it.

    Among rows spread over d dimensions, the ratio of those two distances exceeds g with probability g ** -(k d).
    """
    n_nearest = min(MOST_COPIES + 1, len(rows) // 2)
    centred = (points.values[rows] - points.values[rows].mean(axis=0)).astype(np.float64)
    squares = squared_distances(centred, centred)
    np.fill_diagonal(squares, np.inf)
    distances = np.sqrt(np.sort(squares, axis=1)[:, :n_nearest])
    usual = float(np.median(distances[:, -1]))
    distances = np.maximum(distances, usual / 1000 + 1e-30)
    least_gaps = np.maximum(300 ** (1 / (np.arange(1, n_nearest) * min(points.n_dimensions, 4))), least_gap)
    gaps = np.where(distances[:, :-1] < usual / 3, distances[:, 1:] / distances[:, :-1] / least_gaps, 0)
    linked = np.flatnonzero(gaps.max(axis=1, initial=0) > 1)
    nearest, last = np.argsort(squares[linked], axis=1), n_nearest - 2 - (gaps[linked, ::-1] > 1).argmax(axis=1)
    each = np.arange(len(linked))
    # A link to the farthest and to one at random joins a whole set, with no need for every pair.
    partners = np.append(nearest[each, last], nearest[each, linked % (last + 1)])
    return Links(np.tile(rows[linked], 2), rows[partners], np.tile(rows[nearest[each, last + 1]], 2))


def close_rows(points: Points, rows: np.ndarray, least_share: float, rng: np.random.Generator) -> Links | None:
    """None if a first look shows that less than `least_share` of the rows have near copies."""
    if not points.n_dimensions or len(rows) < 20:
        return None
    leaves = list(_leaves(points.values, rows, _SAMPLED_DEPTH, rng))
    if sum(len(_close_links(points, leaf).rows) / 2 for leaf in leaves) < least_share * sum(map(len, leaves)):
        return None
    trees = range(_N_TREES if len(rows) > _LEAF_ROWS else 1)
    return Links.join([_close_links(points, leaf) for _ in trees for leaf in _leaves(points.values, rows, np.inf, rng)])


def large_sets(points: Points, rows: np.ndarray, rng: np.random.Generator) -> tuple[Links, np.ndarray] | None:
    """Sets of over `MOST_COPIES` rows, which show as small ones in a sample; with a code per row.

    A source may have clusters of its own that large, so these must be far tighter.
    """
    if not points.n_dimensions or len(rows) < 4 * _LEAF_ROWS:
        return None
    sample = np.sort(rng.choice(rows, min(len(rows) // 4, 3 * _LEAF_ROWS), replace=False))
    links = _close_links(points, sample, _GAP_OF_LARGE_SETS)
    if len(links.rows) < len(sample):  # each linked row has two links
        return None
    chunks = np.array_split(points.values, len(points.values) // 5000 + 1)
    nearest = np.concatenate([squared_distances(chunk, points.values[sample]).argmin(axis=1) for chunk in chunks])
    return links, linked_sets(links, len(points.values))[sample[nearest]]


def agree_in_numbers(table: Table, layout: Layout, links: Links, rng: np.random.Generator) -> bool:
    """Rows that share their categories and nothing else also lie close together, but are no copies."""
    if not layout.kinds:
        return True
    some = links.take(rng.permutation(len(links.rows))[:1000])
    own, partners, others = (
        np.nan_to_num(measurements(table.take(rows), layout))
        for rows in (some.rows, some.partners, rng.integers(table.n_rows, size=len(some.rows)))
    )
    within, between = (np.abs(own - each).mean(axis=0) for each in (partners, others))
    return not between.any() or bool(np.mean(within[between > 0] / between[between > 0]) < 0.5)


@kernel
def _min_hashes(codes: np.ndarray, starts: np.ndarray, factors: np.ndarray, signatures: np.ndarray) -> None:
    """Over each text's words and pairs of words. `signatures` starts at its largest value."""
    for text in range(len(starts) - 1):
        before, least = np.uint64(0), signatures[text]
        for at in range(starts[text], starts[text + 1]):
            word = np.uint64(codes[at] + 1) * np.uint64(0x9E3779B97F4A7C15)
            word = (word ^ (word >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            alone, pair = np.uint32(word >> np.uint64(32)), np.uint32((word + np.uint64(3) * before) >> np.uint64(32))
            for k in range(len(factors)):
                least[k] = min(least[k], np.uint32(alone * factors[k]), np.uint32(pair * factors[k]))
            before = word


def similar_texts(table: Table, column: int, rng: np.random.Generator) -> tuple[Links, np.ndarray]:
    """Rows whose texts differ but are alike, and the share of words and pairs of words that they have in common.

    That share is estimated by MinHash, and pairs of rows are proposed by agreement in a band of hashes.
    """
    codes, corpus = table.texts(column)[0], table.corpus(column)
    signatures = np.full((len(corpus.starts) - 1, _N_HASHES), np.iinfo(np.uint32).max, np.uint32)
    factors = rng.integers(1 << 32, size=_N_HASHES, dtype=np.uint32) | np.uint32(1)
    _min_hashes(corpus.codes.astype(np.int32), corpus.starts.astype(np.int64), factors, signatures)
    row_of, found, likeness = np.unique(codes, return_index=True)[1], [], []
    for band in np.split(signatures.astype(np.uint64), _N_HASHES // _HASHES_PER_BAND, axis=1):
        keys = band @ rng.integers(1 << 63, size=_HASHES_PER_BAND, dtype=np.uint64)
        order = np.argsort(keys)
        at = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        likeness.append((signatures[order[at]] == signatures[order[at + 1]]).mean(axis=1))
        found.append(Links(row_of[order[at]], row_of[order[at + 1]], rng.integers(table.n_rows, size=len(at))))
    return Links.join(found), np.concatenate(likeness)


def linked_sets(links: Links, n_rows: int) -> np.ndarray:
    """A code per row that linked rows share. A set too large to be copies is a pattern of the source, and is undone."""
    graph = sparse.coo_array((np.ones(len(links.rows), bool), (links.rows, links.partners)), (n_rows, n_rows))
    codes = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.where(np.bincount(codes)[codes] > 2 * MOST_COPIES, n_rows + np.arange(n_rows), codes)
