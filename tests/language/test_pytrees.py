from dataclasses import dataclass
from typing import NamedTuple

from fissile.language.pytrees import flatten


class Point(NamedTuple):
    x: object
    y: object


@dataclass(frozen=True, slots=True)
class Doubled:
    size: object

    def __post_init__(self):
        object.__setattr__(self, "size", self.size * 2)


def test_a_nest_is_rebuilt_from_its_leaves():
    nest = {"a": [1, (2, None)], "b": Point(3, Doubled(2)), "c": ()}
    leaves, structure = flatten(nest)
    assert leaves == [1, 2, 3, 4]
    assert structure.build(leaves) == nest
    assert type(structure.build(leaves)["b"]) is Point
    assert hash(structure) == hash(flatten(nest)[1])


def test_containers_of_different_kinds_have_different_structures():
    nests = [(1, 2), [1, 2], Point(1, 2), {"x": 1, "y": 2}, (1, (2,)), (1, None)]
    assert len({flatten(nest)[1] for nest in nests}) == len(nests)


def test_arranging_ignores_the_order_of_a_dict_and_takes_a_tuple_for_a_namedtuple():
    wanted = flatten({"p": Point(0, 0), "q": 0})[1]
    leaves, structure = flatten({"q": 3, "p": (1, 2)})
    assert wanted.arrange(structure, leaves) == [1, 2, 3]
    for other in ({"p": (1, 2), "r": 3}, {"p": 1, "q": 3}, {"p": (1, 2), "q": None}, (1, 2, 3)):
        leaves, structure = flatten(other)
        assert wanted.arrange(structure, leaves) is None
