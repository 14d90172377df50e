"""From a request and a device to the rows that will be measured."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

from gemmeter.devices.backend import backend_of
from gemmeter.kernels.registry import absence, ladder_of
from gemmeter.measure.passes import merged_steps
from gemmeter.measure.request import Request, require_few
from gemmeter.parsing.shapes import ShapeRow
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.plan import (
    CALL_LIMIT_S,
    NAIVE,
    VENDOR,
    Case,
    Plan,
    Step,
    Weight,
    is_user_kernel,
)
from gemmeter.records.problem import STORAGE, DType, Layout, Problem
from gemmeter.stats.standards import (
    least_filling_side,
    own_standard,
    reported_sides,
    reported_standard,
    streaming_product,
)

SWEEP_SIZES = (64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384)
SWEEP_LENGTH = 7
SWEEP_CALL_LIMIT_S = 0.5
# A PCI card's sweep has over a hundred rows, and a minute for them and its energy windows.
CARD_SWEEP_TIME_CAP_S = 0.06
# FP64 operands and result, and as much again for checking them.
SWEEP_BYTES_PER_ENTRY = 48
# Beside a GPU, a larger row of the CPU's is either skipped or takes over a second.
SWEEP_LARGEST_CPU_SIZE = 2048
# An energy window should hold many products.
LONGEST_ENERGY_PRODUCT_S = 0.025
# Each window takes 1.5 s of a sweep's minute, and `gemmeter.matmul` never runs these kernels.
UNMETERED_IN_SWEEP = {("tensor", "tf32"), ("tensor", "fp16-fp32")}
QUICK_LARGEST_SIZE = 8192


def make_plan(request: Request, device: Device) -> Plan:
    """Plan a run on one device. If shapes are given, only the device's id has to be known."""
    is_sweep = not request.shapes
    shapes = request.shapes or [ShapeRow(size, size, size) for size in default_sizes(device)]
    by_dtype = {
        given: _kernels_by_dtype(request, device, given) for given in {row.dtype for row in shapes}
    }

    cases: dict[Case, None] = {}
    weights: Counter[Problem] = Counter()
    # Small shapes go first: their times predict which large ones would take too long.
    for row in sorted(shapes, key=lambda row: row.m * row.n * row.k * (row.batch or 1)):
        problems = list(_problems(row, request, by_dtype[row.dtype]))
        for problem in problems:
            weights[problem] += row.times
            kernels = by_dtype[row.dtype][problem.dtype]
            is_layout_chosen = row.layout or request.layouts
            if (problem.dtype, problem.layout) == ("fp8", "rr") and not is_layout_chosen:
                kernels = [name for name in kernels if name != VENDOR]  # cuBLAS has only rc.
            cases |= dict.fromkeys(_cases(problem, kernels, device.id))
        with_cpu = request.with_cpu
        if with_cpu is None:
            with_cpu = is_sweep and row.m <= SWEEP_LARGEST_CPU_SIZE
        for problem in _cpu_problems(problems) if with_cpu and device.is_gpu else ():
            cases |= dict.fromkeys(_cases(problem, [NAIVE, VENDOR], "cpu"))
        require_few(len(cases))
    if not cases:
        raise InputError("the shapes file has no row of the types in --dtypes")

    metered = [] if request.energy is False else list(cases)
    usual_cap_s = CARD_SWEEP_TIME_CAP_S if device.pci_id and is_sweep else None
    return Plan(
        device=device.id,
        cases=list(cases),
        energy_cases=choose_energy_cases(metered, device, is_sweep),
        weights=[Weight(**dict(problem), count=n) for problem, n in weights.items() if n > 1],
        passes=_passes(request, by_dtype),
        inputs=request.inputs,
        cache=request.cache,
        seed=request.seed,
        call_limit_s=request.call_limit_s or (SWEEP_CALL_LIMIT_S if is_sweep else CALL_LIMIT_S),
        time_cap_s=request.time_cap_s or usual_cap_s,
    )


