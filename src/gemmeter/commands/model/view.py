"""The view of where a model's matmul time goes."""

from collections.abc import Callable, Iterator, Mapping

from gemmeter import formatting
from gemmeter.commands.model import findings
from gemmeter.commands.model.analysis import Alternative, Breakdown, Share, breakdown
from gemmeter.commands.run.skip_reasons import skip_reasons
from gemmeter.formatting import NOTHING, duration, percent, ratio
from gemmeter.parsing.coverage import coverage, is_mostly_other_work
from gemmeter.records.model import ModelProfile
from gemmeter.records.run import Run
from gemmeter.render.blocks import (
    Block,
    Bullets,
    Cell,
    Findings,
    Headline,
    Item,
    Table,
    Tone,
    cell,
    table,
)
from gemmeter.render.names import device_name

MOST_SHAPES = 40
_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "cannot tell": "unsure"}


def view(run: Run) -> Iterator[Block]:
    assert run.model
    yield Headline(findings.subject(run.model))
    yield " ".join(coverage(run.model))
    yield f"{device_name(run)}: {run.plan.cache} cache, each product timed alone"
    figures = breakdown(run)
    yield shares_table(run, figures, MOST_SHAPES, most_layers=1)
    yield changes_table(run.model, figures)
    yield from skip_reasons(run)
    yield Bullets("Notes", [*run.model.assumptions, *findings.unknown_bounds(run, figures)])
    yield Findings(findings.findings(run.model, figures))


def listing_view(profile: ModelProfile) -> Iterator[Block]:
    """Show the products by their arithmetic, with nothing measured."""
    yield Headline(findings.subject(profile))
    yield from coverage(profile)
    shown = profile.products[:MOST_SHAPES]
    hidden, flops = len(profile.products) - len(shown), profile.flops
    yield table(
        "",
        shown,
        {
            "Shape": formatting.shape,
            "Type": lambda product: product.dtype,
            "Count": lambda product: cell(product.count, "{:,}".format),
            "Share": lambda product: cell(product.flops * product.count / flops, percent),
            "Layers": lambda product: formatting.listing(product.layers, most=3),
        },
        f"and {hidden:,} smaller ones, which to_csv() lists" if hidden else "",
    )
    yield Bullets("Notes", profile.assumptions)


def label(share: Share, profile: ModelProfile) -> str:
    """Name a product by its shape, and by its type if that is not the model's."""
    shape, dtype = formatting.shape(share.product), share.product.dtype
    return shape if dtype == profile.dtype else f"{shape} {dtype}"


def shares_table(run: Run, figures: Breakdown, most_shapes: int | None, most_layers: int) -> Table:
    assert run.model
    profile, (unit, scale) = run.model, formatting.rate_unit(run.plan.on_gpu)

    def layers(share: Share) -> str:
        more = len(share.product.layers) - most_layers
        return ", ".join(share.product.layers[:most_layers]) + (f" +{more}" if more > 0 else "")

    shown = figures.shares[:most_shapes]
    hidden = len(figures.shares) - len(shown)
    return table(
        "Where the time goes",
        shown,
        {
            "Shape": lambda share: label(share, profile),
            "Count": lambda share: cell(share.product.count, "{:,}".format),
            "Time": lambda share: cell(share.time_s, duration),
            "Share": lambda share: cell(share.time_share, percent),
            "Joules": lambda share: cell(share.energy_share, percent),
            unit: lambda share: cell(share.tflops and scale * share.tflops),
            "GB/s": lambda share: cell(share.bandwidth_gb_s),
            "Bound": lambda share: share.bound or NOTHING,
            "Of\npeak": lambda share: cell(share.reached_share, percent),
            "Layers": layers,
        },
        f"and {hidden:,} smaller ones, which --json and `gemmeter report` show" if hidden else "",
        spare=("GB/s", unit, "Layers", "Of peak"),
    )


def changes_table(profile: ModelProfile, figures: Breakdown) -> Table:
    if figures.time_s is None or (is_mostly_other_work(profile) and not profile.other_dtypes):
        return Table("", [])
    pass_s = figures.time_s.value

    def speedup(change: Alternative) -> Cell:
        gain, verdict = pass_s / change.time_s, findings.judge(change)
        if verdict == "tie":
            return Cell(f"={ratio(gain)}", gain, legend=("= a tie",))
        text = verdict if verdict == "cannot tell" else ratio(gain)
        return Cell(text, gain, _TONES.get(verdict))

    def interval(change: Alternative) -> Cell:
        # A saving's upper end can pass the whole time only if the timings were very loose.
        ends_s = (change.saved_s.low, change.saved_s.high)
        ends = [ratio(pass_s / (pass_s - end_s)) for end_s in ends_s if end_s < pass_s]
        text = " to ".join(ends) if len(ends) == 2 else f"{ends[0]} or more" if ends else NOTHING
        return Cell(text, pass_s / change.time_s)

    changes: dict[str, Breakdown | Alternative | None] = {
        f"none ({profile.dtype})": figures,
        **{f"pad {pad.size} to {pad.padded_size}": change for pad, change in figures.paddings},
        **({"gemmeter.matmul": figures.matmul} if figures.matmul else {}),
        **{f"in {dtype}": change for dtype, change in figures.dtypes.items()},
    }
    passes = {name: each for name, each in changes.items() if each}
    others = {name: each for name, each in passes.items() if isinstance(each, Alternative)}

    def column(rows: Mapping[str, Item], read: Callable[[Item], Cell]) -> Callable[[str], Cell]:
        return lambda name: read(rows[name]) if name in rows else cell(None)

    return table(
        "What a change would save",
        list(changes),
        {
            "Change": str,
            "Pass": column(passes, lambda each: cell(each.time_s, duration)),
            "Speed-up": column(others, speedup),
            "95%\ninterval": column(others, interval),
            "Applies\nto": column(others, lambda each: cell(each.covered_share, percent)),
            "Energy": column(passes, lambda each: cell(each.energy_j, formatting.joules)),
            "Error": column(passes, lambda each: cell(each.error, formatting.error)),
        },
        spare=["95% interval"],
    )
