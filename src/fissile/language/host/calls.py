"""Traces host calls. A token passes from each to the next, through branches and loops."""

import enum
import functools
import operator
import time
from collections.abc import Hashable, Iterator, Sequence
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from fissile.ir.array import Draw, Foreign, Input
from fissile.ir.array.node import Node
from fissile.ir.errors import Line, Unsupported, Untraceable, at_line
from fissile.ir.guards import Guard, same_items
from fissile.ir.types import I64
from fissile.language.control.branching import choose, test
from fissile.language.host import aliasing, forms
from fissile.language.host.aliasing import AliasCheck, Early
from fissile.language.host.generators import is_generator
from fissile.language.host.reach import reach
from fissile.language.host.steps import Binding, Outcome, Step, WriteBack, caller_at
from fissile.language.interop.proxies import ChosenFunction, Handle, Method, Proxy, Reference
from fissile.language.joins.families import attempt
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.memory.places import root_of
from fissile.language.memory.storage import Cell, freeze
from fissile.language.mutation.origins import KEPT
from fissile.language.objects import kinds, ownership
from fissile.language.objects.ownership import Effects
from fissile.language.objects.recipes import Recipe
from fissile.language.objects.unconverted import writes_when_shown
from fissile.language.objects.world import ON_HOST, Outer, World
from fissile.language.operands import node_of
from fissile.language.trace import handlers, scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import Unreached, assumed
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp

#: The assumption that the function has host calls.
HAS_EFFECTS = "has effects"
#: That it draws from NumPy's generators in native code: from at most how many outside ones.
_DRAWS = "draws"
#: That loops take the items of an array on the host from there, since a host call may change it.
_VISITED_ON_HOST = "arrays on the host are visited there"

_SNAPSHOT = (
    "this is a view of an array that is on the host, and a write would not reach that: "
    "assign into the array itself, by an index"
)
#: Results whose forms are known, so that no call need start again to learn them.
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_KNOWN: dict[int, forms.Form] = {
    **{id(getattr(time, name)): forms.weak(float) for name in _CLOCKS},
    **{id(getattr(time, f"{name}_ns")): forms.weak(int) for name in _CLOCKS},
    id(len): forms.weak(int),
    id(operator.truth): forms.weak(bool),
    id(print): forms.NONE,
}
#: Arguments through which a call can reach nothing else.
_PLAIN = (Acc, Exp, np.ndarray, np.generic, int, float, complex, str, type(None))
_LENT = (
    "a host call has kept this object and may have changed it since: "
    "go on with what the call has given back, or have it give a position"
)
_READERS = (getattr, len, operator.getitem, operator.contains, operator.truth)
_ARRAY_READERS = frozenset(["__getitem__", "astype", "copy", "max", "mean", "min", "sum", "tolist"])
_WAITS = ("acquire", "__enter__", "wait", "join")
#: Methods of containers that keep their arguments, change nothing else, and give None.
_KEEPERS = frozenset(["append", "appendleft", "add", "insert", "__setitem__"])


