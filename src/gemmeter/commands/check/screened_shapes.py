"""Chooses the thousands of shapes that are only screened.

Most are made from the numbers in the kernel's own source, since no sample would hit a narrow band
of sizes or a table's entry.
"""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise, permutations, product

from gemmeter.commands.check.regimes import (
    Costs,
    Sizes,
    draw_shape,
    draw_size,
    fitted,
    now_and_then_tied,
)
from gemmeter.kernels.user.numbers import Numbers
from gemmeter.records.check import Limits

_SLOW, _FAST = Costs(3e-4, 3e-9, 4e-11, 0.1, 7), Costs(1.2e-3, 2e-11, 1e-13, 0.02, 2.6)
_DRAWS = 10_000
_CUBE_SIDES = 128, 256, 512, 1024, 2048, 4096
_NEARBY = 3
"""This many numbers on each side of one in the source are taken to belong with it."""
_LEAST_IN_TABLE, _BATCHES, _LARGEST_BATCH = 100, (16, 1, 100), 256


@cache
def screened_shapes(
    limits: Limits, is_fast: bool, seed: int, has_reference: bool, numbers: Numbers
) -> list[Sizes]:
    """List the shapes to screen, in no order. The `numbers` are those of the kernel's source."""
    costs, chance = _FAST if is_fast else _SLOW, random.Random(seed + 1)
    costs = costs.with_reference() if has_reference else costs
    chosen: dict[Sizes, None] = {}

    def take(shapes: Iterable[Sizes], share: float, thinning: float = 0) -> None:
        """Choose among shapes until they cost a share of the time. Few kernels use every share."""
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

    take(_near_cubes(_CUBE_SIDES), share=0.1)
    take((draw_shape(chance, limits.square) for _ in range(_DRAWS)), share=0.4, thinning=0.6)
    # Every entry of a table gets the first batch before any gets a second.
    entries = sorted(_table_entries(numbers), key=lambda s: (s[0] != _BATCHES[0], costs.of(s)))
    take(entries, share=0.2)
    layers = chance.choices(entries, k=_DRAWS) if entries else ()
    batched = ((math.ceil(_LARGEST_BATCH ** chance.random()), n, k) for _, n, k in layers)
    take(batched, share=0.1, thinning=0.3)
    groups = chance.choices(_groups(numbers), k=_DRAWS) if numbers else ()
    take((_draw_near(chance, group) for group in groups), share=0.6, thinning=0.3)
    corners = dict.fromkeys(_draw_at_limits(chance, group) for group in groups)
    take(sorted(corners, key=costs.of), share=0.05)
    # A limit on a product's volume is often written as the side of a cube.
    sides = {number.value for number in numbers if number.value > _CUBE_SIDES[0]}
    take(_near_cubes(sorted(sides - set(_CUBE_SIDES))), share=0.1)
    return chance.sample(list(chosen), len(chosen))


def _near_cubes(sides: Iterable[int]) -> Iterator[Sizes]:
    """Yield each mix of alignments at sizes that are large every way, which draws seldom afford."""
    for side in sides:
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
        yield from ((m, n, k) for m in _BATCHES for n, k in permutations(pair))
    for m, *layer in zip(values, values[1:], values[2:], strict=False):
        yield from ((m, n, k) for n, k in permutations(layer) if min(layer) >= _LEAST_IN_TABLE)


def _draw_near(chance: random.Random, numbers: Numbers) -> Sizes:
    m, n, k = (
        _draw_size_near(chance, [number.value for number in numbers if side in number.sides])
        for side in "mnk"
    )
    return now_and_then_tied(chance, m, n, k)


def _draw_at_limits(chance: random.Random, numbers: Numbers) -> Sizes:
    """Put every size at a limit or next to it, where several conditions only just hold."""
    limits = (
        [x.value for x in numbers if side in x.sides] or [draw_size(chance)] for side in "mnk"
    )
    m, n, k = (max(1, chance.choice(values) + chance.randint(-1, 1)) for values in limits)
    return m, n, k


def _draw_size_near(chance: random.Random, numbers: Sequence[int]) -> int:
    """Draw a size for which one of the numbers is a limit, a tile or the size itself."""
    if (kind := chance.random()) < 0.2 or not numbers:
        return draw_size(chance)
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
