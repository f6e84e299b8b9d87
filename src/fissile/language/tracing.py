"""From a Python function, or from expressions built outside `jit`, to a `Program`."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fissile.ir.array import Input, Program, build
from fissile.ir.array.node import Nodes
from fissile.ir.array.walk import reachable
from fissile.ir.errors import Line, Unsupported
from fissile.ir.guards import Guard
from fissile.language.calls import invoke
from fissile.language.control.sequences import RUN_TIME
from fissile.language.conversion import reads
from fissile.language.conversion.fallback import leaves
from fissile.language.conversion.lists import outside
from fissile.language.host.calls import HAS_EFFECTS, Host
from fissile.language.host.failures import Failures
from fissile.language.interop.inputs import Source
from fissile.language.interop.proxies import Reference
from fissile.language.joins import families
from fissile.language.joins.type_join import is_static
from fissile.language.mutation import buffers
from fissile.language.numbers.unions import open_unions
from fissile.language.objects.copies import Copies
from fissile.language.objects.recipes import Make
from fissile.language.objects.results import Results, results_of
from fissile.language.objects.world import ALL_CONSTANT, CONSTANT, ON_HOST, World
from fissile.language.operands import node_of
from fissile.language.pytrees import Structure, flatten
from fissile.language.staging import raises
from fissile.language.trace import error_state, scope, speculation
from fissile.language.trace.recursions import Recursions
from fissile.language.trace.scope import Scope, mistake
from fissile.language.trace.speculation import Unreached
from fissile.language.trace.state import current
from fissile.transforms.tags import erase

#: How many inputs are made constants one at a time, before all of them are.
_MOST_SUSPECTS = 8


class Call(NamedTuple):
    """The arguments of a call, but for their values. Those given by keyword come last."""

    names: tuple[str, ...]
    #: For each, whether the function is traced for its value.
    static: tuple[bool, ...]
    keywords: tuple[str, ...] = ()


class Effects(NamedTuple):
    """What a program needs from whoever runs it, if it does more than give results."""

    #: The name and the line of each host call.
    calls: tuple[tuple[str, Line | None], ...] = ()
    #: Whether its last input is the token of a session, and what that one's table starts with.
    has_session: bool = False
    table: tuple[Any, ...] = ()
    #: The positions of the inputs that host calls can reach. It must be given copies of those.
    exposed: tuple[int, ...] = ()
    #: Whether it may have to run again from the start, with its written inputs as they were.
    needs_originals: bool = False
    #: Whether it has a late check, and whether any error of outside code is one: see `failures`.
    has_late: bool = False
    has_late_foreign: bool = False
    #: The late checks that are careful.
    careful: frozenset[Hashable] = frozenset()
    #: What a new trace for a call that has begun must assume, as this one has.
    settled: tuple[Hashable, ...] = ()
    #: The objects that it changes, and the guards that find the others that it changes.
    changed: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Trace:
    program: Program
    #: The data behind each input, but for a session's token.
    sources: tuple[Source, ...]
    #: Builds the user's nest from the program's results. None if it takes `finish` to do that.
    structure: Structure | None
    #: For each result of a function: whether it promotes as a Python scalar does.
    weak: tuple[bool, ...] = ()
    #: For the arguments, and for all that the function and its helpers read from outside.
    guards: tuple[Guard, ...] = ()
    #: Those that hold for any object of the class that their holder has now.
    by_class: frozenset[Guard] = frozenset()
    #: Makes the call's changes to outside objects, and gives its value.
    finish: Make | None = None
    #: Whether that only makes results share memory as NumPy's do, and with which guards' arrays.
    shares: frozenset[Guard] | None = None
    effects: Effects = field(default_factory=Effects)

    @property
    def hidden(self) -> list[Any]:
        """The inputs of an expression's program, as they are now."""
        return self.inputs()

    @property
    def nest(self) -> Structure:
        """The `structure`, where there is known to be one, as for an expression."""
        assert self.structure is not None
        return self.structure

    def originals(self, values: Sequence[Any]) -> list[Any]:
        """The user's own object for each of `sources`."""
        return [source.original(values) for source in self.sources]

    def inputs(self, values: Sequence[Any] = ()) -> list[Any]:
        """The run-time values of `sources`, given those of `guards`."""
        return [source.read(values) for source in self.sources]


def is_tracing() -> bool:
    """Whether this thread is inside a jitted function, a scalar function, a branch or a loop."""
    return bool(scope.scopes())


def trace(
    function: Callable[..., Any],
    call: Call,
    args: Sequence[Any],
    assumptions: Mapping[Hashable, Any] | None = None,
    may_share: bool = True,
) -> tuple[Trace, list[Any]]:
    """The program for `function(*args)`, and what its guards have found. Nothing is changed.

    Arrays from outside are inputs, except those whose values the function needs while it is traced.
    Unless it `may_share`, each result is an array of its own.
    """

    def attempt(constant: Collection[Hashable]) -> tuple[Trace, list[Any]] | list[str]:
        """A trace, or else the names of the inputs that may be to blame."""
        worlds: list[World] = []

        def once() -> Trace:
            with Scope("program") as body:
                worlds[:] = [World()]
            return _trace(function, call, args, worlds[0], body, may_share)

        known.update(dict.fromkeys(constant, True))
        try:
            return speculation.settled(once, known), worlds[0].values
        except Exception as error:
            errors.append(error)
            if not worlds[0].suspects or ALL_CONSTANT in constant:
                # A constant cannot be assigned into, which says nothing of what was wrong before.
                if buffers.NOT_OWN in str(error) and isinstance(errors[0], Unsupported):
                    raise errors[0] from None
                raise
            return list(worlds[0].suspects)
        finally:
            for key in constant:
                del known[key]

    known, errors = dict(assumptions or {}), list[Exception]()
    suspects = attempt(())
    if isinstance(suspects, tuple):
        return suspects
    first = dict(known)
    plain = attempt([ALL_CONSTANT])  # this raises the user's own errors
    assert isinstance(plain, tuple)
    constant: list[Hashable] = []
    while len(suspects) > 1 and len(constant) < _MOST_SUSPECTS:
        known = dict(first)
        constant.append((CONSTANT, suspects[-1]))
        try:
            if isinstance(found := attempt(constant), tuple):
                return found
        except Exception:
            break
        suspects = found
    return plain


