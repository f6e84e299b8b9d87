"""The object that a call of a generator function gives."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

from fissile.ir.errors import Unsupported
from fissile.language.control.snapshot import Carried
from fissile.language.conversion.generators import prelude
from fissile.language.operands import Lazy
from fissile.language.pytrees import Choice
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current

_UNKNOWN = (
    "whether this generator has another item is not known until the program runs: consume it with "
    "`for`, a comprehension, `next`, or a function such as list, sum or zip"
)


class _Use:
    """How a generator has been used while tracing. No branch undoes this."""

    def __init__(self) -> None:
        self.key, self.home = ("pulled", speculation.here()), scope.innermost()
        self.is_pushed = self.is_pulled = False


class Generator(Carried, Lazy):
    """`push(take, *args)` runs to the end, unless `take` says to stop. `start(*args)` gives `pull`.

    Pushing keeps the generator's loops as they are written, but cannot be resumed. So it is for a
    generator that is made and consumed in one place, and then not used again.
    """

    def __init__(self, push: Callable[..., Any], start: Callable[..., Any], *args: Any) -> None:
        self._push, self._args, self._pull = push, args, start(*args)
        self._use, self._is_closed = _Use(), False

    def pull(self) -> Any:
        """The next item in a tuple, or None."""
        if self._use.is_pushed:
            speculation.revise(self._use.key)
        self._use.is_pulled = True
        with current.given(outer_handlers=len(current.handlers)):
            if self._is_closed is False:
                return self._pull()
            return _unless_closed(self._is_closed, self._pull)

    def push(self, take: Callable[[Any], Any]) -> None:
        use = self._use
        is_new = use.home is scope.innermost() and not (use.is_pushed or use.is_pulled)
        if is_new and not speculation.assumed(use.key, False):
            use.is_pushed = True
            outside = current.outer_handlers

            def consume(item: Any) -> Any:
                with current.given(outer_handlers=outside):
                    return take(item)

            with current.given(outer_handlers=len(current.handlers)):
                self._push(consume, *self._args)
        else:
            _drain(self, take)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            found = self.pull()
        except StopIteration as error:
            raise RuntimeError("generator raised StopIteration") from error
        if isinstance(found, Choice):
            raise mistake(Unsupported, _UNKNOWN)
        if found is None:
            raise StopIteration
        return found[0]

    def send(self, value: Any) -> Any:
        """No `yield` of this generator has a value that is read."""
        if value is not None and not self._use.is_pulled:
            raise mistake(TypeError, "can't send non-None value to a just-started generator")
        return following(self)

    def close(self) -> None:
        self._use.is_pulled = self._is_closed = True

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> NoReturn:
        """No `yield` of this generator is in a `try`."""
        self.close()
        raise value or error


@prelude.converted
def _unless_closed(is_closed: Any, pull: Callable[[], Any]) -> Any:
    return None if is_closed else pull()


@prelude.converted
def _drain(generator: Generator, take: Callable[[Any], Any]) -> None:
    while (found := generator.pull()) is not None:
        if take(found[0]):
            return


@prelude.converted
def following(generator: Generator, *default: Any) -> Any:
    """`next`."""
    found = generator.pull()
    if default:
        return default[0] if found is None else found[0]
    _require_item(found is not None)
    return found[0]


def _require_item(has_item: Any) -> None:
    """Python turns a `StopIteration` that leaves a generator's body into a `RuntimeError`."""
    outside = current.outer_handlers
    inside = current.handlers[outside:]
    if outside is None or any(issubclass(StopIteration, x.classes) for x in inside):
        prelude.require(has_item, StopIteration, "the generator has no more items")
    else:
        prelude.require(has_item, RuntimeError, "generator raised StopIteration")
