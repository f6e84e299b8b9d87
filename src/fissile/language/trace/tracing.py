"""From a Python function, or from expressions built outside `jit`, to a `Program`."""

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fissile.ir.array import UNKNOWN, Input, Op, Program, build
from fissile.ir.array.node import Nodes
from fissile.ir.array.walk import reachable
from fissile.ir.errors import Unsupported
from fissile.ir.guards import Guard, Test
from fissile.ir.types import DType
from fissile.language.conversion.guard_recording import Watch
from fissile.language.conversion.lists import families
from fissile.language.conversion.lists.exports import as_result
from fissile.language.conversion.reads import read_given, watching
from fissile.language.interop.data import element_type
from fissile.language.mutation.borrowing import borrowed
from fissile.language.operands import node_of, operand, type_of
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace import facts, raises, scope, speculation
from fissile.language.trace.calls import invoke
from fissile.language.trace.inputs import Source
from fissile.language.trace.scope import Scope, mistake
from fissile.language.trace.type_join import is_static
from fissile.language.unions import open_unions
from fissile.language.values import Exp
from fissile.transforms.tags import erase

#: How many inputs are made constants one at a time, before all of them are.
_MOST_SUSPECTS = 8


class Leaf(NamedTuple):
    """All that a trace knows of one argument. A weak one is a Python scalar."""

    dtype: DType
    rank: int
    weak: bool = False


@dataclass(frozen=True)
class Trace:
    program: Program
    #: The data behind the inputs that follow the arguments: arrays that were closed over.
    sources: tuple[Source, ...]
    #: Builds the user's nest from the program's results.
    structure: Structure
    #: For each result of a function: whether it promotes as a Python scalar does.
    weak: tuple[bool, ...] = ()
    #: For the globals, closure variables and attributes that the function and its helpers read.
    guards: tuple[Guard, ...] = ()
    #: What it has asked about its inputs, such as their layouts.
    asked: tuple[facts.Fact, ...] = ()

    @property
    def hidden(self) -> list[Any]:
        """The run-time values of `sources`, as they are now."""
        return [source.read() for source in self.sources]


def is_tracing() -> bool:
    """Whether this thread is inside a jitted function, a scalar function, a branch or a loop."""
    return bool(scope.scopes())


def trace(
    call: Callable[..., Any],
    leaves: Sequence[Leaf],
    given: Sequence[tuple[str, Any]] = (),
    varying: Container[str] = (),
    examples: Sequence[Any] = (),
) -> Trace:
    """The program that `call` builds from one `Acc` or `Exp` for each of `leaves`.

    The arguments that it assigns into are the program's `written` inputs. `given` names the objects
    that `call` hands to the user's code. Arrays from outside are inputs, and so are the numbers
    that `varying` names, except those whose values the function needs while it is traced.
    `examples` are the objects that this call passes for `leaves`: see `facts`.
    """

    def attempt(constant: Container[str]) -> Trace | Collection[str]:
        """A trace, or else the names of the inputs that may be to blame."""
        watch = Watch(constant, varying)

        def once() -> Trace:
            nonlocal watch
            watch = Watch(constant, varying)
            return _trace(call, leaves, watch, given, examples)

        try:
            made = speculation.settled(once, {})
        except Exception:
            if not watch.inputs:
                raise
            watch.undo_writes()
            return watch.inputs
        return watch.inputs if watch.undo_writes() else replace(made, guards=watch.guards())

    suspects = attempt(())
    if isinstance(suspects, Trace):
        return suspects
    plain = attempt(_Everything())  # this raises the user's own errors
    assert isinstance(plain, Trace)
    constant: list[str] = []
    several = sum(guard.test == Test.NONE or guard.name in varying for guard in plain.guards) > 1
    while several and len(constant) < _MOST_SUSPECTS:
        constant.append(list(suspects)[-1])
        if isinstance(suspects := attempt(constant), Trace):
            return suspects
    return plain


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


def _trace(
    call: Callable[..., Any],
    leaves: Sequence[Leaf],
    watch: Watch,
    given: Sequence[tuple[str, Any]],
    examples: Sequence[Any],
) -> Trace:
    inputs = [Input(object(), element_type(leaf.dtype), (UNKNOWN,) * leaf.rank) for leaf in leaves]
    with Scope("program") as body, watching(watch), facts.recording(inputs, examples) as record:
        read_given(given)
        pairs = zip(inputs, leaves, strict=True)
        args = [Exp(node, weak=True) if leaf.weak else borrowed(node) for node, leaf in pairs]
        with families.tracking():
            returned = as_result(_call(call, args, body))
        fields, structure = open_unions(*flatten(returned, keep=is_static), may_widen=True)
        results = tuple([node_of(field) for field in fields])
        weak = [type_of(operand(field)).weak for field in fields]
        written = {at: arg.node for at, arg in enumerate(args) if arg.node is not inputs[at]}
        watch.finish()
    if not all(node.rank for node in written.values()):
        message = "the function assigns into a 0-d argument: pass an array of shape (1,) instead"
        raise mistake(Unsupported, message)
    effects = build.live_effects(body.effects)
    made = _assemble(inputs, effects, (*results, *written.values()), structure, tuple(written))
    return replace(made, weak=tuple(weak), asked=tuple(record.known.values()))


def _call(function: Callable[..., Any], args: Sequence[Any], body: Scope) -> Any:
    """A `raise` that every call reaches is left to the program, if that has more to say."""
    try:
        return invoke(function, *args)
    except Exception as error:
        line = raises.statement_of(error)
        may_raise_sooner = any(isinstance(effect, Op) for effect in body.effects)
        if line is None or not (may_raise_sooner or raises.has_run_time_values(error)):
            raise
        raises.raise_when_reached(error, line)
        return None


def close(nest: Any) -> Trace:
    """The program that computes a nest of values built outside `jit`."""
    return _assemble([], (), *_results(nest))


def _results(nest: Any) -> tuple[Nodes, Structure]:
    leaves, structure = open_unions(*flatten(nest, keep=is_static), may_widen=True)
    return tuple([node_of(leaf) for leaf in leaves]), structure


def _assemble(
    args: list[Input],
    effects: Nodes,
    results: Nodes,
    structure: Structure,
    written: tuple[int, ...] = (),
) -> Trace:
    roots, given = erase(effects + results), set(args)
    effects, results = build.live_effects(roots[: len(effects)]), roots[len(effects) :]
    hidden = [n for n in reachable(roots) if type(n) is Input and n not in given]
    sources = tuple([node.source for node in hidden if isinstance(node.source, Source)])
    if len(sources) < len(hidden) or any(root.free for root in roots):
        raise mistake(
            TypeError,
            "a value of a function that is still being traced cannot be computed yet: "
            "leave out fs.run, and return the value from that function",
        )
    return Trace(Program((*args, *hidden), effects, results, written), sources, structure)
