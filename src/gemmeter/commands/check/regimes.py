"""Chooses shapes that reach as many of a kernel's paths as a few seconds allow.

Kernels choose a path by how large each of M, N and K is, by the powers of two that divide them, and
by whether two are equal. A mistake often needs one of each. So every shape belongs to several
regimes, each a combination of such traits. Of many random shapes, the next chosen is always the one
that adds the most regimes for its cost.

Those get whole trials. Many times as many are only screened, and half of them are made from the
numbers in the kernel's own source, since no sample would hit a narrow band or a table's entry.
"""

import heapq
import math
import random
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise, permutations, product
from typing import NamedTuple

from gemmeter.kernels.user.numbers import Numbers
from gemmeter.records.check import Limits

Sizes = tuple[int, int, int]

_BAND_ENDS = (1, 8, 32, 128, 511, 1024, 4095, 16384, 65536, 150_000)
_COARSE_ENDS = (32, 511)
_QUARTER_ENDS = (16, 127, 1023)
_LARGEST_TILE, _WIDEST_STEP = 256, 1024
_UNROLLED = 16
"""Sizes up to this one often have code of their own."""
_CANDIDATES, _LEADERS, _SCREENED_DRAWS = 5000, 60, 10_000
_NEARBY = 3
"""This many numbers on each side of one in the source are taken to belong with it."""
_LEAST_IN_TABLE, _TABLE_BATCHES, _MOST_BATCH = 100, (16, 1, 100), 256
# Tables of tuned kernels are keyed on the layers of well-known models.
_LAYERS = ((4096, 4096), (11008, 4096), (4096, 11008), (14336, 4096), (4096, 14336), (8192, 8192))


class _Costs(NamedTuple):
    """Rough seconds, which only decide what is chosen. They are the same on every machine."""

    trial_s: float
    entry_s: float
    term_s: float
    dearest_s: float
    total_s: float

    def of(self, sizes: Sizes) -> float:
        m, n, k = sizes
        return self.trial_s + self.entry_s * (m * n + (m + n) * k / 2) + self.term_s * m * n * k

    def with_reference(self) -> "_Costs":
        """Allow for a reference, which is run many times over to bound each entry."""
        return self._replace(trial_s=1.5 * self.trial_s, entry_s=5 * self.entry_s)


# These are by whether the device is fast.
_TRIAL_COSTS = {False: _Costs(3e-3, 4e-8, 1e-10, 1.5, 3), True: _Costs(8e-3, 5e-10, 1e-12, 0.2, 2)}
_SCREENING_COSTS = {
    False: _Costs(3e-4, 3e-9, 4e-11, 0.1, 7),
    True: _Costs(7e-4, 2e-11, 1e-13, 0.02, 3),
}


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
    costs, chance = _TRIAL_COSTS[is_fast], random.Random(seed)
    costs = costs.with_reference() if has_reference else costs
    drawn = {_draw(chance, limits.square) for _ in range(_CANDIDATES)}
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


@cache
def screened_shapes(
    limits: Limits, is_fast: bool, seed: int, has_reference: bool, numbers: Numbers
) -> list[Sizes]:
    """List the shapes to screen, in no order. The `numbers` are those of the kernel's source."""
    costs, chance = _SCREENING_COSTS[is_fast], random.Random(seed + 1)
    costs = costs.with_reference() if has_reference else costs
    chosen: dict[Sizes, None] = {}

    def take(shapes: Iterable[Sizes], share: float, thinning: float) -> None:
        left_s = share * costs.total_s
        for m, n, k in shapes:
            sizes = fitted((m, m, m) if limits.square else (m, n, k), limits)
            price_s = costs.of(sizes)
            # A few large shapes would otherwise take the time of all the small ones.
            is_kept = chance.random() < (costs.trial_s / price_s) ** thinning
            if is_kept and sizes not in chosen and price_s <= min(costs.dearest_s, left_s):
                chosen[sizes] = None
                left_s -= price_s
            if left_s < 2 * costs.trial_s:
                return

    take(_near_cubes(), 0.1, 0)
    take((_draw(chance, limits.square) for _ in range(_SCREENED_DRAWS)), 0.4, 0.6)
    # Every entry gets the first batch before any gets a second.
    entries = sorted(
        _table_entries(numbers), key=lambda s: (s[0] != _TABLE_BATCHES[0], costs.of(s))
    )
    take(entries, 0.2, 0)
    layers = chance.choices(entries, k=_SCREENED_DRAWS) if entries else ()
    take(((math.ceil(_MOST_BATCH ** chance.random()), n, k) for _, n, k in layers), 0.1, 0.3)
    groups = chance.choices(_groups(numbers), k=_SCREENED_DRAWS) if numbers else ()
    take((_draw_near(chance, group) for group in groups), 0.6, 0.3)
    return chance.sample(list(chosen), len(chosen))


