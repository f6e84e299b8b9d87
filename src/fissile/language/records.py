"""Records and other nests as flat lists of operands. The IR sees only the fields."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.array import FALSE
from fissile.ir.array.node import Node, Nodes
from fissile.language.notation import METHODS
from fissile.language.operands import Operand, node_of, operand
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, wrap

#: Each field of an optional that is absent. It promotes to any type, and stands for any rank.
BLANK = Exp(FALSE, weak=True)


class Record(NamedTuple):
    """The fields of a nest, at one moment. A lone value is a record with one field."""

    fields: list[Operand]
    structure: Structure

    @property
    def nodes(self) -> Nodes:
        return tuple([node_of(field) for field in self.fields])

    def holding(self, nodes: Iterable[Node]) -> Any:
        """The same kind of nest, with `nodes` for its fields."""
        return self.structure.build([wrap(node) for node in nodes])

    def element(self, nodes: Iterable[Node]) -> Any:
        """The same, with scalars for a scalar function."""
        return self.structure.build([Exp(node) for node in nodes])

    def fields_like(self, structure: Structure, what: str) -> list[Operand]:
        """The fields in the order of `structure`. `what` names the two in the error."""
        arranged = structure.arrange(self.structure, self.fields, True, BLANK)
        if arranged is None:
            message = f"{what} must have the same structure, not {structure} and {self.structure}"
            raise mistake(TypeError, message)
        return arranged


def _field(leaf: Any) -> Operand:
    # An `Acc` is mutable, so the record takes a handle of its own.
    found = operand(leaf)
    return Acc(leaf.node) if isinstance(leaf, Acc) else found


def _whole(part: Any) -> Any:
    if isinstance(part, tuple) or hasattr(type(part), "__dataclass_fields__"):
        METHODS["require only parts"](part)
    return part


def record(value: Any) -> Record:
    """The fields of a function's result or of a loop's state."""
    leaves, structure = flatten(value, swap=_whole)
    return Record([_field(leaf) for leaf in leaves], structure)


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, int | float | complex | np.generic) or _is_list_of_numbers(item)
        for item in value
    )


def array_record(value: Any, may_be_absent: bool = False) -> Record:
    """The fields of an array of records. Here a list of numbers is an array, as in NumPy."""
    leaves, structure = flatten(value, is_leaf=_is_list_of_numbers)
    if not leaves and not may_be_absent:
        raise mistake(TypeError, f"expected an array or a record of arrays, not {value!r}")
    return Record([_field(leaf) for leaf in leaves], structure)
