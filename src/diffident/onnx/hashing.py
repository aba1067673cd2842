"""Finding spans of characters among known texts, and among the digests of rare ones."""

from collections.abc import Sequence

import numpy as np

from diffident.onnx.graph import Value, concat, where
from diffident.onnx.ragged import Spans, pick, sum_by
from diffident.table.hashing import sum_between

_GOLDEN = 0x9E3779B97F4A7C15

# BLAKE2b (RFC 7693): its starting state, and the order in which each round reads the words of a block.
_START = [0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1]
_START += [0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179]
_ORDERS = "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d"
_ORDERS += " 2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"
_EIGHT_BYTE_DIGEST = 0x01010008
_BLOCK = 128


def scramble[Bits: (np.ndarray, Value)](values: Bits, places: Bits | int) -> Bits:
    """`table.hashing.hash_each`, for unsigned 64-bit arrays or graph values."""
    mixed = values + (places + 1) * _GOLDEN
    mixed = (mixed ^ (mixed >> 32)) * 0xBF58476D1CE4E5B9
    scrambled: Bits = mixed ^ (mixed >> 29)
    return scrambled


def keys(spans: Spans) -> Value:
    """A 64-bit hash of each span that costs a hundredth of a digest."""
    codes, owners, places = spans.unroll()
    mixed = scramble(codes.astype(np.uint64), places.astype(np.uint64))
    return sum_by(owners, scramble(mixed, 0).astype(np.int64), spans.starts.size())


def keys_of(texts: Sequence[str]) -> np.ndarray:
    """The same in Python."""
    lengths = np.array([len(text) for text in texts], np.int64)
    starts = np.cumsum(lengths) - lengths
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint64)
    places = (np.arange(len(codes)) - np.repeat(starts, lengths)).astype(np.uint64)
    return sum_between(scramble(scramble(codes, places), 0), np.append(starts, len(codes))).view(np.int64)


def positions(spans: Spans, texts: Sequence[str], rare: np.ndarray) -> Value:
    """Where each span is among `texts` followed by the digests `rare`, or -1."""
    found = keys(spans).position_among(keys_of(texts))
    if not len(rare):
        return found
    missed = found.graph.range(found.size())[found < 0]

    def among_rare() -> list[Value]:
        _, first, codes, _ = pick(keys(spans), missed).unique()
        distinct = digests(spans.take(pick(missed, first))).look_up(rare, len(texts) + np.arange(len(rare)), -1)
        return [found.scatter(missed, pick(distinct, codes))]

    return found.graph.either(missed.size() > 0, among_rare, [found])[0]


def with_buckets(spans: Spans, found: Value, is_missed: Value, first: int, n_buckets: int) -> Value:
    """`found`, with each missed span in the bucket of its digest. The buckets' positions start at `first`."""
    missed = found.graph.range(found.size())[is_missed]

    def in_buckets() -> list[Value]:
        _, firsts, codes, _ = pick(keys(spans), missed).unique()
        buckets = digests(spans.take(pick(missed, firsts))) % n_buckets
        return [found.scatter(missed, pick(buckets, codes) + first)]

    return found.graph.either(missed.size() > 0, in_buckets, [found])[0]


def _utf8(spans: Spans) -> tuple[Value, Value]:
    """The bytes of the spans, and the owner of each."""
    codes, owners, _ = spans.unroll()
    extra = (codes[:, None] >= [0x80, 0x800, 0x10000]).astype(np.int64).sum()
    n_after = extra - np.arange(4)
    bits = codes[:, None] // codes.like([1, 1 << 6, 1 << 12, 1 << 18])[n_after.at_least(0)]
    every = concat([bits[:, :1] + codes.like([0, 0xC0, 0xE0, 0xF0])[extra], bits[:, 1:] % 64 + 0x80], 1)
    is_used = (n_after >= 0).reshape(-1)
    return every.reshape(-1)[is_used], owners[:, None].expand(1, 4).reshape(-1)[is_used]


def digests(spans: Spans) -> Value:
    """`vocabulary.digest` of each span."""
    graph, n_spans = spans.codes.graph, spans.starts.size()
    values, owners = _utf8(spans)
    n_bytes = sum_by(owners, graph.full(1, owners.size()), n_spans)
    n_blocks = ((n_bytes + _BLOCK - 1) // _BLOCK).at_least(1)
    first_blocks = n_blocks.cumsum(exclusive=True)
    at = graph.range(owners.size()) + pick(first_blocks * _BLOCK - n_bytes.cumsum(exclusive=True), owners)
    shifted = (values.astype(np.uint64) << (at % 8 * 8).astype(np.uint64)).astype(np.int64)
    blocks = sum_by(at // 8, shifted, 16 * n_blocks.op("ReduceSum", keepdims=0)).reshape(-1, 16).astype(np.uint64)

    def absorb(turn: Value, states: Value) -> tuple[Value, Value]:
        going = graph.range(n_spans)[n_blocks > turn]
        n_read, is_last = pick(n_bytes, going).at_most((turn + 1) * _BLOCK), pick(n_blocks, going).equals(turn + 1)
        new = _compress(states[going], blocks[pick(first_blocks, going) + turn], n_read, is_last)
        return (n_blocks > turn + 1).any(), states.op("ScatterND", going[:, None], new)

    start = graph.constant([_START[0] ^ _EIGHT_BYTE_DIGEST, *_START[1:]], np.uint64).expand(n_spans, 8)
    word = graph.loop(1 << 62, [start], absorb)[0][:, 0]
    reversed_bytes = [((word << 56 - bits) >> 56) << 56 - bits for bits in range(0, 64, 8)]
    return sum(reversed_bytes[1:], reversed_bytes[0]).astype(np.int64)


def _compress(states: Value, blocks: Value, n_read: Value, is_last: Value) -> Value:
    """BLAKE2b's compression of one block for each row. Its four mixers run side by side, as rows of a tensor."""
    graph, states, words = states.graph, states.op("Transpose"), blocks.op("Transpose")
    orders = _ORDERS.split()
    schedule = graph.constant([int(at, 16) for at in "".join(orders + orders[:2])]).reshape(24, 4, 2)
    turns = graph.constant([[np.roll(range(4), sign * by) for sign in (-1, 1)] for by in (1, 2, 3)])
    start, none = graph.constant(_START, np.uint64)[:, None], n_read * 0
    counters = concat([each[None] for each in (n_read, none, where(is_last, -1, none), none)], 0).astype(np.uint64)

    def rotate(values: Value, bits: int) -> Value:
        return (values >> bits) ^ (values << 64 - bits)

    def mix(turn: Value, a: Value, b: Value, c: Value, d: Value) -> list[Value | bool]:
        for half, (first, second) in enumerate([(32, 24), (16, 63)]):
            a = a + b + words[schedule[turn][:, half]]
            d = rotate(d ^ a, first)
            c = c + d
            b = rotate(b ^ c, second)
        return [True, a, *(each[turns[at][turn % 2]] for at, each in enumerate((b, c, d)))]  # columns to diagonals

    a, b, c, d = graph.loop(24, [states[:4], states[4:], start[:4].expand(4, none.size()), start[4:] ^ counters], mix)
    return (states ^ concat([a ^ c, b ^ d], 0)).op("Transpose")
