"""What a traced function gives: its value, and its changes to the objects outside it."""

from typing import Any, NamedTuple

from fissile.ir.array.node import Nodes
from fissile.ir.guards import Guard
from fissile.language import compressed
from fissile.language.interop.proxies import Proxy
from fissile.language.joins.families import birth_of
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.joins.type_join import is_static
from fissile.language.notation import METHODS
from fissile.language.numbers.unions import open_unions
from fissile.language.objects import kinds
from fissile.language.objects.recipes import Make, Recipe, is_closure
from fissile.language.objects.world import Outer, World
from fissile.language.operands import node_of, operand, type_of
from fissile.language.pytrees import Choice, Structure, flatten
from fissile.language.trace.state import current


class Results(NamedTuple):
    """See `Trace`. By default, those of a function that never ends."""

    nodes: Nodes = ()
    structure: Structure | None = Structure("kept")
    weak: tuple[bool, ...] = ()
    finish: Make | None = None
    shares: frozenset[Guard] | None = None


def results_of(returned: Any, written_back: dict[Outer, set[Any]], may_share: bool) -> Results:
    """`written_back` is as for `Recipe.write_back`."""
    recipe = Recipe(may_share=may_share)
    recipe.write_back(written_back)  # first, since what is stored keeps Python's own types
    expression = recipe.of(returned, is_returned=True)
    is_tree = not (recipe.has_changes or recipe.uses_table) and _is_tree(
        returned, current.world, set()
    )
    finish = recipe.function(expression)
    if not is_tree or recipe.is_restored:
        shares = frozenset([x.guard for x in recipe.outer if x.guard]) if is_tree else None
        return Results(tuple(recipe.nodes), None, (), finish, shares)
    returned = METHODS["lists as results"](returned)
    leaves, structure = open_unions(*flatten(returned, keep=is_static), may_widen=True)
    weak = tuple([type_of(operand(leaf)).weak for leaf in leaves])
    return Results(tuple([node_of(leaf) for leaf in leaves]), structure, weak)


def _is_tree(value: Any, world: World, seen: set[int]) -> bool:
    """Whether `flatten` and `Structure.build` make an object that nothing can tell from `value`."""
    if isinstance(value, Proxy) or compressed.shown_class(value):
        return False
    if isinstance(value, Choice):
        return _is_tree(value._parts()[2], world, seen)
    birth = value.birth if isinstance(value, RunTimeSequence) else birth_of(value)
    if birth is not None and (birth.is_outside or any(x.is_outside for x in birth.aliases())):
        return False
    if birth is not None and any(id(x.held) in seen for x in birth.aliases()):
        return False
    if isinstance(value, RunTimeSequence):
        family = value.birth.family  # with handles, any two of its lists may be one
        names = {id(value), id(family if family.is_pooled else value)}
        is_repeated = not seen.isdisjoint(names)
        seen |= names
        return not (is_repeated or world.lists or current.copies.candidates)
    if not kinds.is_container(value):
        return not is_static(value) or (kinds.is_constant(value) and not is_closure(value))
    parts, cls = kinds.parts(value)[1], type(value)
    if kinds.is_mutable(value):
        if id(value) in seen or id(value) in world.known:
            return False
        if current.copies.shows(value, lambda other: id(other) in seen):
            return False
        seen.add(id(value))
    is_record = kinds.is_record(value) and _has_only_fields(value, parts)
    is_opened = (
        cls in (tuple, list, dict)
        or is_record
        or (isinstance(value, tuple) and hasattr(cls, "_fields"))
    )
    return (
        is_opened
        and all(map(kinds.is_immutable, parts))
        and all(_is_tree(x, world, seen) for x in parts.values())
    )


def _has_only_fields(record: Any, fields: dict[str, Any]) -> bool:
    """And has them in their order, in which `Structure.build` assigns them."""
    held = getattr(record, "__dict__", {})
    is_ordered = list(held) == [name for name in fields if name in held]
    return is_ordered and kinds.attributes(record).keys() == fields.keys()
