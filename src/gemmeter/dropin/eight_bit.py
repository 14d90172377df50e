"""int8 and fp8 products through PyTorch, which `torch.matmul` does not offer."""

from functools import lru_cache

import torch
from torch import Tensor

from gemmeter import compat
from gemmeter.kernels import cublaslt
from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.kernels.interface import Product
from gemmeter.records.problem import Problem

RESULT_TYPES = {
    torch.int8: torch.int32,
    torch.float8_e4m3fn: torch.bfloat16,
    torch.float8_e5m2: torch.bfloat16,
}
_LEAST_WORK_FOR_CUBLASLT = 2 * 10**10
"""A shorter product ends before Python has started cuBLASLt's faster kernel."""


def cublas_takes(a: Tensor, b: Tensor, capability: tuple[int, int]) -> bool:
    """Whether cuBLAS has a fast kernel for these folded operands."""
    if a.dim() != 2 or not (a.is_contiguous() and b.mT.is_contiguous()):
        return False
    (m, k), n = a.shape, b.shape[1]
    if n % 16 or k % 16 or a.data_ptr() % 16 or b.data_ptr() % 16 or 0 in (m, n, k):
        return False
    if a.dtype == torch.int8:
        return m > 16 and capability >= (8, 0)
    return a.dtype == torch.float8_e4m3fn and capability >= (8, 9)


@lru_cache(maxsize=4096)
def _cublaslt_int8(m: int, k: int, n: int, ordinal: int) -> Product | None:
    """Find cuBLASLt's kernel. PyTorch's call gets an older one, with 60% of its speed."""
    problem = Problem(m=m, n=n, k=k, layout="rc", dtype="int8")
    return next(iter(cublaslt.algorithms(problem, ordinal)), None)


def eight_bit_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices or stacks. Where PyTorch has no 8-bit kernel, multiply widened copies."""
    native = a.is_cuda and cublas_takes(a, b, gpu_at(a.get_device()).card)
    if a.dtype == torch.int8:
        if native:
            is_long = a.numel() * b.shape[1] >= _LEAST_WORK_FOR_CUBLASLT
            fast = _cublaslt_int8(*a.shape, b.shape[1], a.get_device()) if is_long else None
            if fast is None:
                return compat.int_mm(a, b)
            with torch.cuda.device(a.device):
                return fast(a, b, a.new_empty((len(a), b.shape[1]), dtype=torch.int32))
        # FP64 sums these exactly, and the step through int64 makes an overflow wrap, as on a GPU.
        return torch.matmul(a.double(), b.double()).long().int()
    if native:
        one = torch.ones((), dtype=torch.float32, device=a.device)
        return compat.scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)
    with torch.autocast(a.device.type, enabled=False):
        return torch.matmul(a.float(), b.float()).bfloat16()
