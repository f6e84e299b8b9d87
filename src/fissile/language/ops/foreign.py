"""`foreign`: outside code on the back ends that have some, and a traced function on the others."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from fissile.ir.array import BACKENDS, Foreign, RunsOn, build
from fissile.ir.errors import Line, at_line
from fissile.ir.types import DType
from fissile.language.calls import invoke
from fissile.language.joins.type_join import is_static
from fissile.language.operands import WEAK_TYPES, rank_of, type_of
from fissile.language.ops.control import cond
from fissile.language.pytrees import Structure, flatten
from fissile.language.records import Record, record
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp


def foreign(fallback: Callable[..., Any], **per_backend: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls outside code on the named back ends, and `fallback` on the others.

    `fallback` is always traced, and gives the structure, types and ranks of the result. Outside
    code is called while the program runs, with its own NumPy copies of the arguments. It must have
    no effects, since a call whose result is not needed is dropped, and equal calls are shared.
    """
    for name, function in {"fallback": fallback, **per_backend}.items():
        if name not in ("fallback", *BACKENDS):
            known = ", ".join(BACKENDS)
            raise mistake(TypeError, f"{name!r} is not a back end; the known ones are {known}")
        if not callable(function):
            raise mistake(TypeError, f"`{name}` must be a function, not {type(function).__name__}")

    @functools.wraps(fallback, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, arguments = flatten((args, kwargs), keep=is_static)
        given = record(leaves)
        weak = tuple([type_of(each).weak for each in given.fields])
        traced: list[Record] = []

        def ordinary() -> Any:
            own_args, own_kwargs = arguments.build(record(leaves).fields)
            result = record(invoke(fallback, *own_args, **own_kwargs))
            if not result.fields:
                raise mistake(TypeError, f"the fallback returned {result.structure}, not a value")
            traced.append(result)
            return result.structure.build(result.fields)

        def outside(function: Callable[..., Any]) -> Any:
            fields, structure = traced[-1]
            types = tuple([(type_of(each).dtype, rank_of(each)) for each in fields])
            line = scope.user_line()
            flat = _Outside(function, id(function), arguments, weak, structure, types, line)
            made = Foreign(scope.anchor(), given.nodes, flat, types)
            return traced[-1].holding(scope.results(made))

        # The fallback is the first branch, because the other one takes its types.
        chosen: Callable[[], Any] = ordinary
        for name, function in per_backend.items():
            elsewhere = Exp(build.prim("invert", RunsOn(name)))
            chosen = functools.partial(
                cond, elsewhere, chosen, functools.partial(outside, function)
            )
        return chosen()

    return call


@dataclass(frozen=True)
class _Outside:
    """The user's code, from flat values to flat values. Equal ones let `fs.run` reuse kernels."""

    function: Callable[..., Any] = field(compare=False)
    identity: int
    arguments: Structure
    #: For each leaf of the arguments, whether it stands for a Python number.
    weak: tuple[bool, ...]
    result: Structure
    types: tuple[tuple[DType, int], ...]
    line: Line | None
    #: A derivative may call it again.
    is_pure: ClassVar[bool] = True

    def __hash__(self) -> int:
        return self.identity  # static arguments need not be hashable

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        pairs = zip(values, self.weak, strict=True)
        args, kwargs = self.arguments.build(v.item() if weak else v for v, weak in pairs)
        leaves, structure = flatten(self.function(*args, **kwargs))
        arranged = self.result.arrange(structure, leaves, True, _ABSENT)
        if arranged is None:
            raise self._mismatch(str(structure), str(self.result))
        return tuple(
            [self._typed(v, *type_) for v, type_ in zip(arranged, self.types, strict=True)]
        )

    def _typed(self, value: Any, dtype: DType, rank: int) -> Any:
        if value is _ABSENT:
            return np.zeros((0,) * rank, dtype)
        weak = type(value) in WEAK_TYPES and np.result_type(value, dtype) == dtype
        found = np.asarray(value, dtype if weak else None)
        if (found.dtype.newbyteorder("="), found.ndim) != (dtype, rank):
            raise self._mismatch(f"{found.dtype} of rank {found.ndim}", f"{dtype} of rank {rank}")
        return found.astype(dtype, copy=False)

    def _mismatch(self, found: str, wanted: str) -> TypeError:
        message = f"the foreign {self.__name__} returned {found}, but its fallback gives {wanted}"
        return TypeError(at_line(message, self.line))


#: Each field of a result that is None, where the fallback's result is optional.
_ABSENT = object()
