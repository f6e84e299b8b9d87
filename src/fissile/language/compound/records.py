"""Structured arrays, as an array for each field. Those from outside are views of their memory.

a[i]["x"] += 1     ->  a["x"][i] += 1
"""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.errors import Lacking
from fissile.ir.types import ELEMENT_TYPES, I64
from fissile.language.compound.base import Compound, require_plain
from fissile.language.compound.times import Times
from fissile.language.indices import several
from fissile.language.interop.proxies import Proxy, Reference
from fissile.language.memory.places import root_of
from fissile.language.notation import METHODS
from fissile.language.trace import speculation
from fissile.language.values import Acc, Traced


class Birth(NamedTuple):
    """Where the function makes a structured array. As an assumption: that the host must make it."""

    place: Hashable
    what: str = "structured array"


class _Part(NamedTuple):
    """`whole[key]`, as a view. Nothing leads to a nested field of a new array."""

    whole: "Records | Birth"
    key: Any


@functools.cache
def getter(name: str) -> Callable[[Any], Any]:
    return operator.itemgetter(name)


def names_of(dtype: np.dtype[Any]) -> tuple[str, ...]:
    return dtype.names or ()


def _item(holder: Any, key: Any) -> Any:
    return holder.item(key) if isinstance(holder, Compound) else holder[key]


def _copied(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(_copied, (value.start, value.stop, value.step)))
    if isinstance(value, Compound):
        return value.copied()
    return value.copy() if isinstance(value, Acc | np.ndarray) else value


def _assign(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, Compound):
        holder.assign(key, value)
    elif isinstance(value, Proxy):
        raise Lacking
    else:
        holder[key] = value


def _is_basic(key: Any) -> bool:
    """Whether `key` is a part of an index that gives a view."""
    if isinstance(key, Traced | np.integer):
        return not key.ndim and key.dtype.kind in "iu"
    return key is None or type(key) in (int, slice)


def _assembled(cls: type, dtype: np.dtype[Any], shape: tuple[int, ...], *leaves: Any) -> Any:
    made = np.zeros(shape, dtype)
    for target, leaf in zip(_real_leaves(made), leaves, strict=True):
        target[...] = np.asarray(leaf)
    return made if cls is np.ndarray else made.view(cls)


def _real_leaves(array: np.ndarray) -> list[np.ndarray]:
    if array.dtype.names:
        return [leaf for name in array.dtype.names for leaf in _real_leaves(array[name])]
    return [array.view(I64) if array.dtype.kind in "Mm" else array]


