"""`grad` and its kin. They follow JAX, for nests and for complex numbers too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fissile.api.jitting import jit
from fissile.api.transforms.calls import Originals, call_on, compiled, write_back
from fissile.ir.array.node import Nodes
from fissile.language.derivatives import Parts, differentiating, is_inexact
from fissile.language.operands import operand, type_of
from fissile.language.pytrees import flatten
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.tracing import is_tracing
from fissile.language.values import Traced, wrap
from fissile.transforms.tags import distinct

Positions: TypeAlias = int | Sequence[int]


class _Call:
    """One call of `f`, traced for its derivatives by the arguments at `argnums`."""

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Positions,
        has_aux: bool = False,
    ) -> None:
        self._is_single = isinstance(argnums, int)
        chosen = _chosen(name, argnums, len(args))
        _require_inexact(name, args, chosen)
        self.arguments = Parts(tuple([args[k] for k in chosen]), is_inexact)
        self.sources = distinct(self.arguments.nodes)
        stand_ins = self.arguments.holding(self.sources)
        handles, given = flatten(stand_ins)[0], list(args)
        for k, stand_in in zip(chosen, stand_ins):
            given[k] = stand_in
        originals = Originals(name, self.arguments.leaves)
        with differentiating(), originals.watched():
            self.value = call_on(name, f, given, kwargs, chosen)
        for original, handle, source in zip(self.arguments.leaves, handles, self.sources):
            if handle.node is not source:
                write_back(name, original, handle, (args, kwargs))
                originals.require_unread(original, (self.value, handles))
        self.aux = None
        if has_aux:
            if not isinstance(self.value, tuple | list) or len(self.value) != 2:
                message = f"with has_aux, the function under {name} must return a pair"
                raise mistake(TypeError, f"{message}: its result, and the auxiliary data")
            self.value, self.aux = self.value
        self.results = Parts(self.value, is_inexact)

    def of_arguments(self, leaves: Sequence[Any]) -> Any:
        """A nest like the chosen arguments."""
        nest = self.arguments.structure.build(leaves)
        return nest[0] if self._is_single else nest

    def cotangents(self, seeds: Nodes) -> Nodes:
        from fissile.transforms.reverse import pullback

        return _made(*pullback(self.results.nodes, seeds, self.sources, scope.anchor()))

    def tangents(self, seeds: Nodes) -> Nodes:
        from fissile.transforms.forward import pushforward

        given = dict(zip(self.sources, seeds, strict=True))
        return _made(*pushforward(self.results.nodes, given, scope.anchor()))

    def pull(self, cotangent: Any) -> Any:
        found = self.results.pulled_back(cotangent, self.results.nodes, self.cotangents)
        return self.of_arguments(list(map(wrap, found)))


def _made(effects: Nodes, results: Nodes) -> Nodes:
    for effect in effects:
        scope.add_effect(effect)
    return results


def _chosen(name: str, argnums: Positions, count: int) -> list[int]:
    given = [argnums] if isinstance(argnums, int) else list(argnums)
    for k in given:
        if not -count <= k < count:
            message = f"{name} is taken by argument {k}, but the call has {count} by position"
            raise mistake(TypeError, message)
    chosen = [k % count for k in given]
    if len(set(chosen)) < len(chosen):
        raise mistake(ValueError, f"`argnums` names an argument twice: {argnums}")
    return chosen


def _checked(argnums: Any) -> Positions:
    given = argnums if isinstance(argnums, tuple | list) else (argnums,)
    if not given or any(type(k) is not int for k in given):
        raise mistake(
            TypeError, f"`argnums` must be an integer or a tuple of them, not {argnums!r}"
        )
    return argnums if isinstance(argnums, int) else tuple(given)


def _described(leaf: Any) -> str:
    is_value = isinstance(leaf, Traced | int | float | complex) or hasattr(leaf, "dtype")
    return str(type_of(operand(leaf)).dtype) if is_value else type(leaf).__name__


def _require_inexact(name: str, args: Sequence[Any], chosen: Sequence[int]) -> None:
    for k in chosen:
        for leaf in flatten(args[k])[0]:
            if not is_inexact(leaf):
                message = f"{name} needs floats or complex numbers, but argument {k} holds"
                advice = "convert it, or choose others with `argnums`"
                raise mistake(TypeError, f"{message} {_described(leaf)}: {advice}")


def _value_and_grad(
    name: str, f: Callable[..., Any], argnums: Positions, has_aux: bool
) -> Callable[..., Any]:
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = _Call(name, f, args, kwargs, argnums, has_aux)
        results = call.results
        if results.structure.kind != "leaf":
            hint = "pass has_aux=True for a pair, or use fs.jacobian"
            raise mistake(
                TypeError, f"{name} needs a scalar result, not {results.structure}: {hint}"
            )
        if not results.nodes or results.nodes[0].dtype.kind != "f":
            message = f"{name} needs a real, floating-point result, not {_described(call.value)}"
            raise mistake(TypeError, f"{message}: for a complex one, take its .real or use fs.vjp")
        if rank := results.nodes[0].rank:
            message = f"{name} needs a scalar result, not an array of rank {rank}"
            raise mistake(TypeError, f"{message}: sum it, or use fs.jacobian or fs.vjp")
        return (call.value, call.aux) if has_aux else call.value, call.pull(1.0)

    return both


def value_and_grad(
    f: Callable[..., Any], argnums: Positions = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `(f(*args), gradient)`, at little more than the cost of `grad`.

    With `has_aux`, `f` returns a pair, and this gives `((value, aux), gradient)`.
    """
    return compiled(
        "value_and_grad", f, _value_and_grad("value_and_grad", f, _checked(argnums), has_aux)
    )


