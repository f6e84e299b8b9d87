"""Runs programs that are built afresh for each call, with the kernels of earlier ones like them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fissile.ir.array import Const, Program
from fissile.ir.errors import SiteFailed
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.expression_key import Form, argument, form_of, generalise, sizes

#: A program that is ready to run: from flat arguments to flat results.
Loaded: TypeAlias = Callable[[list[Any]], list[Any]]

_MOST_FORMS = 512
#: The last version of a form takes every constant as a parameter.
_MOST_VERSIONS = 6


class _Version(NamedTuple):
    #: The slots whose values were compiled in.
    fixed: dict[int, Const | int]
    #: The slots whose values are its first arguments.
    parameters: list[int]
    loaded: Loaded


class Recall:
    """Each form has a few versions, each more general than the last.

    The first that fits is used, so running an expression again gives the same kernels and bits.
    """

    def __init__(self, load: Callable[[Program], Loaded]) -> None:
        self._load = load
        self._forms: BoundedCache[list[_Version]] = BoundedCache(_MOST_FORMS)
        self._named: BoundedCache[tuple[Loaded, list[Any]]] = BoundedCache(_MOST_FORMS)

    def run(
        self, program: Program, args: Sequence[Any], setting: Hashable = None, name: Hashable = None
    ) -> list[Any]:
        """`setting` is whatever else decides the code that `load` makes.

        A `name` must stand for no other program, but for its data and its sites.
        """
        form = form_of(program)
        versions = self._forms.find((setting, form.key), list)
        version = _fitting(versions, form)
        if version is None:
            with self._forms.lock:
                version = _fitting(versions, form) or self._add(versions, program, form)
        parameters = [argument(form.values[slot]) for slot in version.parameters]
        if name is not None:
            self._named.find((setting, name), lambda: (version.loaded, parameters))
        try:
            return version.loaded([*parameters, *args])
        except SiteFailed as failure:
            position, values = failure.position, failure.values
        raise list(form.sites)[position].error(values)

    def run_again(self, name: Hashable, args: Sequence[Any], setting: Hashable) -> list[Any] | None:
        """None if only `run` can tell the outcome: for an unknown name, or an error."""
        if (found := self._named.get((setting, name))) is None:
            return None
        try:
            return found[0]([*found[1], *args])
        except (SiteFailed, MemoryError):
            return None

    def clear(self) -> None:
        self._forms.clear()
        self._named.clear()

    def _add(self, versions: list[_Version], program: Program, form: Form) -> _Version:
        fixed = dict(enumerate(form.values))
        if len(versions) + 1 >= _MOST_VERSIONS:
            fixed = {}
        elif versions:
            fixed = {s: value for s, value in versions[-1].fixed.items() if value == fixed[s]}
        for slot in sizes(program, form):
            fixed.pop(slot, None)
        general, parameters = generalise(program, form, set(range(len(form.values))) - set(fixed))
        version = _Version(fixed, parameters, self._load(general))
        versions.append(version)
        return version


def _fitting(versions: list[_Version], form: Form) -> _Version | None:
    values = form.values
    for version in versions:
        for slot, value in version.fixed.items():
            if values[slot] != value:
                break
        else:
            return version
    return None