def run_plan(request: Request, device: Device) -> Plan:
    """Plan `gemmeter run`. Where the user chose no products, one more judges the card's memory."""
    plan = make_plan(request, device)
    chosen = request.shapes, request.dtypes, request.kernels, request.layouts, request.fused
    if not any(chosen) and not request.batch:
        plan.cases[:0] = _memory_cases(device)
    return plan


def quick_plan(device: Device) -> Plan:
    """Plan the fewest rows that can judge a card: each kind of core, its memory, and one load."""
    size, dtypes = _quick_size(device), backend_of(device.id).core_dtypes
    reported = reported_standard(device)
    if reported and reported.tflops.keys() == {"bf16"}:
        dtypes = ("fp32", "bf16")
    # A GTX 16 card has no tensor cores, so its rows in fp16 would say nothing of it.
    dtypes = tuple(dtype for dtype in dtypes if dtype in device.peak_tflops) or dtypes
    if own_standard(device):  # It has a figure for each size, and only the load needs a large one.
        rows = [*product([least_filling_side(device)], dtypes[:-1]), (size, dtypes[-1])]
    else:
        rows = list(product([*sorted(reported_sides(device) - {size}), size], dtypes))
    problems = [Problem(m=n, n=n, k=n, dtype=dtype) for n, dtype in rows]
    cases = _memory_cases(device)
    cases += (case for problem in problems for case in _cases(problem, [VENDOR], device.id))
    return Plan(device=device.id, cases=cases, energy_cases=cases[-1:] * device.is_gpu)


def _quick_size(device: Device) -> int:
    sizes = default_sizes(device)
    most_flops = backend_of(device.id).rough_flops_per_s(device) * LONGEST_ENERGY_PRODUCT_S
    size = max((n for n in sizes if 2 * n**3 <= most_flops), default=sizes[0])
    return min(max(size, least_filling_side(device)), QUICK_LARGEST_SIZE) if device.is_gpu else size


def _memory_cases(device: Device) -> list[Case]:
    """Only tensor cores do this product's arithmetic sooner than its matrix can be read."""
    problem = streaming_product(max(2 * _quick_size(device), QUICK_LARGEST_SIZE))
    return _cases(problem, [VENDOR], device.id) if problem.dtype in device.peak_tflops else []


def default_sizes(device: Device) -> list[int]:
    """Return the powers of two that suit the device's speed and memory."""
    backend = backend_of(device.id)
    most_flops = backend.rough_flops_per_s(device) * backend.longest_product_s
    most_entries = (device.memory_bytes or 2**32) / SWEEP_BYTES_PER_ENTRY
    fitting = [n for n in SWEEP_SIZES if 2 * n**3 <= most_flops and n**2 <= most_entries]
    return fitting[-SWEEP_LENGTH:] or [SWEEP_SIZES[0]]


def choose_energy_cases(cases: list[Case], device: Device, sweep: bool = False) -> list[Case]:
    """Choose one large case for each kernel and type on the device under test."""
    by_pair: dict[tuple[str, DType], list[Case]] = {}
    for case in cases:
        is_left_out = sweep and (case.kernel, case.dtype) in UNMETERED_IN_SWEEP
        if case.device == device.id and not absence(case) and not is_left_out:
            by_pair.setdefault((case.kernel, case.dtype), []).append(case)
    backend = backend_of(device.id)
    longest_s = LONGEST_ENERGY_PRODUCT_S if sweep else backend.longest_product_s
    chosen = []
    for (kernel, _), candidates in by_pair.items():
        most_flops = backend.rough_flops_per_s(device) * longest_s
        if kernel == NAIVE:
            most_flops /= backend.naive_slowdown
        most_flops = max(most_flops, min(case.flops for case in candidates))
        quick = [case for case in candidates if case.flops <= most_flops]
        chosen.append(max(quick, key=lambda c: (c.flops, c.layout == c.storage.best_layout)))
    return chosen


