"""What an accelerated program multiplied, and on whose kernels."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gemmeter import formatting
from gemmeter.commands.accelerate.tally import ProductTally
from gemmeter.records.problem import Shape
from gemmeter.render.blocks import Block, cell, table

_MOST_ROWS = 5


def view(tallies: Sequence[ProductTally]) -> Iterator[Block]:
    if not tallies:
        yield (
            "gemmeter took no product. The program ran none on an NVIDIA GPU, or only ones below 4 "
            "billion multiply-adds (about 1600 square). A program of many such small products "
            "runs faster without gemmeter."
        )
        return
    calls: Counter[ProductTally] = Counter()
    for tally in tallies:
        calls[tally._replace(calls=0)] += tally.calls
    merged = sorted((each._replace(calls=n) for each, n in calls.items()), key=_flops, reverse=True)
    ours = [each for each in merged if each.reason is None]
    total = sum(map(_flops, merged))
    yield (
        f"gemmeter took {sum(each.calls for each in ours):,} of the program's "
        f"{formatting.count(calls.total(), 'large product')}, with "
        f"{formatting.percent(sum(map(_flops, ours)) / total)} of their arithmetic. Products below "
        "4 billion multiply-adds, attention and convolutions stay with PyTorch, uncounted."
    )
    others = [each for each in merged if each.reason is not None]
    for title, rows in (("The largest taken", ours), ("The largest left to PyTorch", others)):
        yield table(
            title,
            rows[:_MOST_ROWS],
            {
                "MxNxK": lambda each: formatting.shape(_shape(each)),
                "Type": lambda each: each.dtype.removeprefix("torch."),
                "Calls": lambda each: cell(each.calls, "{:,}".format),
                "Share": lambda each: cell(_flops(each) / total, formatting.percent),
                "Why": lambda each: each.reason,
            },
        )


def _shape(tally: ProductTally) -> Shape:
    return Shape(m=tally.m, n=tally.n, k=tally.k, batch=tally.batch)


def _flops(tally: ProductTally) -> int:
    return 2 * tally.calls * tally.batch * tally.m * tally.n * tally.k
