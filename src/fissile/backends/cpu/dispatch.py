"""Calls that reach compiled code without running any Python."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any, Literal, TypeAlias

from fissile.backends.cpu import linkage
from fissile.backends.cpu.executable import Control, Executable
from fissile.backends.cpu.native.layouts import MOST_ARGUMENTS, FastPath, Form, Match

#: What a guard expects of a key that is missing, or of a cell that is empty.
ABSENT = object()
#: `(dictionary, key, expected)`, `(cell, expected)`, or `(dictionary,)` for one that must be empty.
#: Objects are compared by identity.
Guard: TypeAlias = (
    tuple[dict[Any, Any], object, object] | tuple[CellType, object] | tuple[dict[Any, Any]]
)
#: Makes the value of a call from the list of results. The two names are done natively.
Finish: TypeAlias = Callable[[list[Any]], Any] | Literal["single", "tuple"]

#: Paths are tried one by one, so only the newest are kept.
MOST_PATHS = 16


@dataclass(frozen=True, eq=False)
class Static:
    """In a pattern: this very object, which the program does not take."""

    value: object


@dataclass(frozen=True, eq=False)
class Holder:
    """In a pattern: an object of the type `value`, with an array that it keeps for life.

    The array is at the end of these `attributes`, which are the same for each holder of a pattern.
    """

    value: type
    attributes: tuple[str, ...]


_MATCHES: dict[type, Match] = {Static: Match.STATIC, Holder: Match.HOLDER}


class Dispatcher:
    """`call` runs the first fast path that fits its arguments, or else `fallback`."""

    def __init__(self, fallback: Callable[..., Any]) -> None:
        self._table: list[Any] = [fallback, ()]
        self.call = linkage.runtime().method("fs_dispatch", self._table)

    def add(
        self,
        pattern: Sequence[type | Static | Holder],
        executable: Executable,
        hidden: Sequence[object] = (),
        finish: Finish = "single",
        guards: Iterable[Guard] = (),
        control: Control | None = None,
    ) -> None:
        """Adds a fast path, in place of any for the same pattern and program.

        `pattern` has an item for each positional argument. A type, such as `np.ndarray`, `float`
        or `np.int32`, takes exactly that type, as the program's next input and with its dtype and
        rank. `hidden` are the inputs that follow. Programs that write to their arguments, whose
        overlaps need checking, are left to the fallback, and so are those with very many inputs.
        """
        program, guards = executable.program, tuple(guards)
        matches = bytes(_MATCHES.get(type(each), Match.TYPE) for each in pattern)
        if len(matches) - matches.count(Match.STATIC) + len(hidden) != len(program.inputs):
            raise ValueError("the pattern and the hidden arguments must cover the inputs")
        if not all(isinstance(guard[0], CellType if len(guard) == 2 else dict) for guard in guards):
            raise TypeError("a guard must start with a dictionary or a cell")
        if program.written or len(program.inputs) > MOST_ARGUMENTS:
            return
        if finish == "single" and len(program.results) != 1:
            raise ValueError(f"the program has {len(program.results)} results, not a single one")
        form = Form[finish.upper()] if isinstance(finish, str) else Form.LIST
        path = FastPath(
            pattern=tuple(each if isinstance(each, type) else each.value for each in pattern),
            matches=matches,
            inner=next((each.attributes for each in pattern if isinstance(each, Holder)), ()),
            guards=guards,
            absent=ABSENT,
            hidden=tuple(hidden),
            program=executable.native,
            control=(control or executable.control).native,
            form=bytes([form]),
            finish=None if isinstance(finish, str) else finish,
        )
        others = [each for each in self._table[1] if _identity(each) != _identity(path)]
        self._table[1] = (path, *others[: MOST_PATHS - 1])


def _identity(path: FastPath) -> tuple[object, ...]:
    return path.matches, path.program.signature, *map(id, path.pattern)