def _near_cubes() -> Iterator[Sizes]:
    """Yield each mix of alignments at sizes that are large every way, which draws seldom afford."""
    for side in (128, 256, 512, 1024, 2048, 4096):
        yield from ((side + m, side + n, side + k) for m, n, k in product((0, 1, 2), repeat=3))
        for size in (side + more for more in (4, 8, 16, 32, 64)):
            yield from (
                (size, size, size),
                (size, side, side),
                (side, size, side),
                (side, side, size),
            )


def _groups(numbers: Numbers) -> list[Numbers]:
    """Gather the numbers that are written close together, as those of one condition are."""
    spans = (numbers[max(0, i - _NEARBY) : i + _NEARBY + 1] for i in range(len(numbers)))
    return sorted({tuple(sorted(set(span))) for span in spans})


def _table_entries(numbers: Numbers) -> Iterator[Sizes]:
    """Take two large numbers in a row for a layer's sizes, and three for a whole shape."""
    values = [number.value for number in numbers]
    for pair in pairwise(value for value in values if value >= _LEAST_IN_TABLE):
        yield from ((m, n, k) for m in _TABLE_BATCHES for n, k in permutations(pair))
    for m, *layer in zip(values, values[1:], values[2:], strict=False):
        yield from ((m, n, k) for n, k in permutations(layer) if min(layer) >= _LEAST_IN_TABLE)


def _draw_near(chance: random.Random, numbers: Numbers) -> Sizes:
    m, n, k = (
        _draw_size_near(chance, [number.value for number in numbers if side in number.sides])
        for side in "mnk"
    )
    return _now_and_then_tied(chance, m, n, k)


def _draw_size_near(chance: random.Random, numbers: Sequence[int]) -> int:
    """Draw a size for which one of the numbers is a limit, a tile or the size itself."""
    if (kind := chance.random()) < 0.2 or not numbers:
        return _draw_size(chance)
    # Other draws cover the small sizes densely.
    [number] = chance.choices(numbers, list(map(math.log, numbers)))
    if kind < 0.4:
        return number
    if kind < 0.6:
        return number * math.ceil(16 ** chance.random())
    step = chance.choice([1, 2, 4, 8, 16, 64, 128, *numbers])
    step = step if step <= number else 1
    size = number * 2 ** (chance.random() ** 2 * chance.choice((-1, 1, 1)))
    return math.ceil(size / step) * step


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


def _draw(chance: random.Random, square: bool) -> Sizes:
    m, n, k = (_draw_size(chance) for _ in "mnk")
    if not square and chance.random() < 0.15:
        m, n, k = chance.sample([m, *chance.choices((128, 256), k=2)], 3)
        return m, n, k
    return (m, m, m) if square else _now_and_then_tied(chance, m, n, k)


def _now_and_then_tied(chance: random.Random, m: int, n: int, k: int) -> Sizes:
    tied = (m, m, m), (m, m, k), (m, n, n), (m, n, m)
    return chance.choice(tied) if chance.random() < 0.2 else (m, n, k)


def _draw_size(chance: random.Random) -> int:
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