class Host:
    """The host calls of one trace."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.input = Input(object(), I64, ())
        self.token = Cell(self.input)
        #: The name and the line of each.
        self.calls: dict[tuple[str, Line | None], None] = {}
        #: The objects that handles name from the start, after a place for `Kept`.
        self.table: list[Any] = [None]
        #: The inputs that a host call can reach. The program works on copies of them.
        self.exposed: dict[Outer, None] = {}
        #: For each call with effects: what it starts from, and how many inputs there were then.
        self.reached: list[tuple[list[Any] | None, int]] = []
        self.early = [key for key in current.assumptions or () if isinstance(key, Early)]
        #: The arrays that earlier runs have found in containers on the host.
        self.held: list[Any] = []
        self.alias_checks: list[AliasCheck] = []
        #: For `Recipe.write_back`.
        self.written_back: dict[Outer, set[Any]] = {}
        #: How many calls have been traced whose results are known only from earlier runs.
        self.learning = 0
        #: How many of those have their results recorded, though constants would let them be folded.
        self.foldable = 0
        #: The trace's own arrays that calls have kept copies of. Each has its count of reads then,
        #: and the step and the position at which it was kept.
        self._lent: list[tuple[Cell, int, Step, int]] = []
        #: Whether a loop visits a copy of an array that is on the host.
        self.has_visited_copy = False
        #: Whether the program may end with a `Restart`.
        self.may_restart = False
        #: The trace's own containers that a host call has kept, each with its parts then.
        self._kept: list[tuple[Any, dict[Any, Any], Line | None]] = []
        #: The guards to check after a call that can reach state. `finish` completes it.
        self.guards: list[Guard] = []
        #: The tables of generators: for each handle's number, and for each of `binding.guards`.
        self.tables: dict[Node, Node] = {}
        self.binding = Binding(_DRAWS, [], assumed(_DRAWS, 0))
        self.outer_tables: Sequence[Node] = ()
        if self.binding.count:
            self.outer_tables = _emit(self, self.binding, [], [(I64, 0)] * self.binding.count)

    def finish(self) -> None:
        members = set(self.world.members.values())  # no assignment may go to a class's own dict
        self.guards += [guard for guard in self.world.guards if guard not in members]
        self._require_read_in_time()
        for check in self.alias_checks:
            self.may_restart |= check.finish(self.world)
        for cell, reads, step, at in self._lent:
            if cell.reads > reads or cell.alias_set:
                step.in_use.add(at)
        for container, then, line in self._kept:
            now = kinds.state(container)
            if not same_items(now.values(), list(then.values())):
                message = f"a {type(container).__name__} changes after a host call has kept it"
                raise Unsupported(at_line(f"{message}: give the call a copy", line))

    def _require_read_in_time(self) -> None:
        """An array that a call can reach must be an input by then, so as to be kept up to date."""
        order, late = list(self.world.inputs), set()
        for roots, count in self.reached:
            if any(getattr(place.shown, "ndim", 0) for place in order[count:]):
                found = [x for x in reach(self.world, roots).arrays if order.index(x) >= count]
                late |= {Early(x.name, x.guard) for x in found if x.guard}
        if late.difference(self.early):
            speculation.revise_all(sorted(late, key=lambda each: each.guard.number))

    def read_early(self) -> None:
        for each in self.early:
            self.world.follow(each.guard)
        self.held = [self.world.follow(each.guard).value for each in aliasing.held_arrays()]

    def handle(self, value: Any) -> Handle:
        return handle(value)

    def has_kept(self, container: Any) -> bool:
        return any(container is each for each, _, _ in self._kept)

    def outdate(self, classes: set[type]) -> None:
        """A call may change objects of these `classes`, among them its copies of the trace's."""
        for container, _, _ in self._kept:
            if type(container) in classes:
                current.copies.outdate(container, _LENT)

    def lend(self, value: Any, step: Step, at: int, home: Any) -> None:
        """`step`, which stands in the scope `home`, has kept its argument in the position `at`."""
        if not isinstance(value, Acc):
            return self.keep(value)
        root = root_of(value.place)
        if root not in [root_of(x.shown.place) for x in self.world.arrays()]:
            freeze(value, KEPT)
            if isinstance(root, Cell) and root.owner is home:
                self._lent.append((root, root.reads, step, at))
            else:  # the next step of a loop may read it
                step.in_use.add(at)

    def keep(self, value: Any) -> None:
        """For a container or an object."""
        if isinstance(value, RunTimeSequence):
            value.birth.family.kept_in = attempt()
        else:
            self._kept.append((value, kinds.state(value), scope.user_line()))


def is_available() -> bool:
    """Whether a host call can be made from here."""
    return current.host is not None and not scope.in_scalar_function()


def may_take_over() -> bool:
    """Whether the host may keep a container that tracing cannot. A trial is unrolled instead."""
    return is_available() and not (current.trials or current.derivatives)


def _host(name: str) -> Host:
    if not is_available():
        where = (
            "a function given to a collective operation"
            if current.host or scope.in_scalar_function()
            else "code outside fs.jit"
        )
        message = f"{name} runs on the host, when it is reached, which it cannot do in {where}"
        advice = "call it before or after, in a jitted function"
        if name.startswith(("Generator.", "RandomState.")):
            advice += ", or draw for each element with fs.random"
        raise mistake(Untraceable, f"{message}: {advice}")
    if not assumed(HAS_EFFECTS):
        speculation.revise(HAS_EFFECTS)
    host: Host = current.host
    return host


def name_of(function: Any) -> str:
    if isinstance(function, Method):
        owner = getattr(function.owner, "cls", np.ndarray)
        return f"{owner.__name__}.{function.name}"
    if isinstance(function, Proxy):
        return f"a {function.cls.__name__}"
    module = ownership.module_of(function)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "a call")
    return name if module == "builtins" else f"{module}.{name}"


