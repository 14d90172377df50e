"""Every private or version-dependent name that gemmeter takes from PyTorch and Triton.

A new release of either can break only this module, and tests/test_compat.py exercises each name.
Triton is imported on first use, since a program that stays on PyTorch's kernels never needs it.
"""

import ctypes
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from inspect import signature
from traceback import walk_stack
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey as DispatchKey
from torch._ops import OpOverload as OpOverload
from torch._subclasses import FakeTensor as FakeTensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch, _pytree

TorchDispatchMode = _python_dispatch.TorchDispatchMode
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only

int_mm, scaled_mm, grouped_mm = torch._int_mm, torch._scaled_mm, torch._grouped_mm
unsafe_view = torch.ops.aten._unsafe_view
efficient_attention = torch.ops.aten._scaled_dot_product_efficient_attention
shares_storage: Callable[[Tensor, Tensor], bool] = torch._C._is_alias_of  # type: ignore[attr-defined]
is_jit_tracing = torch._C._is_tracing
active_dispatch_modes = torch._C._len_torch_dispatch_stack
spin_gpu = torch.cuda._sleep
"""Keeps the current stream busy for a number of clock cycles."""

HAS_FP32_PRECISION = hasattr(torch.backends, "fp32_precision")
"""PyTorch 2.9 added this setting. Once a program has used it, reading `allow_tf32` fails."""


def tf32_allowed() -> bool:
    if HAS_FP32_PRECISION:
        # The public attribute gives the same answer, and takes a microsecond longer.
        return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")
    return bool(torch.backends.cuda.matmul.allow_tf32)


def is_under_transform() -> bool:
    """Tell whether forward-mode differentiation or a `torch.func` transform is active."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def cpu_has_native(dtype: str) -> bool:
    """Tell whether this CPU has instructions for `bf16` or `fp16` products."""
    if not torch.backends.mkldnn.is_available():
        return False
    return bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{dtype}_supported")())


def raw_stream(ordinal: int) -> int:
    """Return the handle of a GPU's current stream, without building a Stream object."""
    return torch._C._cuda_getCurrentRawStream(ordinal)


def allocate_on_gpu(size_bytes: int, stream: int) -> int:
    """Take memory from the current GPU's caching allocator, without the cost of a tensor."""
    return torch._C._cuda_cudaCachingAllocator_raw_alloc(size_bytes, stream)


def free_on_gpu(address: int) -> None:
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def enter_gpu(ordinal: int) -> int:
    """Make a GPU current, with a CUDA context in this thread, and return the one that was."""
    previous = torch._C._cuda_getDevice()
    torch._C._cuda_setDevice(ordinal)
    return previous


def leave_gpu(previous: int) -> None:
    """Make a GPU current again, without creating a context on it."""
    torch.cuda._maybe_exchange_device(previous)


def replace_kernels(
    operators: Sequence[str], key: str, wrap: Callable[[str, Callable[..., Tensor]], Any]
) -> Callable[[], None]:
    """Replace aten's kernels at a dispatch key, and return the call that puts them back.

    `wrap` is given an operator's name and kernel, and returns the new one. Both kernels take the
    dispatch keys before the operator's arguments.
    """
    library, kernels = torch.library.Library("aten", "IMPL"), []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in operators:
            if original := _kernel_of(name, key):
                kernel = wrap(name, original)
                _hide_from_compiler(kernel)
                library.impl(name, kernel, key, with_keyset=True)
                kernels.append(_kernel_of(name, key))
    return partial(_remove, [library], kernels)


def _hide_from_compiler(kernel: Callable[..., Any]) -> None:
    """Where compiled code falls back to eager, the compiler would trace a Python kernel too."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(kernel.__code__, skip)


def _kernel_of(name: str, key: str) -> Callable[..., Tensor] | None:
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
        return None
    if hasattr(torch.library, "get_kernel"):
        original: Callable[..., Tensor] = torch.library.get_kernel(f"aten::{name}", key).call_boxed
        return original
    # PyTorch 2.8 cannot hand over a kernel. The forms that fill `out` stay, and serve the others.
    if name.endswith((".out", "_")):
        return None
    fill = getattr(torch.ops.aten, name).out
    return lambda _, *tensors, **scalars: fill(*tensors, **scalars, out=tensors[-1].new_empty(0))


def schema_of(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def operator_names() -> list[str]:
    """List every operator's overloads, as in `aten::mm` and `aten::mm.out`."""
    return torch._C._dispatch_get_all_op_names()


