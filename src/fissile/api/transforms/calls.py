"""What the transforms share: how they call the user's function, and what they return."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from fissile.api.jitting import jit
from fissile.ir.array.walk import reachable
from fissile.ir.errors import Unsupported
from fissile.language.calls import invoke
from fissile.language.memory.places import root_of
from fissile.language.memory.storage import Cell
from fissile.language.operands import node_of
from fissile.language.pytrees import flatten
from fissile.language.trace import speculation
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced
from fissile.transforms.tags import distinct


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


class Originals:
    """The arrays for which a function gets stand-ins. It may reach them by other names too."""

    def __init__(self, name: str, leaves: Sequence[Any]) -> None:
        self._name, self._key = name, ("a stand-in is written", speculation.here())
        roots = [root_of(x.place) for x in leaves if isinstance(x, Acc) and not x.is_scalar]
        #: What each holds during the call. Once a stand-in is written, nothing else has that node.
        self._nodes = {root: root.stored for root in roots if isinstance(root, Cell)}
        if speculation.assumed(self._key):
            self._nodes = dict(zip(self._nodes, distinct(list(self._nodes.values()))))

    @contextmanager
    def watched(self) -> Iterator[None]:
        with ExitStack() as stack:
            for root, node in self._nodes.items():
                stack.enter_context(root.holding(node))
            yield
            if any(root.stored is not node for root, node in self._nodes.items()):
                self._refuse("assigns into an argument by another name, which may overlap it")

    def require_unread(self, original: Acc, results: Any) -> None:
        """The stand-in for `original` has been written, which `results` must not have missed."""
        if not speculation.assumed(self._key):
            speculation.revise(self._key)
        nodes = [node_of(x) for x in flatten(results)[0] if isinstance(x, Traced)]
        root, needed = root_of(original.place), set(reachable(nodes))
        if any(cell is root and node in needed for cell, node in self._nodes.items()):
            self._refuse("assigns into an argument that it also reads by another name")

    def _refuse(self, what: str) -> NoReturn:
        raise mistake(Unsupported, f"a function under {self._name} {what}: pass a copy")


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
