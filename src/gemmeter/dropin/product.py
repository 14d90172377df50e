"""Run a product on our kernels if they are faster, unseen by autograd."""

from collections.abc import Hashable

import torch
from torch import Tensor

from gemmeter import compat
from gemmeter.dropin.dispatch import Declined, Route, choose, give_up
from gemmeter.dropin.folding import addressable, fold
from gemmeter.kernels.gpu.plan import SCRATCH_LIMIT_BYTES, plan_for, run_planned
from gemmeter.kernels.gpu.views import Fusion, relation_of, signature_of

PLAIN_TYPES = Tensor, torch.nn.Parameter


def our_product(
    a: Tensor, b: Tensor, out: Tensor | None = None, fusion: Fusion | None = None
) -> Tensor | Declined:
    """Return alpha * A @ B + beta * addend, or the reason that PyTorch should compute it.

    The addend may broadcast. After a refusal, `out` holds anything but the addend is unchanged.
    """
    route = choose(a, b, fusion)
    return route if isinstance(route, Declined) else run_route(route, a, b, out, fusion)


def run_route(
    route: Route, a: Tensor, b: Tensor, out: Tensor | None = None, fusion: Fusion | None = None
) -> Tensor | Declined:
    addend = None if fusion is None else fusion.addend
    # Nothing else decides the plan, so a later call with the same key skips all that follows.
    key = (
        None if out is None else _facts(out, a, b, addend),
        None if addend is None else _facts(addend),
        None if fusion is None else (fusion.alpha == 1, fusion.beta == 0),
        a.is_neg() or b.is_neg(),
    )
    try:
        if (plan := route.plans.get(key)) is None:
            return _plan_and_run(route, key, a, b, out, fusion)
        if isinstance(plan, Declined):
            return plan
        c = _result(route, a, out)
        plan(a, b, c, fusion)
    except torch.OutOfMemoryError:
        return Declined.NO_MEMORY
    return c


def _facts(tensor: Tensor, *others: Tensor | None) -> Hashable:
    shared = [other is not None and _may_overlap(tensor, other) for other in others]
    return signature_of(tensor), tensor.get_device(), _is_lazy(tensor), type(tensor), *shared


def _may_overlap(one: Tensor, other: Tensor) -> bool:
    """Blocked algorithms keep many matrices in one allocation, so sharing it is not enough."""
    if not compat.shares_storage(one, other):
        return False
    if 0 in (one.numel(), other.numel()):  # An empty `out` will grow.
        return True
    return one.data_ptr() < _end_address(other) and other.data_ptr() < _end_address(one)


def _end_address(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return tensor.data_ptr() + (last + 1) * tensor.itemsize


def _is_lazy(tensor: Tensor) -> bool:
    """Tell whether a view stands for the negative or the conjugate of its memory."""
    return tensor.is_neg() or tensor.is_conj()


def _result(route: Route, a: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        # PyTorch parses loose sizes faster than a tuple. Only a dot product's result has none.
        return a.new_empty(*(route.shape or [()]), dtype=route.dtype)
    return out if out.numel() else out.resize_(route.shape)


def _plan_and_run(
    route: Route, key: Hashable, a: Tensor, b: Tensor, out: Tensor | None, fusion: Fusion | None
) -> Tensor | Declined:
    if out is not None and not _can_fill(out, a, b, route):
        is_turned = out.dim() == a.dim() == b.dim() > 1 and out.stride(-2) == 1 != out.stride(-1)
        if not is_turned or fusion is not None:
            return Declined.UNUSUAL
        # A column-major C is the row-major product of the transposes.
        turned = our_product(b.mT, a.mT, out.mT)
        return turned if isinstance(turned, Declined) else out
    if fusion is not None and (addend := fusion.addend) is not None:
        if not _can_add(addend, a, route):
            return Declined.UNUSUAL
        if fusion.beta == 0:  # The addend's NaNs must not come through.
            fusion = None if fusion.alpha == 1 else Fusion(fusion.alpha)
        elif out is not None and _may_overlap(addend, out):
            # The repair of `split` reads the addend again, after C has been written.
            apart = our_product(a, b, None, fusion)
            return apart if isinstance(apart, Declined) else _result(route, a, out).copy_(apart)
        else:
            fusion = fusion._replace(addend=addend.expand(route.shape))

    c, is_copied = _result(route, a, out), route.needs_copy or a.is_neg() or b.is_neg()
    a, b = map(addressable, fold(a, b, route.shape))
    folded = c.view(*a.shape[:-1], b.shape[-1])
    try:
        run_planned(route.planner, route.gpu, a, b, folded, fusion)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # noqa: BLE001 - an untried Triton may raise anything.
        route.plans[key] = declined = give_up(error)
        return declined
    plan = plan_for(route.planner, route.gpu, a, b, folded, fusion)
    # Folding may make a product symmetric, where the next with this route is not.
    is_typical = relation_of(a, b, fusion) == route.relation
    if is_typical and not is_copied and plan.scratch_bytes <= SCRATCH_LIMIT_BYTES:
        route.plans[key] = plan
    return c


def _can_fill(out: Tensor, a: Tensor, b: Tensor, route: Route) -> bool:
    if type(out) not in PLAIN_TYPES or out.dtype != route.dtype or out.device != a.device:
        return False
    if _is_lazy(out) or _may_overlap(out, a) or _may_overlap(out, b):
        return False
    if out.shape != route.shape:
        # PyTorch resizes any other too, but warns.
        return out.numel() == 0 and out.storage_offset() == 0
    has_padded_rows = out.dim() == 2 and out.stride(1) == 1 and out.stride(0) >= out.size(1)
    return out.is_contiguous() or (has_padded_rows and a.dim() == b.dim())


def _can_add(addend: Tensor, a: Tensor, route: Route) -> bool:
    if type(addend) not in PLAIN_TYPES or _is_lazy(addend) or addend.dim() > len(route.shape):
        return False
    sizes = zip(addend.shape[::-1], route.shape[::-1], strict=False)
    broadcasts = all(own in (1, wanted) for own, wanted in sizes)
    return broadcasts and addend.dtype == route.dtype and addend.device == a.device
