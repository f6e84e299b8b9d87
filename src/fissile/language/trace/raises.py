"""`raise` under a run-time condition: it becomes a check that fails when it is reached."""

import dis
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from fissile.ir.array import FALSE, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Line, Site, Unsupported, at_line
from fissile.language.operands import PYTHON_TYPES
from fissile.language.trace import scope
from fissile.language.trace.state import current
from fissile.language.values import Traced

#: The free variable through which converted code reaches its operators.
OPERATORS = "_fs_"
_RAISE = dis.opmap["RAISE_VARARGS"]
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Field(NamedTuple):
    """A value between the braces of an f-string."""

    value: Any
    conversion: int
    specification: str

    def __str__(self) -> str:
        convert = _CONVERSIONS.get(self.conversion)
        return format(convert(self.value) if convert else self.value, self.specification)


class Text(str):
    """An f-string with run-time scalars. As the message of an exception, it shows their values."""

    parts: Sequence[str | Field]

    def __new__(cls, parts: Sequence[str | Field]) -> "Text":
        text = super().__new__(
            cls, "".join(p if isinstance(p, str) else repr(p.value) for p in parts)
        )
        text.parts = parts
        return text


def is_reportable(value: Any) -> bool:
    """Whether a failed check can record `value`, or some of its items."""
    if type(value) is tuple:
        return any(map(is_reportable, value))
    return isinstance(value, Traced) and not value.ndim and value.dtype.kind != "c"


_Builder: TypeAlias = Callable[[Sequence[Any]], Any]


def _builder(value: Any, nodes: list[Node]) -> _Builder:
    """What makes `value` again from the recorded values of `nodes`, to which it adds its own."""
    if isinstance(value, Text):
        parts = [_builder(part, nodes) for part in value.parts]
        return lambda known: "".join([str(part(known)) for part in parts])
    if isinstance(value, Field):
        inner, rest = _builder(value.value, nodes), value[1:]
        return lambda known: Field(inner(known), *rest)
    if type(value) is tuple:
        items = [_builder(item, nodes) for item in value]
        return lambda known: tuple([item(known) for item in items])
    if is_reportable(value):
        position, kind = len(nodes), PYTHON_TYPES[value.dtype] if value.weak else value.dtype.type
        nodes.append(value.node)
        return lambda known: kind(known[position])
    return lambda _: value


def statement_of(error: BaseException) -> Line | None:
    """The line of the user's own `raise` or `assert` from which `error` comes, if it does."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None:
        return None
    code = last.tb_frame.f_code
    is_theirs = OPERATORS in code.co_freevars and code.co_code[last.tb_lasti] == _RAISE
    return Line(code.co_filename, last.tb_lineno) if is_theirs else None


def has_run_time_values(error: BaseException) -> bool:
    return any(isinstance(arg, Text) or is_reportable(arg) for arg in error.args)


def raise_when_reached(error: BaseException, line: Line) -> None:
    """Ends the innermost scope with a check that raises a copy of `error`."""
    nodes: list[Node] = []
    cls, args = type(error), _builder(error.args, nodes)
    attributes = {name: _builder(value, nodes) for name, value in vars(error).items()}

    def copy(known: Sequence[Any]) -> BaseException:
        made = cls.__new__(cls, *args(known))  # `__init__` has run, and may take other arguments
        made.args = args(known)
        vars(made).update({name: value(known) for name, value in attributes.items()})
        made.__notes__ = [*getattr(made, "__notes__", ()), at_line("", line).lstrip("\n")]
        return made

    home = scope.scopes()[-1]
    home.effects.append(build.check(home.token, FALSE, tuple(nodes), Site(copy, line)))


@contextmanager
def catching(*handlers: Callable[[], Any]) -> Iterator[None]:
    """Surrounds the body of the user's `try`."""
    before = len(current.handlers)
    current.handlers += handlers
    try:
        yield
    finally:
        del current.handlers[before:]


def guarded(function: Callable[[], Any]) -> tuple[bool, Any]:
    """Traces a branch or a loop's body. Gives whether it ends without raising, and its result."""
    try:
        return True, function()
    except (Exception, SystemExit) as error:
        line = statement_of(error)
        # The handler would run while tracing, and so for every input.
        if not isinstance(error, Unsupported) and any(
            isinstance(error, classes()) for classes in current.handlers
        ):
            message = (
                f"`except` cannot catch a {type(error).__name__} from under a run-time condition: "
                "test the condition with `if`, or catch it outside the jitted function"
            )
            raise Unsupported(at_line(message, line or scope.user_line())) from error
        if line is None:
            raise
        raise_when_reached(error, line)
        return False, None
