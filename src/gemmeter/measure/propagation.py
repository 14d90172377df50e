"""Runs a user's reference in FP64, and bounds how far a right kernel may stray from it.

Each step of the reference has its own allowance: the verifier's bound for a product, and a few
roundings for anything else. The reference is run again with a step's result moved by that much, and
the changes at the end add up to the bound. Where entries are mixed, as in a sum or a softmax, equal
moves could cancel, so all steps are moved at random instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gemmeter import compat
from gemmeter.measure.formula import rounding_units
from gemmeter.measure.inputs import result_type
from gemmeter.measure.verify import bounded_product
from gemmeter.measure.worker import keep_alive
from gemmeter.records.errors import InputError
from gemmeter.records.problem import Problem, Shape

_PRODUCTS = {"mm", "bmm", "mv", "dot"}
_ADDED_PRODUCTS = {"addmm", "baddbmm", "addmv"}
_COPIES = {"clone", "copy", "_unsafe_view", "cat", "stack", "triu", "tril", "diag_embed", "flip"}
# Kernels compute these from differences of values near 1, so their errors do not shrink with them.
_CANCELLING = (
    *("gelu", "silu", "tanh", "sigmoid", "erf", "elu", "celu", "softplus", "mish", "hardswish"),
    *("hardsigmoid", "log", "_log_softmax", "expm1", "sin", "cos", "glu", "native_", "_native_"),
)
_SPOILING = ("conv", "attention")
_DRAWS, _DEVIATIONS = 12, 3.5
_TANH_STEP = 2.0**-10
"""A GPU's fast tanh is this coarse, and suits the types of the tensor cores."""

Function = Callable[..., Any]


