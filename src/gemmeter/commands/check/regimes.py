"""Chooses shapes that reach as many of a kernel's paths as a few seconds allow.

Kernels choose a path by how large each of M, N and K is, by the powers of two that divide them, and
by whether two are equal. A mistake often needs one of each. So every shape belongs to several
regimes, each a combination of such traits. Of many random shapes, the next chosen is always the one
that adds the most regimes for its cost.
"""

import heapq
import math
import random
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

from gemmeter.records.check import Limits

Sizes = tuple[int, int, int]

_BAND_ENDS = (1, 8, 32, 128, 511, 1024, 4095, 16384, 65536, 150_000)
_COARSE_ENDS = (32, 511)
_QUARTER_ENDS = (16, 127, 1023)
_LARGEST_TILE, _WIDEST_STEP = 256, 1024
_UNROLLED = 16
"""Sizes up to this one often have code of their own."""
_CANDIDATES, _LEADERS = 5000, 60
# Tables of tuned kernels are keyed on the layers of well-known models.
_LAYERS = ((4096, 4096), (11008, 4096), (4096, 11008), (14336, 4096), (4096, 14336), (8192, 8192))


class Costs(NamedTuple):
    """Rough seconds, which only decide what is chosen. They are the same on every machine."""

    trial_s: float
    entry_s: float
    term_s: float
    dearest_s: float
    total_s: float

    def of(self, sizes: Sizes) -> float:
        m, n, k = sizes
        return self.trial_s + self.entry_s * (m * n + (m + n) * k / 2) + self.term_s * m * n * k

    def with_reference(self) -> "Costs":
        """Allow for a reference, which is run many times over to bound each entry."""
        return self._replace(trial_s=1.5 * self.trial_s, entry_s=5 * self.entry_s)


_SLOW, _FAST = Costs(3e-3, 4e-8, 1e-10, 1.5, 3), Costs(8e-3, 5e-10, 1e-12, 0.2, 2)


