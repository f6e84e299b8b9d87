"""The places where Python keeps a value, as branches and loops carry them."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from types import CellType
from typing import Any, Literal

from fissile.language.trace.state import current

#: The free variable through which converted code reaches its operators.
OPERATORS = "_fs_"


class Doubtful:
    """What a variable holds when it may not be read: `value` if `bound`, or else nothing."""

    __slots__ = ("bound", "problem", "value")

    def __init__(self, bound: Any = False, value: Any = None, problem: Any = None) -> None:
        self.bound, self.value = bound, value
        #: A function that raises, if the values that it had on different paths could not be joined.
        self.problem = problem


UNBOUND = Doubtful()


class Slot:
    __slots__ = ("holder", "key", "kind")

    def __init__(
        self, kind: Literal["variable", "item", "attribute", "stored"], holder: Any, key: Any
    ):
        self.kind, self.holder, self.key = kind, holder, key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Slot) and self.holder is other.holder and self.key == other.key

    def __str__(self) -> str:
        return f"the {self.kind} `{self.key}`"

    def get(self) -> Any:
        try:
            if self.kind == "variable":
                return self.holder.cell_contents
            if self.kind == "item":
                return self._base.__getitem__(self.holder, self.key)
            return object.__getattribute__(self.holder, self.key)
        except (ValueError, LookupError, AttributeError):
            return UNBOUND

    def set(self, value: Any) -> None:
        if self.kind == "variable":
            self.holder.cell_contents = value
        elif self.kind == "item" and value is UNBOUND:
            self._base.__delitem__(self.holder, self.key)
        elif self.kind == "item":
            self._base.__setitem__(self.holder, self.key, value)
        elif value is UNBOUND:
            self._base.__delattr__(self.holder, self.key)
        else:
            self._base.__setattr__(self.holder, self.key, value)

    @property
    def _base(self) -> Any:
        """The class whose methods reach the slot with none of the user's code."""
        if self.kind == "item":
            return next(x for x in (OrderedDict, dict, list, deque) if isinstance(self.holder, x))
        return type if isinstance(self.holder, type) else object


class Stored(Slot):
    """A slot whose value the tracer keeps, in `current.stores`. Nothing real is changed."""

    __slots__ = ()

    def __init__(self, holder: Any, key: Any) -> None:
        super().__init__("stored", holder, key)

    def initial(self) -> Any:
        return None

    def get(self) -> Any:
        return current.stores[self] if self in current.stores else self.initial()

    def set(self, value: Any) -> None:
        current.stores[self] = value


def variables_of(function: Any) -> list[Slot]:
    cells: Iterable[CellType] = function.__closure__ or ()
    pairs = zip(function.__code__.co_freevars, cells, strict=True)
    return [Slot("variable", cell, name) for name, cell in pairs if name != OPERATORS]
