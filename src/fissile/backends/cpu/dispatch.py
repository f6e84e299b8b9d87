"""Calls that reach compiled code without running any Python."""

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from fissile.backends.cpu import linkage
from fissile.backends.cpu.executable import Control, Executable
from fissile.backends.host.layouts import GUARD, MOST_GUARDS, PATH, FastPath, Form
from fissile.diagnostics import debug
from fissile.ir.array import Program
from fissile.ir.guards import ABSENT, Fetch, Guard, Test

#: Makes the value of a call from the list of results. The two names are done natively.
Finish: TypeAlias = Callable[[list[Any]], Any] | Literal["single", "tuple"]

#: Paths are tried one by one, so only the newest are kept.
MOST_PATHS = 16


class Direct(NamedTuple):
    """In place of an `Executable`: a program, and what `DeviceProgram.direct` gives for it."""

    program: Program
    native: Callable[..., Any]


def form_of(finish: Finish) -> Form:
    return Form[finish.upper()] if isinstance(finish, str) else Form.LIST


class Dispatcher:
    """`call` runs the first fast path that fits its arguments, or else `fallback`."""

    def __init__(self, fallback: Callable[..., Any]) -> None:
        self._table: list[Any] = [fallback, ()]
        self.call = linkage.runtime().method("fs_dispatch", self._table)

    def add(
        self,
        positional: int,
        keywords: tuple[str, ...],
        guards: Sequence[Guard],
        inputs: Sequence[Guard],
        executable: Executable | Direct,
        finish: Finish = "single",
        control: Control | None = None,
    ) -> None:
        """Adds a fast path, in place of any for the same program and types of arguments.

        It takes calls with so many `positional` arguments, then these `keywords`, for which all
        the `guards` hold. `inputs` are those of them whose values the program takes. A call is left
        to the fallback if it may write to an argument that overlaps another.
        """
        program = executable.program
        if len(inputs) != len(program.inputs):
            raise ValueError("a guard must fetch each input")
        if finish == "single" and len(program.results) - len(program.written) != 1:
            raise ValueError(f"the program has {len(program.results)} results, not a single one")
        if len(guards) > MOST_GUARDS or debug.GUARDED:
            return
        numbers = {guard: number for number, guard in enumerate(guards)}
        header = PATH.pack(
            positional=positional,
            guards=len(guards),
            inputs=len(inputs),
            written=len(program.written),
            form=form_of(finish),
            absent=id(ABSENT),
        )
        positions = [*map(numbers.__getitem__, inputs), *program.written]
        steps = b"".join([_step(guard, numbers) for guard in guards])
        path = FastPath(
            code=header + steps + struct.pack(f"{len(positions)}q", *positions),
            keywords=keywords,
            guards=tuple(guards),
            program=executable.native,
            control=None
            if isinstance(executable, Direct)
            else (control or executable.control).native,
            finish=None if isinstance(finish, str) else finish,
        )
        others = [each for each in self._table[1] if not _is_like(each, path)]
        self._table[1] = (path, *others[: MOST_PATHS - 1])


def _step(guard: Guard, numbers: dict[Guard, int]) -> bytes:
    """It holds addresses: the guard keeps those objects alive."""
    expected, number = guard.expected, 0
    if guard.test == Test.ARRAY:
        expected, number = expected
    elif guard.test in (Test.SAME, Test.LENGTH):
        number = numbers[expected] if guard.test == Test.SAME else expected
    is_fetched = type(guard.holder) is Guard
    return GUARD.pack(
        fetch=guard.fetch,
        constant=0 if is_fetched else id(guard.holder),
        holder=numbers[guard.holder] if is_fetched else 0,
        key=id(guard.key),
        position=guard.key if guard.fetch in (Fetch.ARGUMENT, Fetch.INDEX) else 0,
        test=guard.test,
        expected=id(expected),
        number=number,
        otherwise=0 if guard.otherwise is None else id(guard.otherwise),
    )


def _is_like(old: FastPath, new: FastPath) -> bool:
    return old.program is new.program and _types(old) == _types(new)


def _types(path: FastPath) -> Hashable:
    return path.keywords, *[guard.expected for guard in path.guards if guard.test == Test.TYPE]