class Records(Compound):
    def __init__(
        self,
        cls: type,
        dtype: np.dtype[Any],
        skeleton: Any,
        fields: dict[str, Any],
        source: Reference | Birth | _Part,
    ) -> None:
        """A view has no `fields` of its own, and others lack those that kernels cannot hold."""
        self.cls, self.dtype, self.skeleton = cls, dtype, skeleton
        self._fields, self._source = fields, source

    def _whole(self) -> "tuple[Records, Any] | None":
        source = self._source
        if isinstance(source, _Part) and isinstance(source.whole, Records):
            return source.whole, source.key
        return None

    def field(self, name: str) -> Any:
        if (view := self._whole()) is not None:
            return _item(view[0].field(name), view[1])
        if name not in self._fields:
            raise Lacking
        return self._fields[name]

    def _name(self, key: Any) -> str | None:
        """A record, unlike an array, takes the positions of its fields too."""
        names = names_of(self.dtype)
        if type(key) is str:
            return key
        if issubclass(self.cls, np.ndarray):
            return None
        if type(key) is not int or not -len(names) <= key < len(names):
            raise Lacking
        return names[key]

    def _checked(self, key: Any) -> tuple[Any, ...]:
        """`key` for a field, which may have more axes."""
        require_plain(key)
        parts = key if type(key) is tuple else (key,)
        if not parts or any(part is Ellipsis for part in parts) or not self.skeleton.ndim:
            raise Lacking
        return tuple(map(_copied, parts))

    def item(self, key: Any) -> Any:
        if (name := self._name(key)) is not None:
            found = self.field(name)
            return found[...] if type(found) is Acc and not found.is_scalar else found
        key = self._checked(key)
        skeleton = self.skeleton[key]
        if all(map(_is_basic, key)):
            cls = self.cls if skeleton.ndim else self.dtype.type
            return Records(cls, self.dtype, skeleton, {}, _Part(self, key))
        if not skeleton.ndim:
            raise Lacking
        return self._new(skeleton, lambda field: _item(field, key))

    def copied(self) -> "Records":
        return self._new(self.skeleton, _copied, is_whole=issubclass(self.cls, np.ndarray))

    def _new(self, skeleton: Any, make: Callable[[Any], Any], is_whole: bool = True) -> "Records":
        birth = _birth()
        fields = {name: _nested(make(self.field(name)), birth) for name in names_of(self.dtype)}
        source = birth if is_whole else _Part(birth, None)
        return Records(self.cls, self.dtype, skeleton, fields, source)

    def assign(self, key: Any, value: Any) -> None:
        if (name := self._name(key)) is not None:
            self._assign_field(name, value)
            return
        key, names = self._checked(key), names_of(self.dtype)
        self.skeleton[key]  # an index for an axis of a field is an error
        if isinstance(value, Records) and value.dtype == self.dtype:
            values = [_copied(value.field(name)) for name in names]
        elif type(value) is tuple and len(value) == len(names):
            values = list(map(_copied, value))
        else:
            raise Lacking
        targets = list(map(self.field, names))
        for name, target, item in zip(names, targets, values):
            is_tuple, own = type(value) is tuple, self.dtype[name]
            if is_tuple and (isinstance(item, Proxy) or isinstance(target, Proxy)):
                if type(item) is not Times or item.dtype != own or item.ticks.ndim:
                    raise Lacking
            elif is_tuple and (isinstance(item, str | bytes) or np.ndim(item) > own.ndim):
                raise Lacking
        for target, item in zip(targets, values):
            _assign(target, key, item)

    def _assign_field(self, name: str, value: Any) -> None:
        whole, key = self._whole() or (self, ...)
        if not issubclass(whole.cls, np.ndarray):
            raise Lacking
        _assign(whole.field(name), key, value)

    def _is_attribute(self, name: str) -> bool:
        is_open = issubclass(self.cls, np.recarray | np.record) and not hasattr(self.cls, name)
        return is_open and name in names_of(self.dtype)

    def attribute(self, name: str) -> Any:
        return self.item(name) if self._is_attribute(name) else super().attribute(name)

    def store(self, name: str, value: Any) -> None:
        if not self._is_attribute(name):
            raise Lacking
        self._assign_field(name, value)

    def leaves(self) -> list[Any]:
        """The arrays of numbers that hold it."""
        found = []
        for field in map(self.field, names_of(self.dtype)):
            found += field.leaves() if type(field) is Records else [getattr(field, "ticks", field)]
        return found

    def expression(self, recipe: Any) -> str:
        """A new array is put together when the call ends, if nothing could tell. Otherwise the
        host must make it in the first place."""
        source = self._source
        if isinstance(source, Reference):
            return str(recipe.of(source))
        if isinstance(source, _Part):
            if isinstance(source.whole, Birth):
                speculation.revise(source.whole)
            whole, key = recipe.of(source.whole), recipe.of(source.key)
            return str(recipe.call(operator.getitem, whole, key))
        leaves = self.leaves()
        recipe.require_unshared([root_of(leaf.place) for leaf in leaves], source)
        given = [recipe.constant(self.cls), recipe.constant(self.dtype)]
        given += [recipe.of(self.skeleton.shape), *[recipe.output(x.node) for x in leaves]]
        return str(recipe.call(_assembled, *given))


def _birth() -> Birth:
    birth = Birth(speculation.here())
    if speculation.assumed(birth):
        raise Lacking
    return birth


def _nested(field: Any, birth: Birth) -> Any:
    if type(field) is Records:
        field._source = _Part(birth, None)
    return field


def _skeleton(shape: tuple[Any, ...]) -> Any:
    return METHODS["zeros"](shape, dtype=bool)


def outside(array: np.ndarray, fields: dict[str, Any], origin: Reference) -> Any:
    """What stands for `array`, given what does for those of its fields that kernels can hold."""
    if not fields:
        return origin
    first = next(iter(fields.values()))
    shape = getattr(first, "skeleton", first).shape[: array.ndim]
    return Records(type(array), array.dtype, _skeleton(shape), fields, origin)


def zeros(shape: Any, dtype: np.dtype[Any]) -> Any:
    """`np.zeros`, for the type of a structured array or of any of its fields."""
    shape, base = (*several(shape), *dtype.shape), dtype.base
    if not shape or not base.isnative:
        raise Lacking
    if base.names:
        birth = _birth()
        fields = {name: _nested(zeros(shape, base[name]), birth) for name in base.names}
        return Records(np.ndarray, base, _skeleton(shape), fields, birth)
    if base.kind in "Mm":
        return Times(METHODS["zeros"](shape, dtype=I64), base)
    if base not in ELEMENT_TYPES:
        raise Lacking
    return METHODS["zeros"](shape, dtype=base)
