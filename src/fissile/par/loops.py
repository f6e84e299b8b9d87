"""`map` and `map_reduce`. Each halves its range, so that a steal takes much work at once."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from types import CoroutineType
from typing import Any

import numpy as np

from fissile.language.trace.scope import mistake
from fissile.par.spawning import fork, named_after, require_function, spawn
from fissile.tasks.cells import IVar


def map(f: Callable[[Any], Any], items: Iterable[Any]) -> Coroutine[Any, Any, list[Any]]:
    """The list of `f(item)`, in order, to be awaited. `f` may be `async`; each call is a task."""
    require_function(f, "the first argument of par.map")
    listed = _indexable(items, "map")
    results: list[Any] = [None] * len(listed)

    async def whole() -> list[Any]:
        if results:
            await _Loop(f, listed, results, None).run()
        return results

    return named_after(f, whole())


def map_reduce(
    f: Callable[[Any], Any], combine: Callable[[Any, Any], Any], init: Any, items: Iterable[Any]
) -> Coroutine[Any, Any, Any]:
    """`init` and each `f(item)`, combined in order, to be awaited. Either function may be `async`.

    `combine` must be associative. `init` is used once, and `None` means no seed. The grouping
    depends only on the number of items, so floats round the same way in every run.
    """
    require_function(f, "the first argument of par.map_reduce")
    require_function(combine, "the second argument of par.map_reduce")
    listed = _indexable(items, "map_reduce")
    if init is None and not len(listed):
        raise mistake(ValueError, "par.map_reduce of no items needs an `init`")

    async def whole() -> Any:
        if not len(listed):
            return init
        total = await _Loop(f, listed, None, combine).run()
        return total if init is None else await _settled(combine(init, total))

    return named_after(f, whole())


def _indexable(items: Any, name: str) -> Any:
    if isinstance(items, range | tuple | str | bytes):
        return items
    if isinstance(items, np.ndarray) and items.ndim:
        return items
    try:
        iterator = iter(items)
    except TypeError:
        message = f"par.{name} takes an iterable of items last, not a {type(items).__name__}"
        raise mistake(TypeError, message) from None
    return list(iterator)


async def _settled(value: Any) -> Any:
    return await value if type(value) is CoroutineType else value


class _Loop:
    def __init__(
        self,
        f: Callable[[Any], Any],
        items: Sequence[Any],
        results: list[Any] | None,
        combine: Callable[[Any, Any], Any] | None,
    ) -> None:
        self._f, self._items, self._results, self._combine = f, items, results, combine
        #: The first is raised at once, and items that have not begun by then never do.
        self._errors: list[Exception] = []
        self._ended: IVar[Any] = IVar()

    async def run(self) -> Any:
        async def whole() -> None:
            self._end(await self._part(0, len(self._items)))

        fork(named_after(self._f, whole()))
        value = await self._ended
        if self._errors:
            raise self._errors[0]
        return value

    def _end(self, value: Any) -> None:
        with suppress(ValueError):  # an error has ended it already
            self._ended.put(value)

    async def _part(self, lo: int, hi: int) -> Any:
        """Never raises, so that no error is left without anyone to await it."""
        if self._errors:
            return None
        later = []
        while hi - lo > 1:
            middle = (lo + hi) // 2
            later.append(spawn(named_after(self._f, self._part(middle, hi))))
            hi = middle
        try:
            value = await _settled(self._f(self._items[lo]))
            if self._results is not None:
                self._results[lo] = value
            while later and not self._errors:
                right = await later.pop()
                if self._combine is not None and not self._errors:
                    value = await _settled(self._combine(value, right))
        except Exception as error:
            self._errors.append(error)
            self._end(None)
            return None
        return value
