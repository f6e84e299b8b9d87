"""`custom_vjp`: a function with a derivative that its user gives."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.errors import at_line
from fissile.language.calls import invoke
from fissile.language.derivatives import Parts, differentiating, is_inexact, with_rule
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current


class custom_vjp:
    """`f`, with a derivative that is given by `defvjp`, as in JAX. Also a decorator.

    The arguments at `nondiff_argnums` get no cotangent, and come first in the call of `bwd`.
    """

    __module__ = "fissile"

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(f):
            raise mistake(TypeError, f"custom_vjp takes a function, not {type(f).__name__}")
        functools.update_wrapper(self, f, updated=())
        self._function, self._fixed = f, sorted(nondiff_argnums)
        self._name = getattr(f, "__name__", type(f).__name__)
        self._rule: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives the result and residuals; `bwd(residuals, cotangent)` gives a tuple
        with a cotangent for each argument, or None for zeros."""
        if not (callable(fwd) and callable(bwd)):
            raise mistake(TypeError, "defvjp takes two functions")
        self._rule = fwd, bwd

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """As in JAX, the rule also gets the arguments that have their defaults."""
        if not kwargs and not getattr(self._function, "__defaults__", None):
            return args
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise mistake(TypeError, f"the arguments of {self._name} must all have positions")
        return bound.args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not current.derivatives:
            plain = functools.partial(invoke, self._function) if scope.scopes() else self._function
            return plain(*args, **kwargs)
        if self._rule is None:
            raise mistake(
                TypeError, f"{self._name} has no derivative yet: call its defvjp(fwd, bwd)"
            )
        fwd, bwd = self._rule
        args, line = self._by_position(args, kwargs), scope.user_line()
        fixed = Parts(tuple([args[k] for k in self._fixed]))
        free = Parts(tuple([a for k, a in enumerate(args) if k not in self._fixed]), is_inexact)
        if not free.nodes:
            return invoke(self._function, *args)

        def call(given: Any) -> tuple[Any, Any]:
            rest = iter(given)
            every = [arg if k in self._fixed else next(rest) for k, arg in enumerate(args)]
            with differentiating(-1):  # `fwd` may call this function, for its plain value
                pair = invoke(fwd, *every)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                message = f"the fwd of {self._name} must return a pair: the result, and residuals"
                raise mistake(TypeError, message)
            return pair[0], (fixed.holding(fixed.nodes), pair[1])

        def linear(given: Any, kept: Any, _: Any, seed: Any) -> Any:
            found = invoke(bwd, *kept[0], kept[1], seed)
            if not isinstance(found, tuple | list) or len(found) != len(given):
                message = f"the bwd of {self._name} must return a tuple of {len(given)} cotangents"
                raise TypeError(at_line(f"{message}, one for each argument", line))
            return tuple(found)

        return with_rule(self._name, free, call, False, linear)