def _trace(
    function: Callable[..., Any],
    call: Call,
    args: Sequence[Any],
    world: World,
    body: Scope,
    may_share: bool,
) -> Trace:
    failures = Failures()
    state = current.given(
        world=world,
        failures=failures,
        copies=Copies(),
        stores={},
        host=None,
        recursions=Recursions(),
    )
    with state, body, buffers.tracking(), families.tracking(), world.closing_generators():
        host = current.host = Host(world)
        given = []
        for at, parts in enumerate(zip(args, call.names, call.static, strict=True)):
            given.append(reads.entered(world.argument(at, *parts), True))
        own = list(world.inputs.values())
        outside.read_early(world)
        host.read_early()
        name = getattr(function, "__name__", type(function).__name__)
        split = len(given) - len(call.keywords)
        options = dict(zip(call.keywords, given[split:], strict=True))
        ends, returned = _call(reads.read_outside(function, name), given[:split], options, body)
        has_session = bool(speculation.assumed(HAS_EFFECTS))
        world.finish(has_session)
        results = results_of(returned, host.written_back, may_share) if ends else Results()
        host.finish()
        written = {node: new for node, new in world.final_values().items() if node.rank}
        changed = world.changed_holders()
        error_state.guard_modes(world.guard)
    inputs = list(dict.fromkeys([*own, *written, *[world.inputs[x] for x in host.exposed]]))
    made = _assemble(
        inputs, build.live_effects(body.effects), (*results.nodes, *written.values()), host.input
    )
    program = replace(
        made.program,
        inputs=(*made.program.inputs, *[host.input] * has_session),
        written=tuple(map(inputs.index, written)),
    )
    program, needs_originals = failures.finish(program)
    on_host = [(ON_HOST, x.name) for x in world.known.values() if isinstance(x.shown, Reference)]
    effects = Effects(
        tuple(host.calls),
        has_session,
        tuple(host.table),
        tuple([inputs.index(world.inputs[place]) for place in host.exposed]),
        needs_originals or host.may_restart,
        failures.has_late,
        failures.has_late_foreign,
        frozenset(failures.careful),
        (*on_host, *host.early),
        changed,
    )
    guards, by_class = tuple(world.guards), frozenset(world.by_class)
    return Trace(
        program,
        made.sources,
        results.structure,
        results.weak,
        guards,
        by_class,
        results.finish,
        results.shares,
        effects,
    )


def _call(
    function: Any, args: Sequence[Any], options: dict[str, Any], body: Scope
) -> tuple[bool, Any]:
    """Whether it ends, and its result. An error that every call reaches is left to the program,
    if that has anything to do first or more to say."""
    try:
        return True, invoke(function, *args, **options)
    except Unreached:
        return False, None
    except (Exception, SystemExit) as error:
        world: World = current.world
        raises.vet(error, is_conditional=False)
        is_deliberate = raises.is_deliberate(error)
        may_raise_sooner = current.failures.has_index or build.live_effects(body.effects)
        has_run_time_values = any(isinstance(x, RUN_TIME) for x in leaves([error], is_deep=True))
        has_changed = (
            world.may_be_changed or current.host.calls or (is_deliberate and world.written_inputs())
        )
        is_suspect = not is_deliberate and world.suspects and not speculation.assumed(ALL_CONSTANT)
        if is_suspect or not (may_raise_sooner or has_run_time_values or has_changed):
            vars(error).pop(raises.LINE, None)
            raise
        current.failures.cleaned_up.append(error)
        raises.raise_when_reached(error)
        return False, None


def close(nest: Any) -> Trace:
    """The program that computes a nest of values built outside `jit`."""
    found, structure = open_unions(*flatten(nest, keep=is_static), may_widen=True)
    traced = _assemble([], (), tuple([node_of(leaf) for leaf in found]))
    return Trace(traced.program, traced.sources, structure)


def _assemble(
    args: list[Input], effects: Nodes, results: Nodes, token: Input | None = None
) -> Trace:
    roots, given = erase(effects + results), {*args, token}
    effects, results = build.live_effects(roots[: len(effects)]), roots[len(effects) :]
    inputs = [*args, *[n for n in reachable(roots) if type(n) is Input and n not in given]]
    sources = tuple([node.source for node in inputs if isinstance(node.source, Source)])
    if (
        len(sources) < len(inputs)
        or any(root.free for root in roots)
        or (token is None and any(hasattr(x, "guard") for x in sources))
    ):
        raise mistake(
            TypeError,
            "a value of a function that is still being traced cannot be computed yet: "
            "leave out fs.run, and return the value from that function",
        )
    return Trace(Program(tuple(inputs), effects, results), sources, None)
