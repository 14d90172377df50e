"""Works out from its names what each argument of a user's kernel is for."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from operator import itemgetter
from typing import Any

from gemmeter.records.errors import InputError
from gemmeter.records.problem import PLAIN, Problem

ARRAYS = ("a", "b", "out", "c", "bias")
_STRIDES = tuple(f"stride_{sides}" for sides in ("am", "ak", "bk", "bn", "cm", "cn"))
SIZES = ("m", "n", "k", "lda", "ldb", "ldc", *_STRIDES)
TERMS = ("alpha", "beta", "bias")
_OUTPUT_WORDS = {"c", "d", "o", "r", "y", "z", "out", "output", "res", "result", "dst", "dest"}
_EXAMPLES = "(a, b), (a, b, out) or (M, N, K, alpha, A, B, beta, C, bias), in any order or case"


def role_of(name: str) -> str | None:
    """Return what a name stands for, if it says. `d_A` and `a_ptr` both stand for `a`."""
    word = re.sub(r"^(d|dev|ptr|p)_|_(ptr|d|dev)$", "", name.lower()).strip("_")
    return word if word in ARRAYS + SIZES + TERMS else None


def assign_roles(names: Iterable[str], expected: Iterable[str]) -> dict[str, str | None]:
    """Give each name its own role, and the others the unclaimed ones of `expected` in order."""
    roles = {name: role_of(name) for name in names}
    unnamed = [name for name, role in roles.items() if role is None]
    if len(unnamed) >= 2 and not {"a", "bias"} & {*roles.values()}:  # As in (x, w, b).
        roles |= {name: "bias" for name, role in roles.items() if role == "b"}
    claimed = {*roles.values(), *(["out"] if "c" in roles.values() else [])}
    free = [role for role in expected if role not in claimed]
    if "c" in claimed and "out" in expected and "out" not in roles.values():
        free.append("out")  # As in (a, b, c, d), for D = A B + C.
    return roles | dict(zip(unnamed, free, strict=False))


def scalars(problem: Problem) -> dict[str, float]:
    """Give the value of every role that is not an array."""
    m, n, k, fused = problem.m, problem.n, problem.k, problem.fused or PLAIN
    number = int if problem.dtype == "int8" else float
    of_a = (k, 1) if problem.layout[0] == "r" else (1, m)
    of_b = (n, 1) if problem.layout[1] == "r" else (1, k)
    leading = {"lda": max(of_a), "ldb": max(of_b), "ldc": n}
    strides = dict(zip(_STRIDES, (*of_a, *of_b, n, 1), strict=True))
    factors = {"alpha": number(fused.alpha), "beta": number(fused.beta)}
    return {"m": m, "n": n, "k": k, **leading, **strides, **factors}


@dataclass(frozen=True)
class Binding:
    """Says which arguments a function is given. The others keep their defaults."""

    parameters: tuple[Parameter, ...]
    roles: Mapping[str, str]
    """Each parameter's role, by the parameter's name."""

    @classmethod
    def of(cls, function: Any, settled: Collection[str] = ()) -> "Binding":
        """Bind a function's parameters but the `settled` ones, or raise InputError."""
        signature = signature_of(function)
        single = [p for p in signature.parameters.values() if p.kind not in _VARIADIC]
        open_ = [p for p in single if p.name not in settled]
        has_beta = any(role_of(p.name) == "beta" for p in open_)
        names = [p.name for p in open_ if _needs_value(p, has_beta)]
        roles = assign_roles(names, ("a", "b", "out"))
        is_positional = not {"a", "b"} <= {role_of(name) for name in names}
        bound = {
            name: role
            for name, role in roles.items()
            if role and (role != "out" or is_positional or _OUTPUT_WORDS & _words(name))
        }
        taken = list(bound.values())
        if unknown := [name for name in names if name not in bound]:
            cause = f"gemmeter has no value for {unknown[0]!r}: give it a default, or use --param"
        elif len(set(taken)) < len(taken):
            cause = f"two arguments stand for {max(taken, key=taken.count)!r}"
        elif not {"a", "b"} <= set(taken):
            cause = "that is too few"
        else:
            return cls(tuple(single), bound)
        raise InputError(
            f"the function takes {signature}, and {cause}. These would do: {_EXAMPLES}"
        )

    @property
    def takes(self) -> frozenset[str]:
        return frozenset(self.roles.values())

    def defaults(self) -> dict[str, Any]:
        """Give the default of each role that has one."""
        optional = (p for p in self.parameters if p.default is not p.empty)
        return {self.roles[p.name]: p.default for p in optional if p.name in self.roles}

    def leaving(self, roles: Collection[str]) -> "Binding":
        """Leave these roles to their defaults, where they have one."""
        left = self.defaults().keys() & set(roles)
        return replace(self, roles={n: role for n, role in self.roles.items() if role not in left})

    def caller(
        self, function: Callable[..., Any], constants: Mapping[str, Any], settled: Mapping[str, Any]
    ) -> Callable[..., Any]:
        """Return a function of the five ARRAYS. It is timed, so it does as little as it can."""
        fixed = {n: constants[role] for n, role in self.roles.items() if role in constants}
        fixed |= settled
        values, order = tuple(fixed.values()), [*ARRAYS, *range(len(fixed))]
        places = {n: order.index(role) for n, role in self.roles.items() if n not in fixed}
        places |= {name: len(ARRAYS) + place for place, name in enumerate(fixed)}
        leading = []
        for parameter in self.parameters:
            if parameter.name not in places or parameter.kind is Parameter.KEYWORD_ONLY:
                break
            leading.append(places.pop(parameter.name))
        if not places:
            pick = itemgetter(*leading)
            return lambda *arrays: function(*pick(arrays + values))

        def call(*arrays: Any) -> Any:
            given = arrays + values
            keywords = {name: given[place] for name, place in places.items()}
            return function(*[given[place] for place in leading], **keywords)

        return call


_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _needs_value(parameter: Parameter, has_beta: bool) -> bool:
    role = role_of(parameter.name)
    if parameter.default is parameter.empty:
        return True
    if role in SIZES:  # With a default such as `n=4`, it is some setting of the author's own.
        return parameter.default is None
    # An optional C may be an output or an addend, and only beta tells which.
    return role is not None and (role != "c" or has_beta)


def signature_of(function: Any) -> inspect.Signature:
    """Return a kernel's signature, which is taken to be (a, b) if it does not tell."""
    if not callable(function):
        raise InputError(f"a kernel is a function (a, b) -> c, not {type(function).__name__}")
    kind = type(function).__module__
    if kind.startswith(("triton.", "numba.cuda", "cupy._core.raw")):
        maker = kind.partition(".")[0].capitalize()
        raise InputError(f"that is a {maker} kernel: name the Python function that launches it")
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # Functions written in C, such as torch.mm, have none.
        signature = inspect.signature(lambda *_: None)
    parameters = list(signature.parameters.values())
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        operands = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in "ab"]
        return signature.replace(parameters=operands + parameters[1:])
    return signature


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))