def bounded_reference(
    problem: Problem, function: Function, operands: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the function's result in FP64, and each entry's bound."""
    mode = _Moving(problem)
    value = mode.run(function, operands, {})
    steps = range(mode.steps)
    bound = torch.zeros_like(value.real)
    # Tensor cores cut every sum towards zero, so their errors add up where random ones would not.
    for step in steps[-1:] if mode.mixes and not problem.storage.truncates else steps:
        up, down = ((mode.run(function, operands, {step: x}) - value).abs() for x in (1, -1))
        bound += up.fmax(down)
    if mode.mixes:
        moves = dict.fromkeys(steps)
        squares = sum(
            (mode.run(function, operands, moves) - value).abs() ** 2 for _ in range(_DRAWS)
        )
        bound += _DEVIATIONS * (squares / _DRAWS) ** 0.5
    if value.is_floating_point() and problem.dtype != "int8":
        stored = torch.finfo(result_type(problem))
        underflow = stored.tiny * stored.eps + torch.finfo(torch.float32).tiny
        bound += sum(rounding_units(problem)) * value.abs() + underflow
    # In FP64 the reference's own error is as large as the kernel's.
    return value, bound.nan_to_num_(math.inf) * (2 if problem.real_dtype == "fp64" else 1)


def reference_shape(
    problem: Problem, function: Function, operands: Sequence[Tensor]
) -> tuple[int, ...]:
    return tuple(_Moving(problem, bounds=False).run(function, operands, {}).shape)


def products_in(function: Function, operands: Sequence[Tensor]) -> tuple[list[Shape], Any]:
    """List the matrix products that a function computes, and return its result too."""
    shapes = []

    class Listing(compat.TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if (name := _name_of(func)) in _PRODUCTS | _ADDED_PRODUCTS:
                x, y = _matrices(*args[name in _ADDED_PRODUCTS :][:2])
                (*stack, m, k), n = x.shape, y.shape[-1]
                shapes.append(Shape(m=m, n=n, k=k, batch=math.prod(stack)))
            return func(*args, **(kwargs or {}))

    with torch.no_grad(), Listing():
        return shapes, function(*operands)


class _MoreThanAProduct(Exception):
    pass


def sole_product(
    function: Function, operands: Sequence[Tensor]
) -> tuple[Tensor, Tensor, tuple[int, ...]] | None:
    """Return the factors and the result's shape, if a function only rearranges and multiplies.

    The usual verifier can then take over, which needs far less memory.
    """
    found: list[Tensor] = []

    class Watching(compat.TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if _name_of(func) in ("mm", "bmm") and not found and not kwargs:
                x, y = args[:2]
                func(x.to("meta"), y.to("meta"))  # This raises if they do not fit each other.
                found.extend((x, y, x.new_empty((*x.shape[:-1], y.shape[-1]))))
                return found[-1]
            if func.is_view or _name_of(func) == "_unsafe_view":
                return func(*args, **(kwargs or {}))
            raise _MoreThanAProduct

    try:
        with torch.no_grad(), Watching():
            result = function(*operands)
    except Exception:  # noqa: BLE001 - the run in FP64 reports a reference's own errors.
        return None
    if not (found and isinstance(result, Tensor) and result.is_contiguous()):
        return None
    x, y, made = found
    is_whole = (result.data_ptr(), result.numel()) == (made.data_ptr(), made.numel())
    return (x, y, tuple(result.shape)) if is_whole else None


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)


def _name_of(func: Any) -> str:
    return str(func.__name__).partition(".")[0].removesuffix("_")


def _matrices(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x[None] if x.dim() == 1 else x, y[:, None] if y.dim() == 1 else y


def _is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


class _Moving(compat.TorchDispatchMode):
    """Keeps every value in FP64, and moves the results of chosen steps by their allowance."""

    def __init__(self, problem: Problem, bounds: bool = True) -> None:
        super().__init__()
        self._problem, self.mixes, self.steps = problem, False, 0
        self._bounds = bounds
        self._stored, self._summed = rounding_units(problem)
        self._products: dict[int, tuple[Tensor, Tensor]] = {}
        self._generator: torch.Generator | None = None

    def run(
        self, function: Function, operands: Sequence[Tensor], moves: dict[int, int | None]
    ) -> Tensor:
        """Call the function. A step moves up for 1, down for -1, and at random for None."""
        keep_alive()
        self._moves, self._has_moved, self.steps = moves, False, 0
        is_int8 = self._problem.dtype == "int8"
        wide = [_widened(x) if is_int8 or _is_inexact(x) else x.clone() for x in operands]
        with torch.no_grad(), self:
            result = function(*wide)
        if not isinstance(result, Tensor):
            raise InputError(f"the reference returned {type(result).__name__}, not a tensor")
        return result if _is_inexact(result) else result.double()

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name_of(func), dict(kwargs or {})
        if torch.Tag.nondeterministic_seeded in func.tags or any(s in name for s in _SPOILING):
            raise InputError(f"the reference calls {name}, whose result gemmeter cannot bound")
        if name in _PRODUCTS | _ADDED_PRODUCTS:
            made = self._product(*args[:2]) if name in _PRODUCTS else self._added(*args, **kwargs)
            target = args[0] if func.__name__.partition(".")[0].endswith("_") else kwargs.get("out")
            return made if target is None else target.copy_(made)

        narrow = kwargs.get("dtype")
        is_narrow = narrow in (torch.float32, torch.float16, torch.bfloat16)
        if is_narrow or (narrow == torch.int32 and self._problem.dtype == "int8"):
            kwargs["dtype"] = torch.float64
        source = next((x for x in args if _is_inexact(x)), None)
        # An operation in place overwrites its input, so the input's sizes are taken first.
        sizes = source.abs() if source is not None and self.steps in self._moves else None
        result = func(*args, **kwargs)
        made = result[0] if isinstance(result, tuple | list) and result else result
        if func.is_view or not _is_inexact(made):
            return result
        if made.dtype == torch.float32 and made is result and source is None:
            return made.double()
        if name == "_to_copy":
            unit = torch.finfo(narrow).eps / 2 if is_narrow else 0
            if unit > self._stored:
                self._step(made, lambda: unit * made.abs())
        elif (
            source is not None
            and name not in _COPIES
            and "_like" not in name
            and "new_" not in name
        ):
            is_pointwise = torch.Tag.pointwise in func.tags
            self.mixes |= not is_pointwise and self.steps > 0
            self._step(made, lambda: self._allowance(func, args, kwargs, made, sizes, is_pointwise))
        return result

    def _allowance(
        self, func: Any, args: Any, kwargs: Any, made: Tensor, sizes: Any, is_pointwise: bool
    ) -> Tensor:
        name, size = _name_of(func), made.abs()
        terms = 1 if is_pointwise else max(sizes.numel() // made.numel(), *sizes.shape[-1:], 1)
        unit = self._summed * (2 + 2 * math.sqrt(terms))
        allowance = (self._stored + unit) * size
        if name in ("sum", "mean", "cumsum"):
            allowance += 10 * self._summed * func(sizes, *args[1:], **kwargs).abs()
        elif name.startswith(_CANCELLING):
            unit = _TANH_STEP if self._problem.storage.truncates else 2 * unit
            allowance += unit * (
                1 + (sizes if is_pointwise and sizes.shape == size.shape else size)
            )
        return allowance

    def _product(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = (each.to(torch.promote_types(each.dtype, torch.float64)) for each in (x, y))
        if not self._bounds:
            return x @ y
        self.mixes |= any(step < self.steps for step in self._products)
        if self.steps not in self._products:
            self._products[self.steps] = x @ y, self._product_bound(*_matrices(x, y))
        value, bound = self._products[self.steps]
        made = x @ y if self._has_moved else value.clone()
        return self._step(made, lambda: bound.view(made.shape))

    def _product_bound(self, x: Tensor, y: Tensor) -> Tensor:
        (*stack, m, k), n = x.shape, y.shape[-1]
        sizes = {"m": m, "n": n, "k": k, "batch": math.prod(stack)}
        bound = x.new_empty((sizes["batch"], m, n), dtype=torch.float64)
        # FP64 operands would be multiplied more finely still, which a bound does not need.
        narrow = torch.complex64 if x.is_complex() else torch.float32
        problem = self._problem.model_copy(update=sizes)
        for block, part in bounded_product(problem, x.to(narrow), y.to(narrow)):
            bound[block.place] = part
        return bound

    def _added(
        self, addend: Tensor, x: Tensor, y: Tensor, beta: Any = 1, alpha: Any = 1, out: Any = None
    ) -> Tensor:
        product = self._product(x, y).mul_(alpha)
        added = beta * addend if beta else torch.zeros_like(addend)
        unit = self._stored + 3 * self._summed
        return self._step(product + added, lambda: unit * (product.abs() + added.abs()))

    def _step(self, made: Tensor, allowance: Callable[[], Tensor]) -> Tensor:
        self.steps += 1
        if self.steps - 1 not in self._moves:
            return made
        self._has_moved = True
        move = allowance().nan_to_num(0, 0)
        if direction := self._moves[self.steps - 1]:
            return made.add_(move, alpha=direction)
        self._generator = self._generator or torch.Generator(made.device).manual_seed(0)
        noise = torch.empty_like(move, dtype=torch.float32).normal_(generator=self._generator)
        return made.add_(move.mul_(noise))