def call(
    function: Any,
    args: Sequence[Any],
    options: dict[str, Any] | None = None,
    effects: Effects = Effects.ANY,
    is_wanted: bool = True,
    gives: type | None = None,
    may_be_none: bool = False,
    reaches_all: bool = False,
) -> Any:
    """What stands for `function(*args, **options)`, which the running program will call.

    `gives` is the class of the result, if that is a known one that stays on the host. With
    `may_be_none`, None is expected before any run has shown it. One that `reaches_all` may read
    and change any state, whatever it is given.
    """
    name, options = name_of(function), options or {}
    host = _host(name)
    if effects is Effects.NONE and current.trials:
        raise mistake(Untraceable, f"{name} would run on the host at each step")
    _refuse_locking(function)
    if effects is Effects.OUTSIDE and not reaches_all:
        reaches_all = _shows_writer([*args, *options.values()])
    if reaches_all := reaches_all or _may_wait(function) or _has_users_handler(function):
        effects = Effects.ANY
    keeps = isinstance(function, Method) and function.name in _KEEPERS
    keeps = keeps and issubclass(function.owner.cls, kinds.MUTABLE)
    if effects is not Effects.OUTSIDE and not keeps:
        _refuse_users_code(name, [*args, *options.values()])
    recipe = Recipe(by_value=effects is not Effects.ANY, is_logged=True)
    made = [recipe.of(each) for each in (function, tuple(args), dict(options))]
    recipe.containers.pop(next(at for at, (_, x) in enumerate(recipe.containers) if x == made[2]))
    needs_identity = function is id or ownership.module_of(function) == "weakref"
    if needs_identity and (recipe.containers or recipe.arrays):  # the host gets copies of those
        message = f"{name} cannot follow an object that the function has made"
        raise mistake(Unsupported, f"{message}: use the object itself, or a position")
    watched = _watched(host, recipe, effects, keeps)
    may_write = effects is Effects.ANY and not any(function is each for each in _READERS)
    if may_write:
        host.outdate({each.cls for each in recipe.handles})
    writes_arrays = may_write and not keeps and _may_write_array(function, recipe)
    if writes_arrays and host.has_visited_copy:
        speculation.revise(_VISITED_ON_HOST)
    check = aliasing.check_for(function, recipe, effects is Effects.ANY, keeps)
    sees_state = _expose(host, recipe, effects, keeps, watched, reaches_all, check)
    handled = current.handling[-1] if current.handling and effects is Effects.OUTSIDE else None
    made.append(recipe.of(handlers.original(handled)))
    is_written_back = sees_state or (effects is not Effects.NONE and not _has_dirty_arrays(host))
    mark = None if is_written_back else current.failures.watch_host_call()
    labels: dict[int, Hashable] = {}
    unread: list[Guard] = []
    if mark is None and host.world.may_be_changed:
        made = [recipe.bind(each) for each in made]
        recipe.by_reference()
        recipe.write_back(host.written_back)
        if sees_state and effects is Effects.ANY and not keeps:
            labels = dict(enumerate(recipe.stored, len(watched)))
            watched += recipe.stored.values()
            unread = host.world.unread_places()
    made.append(f"[{', '.join(variable for _, variable in watched)}]")
    contents = [
        "None" if keeps or not isinstance(x, Acc) else recipe.output(x.node) for x, _ in watched
    ]
    made.append(f"[{', '.join(contents * (not keeps))}]")

    make = recipe.function(", ".join(made))
    known = forms.NONE if keeps or not is_wanted else _KNOWN.get(id(function))
    known = known if gives is None else forms.Form("object", gives)
    key = (
        "outcomes",
        speculation.here(),
        name,
        len(watched),
        *labels.values(),
        *[(x.dtype, x.rank) for x in recipe.nodes[:8]],
    )
    first = forms.NONE if may_be_none else known
    outcomes: tuple[Outcome, ...] = assumed(key, () if first is None else (Outcome(first),))
    catches = handlers.catchable()
    host.learning += known is None
    host.may_restart |= bool(known is None or catches or sees_state or (watched and not keeps))
    given = (*args, *options.values())
    takes_objects = isinstance(function, Method | Proxy) or not all(
        isinstance(x, _PLAIN) for x in given
    )
    # A second run must get the very object that later calls of the first one have changed.
    gives_state = known is None and any(x.form.is_mutable for x in outcomes if not x.has_raised)
    shares_objects = (
        effects is Effects.ANY
        or (effects is Effects.NONE and sees_state and takes_objects)
        or (function is print and "file" in options)
        or (function is not print and bool(recipe.handles))
    )
    step = Step(
        name,
        scope.user_line(),
        make,
        caller_at(scope.user_frame()),
        key,
        key[1:3],
        outcomes,
        catches,
        effects is Effects.NONE and not gives_state,
        is_wanted,
        keeps,
        host.guards if sees_state else (),
        unread,
        mark,
        shares_objects,
        reaches_all,
        check,
        labels,
        writes_arrays,
    )
    host.calls[name, step.line] = None
    if known is None and not (step.is_pure or reaches_all):
        host.foldable += _could_be_folded(function, recipe)
    types = [each for outcome in outcomes for form in outcome.forms for each in form.types]
    which, *results = _emit(host, step, recipe.nodes, [(I64, 0), *types])
    for at, (value, _) in enumerate(watched if keeps else ()):
        host.lend(value, step, at, scope.innermost())
    result = _joined(host, step, Exp(which, weak=True), iter(results), [x for x, _ in watched])
    if host.binding.count and isinstance(result, Handle) and is_generator(result.cls):
        number, binding = node_of(result.number), Binding((_DRAWS, *key[1:3]), [], 1)
        (host.tables[number],) = _emit(host, binding, [number], [(I64, 0)])
    return result


