"""`gemmeter.matmul`: `torch.matmul`, through our kernels wherever they are faster."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar, overload

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from gemmeter import compat
from gemmeter.dropin.arrays import array_product
from gemmeter.dropin.dispatch import (
    FLOATS,
    LEAST_ALIGNED_WORK,
    WIDE,
    Declined,
    Route,
    choose,
    is_small,
    is_surely_declined,
)
from gemmeter.dropin.eight_bit import RESULT_TYPES, eight_bit_product
from gemmeter.dropin.folding import fold, result_shape
from gemmeter.dropin.operator import operator
from gemmeter.dropin.product import PLAIN_TYPES, our_product, run_route

_Array = TypeVar("_Array")


@overload
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def matmul(input: _Array, other: _Array, *, out: _Array | None = None) -> _Array: ...
def matmul(input: Any, other: Any, *, out: Any = None) -> Any:
    """Multiply matrices, with `torch.matmul`'s shapes, types and errors.

    It also takes int8, giving int32, and fp8, giving bfloat16. A product runs on gemmeter's
    kernels where they are faster, and otherwise goes to PyTorch. NumPy, CuPy and JAX arrays are
    taken too, and come back as their own kind.
    """
    if type(input) not in PLAIN_TYPES or type(other) not in PLAIN_TYPES:
        if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
            return array_product(input, other, out)
        if out is None:
            return _any_product(input, other)
    if out is not None:
        return _into(out, input, other)
    if is_dynamo_compiling():
        is_declined = is_surely_declined(input.shape, other.shape, input.dtype)
        return torch.matmul(input, other) if is_declined else _any_product(input, other)
    try:
        call = _call_for(input.shape, other.shape, input.dtype)
    except RuntimeError:  # A nested tensor has no shape.
        call = torch.matmul
    return call(input, other)


@lru_cache(maxsize=4096)
def _call_for(
    a_shape: Sequence[int], b_shape: Sequence[int], dtype: torch.dtype
) -> Callable[[Tensor, Tensor], Tensor]:
    pytorchs = _pytorchs_call(a_shape, b_shape)
    if is_surely_declined(a_shape, b_shape, dtype):
        return pytorchs
    is_short = is_small(a_shape, b_shape, LEAST_ALIGNED_WORK)
    if dtype.itemsize == 2 and b_shape[-1] % 8 == 0 and is_short:
        return partial(_short_16_bit_product, pytorchs)
    if dtype in FLOATS:
        return partial(_eager_product, pytorchs)
    are_matrices = len(a_shape) == len(b_shape) == 2 and a_shape[1] == b_shape[0]
    return partial(_eager_product, _eight_bit_by_pytorch) if are_matrices else _any_product


def _pytorchs_call(
    a_shape: Sequence[int], b_shape: Sequence[int]
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the call that `torch.matmul` would come to. Skipping that pays for our own steps."""
    if len(a_shape) == len(b_shape) == 2:
        return Tensor.mm
    are_stacks = len(a_shape) == len(b_shape) == 3 and a_shape[0] == b_shape[0] > 1
    return Tensor.bmm if are_stacks else torch.matmul


def _short_16_bit_product(
    pytorchs: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor
) -> Tensor:
    """An odd K does not slow cuBLAS down if K runs across the lines, as in a weight's gradient."""
    is_aligned = a.layout == b.layout == torch.strided and (a.stride(-1) | b.stride(-2)) % 8 == 0
    return pytorchs(a, b) if is_aligned else _eager_product(pytorchs, a, b)


