"""Which kernel `gemmeter.matmul` uses for given operands: one of ours, or PyTorch's."""

import logging
from collections.abc import Sequence
from enum import Enum
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gemmeter import compat
from gemmeter.dropin.eight_bit import RESULT_TYPES, cublas_takes
from gemmeter.dropin.folding import addressable, fold, result_shape
from gemmeter.kernels.gpu.arch import Gpu, gpu_at
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.plan import LONGEST_SIDE, Planner, cached_plan
from gemmeter.kernels.gpu.views import (
    UNRELATED,
    Fusion,
    Geometry,
    Relation,
    Signature,
    geometry_of,
    relation_of,
    signature_of,
)
from gemmeter.records.problem import STORAGE
from gemmeter.records.profile import FULL_RATE_SIDE, Profile

WIDE = torch.float64, torch.complex128, torch.complex64
FLOATS = torch.float32, torch.float16, torch.bfloat16, *WIDE
_TF32_TYPES = torch.float32, torch.complex64
LEAST_WORK = 10**9
"""cuBLAS finishes fewer multiply-adds than these before Python could start our kernels."""
LEAST_ALIGNED_WORK, _LEAST_EVEN_WORK = 50 * LEAST_WORK, 3 * LEAST_WORK
"""These take its place in 16 bits, where N and K are multiples of 8, or of 2."""
_NARROWEST = 16
"""Below this size cuBLAS has kernels for vectors, which the speed model does not describe."""


class Declined(Enum):
    """Why a product is left to PyTorch."""

    SMALL = "it is too small to repay starting our kernels"
    TYPE = "we have no faster kernel for its type"
    TF32 = "the program allows TF32, which is faster and less accurate"
    SHALLOW = "K is below 256"
    NO_GAIN = "cuBLAS is about as fast or faster on this shape"
    UNTUNED = "this GPU has no profile for this software: run `gemmeter tune`"
    UNPROVED = "`gemmeter tune` did not prove our kernel for its type on this GPU"
    UNUSUAL = "its arguments are of a kind that only PyTorch takes"
    NO_MEMORY = "too little GPU memory was free for our scratch space"
    BROKEN = "our kernel could not be compiled or started"


class Route(NamedTuple):
    """How our kernels take a pair of operands."""

    planner: Planner
    gpu: Gpu
    shape: tuple[int, ...]
    dtype: torch.dtype
    needs_copy: bool
    relation: Relation
    plans: dict[Any, LaunchPlan | Declined]
    """The plans that have run are kept here, by how `out` and the addend lie."""


def is_small(a_shape: Sequence[int], b_shape: Sequence[int], least: int = LEAST_WORK) -> bool:
    """Tell whether cuBLAS would finish before our kernels start, whatever the type and strides."""
    if len(a_shape) < 2 or len(b_shape) < 2:
        return True
    return max(prod(a_shape) * b_shape[-1], prod(b_shape) * a_shape[-2]) < least