def table_of(generator: Proxy) -> Node | None:
    """What a `Draw` from `generator` needs. None for one that a branch or a loop has chosen."""
    host: Host = current.host
    guards = host.binding.guards
    if isinstance(generator, Reference) and generator.guard.number not in guards:
        guards.append(generator.guard.number)
    if max(len(guards), 1) > host.binding.count:
        speculation.note([HAS_EFFECTS])
        speculation.revise(_DRAWS, max(4 * host.binding.count, 2))
    if not any(name == Binding.callee_name for name, _ in host.calls):
        host.calls[Binding.callee_name, scope.user_line()] = None
    if isinstance(generator, Reference):
        return host.outer_tables[guards.index(generator.guard.number)]
    return host.tables.get(node_of(generator.number)) if isinstance(generator, Handle) else None


def emit(function: Any, operands: list[Node], types: list[Any], draw: Draw) -> Sequence[Node]:
    """The results of a draw, which keeps its place among the host calls."""
    return _emit(current.host, function, operands, types, draw)


def _emit(
    host: Host, function: Any, operands: list[Node], types: list[Any], draw: Draw | None = None
) -> Sequence[Node]:
    home = scope.scopes()[-1]
    op = Foreign(home.token, (host.token.node, *operands), function, ((I64, 0), *types), draw)
    for node in (op, *op.results):
        node.mark(scope.user_line())
    home.effects.append(op)
    host.token.set(op.results[0])
    return op.results[1:]


def _refuse_locking(function: Any) -> None:
    cls = getattr(function.owner, "cls", object) if isinstance(function, Method) else object
    if cls.__module__ in ("_thread", "threading") and function.name in _WAITS:
        message = "a call reads its state when it starts, so it cannot wait for another thread"
        raise mistake(Unsupported, f"{message}: take the lock, or wait, outside the call")


def _could_be_folded(function: Any, recipe: Recipe) -> bool:
    """Whether it is a pure function of what may be constants in the first step of a loop."""
    if isinstance(function, Proxy) or any(isinstance(x.shown, Reference) for x in recipe.outer):
        return False
    is_pure = isinstance(function, enum.EnumType) or ownership.effects_of(function) is Effects.NONE
    return is_pure and all(issubclass(x.cls, str | bytes | enum.Enum) for x in recipe.handles)


def _may_write_array(function: Any, recipe: Recipe) -> bool:
    """Whether a call that is no mere reader may assign into an array that is on the host."""
    if isinstance(function, Method):
        is_reader = function.name in _ARRAY_READERS and not recipe.handles[1:]
    else:
        name = getattr(function, "__name__", "").strip("_")
        is_plain = not (name.startswith("i") or name == "setitem")
        is_reader = function is iter or (ownership.module_of(function) == "operator" and is_plain)
    return not is_reader and any(x.cls is np.ndarray for x in recipe.handles)


def _may_wait(function: Any) -> bool:
    """Whether other threads are meant to run meanwhile, and so to use the same state."""
    if isinstance(function, Method):
        return isinstance(function.owner, Proxy) and ownership.synchronises(function.owner.cls)
    return function is time.sleep or (
        type(function) is FunctionType and ownership.synchronises(function)
    )


