"""Reads the products out of a trace that PyTorch's profiler exported, one event at a time."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from gemmeter.formatting import count
from gemmeter.parsing import operators
from gemmeter.parsing.operators import OPERANDS, TensorOutline
from gemmeter.parsing.tally import Multiplication, WorkTally
from gemmeter.records.errors import InputError
from gemmeter.records.model import ModelProfile

HOW_TO_RECORD = (
    "record it with torch.profiler.profile(record_shapes=True), and save it with "
    "export_chrome_trace()"
)

# The profiler writes a tensor's type as C++ names it.
_TYPES = {
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
    "complex<half>": "complex32",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "int": "int32",
    "long int": "int64",
}
_NOT_TENSORS = ("", "Scalar", "ScalarList", "GenericList")
# These are the numbers of PyTorch's ScalarType.
_RESULT_TYPES = {5: "float16", 6: "float32", 15: "bfloat16", 23: "float8_e5m2", 24: "float8_e4m3fn"}

_COMPILING = "(dynamo_timed)"
_COMPILED_PRODUCT = re.compile(r"triton_(tem_|(red|per)_\w*_b?mm_)")
_PRODUCT_KERNEL = re.compile(
    rf"(?i)gem[mv]|nvjet|matmul|marlin|flash|fmha|_att(ention|n)|moe_kernel|{_COMPILED_PRODUCT.pattern}"
)
_PLAIN_KERNEL = re.compile(r"\bat::|at_cuda_detail|\bcub::|^triton_|(?i:nccl)")
_TF32_KERNEL = re.compile(r"tf32|tensorop|s1688|nvjet_(sm\d+_)?sss")
_BATCHED = re.compile(r"aten::(bmm|baddbmm|addbmm)_?")
_EMULATED = re.compile(rf"aten::_int_mm|aten::_scaled_mm\w*|{operators.OUR_PRODUCT}")


class _OperatorCall(NamedTuple):
    """An operator's name and arguments. The events of equal calls share one."""

    name: str
    arguments: tuple[Any, ...] | None


@dataclass(slots=True)
class _Event:
    start_us: float
    end_us: float
    call: _OperatorCall
    link: int | None
    """The number by which GPU kernels name the operator that launched them."""
    inside: "list[_Event] | None" = None


@dataclass
class _Events:
    """Keeps the few events that bear on products."""

    threads: defaultdict[Hashable, list[_Event]] = field(default_factory=lambda: defaultdict(list))
    calls: dict[Hashable, _OperatorCall] = field(default_factory=dict)
    kernel_links: defaultdict[str, list[int | None]] = field(
        default_factory=lambda: defaultdict(list)
    )
    aten_links: set[int] = field(default_factory=set)
    """The links of PyTorch's operators that do not multiply."""
    steps: set[str] = field(default_factory=set)
    lacks_strides: bool = False

    def keep(self, event: dict[str, Any]) -> None:
        name, category = event["name"], event.get("cat", "").lower()
        details = event.get("args", {})
        link = details.get("External id", details.get("external id"))
        if category == "kernel":
            self.kernel_links[name].append(link)
        elif name.startswith("ProfilerStep#"):
            self.steps.add(name)
        elif name in OPERANDS or name.endswith(_COMPILING) or _work(name, category):
            start_us = float(event["ts"])
            kept = _Event(start_us, start_us + float(event["dur"]), self._call(name, details), link)
            self.threads[event.get("pid"), event.get("tid")].append(kept)
        elif name.startswith("aten::") and link is not None:
            self.aten_links.add(link)

    def _call(self, name: str, details: dict[str, Any]) -> _OperatorCall:
        columns = None
        if "Input Dims" in details and (name in OPERANDS or operators.has_formula(name)):
            shapes = details["Input Dims"]
            self.lacks_strides |= "Input Strides" not in details
            strides = details.get("Input Strides", shapes)
            values = details.get("Concrete Inputs") or [""] * len(shapes)
            columns = details["Input type"], shapes, strides, values
        if (key := (name, repr(columns))) not in self.calls:
            arguments = None if columns is None else tuple(map(_argument, *columns))
            self.calls[key] = _OperatorCall(name, arguments)
        return self.calls[key]


def read_trace(stream: IO[bytes], source: str, is_bare_list: bool = False) -> ModelProfile:
    """Count a trace's products. A bare list is the older form, with nothing around its events."""
    import ijson

    events, tally = _Events(), WorkTally(source, "profiler trace")
    try:
        place = "item" if is_bare_list else "traceEvents.item"
        for event in ijson.items(stream, place, use_float=True):
            if event.get("ph") == "X":
                events.keep(event)
        _count(events, tally, source)
    except InputError:
        raise
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0][:80]
        raise InputError(f"{source} is cut short, or is not valid JSON: {cause}") from error
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{source} has an event that is not as PyTorch writes them ({error!r}): {HOW_TO_RECORD}"
        ) from error
    return tally.profile()


def _work(name: str, category: str = "cpu_op") -> str | None:
    if category not in ("cpu_op", "operator"):
        return None
    return "compiled kernel" if _COMPILED_PRODUCT.match(name) else operators.other_work(name)


def _argument(kind: str, shape: list[Any], strides: list[Any], value: str) -> Any:
    if kind == "TensorList":
        return tuple(TensorOutline(tuple(map(int, each)), (), "") for each in shape)
    if kind not in _NOT_TENSORS:
        name = kind.replace("c10::", "").lower()
        is_dense = len(strides) == len(shape) > 0
        steps = tuple(map(int, strides)) if is_dense else None
        return TensorOutline(tuple(map(int, shape)), steps, _TYPES.get(name, name))
    try:
        parsed = json.loads(value.lower())
    except ValueError:
        return None
    return tuple(parsed) if isinstance(parsed, list) else parsed


