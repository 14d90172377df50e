"""The kernel that `gemmeter.matmul` has for each type, and the tilings of it that are tried."""

from functools import lru_cache
from typing import NamedTuple

from gemmeter.commands.tune.outcome import Drawn
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.plan import meta_tensors
from gemmeter.kernels.gpu.schedule import Tiling
from gemmeter.kernels.gpu.speed_model import SpeedModel, residues_us
from gemmeter.kernels.gpu.tensor import plan_tensor
from gemmeter.kernels.gpu.views import FusionSignature, Geometry, geometry_of, signature_of
from gemmeter.kernels.split.kernel import plan_split
from gemmeter.records.problem import STORAGE, DType
from gemmeter.records.profile import KernelCosts, Roofline

_MOST_TILINGS = 4


class Contender(NamedTuple):
    kernel: str
    costs: str | None
    """Its times are fitted under this name. Without one, only cuBLAS is timed."""
    share: float
    """It gets this share of the shapes."""


CONTENDERS: dict[DType, Contender] = {
    "fp32": Contender("split", "split", 0.28),
    "bf16": Contender("tensor", "tensor", 0.26),
    "fp16": Contender("tensor", None, 0.12),
    "int8": Contender("tensor", "tensor int8", 0.1),
    "fp8": Contender("tensor", None, 0),
    "fp64": Contender("split", "fp64", 0.08),
    "complex64": Contender("split", "complex64", 0.08),
    "complex128": Contender("split", "complex128", 0.08),
}


def is_wide(dtype: DType) -> bool:
    """Tell whether the type is computed from residues, with tiles that are not ours to choose."""
    return STORAGE[dtype].operand_bytes > 4


class Candidates(NamedTuple):
    """The ways in which our kernel can compute one problem."""

    contender: Contender
    geometry: Geometry
    gpu: Gpu
    tilings: list[Tiling]

    def time_us(self, place: int, costs: KernelCosts | Roofline) -> float:
        if isinstance(costs, Roofline):
            return residues_us(self.geometry, self.gpu.sm_count, costs)
        model = SpeedModel({self.contender.kernel: costs})
        predict_us = model.split_us if self.contender.kernel == "split" else model.tensor_us
        return predict_us(self.geometry, self.gpu.sm_count, self.tilings[place])

    def plan(self, place: int) -> LaunchPlan:
        planner = plan_split if self.contender.kernel == "split" else plan_tensor
        return planner(self.geometry, self.gpu, self.tilings[place])

    def one_of_each_sort(self) -> list[int]:
        """Return the likeliest tiling for each set of tiles, whole and with split-K, best first."""
        if len(self.tilings) == 1:
            return [0]
        sorts: dict[object, int] = {}
        costs = self.gpu.speed_model.costs[self.contender.kernel]
        for place in sorted(range(len(self.tilings)), key=lambda at: self.time_us(at, costs)):
            tiling = self.tilings[place]
            sort = *(part.tile for part in tiling), tiling[0].schedule.k_splits > 1
            sorts.setdefault(sort, place)
        return list(sorts.values())

    def likeliest(self) -> list[int]:
        return self.one_of_each_sort()[:_MOST_TILINGS]


@lru_cache(maxsize=4096)
def candidates_for(drawn: Drawn, gpu: Gpu, fusion: FusionSignature = None) -> Candidates:
    problem, relation = drawn.problem, (drawn.is_symmetric, False, False)
    a, b, c = map(signature_of, meta_tensors(problem))
    contender, geometry = CONTENDERS[problem.dtype], geometry_of(a, b, c, fusion, relation)
    if is_wide(problem.dtype):
        return Candidates(contender, geometry, gpu, [()])
    tilings = gpu.arch.split_tilings if contender.kernel == "split" else gpu.arch.tensor_tilings
    return Candidates(contender, geometry, gpu, list(tilings(geometry, gpu)))