def _has_users_handler(function: Any) -> bool:
    """Whether it is a call of `logging` that leads to a handler of the user's."""
    owner = function.owner if isinstance(function, Method) else None
    logger: Any = owner.example if isinstance(owner, Reference) else None
    if type(function) is FunctionType and function.__module__ == "logging":
        logger = function.__globals__["root"]
    while type(logger).__module__ == "logging" and hasattr(logger, "handlers"):
        if any(ownership.is_users_class(type(each)) for each in logger.handlers):
            return True
        logger = logger.parent
    return False


def _shows_writer(given: list[Any]) -> bool:
    """Whether a call that only shows its arguments may run a `__repr__` that changes something."""
    pending, seen = list(given), set()
    while pending:
        value = pending.pop()
        if isinstance(value, (*_PLAIN, Proxy, type, BaseException)) or id(value) in seen:
            continue
        seen.add(id(value))
        if writes_when_shown(value):
            return True
        if kinds.is_container(value) or ownership.has_plain_state(type(value)):
            pending += (*kinds.members(value), *kinds.state(value).values())
    return False


def _refuse_users_code(name: str, given: Sequence[Any]) -> None:
    for value in given:
        parts = (value.func, *value.args) if isinstance(value, functools.partial) else (value,)
        if ownership.is_users_function(parts[0]) or ChosenFunction in map(type, parts):
            raise mistake(
                Unsupported,
                f"{name} runs on the host, and cannot call your function there: call {name} "
                "outside, and put fs.jit on the function that you give it",
            )


def _watched(host: Host, recipe: Recipe, effects: Effects, keeps: bool) -> list[tuple[Any, str]]:
    """The arguments that the call may change or keep, each with its variable in `recipe`."""
    if effects is Effects.OUTSIDE:
        return []
    for place in recipe.outer:
        is_list = place in host.world.lists
        if (
            (is_list or place in host.world.twins)
            and isinstance(place.value, kinds.MUTABLE)
            and not keeps
        ):
            speculation.revise((ON_HOST, place.name))
    arrays = [
        x for x in recipe.arrays if host.world.place_of(x[0]) is None or effects is Effects.NONE
    ]
    containers = [pair for pair in recipe.containers if not isinstance(pair[0], BaseException)]
    return [*arrays, *containers]


def _expose(
    host: Host,
    recipe: Recipe,
    effects: Effects,
    keeps: bool,
    watched: list[tuple[Any, str]],
    reaches_all: bool,
    check: AliasCheck | None,
) -> bool:
    """Has the inputs that the call can reach brought up to date. Gives whether it reaches state."""
    outer = [place for place in recipe.outer if not (keeps and isinstance(place.shown, Reference))]
    if effects is not Effects.ANY:
        outer = [x for x in outer if effects is Effects.NONE or not isinstance(x.shown, Reference)]
    classes = [x.cls for x in recipe.handles] * (effects is Effects.ANY and not keeps)
    roots = None if reaches_all else [x.value for x in outer] + host.held * bool(check) + classes
    has_state, arrays, lists = reach(host.world, roots)
    if effects is Effects.ANY and not keeps:
        host.reached.append((roots, len(host.world.inputs)))
    if lists and effects is Effects.ANY and not keeps:  # no guard would see an item change
        speculation.revise((ON_HOST, lists[0].name))
    host.exposed |= dict.fromkeys(arrays)
    if effects is Effects.ANY and not keeps and recipe.handles:
        has_state |= any(ownership.has_plain_state(handle.cls) for handle in recipe.handles)
    if any(handle.cls not in kinds.ATOMS for handle in recipe.handles):
        arrays = list(host.exposed)
    written = host.world.written_inputs()
    for place in () if keeps else arrays:
        assert place.guard is not None
        real = f"g[{place.guard.number}]"
        if place in written:
            recipe.change(f"{real}[...] = {recipe.output(place.shown.node)}")
        if effects is Effects.ANY:
            watched.append((place.shown, real))
    may_be_state = effects is Effects.ANY and any(
        issubclass(x.cls, kinds.MUTABLE) for x in recipe.handles
    )
    sees_state = (has_state and not keeps) or may_be_state
    if check is not None:
        sees_state |= bool(assumed(aliasing.HOLD_STATE))
        check.exposed, check.sees_state = set(arrays), sees_state
        host.alias_checks.append(check)
    return sees_state