def grad(
    f: Callable[..., Any], argnums: Positions = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of `f`, whose result is a real scalar, by the arguments at `argnums`.

    It has the structure, shapes and types of the argument. With `has_aux`, `f` returns a pair, and
    this gives `(gradient, aux)`.
    """
    both = _value_and_grad("grad", f, _checked(argnums), has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return compiled("grad", f, gradient)


def _jvp(f: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    _require_inexact("jvp", primals, range(len(primals)))
    given = Parts(tuple(primals), is_inexact)
    seeds = given.matching(tuple(tangents), given.nodes, "a tangent", scope.user_line())
    call = _Call("jvp", f, primals, {}, range(len(primals)))
    found = iter(call.tangents(seeds))
    leaves = [wrap(next(found)) if is_inexact(leaf) else None for leaf in call.results.leaves]
    return call.value, call.results.structure.build(leaves)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative along `tangents`, by forward mode.

    An integer or a boolean in the result has None for its tangent.
    """
    if not callable(f):
        raise mistake(TypeError, f"jvp takes a function, not {type(f).__name__}")
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise mistake(
            TypeError, "`primals` and `tangents` must be tuples, with an item for each argument"
        )
    found: tuple[Any, Any] = (_jvp if is_tracing() else _jitted(_jvp))(f, primals, tangents)
    return found


@functools.cache
def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    return jit(function)


def _vjp(f: Callable[..., Any], has_aux: bool, primals: Sequence[Any]) -> _Call:
    return _Call("vjp", f, primals, {}, range(len(primals)), has_aux)


def _vjp_across_calls(f: Callable[..., Any], has_aux: str, primals: Sequence[Any]) -> Any:
    from fissile.api.transforms.pullbacks import Pullback

    home = scope.scopes()[-1]
    start = len(home.effects)
    call = _vjp(f, bool(has_aux), primals)
    pullback = Pullback(call.results, call.arguments, call.sources, home.effects[start:])
    return call.value, call.aux, pullback, list(map(wrap, pullback.residuals))


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and its pullback: a function from a cotangent of the result to a tuple with
    that of each argument. With `has_aux`, `f` returns a pair, whose second item comes last here."""
    if not callable(f):
        raise mistake(TypeError, f"vjp takes a function, not {type(f).__name__}")
    pullback: Callable[[Any], Any]
    if is_tracing():
        call = _vjp(f, has_aux, primals)
        value, aux, pullback = call.value, call.aux, call.pull
    else:
        value, aux, pull, residuals = _jitted(_vjp_across_calls)(f, "aux" * bool(has_aux), primals)
        pullback = functools.partial(pull.compiled, residuals)
    return (value, pullback, aux) if has_aux else (value, pullback)


def _jacobian(
    name: str, f: Callable[..., Any], argnums: Positions, has_aux: bool, forward: bool
) -> Callable[..., Any]:
    def matrices(*args: Any, **kwargs: Any) -> Any:
        from fissile.api.transforms.jacobians import blocks

        call = _Call(name, f, args, kwargs, argnums, has_aux)
        results = call.results
        if len(results.nodes) < len(results.leaves) or not results.nodes:
            kinds = ", ".join(map(_described, results.leaves)) or "nothing"
            raise mistake(
                TypeError, f"{name} needs a result of floats or complex numbers, not {kinds}"
            )
        found = blocks(results.nodes, call.sources, call.tangents, call.cotangents, forward)
        nest = results.structure.build([call.of_arguments(row) for row in found])
        return (nest, call.aux) if has_aux else nest

    return matrices


def jacobian(
    f: Callable[..., Any], argnums: Positions = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The Jacobian of `f` by the argument or the tuple at `argnums`: the result's axes, then the
    argument's. It takes forward or reverse mode, whichever needs fewer passes."""
    return compiled("jacobian", f, _jacobian("jacobian", f, _checked(argnums), has_aux, False))


def hessian(f: Callable[..., Any], argnums: Positions = 0) -> Callable[..., Any]:
    """The second derivatives of `f`: the result's axes, then the argument's twice."""
    first = _jacobian("hessian", f, _checked(argnums), False, False)
    return compiled("hessian", f, _jacobian("hessian", first, _checked(argnums), False, True))
