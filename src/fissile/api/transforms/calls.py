"""What the transforms share: how they call the user's function, and what they return."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fissile.api.jitting import jit
from fissile.ir.errors import Unsupported
from fissile.language.mutation.places import root_of
from fissile.language.pytrees import flatten
from fissile.language.trace.calls import invoke
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc


def compiled(
    name: str, f: Callable[..., Any], transformed: Callable[..., Any]
) -> Callable[..., Any]:
    """`transformed`, which is `name(f)`, as a function that compiles itself outside `jit`."""
    if not callable(f):
        raise mistake(TypeError, f"{name} takes a function, not {type(f).__name__}")
    functools.update_wrapper(transformed, f, ("__doc__",), ())
    transformed.__name__ = transformed.__qualname__ = f"{name}({getattr(f, '__name__', 'f')})"
    return jit(transformed)


def call_on(
    name: str,
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    made: Sequence[int],
) -> Any:
    """`f` on `args`, of which those at `made` are nests that stand in for the user's."""
    before = [flatten(args[k]) for k in made]
    result = invoke(f, *args, **kwargs)
    for k, (leaves, structure) in zip(made, before):
        now, shape = flatten(args[k])
        if shape != structure or any(a is not b for a, b in zip(leaves, now)):
            message = f"a function under {name} cannot change the {type(args[k]).__name__}"
            raise mistake(Unsupported, f"{message} that it is given: change a copy of it")
    return result


def write_back(name: str, original: Any, value: Any, everything: Any) -> None:
    """Gives the argument `original` the `value` that a function has assigned to its stand-in."""
    if not isinstance(original, Acc):
        message = f"a function under {name} assigns into an array from outside the jitted function"
        raise mistake(Unsupported, f"{message}: pass it as an argument, or assign into a copy")
    roots = [root_of(leaf.place) for leaf in flatten(everything)[0] if isinstance(leaf, Acc)]
    if sum(root is root_of(original.place) for root in roots) > 1:
        message = f"a function under {name} assigns into an argument that may overlap another"
        raise mistake(Unsupported, f"{message}: pass a copy")
    original[...] = value