def _outermost(events: list[_Event]) -> list[_Event]:
    """Nest one thread's events by their times."""
    outermost: list[_Event] = []
    running: list[_Event] = []
    for event in sorted(events, key=lambda event: (event.start_us, -event.end_us)):
        while running and running[-1].end_us <= event.start_us:
            running.pop()
        if running:
            running[-1].inside = running[-1].inside or []
            running[-1].inside.append(event)
        else:
            outermost.append(event)
        running.append(event)
    return outermost


def _real_calls(event: _Event) -> Iterator[_Event]:
    """Yield the events that stand for this one's work, so that none is counted twice.

    Under autocast, `vmap` or a sharded tensor, an operator calls itself or another with the
    operands that are really multiplied. But a CPU also builds some products out of simpler ones.
    """
    name, inside = event.call.name, event.inside or []
    if name.endswith(_COMPILING):
        return  # The compiler traces with tensors that hold no data, and tries out kernels.
    if _BATCHED.fullmatch(name):
        inside = [each for each in inside if _BATCHED.fullmatch(each.call.name)]
    elif _EMULATED.fullmatch(name) or operators.is_whole(name):
        inside = [each for each in inside if each.call.name == name]
    elif name in OPERANDS:
        inside = [each for each in inside if each.call.name in OPERANDS]
    yield from [call for each in inside for call in _real_calls(each)] or [event]


def _count(events: _Events, tally: WorkTally, source: str) -> None:
    kernels = events.kernel_links
    launching = {link for links in kernels.values() for link in links}
    tf32 = {link for name in filter(_TF32_KERNEL.search, kernels) for link in kernels[name]}
    calls: Counter[tuple[_OperatorCall, bool]] = Counter()
    unlaunched_fp32 = 0
    for thread in events.threads.values():
        for event in (real for outer in _outermost(thread) for real in _real_calls(outer)):
            calls[event.call, event.link is not None and event.link in tf32] += 1
            unlaunched_fp32 += event.link not in launching and _is_fp32_product(event.call)
    if not calls:
        raise InputError(
            f"{source} names no PyTorch operator that multiplies matrices: {HOW_TO_RECORD}, "
            "with the CPU among its activities"
        )
    for (call, is_tf32), times in calls.items():
        if call.name not in OPERANDS:
            flops = operators.other_flops(call.name, call.arguments or ())
            tally.leave_out(_work(call.name) or operators.OPAQUE, call.name, flops, times)
        elif call.arguments is None:
            raise InputError(f"{source} was recorded without shapes: {HOW_TO_RECORD}")
        else:
            _add_product(tally, call.name, call.arguments, is_tf32, times)

    known = {event.link for thread in events.threads.values() for event in thread} - {None}
    for name, links in kernels.items():
        strays = [link for link in links if link not in known]
        if not _PRODUCT_KERNEL.search(name):
            # A name need not say that a kernel multiplies, so only PyTorch's own are ruled out.
            is_plain = _PLAIN_KERNEL.search(name)
            strays = [] if is_plain else [link for link in strays if link not in events.aten_links]
        if strays:
            tally.leave_out("kernel of a CUDA graph or an extension", name[:100], None, len(strays))
    if len(events.steps) > 1:
        tally.note(f"The counts are totals over the trace's {len(events.steps)} profiler steps.")
    if any(call.name.endswith(_COMPILING) for call in events.calls.values()):
        tally.note("Products that torch.compile traced or tried while compiling are not counted.")
    if unlaunched_fp32:
        tally.note(
            f"The trace shows no GPU kernel for {count(unlaunched_fp32, 'call')} in fp32. "
            "They are read as fp32, though a GPU may have run them in tf32."
        )
    if events.lacks_strides:
        tally.note("This PyTorch recorded no strides, so every operand is read as row-major.")


def _is_fp32_product(call: _OperatorCall) -> bool:
    if call.name not in OPERANDS or call.arguments is None:
        return False
    return bool(call.arguments[OPERANDS[call.name][0]].dtype == "float32")


def _add_product(
    tally: WorkTally, name: str, arguments: tuple[Any, ...], is_tf32: bool, times: int
) -> None:
    first, second = OPERANDS[name]
    a, b, rest = arguments[first], arguments[second], arguments[second + 1 :]
    if name == operators.GROUPED and rest and rest[0] is not None:
        tally.leave_out("grouped product with unknown groups", name, _grouped_flops(a, b), times)
        return
    out = arguments[0] if name.endswith("_") else arguments[-1] if rest else None
    out = out if isinstance(out, TensorOutline) else None
    scalars = [each for each in rest if not isinstance(each, TensorOutline)]
    stated = None
    if name == "aten::_scaled_mm":
        stated = rest[4]
        if any(max(scale.shape, default=1) > 1 for scale in rest[:2]):
            tally.simplify("a scale for each row or block", times)
    elif len(scalars) == (3 if first else 1) and name.endswith("mm"):
        stated = scalars.pop(0)  # These overloads put `out_dtype` before any beta and alpha.
    if first and scalars[:2] != [0, 1]:
        tally.simplify("a bias, an addend or a factor", times)
    result_dtype = out.dtype if out else _RESULT_TYPES.get(stated or 0)
    is_column_major = out is not None and out.is_column_major
    tally.add(Multiplication(name, a, b, result_dtype, is_column_major, is_tf32), times)


def _grouped_flops(a: TensorOutline, b: TensorOutline) -> int:
    """However the groups fall, together they make one product of these sizes."""
    return 2 * a.shape[-2] * a.shape[-1] * b.shape[-1]
