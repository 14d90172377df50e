"""The product as a PyTorch operator, so that autograd and `torch.compile` can see it."""

from typing import Any

import torch
from torch import Tensor

from gemmeter.dropin.eight_bit import RESULT_TYPES, eight_bit_product
from gemmeter.dropin.product import our_product


def empty_result(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=RESULT_TYPES.get(a.dtype, a.dtype))


@torch.library.custom_op("gemmeter::matmul", mutates_args=())
def operator(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two matrices, or two stacks of equally many."""
    if isinstance(result := our_product(a, b), Tensor):
        return result
    if a.dtype in RESULT_TYPES:
        return eight_bit_product(a, b)
    return torch.matmul(a, b, out=empty_result(a, b))  # Autocast leaves a call with `out` alone.


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    a, b = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
    a, b = ctx.saved_tensors
    return (
        None if b is None else operator(grad, b.mH.to(grad.dtype)),
        None if a is None else operator(a.mH.to(grad.dtype), grad),
    )


operator.register_fake(empty_result)
operator.register_autograd(_backward, setup_context=_save)
# Otherwise PyTorch would copy a conjugated view, and A times its adjoint could not be recognised.
_library = torch.library.Library("gemmeter", "IMPL")
_library.impl("matmul", torch.library.fallthrough_kernel, "Conjugate")