def intercept(
    overloads: Iterable[str], wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]
) -> Callable[[], None]:
    """Put a step before these operators' kernels on every device, and return the call that ends it.

    `wrap` is given an operator's name and the call that goes on to its kernel, and returns the
    step. Both take the dispatch keys before the operator's arguments. Composite operators are
    passed over, since they call others before they come this far.
    """
    # Every call has this key, and only the operators that make a tensor from nothing use it.
    key, composite = "BackendSelect", "CompositeImplicitAutograd"
    libraries: dict[str, torch.library.Library] = {}
    kernels = []
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for overload in overloads:
        name, _, form = overload.partition(".")
        namespace, _, short_name = name.partition("::")
        forms = getattr(getattr(torch.ops, namespace), short_name, None)
        operator = getattr(forms, form or "default", None)
        if operator is None or has_kernel(overload, key) or has_kernel(overload, composite):
            continue
        if namespace not in libraries:
            libraries[namespace] = torch.library.Library(namespace, "IMPL")
        step = wrap(name, _next_kernel(operator))
        _hide_from_compiler(step)
        libraries[namespace].impl(operator, step, key, with_keyset=True)
        if hasattr(torch.library, "get_kernel"):
            kernels.append(torch.library.get_kernel(operator, key))
    return partial(_remove, libraries.values(), kernels)


def _remove(libraries: Iterable[torch.library.Library], kernels: list[Any]) -> None:
    _ended_kernels.append(kernels)
    for library in libraries:
        library._destroy()


# Another thread may have entered a kernel, and be waiting for the interpreter, when it is removed.
_ended_kernels: deque[list[Any]] = deque(maxlen=64)


def _next_kernel(operator: OpOverload) -> Callable[..., Any]:
    later = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
    return lambda keys, /, *args, **kwargs: operator.redispatch(keys & later, *args, **kwargs)


def modules_in_other_threads() -> set[str]:
    """Name the modules that have a function on another thread's stack."""
    others = (
        top for thread, top in sys._current_frames().items() if thread != threading.get_ident()
    )
    return {frame.f_globals.get("__name__", "") for top in others for frame, _ in walk_stack(top)}


_WATCHERS = "gemmeter.watchers"


def watchers() -> tuple[Any, ...]:
    """Return this thread's `set_watchers`. PyTorch hands them on to a backward pass's threads."""
    return torch._C._get_obj_in_tls(_WATCHERS)[0] if torch._C._is_key_in_tls(_WATCHERS) else ()


def set_watchers(objects: tuple[Any, ...]) -> None:
    if not objects and hasattr(torch._C, "_remove_obj_from_tls"):
        # An object left there would be released after its thread has left Python.
        torch._C._remove_obj_from_tls(_WATCHERS)
        return
    holder = [objects]
    references = sys.getrefcount(holder)
    torch._C._stash_obj_in_tls(_WATCHERS, holder)
    if sys.getrefcount(holder) == references:
        # PyTorch 2.11 takes no reference to the object, and yet releases one later.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def running_autograd_node() -> int | None:
    """Return the number of the node whose backward pass is running, or None outside one."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def newest_autograd_node() -> int:
    """Return the number of the node that this thread created last."""
    return int(torch._C._autograd._get_sequence_nr()) - 1


def lift_recompile_limit() -> None:
    """Keep `torch.compile` compiling new shapes, where it would quietly fall back to eager code."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = 2**16


class ModeThatAllowsCompiling(TorchDispatchMode):
    """Lets `torch.compile` work as usual, where another dispatch mode makes it run eager code."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Shielding the mode from Dynamo would import Dynamo, which takes seconds.


def dispatch_modes_spoil_compiling() -> bool:
    """Tell whether this PyTorch would stop compiling a function that it met under a mode."""
    is_old = not hasattr(TorchDispatchMode, "ignore_compile_internals")
    return is_old and "torch._dynamo" in sys.modules


def triton_type_of(argument: object) -> Any:
    """Return the name that Triton's compiler has for a kernel argument's type."""
    from triton.runtime.jit import mangle_type

    return mangle_type(argument)


def triton_ptxas(sm: int) -> str | None:
    """Return the path of the ptxas that Triton would use for an architecture, if it has one."""
    from triton.backends.nvidia.compiler import get_ptxas

    try:
        # Before 3.6, Triton had one for all architectures.
        return str((get_ptxas(sm) if signature(get_ptxas).parameters else get_ptxas()).path)
    except (RuntimeError, OSError):
        return None


def compile_triton(
    kernel: Any,
    types: dict[str, Any],
    constants: dict[str, Any],
    hints: dict[tuple[int, ...], list[list[Any]]],
    sm: int,
    options: dict[str, Any],
) -> Any:
    """Compile a Triton or Gluon kernel for an architecture such as 90. This needs no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia import compiler

    source = triton.compiler.ASTSource
    if kernel.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource

        source = GluonASTSource
    target = GPUTarget("cuda", sm, 32)
    compiler.print, token = _print_for_others, _is_compiling_ours.set(True)
    try:
        return triton.compile(source(kernel, types, constants, hints), target, options)
    finally:
        _is_compiling_ours.reset(token)


