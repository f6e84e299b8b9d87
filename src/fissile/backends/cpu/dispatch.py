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
        limits = None if isinstance(executable, Direct) else (control or executable.control).native
        form, runner = form_of(finish), (executable.native, limits)
        last = None if isinstance(finish, str) else finish
        self._insert(
            positional, keywords, guards, inputs, program, program.written, form, *runner, last
        )

    def delegate(
        self,
        positional: int,
        keywords: tuple[str, ...],
        guards: Sequence[Guard],
        inputs: Sequence[Guard],
        program: Program,
        run: Callable[..., Any],
        checks_overlap: bool = True,
    ) -> None:
        """As `add`, for a path on which `run` does the rest, given the value of each guard.

        It leaves a call to the other paths by returning `NotImplemented`.
        """
        written = program.written if checks_overlap else ()
        self._insert(
            positional, keywords, guards, inputs, program, written, Form.DELEGATED, run, None, None
        )

    def _insert(
        self,
        positional: int,
        keywords: tuple[str, ...],
        guards: Sequence[Guard],
        inputs: Sequence[Guard],
        program: Program,
        written: Sequence[int],
        form: Form,
        *runner: Any,
    ) -> None:
        if len(guards) > MOST_GUARDS or debug.GUARDED:
            return
        header = PATH.pack(
            positional=positional,
            guards=len(guards),
            inputs=len(inputs),
            written=len(written),
            form=form,
            absent=id(ABSENT),
        )
        positions = [*[guard.number for guard in inputs], *written]
        code = header + b"".join(map(_step, guards)) + struct.pack(f"{len(positions)}q", *positions)
        path = FastPath(code, keywords, (program, form, *guards), *runner)
        others = [each for each in self._table[1] if not _is_like(each, path)]
        self._table[1] = (path, *others[: MOST_PATHS - 1])


def _step(guard: Guard) -> bytes:
    """It holds addresses: the guard keeps those objects alive."""
    expected, number, is_column_major = guard.expected, 0, False
    if guard.test == Test.ARRAY:
        expected, number, is_column_major = expected
    elif guard.test in (Test.SAME, Test.LENGTH):
        number = expected.number if guard.test == Test.SAME else expected
    is_fetched = type(guard.holder) is Guard
    return GUARD.pack(
        fetch=guard.fetch,
        constant=0 if is_fetched else id(guard.holder),
        holder=guard.holder.number if is_fetched else 0,
        key=id(guard.key),
        position=guard.key if guard.fetch in (Fetch.ARGUMENT, Fetch.INDEX) else 0,
        test=guard.test,
        expected=id(expected),
        number=number,
        is_column_major=is_column_major,
        otherwise=0 if guard.otherwise is None else id(guard.otherwise),
        is_distinct=guard.is_distinct,
    )


def _is_like(old: FastPath, new: FastPath) -> bool:
    return old.guards[0] is new.guards[0] and _types(old) == _types(new)


def _types(path: FastPath) -> Hashable:
    _, form, *guards = path.guards
    return (
        path.keywords,
        form,
        *[guard.expected for guard in guards if guard.test in (Test.TYPE, Test.ALL)],
    )
