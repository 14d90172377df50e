"""The view of a run: its rows, what went wrong with any, and its findings."""

from collections.abc import Callable, Iterator
from functools import partial

from gemmeter.commands.run.findings import findings, main_findings
from gemmeter.commands.run.skip_reasons import skip_reasons
from gemmeter.commands.run.tables import (
    Columns,
    case_columns,
    column_notes,
    energy_table,
    ratio_cell,
    results_table,
    spread_cell,
    unless_untimed,
    vendor_calls,
)
from gemmeter.commands.run.verdict import verdict_blocks
from gemmeter.formatting import count, duration, error, percent, rate_unit
from gemmeter.records.base import Estimate
from gemmeter.records.energy import Energy
from gemmeter.records.plan import VENDOR, Cache
from gemmeter.records.problem import STORAGE
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.render.blocks import (
    Block,
    Cell,
    Findings,
    Headline,
    Table,
    cell,
    facts,
    table,
)
from gemmeter.render.names import bare_shape, kernel_descriptions, library_name, type_name
from gemmeter.stats.grouping import grouped, size_of
from gemmeter.stats.ratios import against_cpu, time_of, unpaired_ratio
from gemmeter.stats.standards import swept_rows

# A sweep longer than this is shown as one line for each kernel and type.
LONG_RUN_ROWS = 40
MOST_SIZE_COLUMNS = 9
MOST_SIZES_BESIDE_ENERGY = 5

_CACHES: dict[Cache, str] = {"cold": "not yet in the cache", "warm": "kept in the cache"}


def view(run: Run, all_rows: bool = False) -> Iterator[Block]:
    yield Headline(_title(run))
    yield _method(run)
    yield facts("Kernels", kernel_descriptions(run))
    rows = [row for row in run.results if row.status != "skipped"]
    swept = swept_rows(rows)
    sizes = {size_of(row) for row in swept}
    if len(rows) > LONG_RUN_ROWS and 2 < len(sizes) <= MOST_SIZE_COLUMNS and not all_rows:
        own = [row for row in run.results if row.device == run.plan.device]
        yield _overview_table([row for row in swept if row.device == run.plan.device], run)
        # The CPU's rows beside a GPU's are left out, unless something went wrong with them.
        told = own + [r for r in rows if r.device != run.plan.device and r.status != "ok"]
        yield from skip_reasons(run.model_copy(update={"results": told}))
        yield Findings(main_findings(run))
    else:
        calls: Columns = {"call": lambda row: row.call if all_rows and row.on_gpu else ""}
        for on_device in grouped(rows, lambda row: row.device).values():
            yield results_table("", on_device, case_columns(run), calls)
        yield _column_terms(rows)
        yield vendor_calls(run)
        yield _cpu_table(run)
        yield energy_table(run)
        yield from skip_reasons(run)
        yield Findings(findings(run))
    yield from verdict_blocks(run)


def _method(run: Run) -> str:
    if run.kind == "import":
        return "These are single launches, timed by another tool and not checked here."
    inputs = "random" if run.plan.inputs == "normal" else repr(run.plan.inputs)
    return (
        f"Rows are checked against FP64, then timed in bursts on {inputs} inputs "
        f"{_CACHES[run.plan.cache]}."
    )


def _column_terms(rows: list[Result]) -> str:
    terms = []
    if any(row.precision_bits for row in rows):
        terms.append("Bits is the relative error as a precision.")
    if any(row.bound for row in rows):
        terms.append("Bound is what would limit the best possible kernel.")
    return " ".join(terms)