_is_compiling_ours = ContextVar("is_compiling_ours", default=False)


def _print_for_others(*values: Any, **options: Any) -> None:
    """If ptxas fails, Triton prints the whole kernel. Ours must stay out of a program's output."""
    if not _is_compiling_ours.get():
        print(*values, **options)


@cache
def make_triton_parse_in_turns() -> None:
    """Guard the Pythons that fail if two threads parse at once, as Triton's hash and compile do."""
    if not any((3, minor) <= sys.version_info < (3, minor, fix) for minor, fix in _PARSER_FIXED_IN):
        return
    from triton.runtime import JITFunction

    owner: Any = next(each for each in JITFunction.__mro__ if "parse" in vars(each))
    parse, lock = owner.parse, threading.RLock()

    def parse_in_turn(function: Any) -> Any:
        with lock:
            return parse(function)

    owner.parse = parse_in_turn


_PARSER_FIXED_IN = (11, 8), (12, 2)


@contextmanager
def autotuners_choose(
    choose: Callable[[Sequence[Any], Callable[[Any], bool]], Any],
) -> Iterator[None]:
    """Have every Triton autotuner ask `choose` at each call, and neither time nor remember.

    `choose` is given the configurations, and a function that launches one as tuning would and tells
    whether it fits the GPU. It returns the configuration to use.
    """
    from triton.runtime.autotuner import Autotuner

    def run(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        def launches(config: Any) -> bool:
            fits = original_bench(tuner, *arguments, config=config, **keywords)[0] == 0
            tuner.pre_hook(tuner.nargs | keywords | config.all_kwargs(), reset_only=True)
            return bool(fits)

        def prune(given: Any) -> list[Any]:
            return [choose(Autotuner.prune_configs(tuner, given), launches)]

        def launch_once(call: Callable[[], None], quantiles: object) -> list[float]:
            call()
            return [0]

        changed = {"cache": {}, "cache_results": False, "prune_configs": prune}
        changed |= {"do_bench": launch_once, "_bench": lambda *_, **__: [0]}
        kept = {name: vars(tuner)[name] for name in changed if name in vars(tuner)}
        vars(tuner).update(changed)
        try:
            return original_run(tuner, *arguments, **keywords)
        finally:
            for name in changed:
                del vars(tuner)[name]
            vars(tuner).update(kept)

    original_run, original_bench = Autotuner.run, Autotuner._bench
    Autotuner.run = run
    try:
        yield
    finally:
        Autotuner.run = original_run


@contextmanager
def triton_launches_become(
    on_launch: Callable[[Hashable, Callable[[], None]], object],
) -> Iterator[None]:
    """Launch no Triton kernel. Hand over a key for its variant, and a call that compiles that."""
    from triton.runtime import JITFunction, driver

    def key_of(value: Any) -> Hashable:
        if isinstance(value, int):
            return value == 1, value % 16 == 0, value < 2**31
        return type(value).__name__, str(
            getattr(value, "dtype", getattr(value, "block_shape", None))
        )

    def run(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        given = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        varying = {each.name for each in kernel.params if not each.is_constexpr}
        key = [key_of(x) if name in varying else repr(x) for name, x in given.items()]

        def build() -> None:
            compiled = original(kernel, *arguments, grid=grid, warmup=True, **keywords)
            driver.active.launcher_cls(compiled.src, compiled.metadata)  # This runs a C compiler.

        on_launch((kernel.cache_key, *key), build)

    make_triton_parse_in_turns()
    original, JITFunction.run = JITFunction.run, run
    try:
        yield
    finally:
        JITFunction.run = original


def gluon_names() -> SimpleNamespace:
    """Return the parts of Gluon that were renamed between Triton 3.6 and 3.9."""
    from triton.experimental.gluon.language import shared_memory_descriptor as shared
    from triton.experimental.gluon.language.nvidia.hopper import tma

    return SimpleNamespace(
        tma_load=getattr(tma, "async_load", None) or tma.async_copy_global_to_shared,
        tma_store=getattr(tma, "async_store", None) or tma.async_copy_shared_to_global,
        reinterpret=getattr(shared, "reinterpret", None) or shared._reinterpret,
    )