def fitted(sizes: Sizes, limits: Limits) -> Sizes:
    """Return the nearest shape within the limits, rounding up where that is allowed."""
    m, n, k = (
        min(-(-size // step), (limits.max_size or size * step) // step) * step
        for size, step in zip(sizes, limits.steps, strict=True)
    )
    return m, n, k


@cache
def regime_shapes(
    limits: Limits, is_fast: bool, seed: int, has_reference: bool = False
) -> list[Sizes]:
    """List the shapes, with those first that reach the most. A fast device gets larger ones."""
    costs, chance = _FAST if is_fast else _SLOW, random.Random(seed)
    costs = costs.with_reference() if has_reference else costs
    drawn = {draw_shape(chance, limits.square) for _ in range(_CANDIDATES)}
    prices_s = {sizes: costs.of(sizes) for sizes in {fitted(s, limits) for s in drawn}}
    regimes = {s: set(_regimes(s)) for s, price_s in prices_s.items() if price_s <= costs.dearest_s}

    def worth(sizes: Sizes) -> float:
        # Dividing by the whole cost would leave nothing for the large shapes.
        return len(regimes[sizes] - reached) / float(prices_s[sizes] ** 0.4)

    reached: set[Hashable] = set()
    chosen, left_s = [], costs.total_s
    heap = sorted((-worth(sizes), sizes) for sizes in regimes)
    while heap:
        sizes = heapq.heappop(heap)[1]
        if prices_s[sizes] > left_s or not (now := worth(sizes)):
            continue
        if heap and now < -heap[0][0]:  # A worth only falls, so the others' are upper limits.
            heapq.heappush(heap, (-now, sizes))
            continue
        chosen.append(sizes)
        reached |= regimes[sizes]
        left_s -= prices_s[sizes]
    usual = [sizes for sizes in _usual(is_fast) if not limits.square or len(set(sizes)) == 1]
    fitting = [fitted(sizes, limits) for sizes in usual]
    if has_reference:
        fitting = [sizes for sizes in fitting if costs.of(sizes) <= costs.dearest_s / 2]
    return list(dict.fromkeys(chosen[:_LEADERS] + fitting + chosen[_LEADERS:]))


def _usual(is_fast: bool) -> Iterator[Sizes]:
    """Yield the shapes that authors write most paths for, which are not left to chance."""
    # Whole tiles, with each count of steps along K that fills or drains a pipeline differently.
    yield from ((256, 512, step * count) for step in (16, 32, 64) for count in range(1, 8))
    # Few tiles and a long K, which is split into parts that it does not quite fill.
    yield from ((64, 64, k) for k in (272, 1040, 4112))
    # One layer with several batches, as a cache of plans would meet it.
    for n, k in _LAYERS if is_fast else ((4096, 512), (512, 11008), (4352, 288)):
        yield from ((m, n, k) for m in (1, 8, 24, 64, 100))
    yield from ((2, 2, 2**18 + 3), (16, 4096, 4096), (2432, 2304, 24))
    yield (8192, 8192, 8192) if is_fast else (2048, 2048, 2048)


def draw_shape(chance: random.Random, square: bool) -> Sizes:
    m, n, k = (draw_size(chance) for _ in "mnk")
    if not square and chance.random() < 0.15:
        m, n, k = chance.sample([m, *chance.choices((128, 256), k=2)], 3)
        return m, n, k
    return (m, m, m) if square else now_and_then_tied(chance, m, n, k)


def now_and_then_tied(chance: random.Random, m: int, n: int, k: int) -> Sizes:
    tied = (m, m, m), (m, m, k), (m, n, n), (m, n, m)
    return chance.choice(tied) if chance.random() < 0.2 else (m, n, k)


def draw_size(chance: random.Random) -> int:
    """Draw a size near a band's cheap end, and make it odd or a multiple of a power of two."""
    band = chance.randrange(len(_BAND_ENDS))
    low, high = _BAND_ENDS[band - 1] + 1 if band else 1, _BAND_ENDS[band]
    size: int = math.ceil(low * (high / low) ** (chance.random() ** 1.5))
    kind = chance.random()
    if kind < 0.25:
        return size | 1 if size < high else size
    step = (
        _widest_step(size)
        if kind < 0.55
        else 1 << chance.randrange(_widest_step(size).bit_length())
    )
    return min(math.ceil(size / step), high // step) * step


def _widest_step(size: int) -> int:
    return min(1 << size.bit_length() - 1, _WIDEST_STEP)


def _regimes(sizes: Sizes) -> Iterator[Hashable]:
    """Yield a shape's regimes. One that matters more comes as several numbered copies."""
    bands = tuple(bisect_left(_BAND_ENDS, size) for size in sizes)
    coarse = tuple(bisect_left(_COARSE_ENDS, size) for size in sizes)
    tiles = tuple(math.gcd(size, _LARGEST_TILE) for size in sizes)
    yield "bands", bands
    # A size that all tiles divide passes every test for a fast path, and an odd one fails them all.
    if all(size % 2 or size % _widest_step(size) == 0 for size in sizes):
        quarters = tuple(bisect_left(_QUARTER_ENDS, size) for size in sizes)
        yield from (("extremes", quarters, tuple(size % 2 for size in sizes), n) for n in range(3))
    yield "alignments", coarse, tuple(bisect_left((4, 64), tile) for tile in tiles)
    for side, size in enumerate(sizes):
        yield "tile", side, tiles[side], bands[side], coarse
        # A fast path that forgets to test one size is reached only if the other two suit it.
        others = sizes[side - 1], sizes[side - 2]
        if all(128 <= other < 1024 and other % _widest_step(other) == 0 for other in others):
            yield from (("alone", side, tiles[side], bands[side], n) for n in range(4))
        if size <= _UNROLLED:
            yield "unrolled", side, size, coarse
        if size == sizes[side - 1]:
            yield "equal", side, bands[side], bands[side - 2]
    if len(set(sizes)) == 1:
        kind = sizes[0] if sizes[0] <= _UNROLLED else (bands[0], tiles[0])
        yield from (("cube", kind, weight) for weight in range(4))