def is_surely_declined(a_shape: Sequence[int], b_shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Tell from little enough that a short product does not feel it whether PyTorch gets one."""
    if dtype in RESULT_TYPES:
        return False
    if dtype not in FLOATS or is_small(a_shape, b_shape):
        return True
    # Only an odd stride or offset could still slow cuBLAS down, and a long product is checked.
    sides = a_shape[-1] | b_shape[-1]
    if dtype.itemsize != 2 or sides % 2:
        return False
    return is_small(a_shape, b_shape, _LEAST_EVEN_WORK if sides % 8 else LEAST_ALIGNED_WORK)


def choose(a: Tensor, b: Tensor, fusion: Fusion | None = None) -> Route | Declined:
    """Return our route for these operands, or leave them, and any error, to PyTorch."""
    ordinal = a.get_device()
    if not a.is_cuda or ordinal != b.get_device():
        return Declined.UNUSUAL
    if a.dtype in _TF32_TYPES and compat.tf32_allowed():
        return Declined.TF32
    return choose_for(signature_of(a), signature_of(b), gpu_at(ordinal), relation_of(a, b, fusion))


@lru_cache(maxsize=4096)
def choose_for(
    a_signature: Signature, b_signature: Signature, gpu: Gpu, relation: Relation = UNRELATED
) -> Route | Declined:
    try:
        return _choose(_meta_tensor(a_signature), _meta_tensor(b_signature), gpu, relation)
    except Exception as error:  # noqa: BLE001 - an untried Triton may raise anything on import.
        return give_up(error)


def give_up(error: Exception) -> Declined:
    _warn_once(f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}")
    return Declined.BROKEN


@cache
def _warn_once(cause: str) -> None:
    # A log line, unlike a warning, cannot be turned into an error.
    logging.getLogger("gemmeter").warning("gemmeter leaves a product to PyTorch. %s", cause)


def _choose(given_a: Tensor, given_b: Tensor, gpu: Gpu, relation: Relation) -> Route | Declined:
    shape, dtype = result_shape(given_a, given_b), given_a.dtype
    if shape is None or dtype != given_b.dtype or 0 in (given_a.numel(), given_b.numel()):
        return Declined.UNUSUAL
    if dtype not in (*FLOATS, *RESULT_TYPES):
        return Declined.TYPE
    if (profile := gpu.profile) is None:
        return Declined.UNTUNED
    # Both fp8 types run the same code.
    stored = torch.float8_e4m3fn if dtype == torch.float8_e5m2 else dtype
    if stored not in (getattr(torch, STORAGE[name].operand) for name in profile.proved):
        return Declined.UNPROVED
    folded = fold(given_a, given_b, shape)
    a, b = map(addressable, folded)
    if max(*a.shape, *b.shape) > LONGEST_SIDE:
        return Declined.UNUSUAL
    c = a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=RESULT_TYPES.get(dtype, dtype))
    signatures = signature_of(a), signature_of(b), signature_of(c)
    needs_copy = not all(map(compat.shares_storage, (a, b), (given_a, given_b)))
    relation = UNRELATED if needs_copy else relation
    geometry = geometry_of(*signatures, None, relation)
    rivalled = dtype in FLOATS or cublas_takes(*folded, gpu.card)
    if rivalled and is_small(a.shape, b.shape):
        return Declined.SMALL
    if rivalled and (cublas_is_fast(geometry) or min(geometry.size[1:]) < _NARROWEST):
        return Declined.NO_GAIN

    # These import Triton, which a program that stays on PyTorch's path never needs.
    from gemmeter.kernels.gpu.tensor import plan_tensor
    from gemmeter.kernels.split.kernel import SHALLOWEST_SPLIT, plan_split

    planner: Planner = plan_split if dtype.itemsize >= 4 else plan_tensor
    if planner is plan_split and geometry.size[3] < SHALLOWEST_SPLIT:
        return Declined.SHALLOW
    plan = cached_plan(planner, gpu, *signatures, None, relation)
    if rivalled and not _beats_cublas(geometry, plan, profile):
        return Declined.NO_GAIN
    return Route(planner, gpu, shape, c.dtype, needs_copy, relation, {})


def cublas_is_fast(geometry: Geometry) -> bool:
    """Tell whether cuBLAS has a kernel that ours only matches: for fp8, or for aligned 16 bits.

    It does a symmetric product's work twice.
    """
    dtype = geometry.a.dtype
    if dtype.itemsize == 2:
        return geometry.is_aligned and not geometry.is_symmetric
    return dtype.itemsize == 1 and dtype.is_floating_point


def _beats_cublas(geometry: Geometry, plan: LaunchPlan, profile: Profile) -> bool:
    """Tell whether our plan is predicted to win by more than the model's error."""
    from gemmeter.kernels.gpu.speed_model import cublas_family

    family = cublas_family(geometry, plan.gpu.ordinal)
    margin = profile.margins.get(family)
    if min(geometry.size[1:]) >= FULL_RATE_SIDE:
        margin = profile.full_rate_margins.get(family, margin)
    return margin is not None and predicted_gain(geometry, plan, profile) > margin


def predicted_gain(geometry: Geometry, plan: LaunchPlan, profile: Profile) -> float:
    """Return cuBLAS's time over our plan's.

    In a loop of calls, the host's time to start a plan counts if it is longer than the GPU's.
    """
    from gemmeter.kernels.gpu.speed_model import cublas_family, residues_us, roofline_us

    gpu, arch, model = plan.gpu, plan.gpu.arch, plan.gpu.speed_model
    family = cublas_family(geometry, gpu.ordinal)
    if geometry.a.dtype in WIDE:
        # A product that is done in parts converts each operand several times.
        passes = max(1, plan.scratch_bytes / plan.most_scratch_bytes)
        ours_us = residues_us(geometry, gpu.sm_count, profile.residues[family], passes)
    elif geometry.a.dtype == torch.float32:
        ours_us = model.split_us(geometry, gpu.sm_count, arch.split_tiling(geometry, gpu))
    else:
        ours_us = model.tensor_us(geometry, gpu.sm_count, arch.tensor_tiling(geometry, gpu))
    return roofline_us(geometry, profile.cublas[family]) / max(ours_us, profile.host_us)


def _meta_tensor(signature: Signature) -> Tensor:
    """Return a tensor with no memory that has the real one's shape, strides and alignment."""
    shape, strides, dtype, on_boundary = signature
    span = 2 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.empty(span, dtype=dtype, device="meta").as_strided(shape, strides, 1 - on_boundary)