def _has_dirty_arrays(host: Host) -> bool:
    """Whether to write state back would cost a copy of an array."""
    if not host.world.may_be_changed:
        return False
    trial = Recipe()
    try:
        trial.write_back({})
    except Unsupported:  # it may be put right before the function ends
        return True
    return bool(trial.arrays) or trial.has_lists


def _joined(host: Host, step: Step, which: Exp, results: Iterator[Node], watched: list[Any]) -> Any:
    outcomes, home = step.outcomes, scope.innermost()
    if not outcomes:
        raise Unreached
    nodes = [[next(results) for form in each.forms for _ in form.types] for each in outcomes]

    #: Their items are carried out of the branches, which would not see them change.
    lists = {at for x in outcomes for at, _ in x.changed if isinstance(watched[at], list)}

    def ending(position: int) -> Any:
        outcome, own = outcomes[position], iter(nodes[position])
        result, *new = [form.traced(own, watched) for form in outcome.forms]
        contents = {at: tuple(watched[at]) for at in lists}
        for (at, _), items in zip(outcome.changed, new):
            if at in lists:
                contents[at] = items
            else:
                watched[at][slice(None) if isinstance(items, tuple) else ...] = items
        for (path, _), value in zip(reversed(outcome.stored), reversed(new)):
            host.world.reload(path, value, host.written_back)
        for at in outcome.kept:
            host.lend(watched[at], step, at, home)
            if outcome.form.is_shared and isinstance(watched[at], Acc):
                freeze(watched[at], KEPT)  # the program has only a copy of that view
        if outcome.has_raised:
            if (handler := handlers.taking(result.cls)) is not None and handler.is_native:
                raise mistake(Unsupported, handlers.UNREACHABLE)
            handlers.throw(handlers.HostError(result))
        return result, contents

    def from_(position: int) -> Any:
        if position == len(outcomes) - 1:
            return ending(position)
        return choose(
            test(which == position), lambda: ending(position), lambda: from_(position + 1)
        )

    result, contents = from_(0)
    for at, items in contents.items():
        watched[at][:] = items
    return result


def write_back(with_arrays: bool) -> None:
    """Has the running program make the changes so far real, since it is about to fail."""
    host = _host("writing state back")
    recipe = Recipe(is_logged=True)
    recipe.write_back(host.written_back)
    for place in host.world.written_inputs() if with_arrays else ():
        assert place.guard is not None
        recipe.change(f"g[{place.guard.number}][...] = {recipe.output(place.shown.node)}")
    _emit(host, WriteBack(recipe.function("None")), recipe.nodes, [])


def raise_(error: Any) -> NoReturn:
    """Ends this path with a host call that raises `error`."""
    with handlers.suspended():
        call(_raise, [error], effects=Effects.OUTSIDE, is_wanted=False)
    raise Unreached


def _raise(error: BaseException) -> NoReturn:
    raise error


def handle(value: Any) -> Handle:
    """`value` in a form that branches and loops can carry beside any other of its class."""
    if isinstance(value, Handle):
        return value
    if isinstance(value, Proxy):
        trials, current.trials = current.trials, 0
        try:
            made: Handle = call(_same, [value], effects=Effects.NONE, gives=value.cls)
        finally:
            current.trials = trials
        return made
    if isinstance(value, Acc):  # a list keeps it, as any host call that keeps an array does
        held = call(list, [], gives=list)
        call(Method(held, "append"), [value], is_wanted=False)
        return call(Method(held, "pop"), [], gives=np.ndarray)  # type: ignore[no-any-return]
    table = _host("a choice between objects").table
    if not any(each is value for each in table):
        table.append(value)
    return Handle(next(at for at, each in enumerate(table) if each is value), type(value))


def _same(value: Any) -> Any:
    return value


def to_visit(value: Proxy) -> Any:
    """A `snapshot` for a loop, unless a later host call may assign into the array."""
    if assumed(_VISITED_ON_HOST):
        return value
    if (found := snapshot(value)) is not value:
        current.host.has_visited_copy = True
    return found


def snapshot(value: Any) -> Any:
    """The present items of an array that is on the host, as a traced array; or else `value`."""
    if isinstance(value, Handle) and value.cls is np.ndarray:
        value = call(np.array, [value], effects=Effects.OUTSIDE)
        if isinstance(value, Acc):
            freeze(value, _SNAPSHOT)
    return value