def _kernels_by_dtype(
    request: Request, device: Device, given: DType | None
) -> dict[DType, list[str]]:
    """Return the kernels to measure in each type, for shapes whose own type is `given`."""
    ladder = ladder_of(device.id)
    kernels = request.kernels or tuple(
        name
        for name, entry in ladder.items()
        if entry.by_default and (entry.fuses or not request.fused)
    )
    asked = request.dtypes
    if given:
        asked = (given,) if given in asked or not asked else ()
        if not asked:
            return {}
    if asked:
        # A pair asked for by name gets its row, if only to say why it was skipped.
        named = bool(request.kernels)
        return {d: [k for k in kernels if named or _can_take(k, d, device.id)] for d in asked}

    usual = {kernel: _usual_dtypes(kernel, device, request) for kernel in kernels}
    users = {d for kernel in kernels if is_user_kernel(kernel) for d in usual[kernel]}
    if users:  # Ours are there to be compared with the user's, so they follow its types.
        for kernel in (kernel for kernel in kernels if not is_user_kernel(kernel)):
            usual[kernel] = {d for d in users if _can_take(kernel, d, device.id)} or usual[kernel]
    by_dtype = {
        dtype: [kernel for kernel in kernels if dtype in usual[kernel]] for dtype in STORAGE
    }
    return {dtype: names for dtype, names in by_dtype.items() if names}


def _usual_dtypes(kernel: str, device: Device, request: Request) -> set[DType]:
    if is_user_kernel(kernel):
        from gemmeter.kernels.user.loader import UserKernel

        sent = request.sent.get(kernel)
        own = sent if isinstance(sent, UserKernel) else UserKernel.of(kernel)
        return set(own.limits.dtypes or ["fp32"])
    entry = ladder_of(device.id).get(kernel)
    if entry is None or kernel in (NAIVE, "tiled"):  # One type is enough to show the ladder.
        return {"fp32"}
    return set(entry.dtypes) & set(backend_of(device.id).usual_dtypes(device))


def _can_take(kernel: str, dtype: DType, device_id: str) -> bool:
    entry = ladder_of(device_id).get(kernel)
    return is_user_kernel(kernel) or (entry is not None and dtype in entry.dtypes)


def _passes(
    request: Request, by_dtype: dict[DType | None, dict[DType, list[str]]]
) -> list[list[Step]]:
    """Go through the shapes file once for each type that its rows leave open."""
    rows = [r for r in request.shapes_file.rows if by_dtype[r.dtype]] if request.shapes_file else []
    if not rows:
        return []
    open_dtypes = by_dtype[None] if any(row.dtype is None for row in rows) else [rows[0].dtype]
    return [
        merged_steps((list(_problems(r, request, [r.dtype or dtype])), r.times) for r in rows)
        for dtype in open_dtypes
        if dtype
    ]


def _problems(row: ShapeRow, request: Request, dtypes: Iterable[DType]) -> Iterator[Problem]:
    batch = row.batch or request.batch or 1
    for dtype in dtypes:
        usual: dict[Layout, None] = {"rr": None, STORAGE[dtype].best_layout: None}
        for layout in (row.layout,) if row.layout else request.layouts or usual:
            sizes = {"m": row.m, "n": row.n, "k": row.k, "batch": batch}
            yield Problem(**sizes, layout=layout, dtype=dtype, fused=request.fused)


def _cpu_problems(problems: list[Problem]) -> list[Problem]:
    """Return the GPU's FP32 problems, or the nearest that a CPU does natively."""
    for dtype in ("fp32", "fp64", "complex64", "complex128"):
        if same := [problem for problem in problems if problem.dtype == dtype]:
            return same
    return [problem.model_copy(update={"dtype": "fp32"}) for problem in problems[:1]]


def _cases(problem: Problem, kernels: list[str], device_id: str) -> list[Case]:
    return [Case(**dict(problem), kernel=kernel, device=device_id) for kernel in kernels]