def _overview_table(rows: list[Result], run: Run) -> Table:
    """Give each kernel and type one line: its speed by size, its error and its energy."""
    unit, scale = rate_unit(run.plan.on_gpu)

    def speed(size: str, same: list[Result]) -> Cell:
        row = next((row for row in same if bare_shape(row) == size), None)
        return unless_untimed(row, cell(row.tflops and row.tflops * scale)) if row else cell(None)

    def largest(read: Callable[[Result], Cell]) -> Callable[[list[Result]], Cell]:
        return lambda same: read(max(same, key=lambda row: row.flops))

    def sustained(read: Callable[[Energy], float]) -> Callable[[list[Result]], Cell]:
        return lambda same: cell(next((read(row.energy) for row in same if row.energy), None))

    sizes = list(dict.fromkeys(map(bare_shape, sorted(rows, key=lambda row: row.flops))))
    notes = ["The margin, share of peak, ratio and error are for each kernel's largest size."]
    if any(row.energy for row in rows):
        notes.append("Watts and joules are for a sustained load.")
        if len(sizes) > MOST_SIZES_BESIDE_ENERGY:
            sizes = sizes[::-2][::-1]
    if any(row.layout != "rr" for row in rows):
        notes.append("Two letters after a type say if A and B are row- or column-major.")
    kernel = case_columns(run)["kernel"]
    return table(
        f"{unit} by size (--all-rows shows every row and figure)",
        _series(rows),
        {
            "type": lambda same: type_name(same[0]),
            "kernel": lambda same: kernel(same[0]),
            "mode": lambda same: same[0].mode,
            **{size: partial(speed, size) for size in sizes},
            "95%\n±": largest(spread_cell),
            "of\npeak": largest(lambda row: cell(row.peak_share, percent)),
            "vs\nvendor": largest(
                lambda row: ratio_cell(None if row.kernel == VENDOR else row.vs_vendor)
            ),
            "error": largest(lambda row: cell(row.error, error)),
            f"sustained\n{unit}": sustained(lambda each: each.sustained_tflops.value * scale),
            "watts": sustained(lambda each: each.power_w.value),
            "GFLOP/J": sustained(lambda each: each.gflop_per_j.value),
        },
        " ".join([*notes, column_notes(rows)]).strip(),
        spare=["watts", *sizes[:-1], "95% ±", "GFLOP/J", f"sustained {unit}", "of peak", "error"],
    )


def _cpu_table(run: Run) -> Table:
    def time(row: Result | None) -> Cell:
        return cell(row.time_s if row else None, duration)

    def gain(gpu: Result, cpu: Result | None, transfer_s: float | None = 0) -> Cell:
        if cpu is None or transfer_s is None:
            return cell(None)
        gpu_s = Estimate(**{end: time_s + transfer_s for end, time_s in time_of(gpu)})
        return ratio_cell(unpaired_ratio(time_of(cpu), gpu_s))

    cpu, case = run.environment.devices.get("cpu"), case_columns(run)
    which = f" ({cpu.name}, {_threads(run)}, {library_name(run, 'cpu')})" if cpu else ""
    return table(
        f"GPU against CPU{which}",
        against_cpu(run),
        {
            "shape": lambda each: case["shape"](each.gpu),
            "type": lambda each: each.gpu.dtype,
            "mode": lambda each: each.gpu.mode,
            "CPU\nnaive": lambda each: time(each.naive),
            "CPU\nBLAS": lambda each: time(each.blas),
            "GPU\nkernel": lambda each: case["kernel"](each.gpu),
            "GPU": lambda each: time(each.gpu),
            "transfer": lambda each: cell(each.gpu.transfer_s, duration),
            "vs\nnaive": lambda each: gain(each.gpu, each.naive),
            "vs\nBLAS": lambda each: gain(each.gpu, each.blas),
            "with\ntransfer": lambda each: gain(each.gpu, each.blas, each.gpu.transfer_s),
        },
        spare=("type", "GPU kernel", "CPU naive", "vs naive", "with transfer"),
    )


def _title(run: Run) -> str:
    device = run.environment.devices.get(run.plan.device)
    details = [run.plan.device]
    if device and device.threads:
        details.append(_threads(run))
    if run.environment.power_mode and not run.power:
        details.append(f"mode {run.environment.power_mode}")
    return f"Matrix multiplication on {run.environment.device_name} ({', '.join(details)})"


def _threads(run: Run) -> str:
    most = run.environment.devices["cpu"].threads or 1
    *fewer, last = sorted({row.threads for row in run.results if row.threads} or {most})
    return " or ".join([*map(str, fewer), count(last, "thread")])


def _series(rows: list[Result]) -> list[list[Result]]:
    """Group the rows by kernel, type and layout."""
    series = grouped(rows, lambda row: (row.dtype, row.layout, row.mode, row.kernel))
    return sorted(series.values(), key=lambda same: list(STORAGE).index(same[0].dtype))