def _eager_product(pytorchs: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Choose first, so that a product which is left to PyTorch pays for little else."""
    if torch.is_autocast_enabled("cuda") or compat.is_under_transform():
        return _any_product(a, b)
    try:
        route = choose(a, b)
    except RuntimeError:  # A sparse tensor has no address.
        return _any_product(a, b)
    if isinstance(route, Declined):
        return pytorchs(a, b)
    if _is_watched(a, b):
        return _any_product(a, b)
    result = _reported(run_route(route, a, b), a, b)
    return pytorchs(a, b) if result is None else result


def _eight_bit_by_pytorch(a: Tensor, b: Tensor) -> Tensor:
    """Skip our operator, which takes longer than a small product, unless something must see it."""
    is_usual = a.dtype == b.dtype and a.get_device() == b.get_device() >= 0
    if is_usual and not (_is_watched(a, b) or compat.watchers()):
        return eight_bit_product(a, b)
    return _any_product(a, b)


def _any_product(a: Tensor, b: Tensor) -> Tensor:
    result = None
    if a.dtype in RESULT_TYPES and a.dtype == b.dtype:
        result = _large(a, b, eight_bit=True)
    elif a.is_cuda and a.dtype in FLOATS and b.dtype in FLOATS and _is_plain(a, b):
        if torch.is_autocast_enabled("cuda") and a.dtype not in WIDE and b.dtype not in WIDE:
            dtype = torch.get_autocast_dtype("cuda")
            a, b = a.to(dtype), b.to(dtype)
        result = _large(a, b, eight_bit=False)
    return torch.matmul(a, b) if result is None else result


def _large(a: Tensor, b: Tensor, eight_bit: bool) -> Tensor | None:
    """Return the product, or None where `torch.matmul` should compute it or raise."""
    if is_compiling():
        # Addresses are not known yet, so the operator chooses when it runs.
        alike = a.dtype == b.dtype and a.device == b.device
        return _through_operator(a, b) if alike and (eight_bit or _is_plain(a, b)) else None
    if _is_watched(a, b):
        is_ours = eight_bit or (not compat.is_jit_tracing() and isinstance(choose(a, b), Route))
        return _through_operator(a, b) if is_ours else None
    result = _reported(our_product(a, b), a, b) if not eight_bit or _is_plain(a, b) else None
    if isinstance(result, Tensor):
        return result
    return _through_operator(a, b) if eight_bit else None


def _reported(result: Tensor | Declined, a: Tensor, b: Tensor) -> Tensor | None:
    """Tell any `capture()` of our kernels' result, since they pass through no operator."""
    if not isinstance(result, Tensor):
        return None
    for watcher in compat.watchers():
        watcher.saw("gemmeter::matmul", (a, b), result)
    return result


def _through_operator(a: Tensor, b: Tensor) -> Tensor | None:
    shape = result_shape(a, b)
    if shape is None:
        return None
    result: Tensor = compat.unsafe_view(operator(*fold(a, b, shape)), shape)
    return result


def _is_plain(a: Tensor, b: Tensor) -> bool:
    """Tell whether these are dense tensors in memory, under none of PyTorch's transforms."""
    return (
        type(a) in PLAIN_TYPES
        and type(b) in PLAIN_TYPES
        and a.layout == b.layout == torch.strided
        and not (a.is_nested or b.is_nested)
        and not compat.is_under_transform()
    )


def _is_watched(a: Tensor, b: Tensor) -> bool:
    """Tell whether autograd, a dispatch mode or a tracer must see the product."""
    tracked = (a.requires_grad or b.requires_grad) and torch.is_grad_enabled()
    return tracked or bool(compat.active_dispatch_modes()) or compat.is_jit_tracing()


def _into(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(out, Tensor):
        return torch.matmul(a, b, out=out)
    eight_bit = a.dtype in RESULT_TYPES and a.dtype == b.dtype
    if not is_compiling() and _is_plain(a, b) and not is_surely_declined(a.shape, b.shape, a.dtype):
        is_free = _is_plain(out, out) and not (_is_watched(a, b) or _is_watched(out, out))
        may_change = torch.is_inference_mode_enabled() or not out.is_inference()
        if is_free and may_change and _reported(our_product(a, b, out), a, b) is out:
            torch.autograd.graph.increment_version(out)
            return out
    result = _through_operator(a, b) if eight_bit else None
    if result is None or result.requires_grad:
        return torch.matmul(a, b, out=out)
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(
            f"expected out to be {result.dtype} on {result.device}, not {out.dtype} on {out.device}"
        )
    # This operator resizes `out` by PyTorch's rules, where a plain copy would broadcast.
    return torch.alias_copy(result, out=out)
