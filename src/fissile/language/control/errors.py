"""An error on its way to a handler, as a value that branches and loops carry.

The path that raises it stores it in a slot of its own, and leaves by the exit `RAISED`.
"""

from dataclasses import dataclass
from typing import Any

from fissile.language.joins.type_join import is_static
from fissile.language.memory.slots import Stored
from fissile.language.objects import kinds
from fissile.language.pytrees import flatten
from fissile.language.staging import raises
from fissile.language.trace.state import current


@dataclass(frozen=True, eq=False)
class Raised:
    #: The class, the line and whether the context is suppressed.
    kept: "_Kept"
    args: tuple[Any, ...]
    attributes: dict[str, Any]
    cause: "Raised | None"
    context: "Raised | None"

    @staticmethod
    def of(error: BaseException) -> "Raised":
        kept = _Kept((type(error), raises.line_of(error), error.__suppress_context__))
        attributes = {k: x for k, x in kinds.attributes(error).items() if k != raises.LINE}
        links = error.__cause__, error.__context__
        cause, context = [None if link is None else Raised.of(link) for link in links]
        made = Raised(kept, error.args, attributes, cause, context)
        vars(made)["original"] = error
        return made

    def error(self) -> BaseException:
        """The very exception that was raised, unless this has been through a join."""
        cls, line, suppresses = self.kept.value
        made: BaseException | None = vars(self).get("original")
        if made is None:
            made = kinds.blank_error(cls, self.args)
            vars(made).update(self.attributes)
            links = self.cause, self.context
            made.__cause__, made.__context__ = [None if x is None else x.error() for x in links]
            made.__suppress_context__ = suppresses
        vars(made)[raises.LINE] = line
        return made


class _Kept:
    """Keeps a join from taking `value` apart."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Kept) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return str(self.value)


class Thrown(Stored):
    __slots__ = ()

    def __str__(self) -> str:
        return "an error"


def store(error: BaseException) -> None:
    """Errors of one line and of one form share a slot, so that each step of a loop has the same."""
    raised = Raised.of(error)
    leaves, structure = flatten(raised, keep=is_static)
    types = [(getattr(x, "dtype", type(x)), getattr(x, "ndim", 0)) for x in leaves]
    Thrown(Thrown, (len(current.handlers), str(structure), *types)).set(raised)


def take(depth: int) -> list[Any]:
    """Empties the slots of errors that were raised under more than `depth` handlers."""
    slots = [x for x in current.stores if isinstance(x, Thrown) and x.key[0] > depth]
    return [found for slot in slots if (found := current.stores.pop(slot)) is not None]
