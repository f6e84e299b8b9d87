"""The type that holds one number or array on several paths, and the nodes that carry it.

It has an alternative for each type that the paths give. Alternatives share a node where that
changes no value, so the flag that tells them apart is dead unless an operation can tell:

    0 and a float32        ->  is_int, one float32
    -1 and a uint8         ->  is_int, one uint8; the -1 stays a constant
    an int and a float     ->  is_int, one int64, one float64
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.array import FALSE, TRUE, UNKNOWN, Const, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, I64, DType
from fissile.language.memory.storage import freeze
from fissile.language.mutation import origins
from fissile.language.mutation.origins import Origin, Reference
from fissile.language.numbers.integers import Integer, integer, is_huge
from fissile.language.numbers.unions import Alternative, Union, chosen, union
from fissile.language.operands import Type, convert, operand, promote, type_of
from fissile.language.trace import checks, scope
from fissile.language.trace.ranges import LARGEST, IntRange, span_of_type
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced, wrap

#: A loop that adds an axis in each step, or grows a constant of over 64 bits, would never settle.
_MOST_RANKS = _MOST_HUGE = 4
_PYTHON_INT = Type(I64, weak=True)
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


class Held(NamedTuple):
    """One alternative of a leaf, as it is at one moment."""

    #: Its value is a handle of its own, since an `Acc` is mutable.
    alternative: Alternative
    #: For an array that keeps its identity.
    reference: Reference | None = None


class Fixed(NamedTuple):
    """A leaf that has been the same number, or the same handle, on every path."""

    given: Any
    held: tuple[Held, ...]

    @staticmethod
    def of(leaf: Any, by_reference: bool = False) -> "Fixed":
        def held(each: Alternative) -> Held:
            value = each.value
            if not isinstance(value, Acc):
                is_int = isinstance(value, Traced) and type_of(value) == _PYTHON_INT
                return Held(each._replace(value=integer(value)) if is_int else each)
            is_kept = by_reference and not value.is_scalar
            reference = Reference.to(value) if is_kept else None
            return Held(each._replace(value=Acc(value.node)), reference)

        parts = leaf.alternatives if isinstance(leaf, Union) else (Alternative(TRUE, leaf),)
        return Fixed(leaf, tuple(map(held, parts)))

    def as_rare(self) -> "Fixed":
        held = [x._replace(alternative=x.alternative._replace(is_rare=True)) for x in self.held]
        return self._replace(held=tuple(held))


class _Whole(NamedTuple):
    """What is known of a Python `int`: see `Integer`."""

    span: IntRange
    may_overflow: bool
    valid: int

    def hull(self, other: "_Whole") -> "_Whole":
        may_overflow = self.may_overflow or other.may_overflow
        return _Whole(self.span.hull(other.span), may_overflow, min(self.valid, other.valid))

    def holds(self, other: "_Whole") -> bool:
        return self.span.holds(other.span) and self.hull(other)[1:] == self[1:]

    def loosened(self) -> "_Whole":
        return _Whole(self.span.loosened(), self.may_overflow, 64 * (self.valid == 64))

    @property
    def flags(self) -> int:
        """How many booleans go with its bits."""
        return self.may_overflow + (self.span.most > LARGEST)


class Form(NamedTuple):
    """What is known of one alternative."""

    type: Type
    #: Each is a constant or `UNKNOWN`.
    extents: Nodes
    #: The older arrays that it may share items with. Their nodes follow that of the value.
    sources: tuple[Origin, ...] = ()
    #: Whether it may have writes that they lack.
    is_ahead: bool = False
    #: See `storage.freeze`.
    frozen: str | None = None
    whole: _Whole | None = None
    #: The Python number that it has been on every path: an `int` itself, and any other as a node.
    constant: Const | int | None = None
    is_rare: bool = False

    @staticmethod
    def of(held: Held) -> "Form":
        found, is_rare = operand(held.alternative.value), held.alternative.is_rare
        kind = type_of(found)
        if kind == _PYTHON_INT:
            constant = found if isinstance(found, int) else None
            return Form(kind, (), whole=_whole(found), constant=constant, is_rare=is_rare)
        if not isinstance(found, Traced):
            return Form(kind, (), constant=build.const(found, kind.dtype), is_rare=is_rare)
        extents = tuple([e if isinstance(e, Const) else UNKNOWN for e in found._node.shape])
        if held.reference is None or not scope.scopes():
            return Form(kind, extents, is_rare=is_rare)
        root, sources = held.reference.origin.root, origins.origins(held.reference)
        is_ahead = bool(sources) and held.reference.is_written and not root.is_open
        return Form(kind, extents, sources, is_ahead, getattr(root, "frozen", None))

    @property
    def key(self) -> Hashable:
        """Equal for the forms of one alternative. An `int` of over 64 bits has one of its own."""
        return self.type, len(self.extents), is_huge(self.constant) and self.constant

    @property
    def is_array(self) -> bool:
        """Whether it needs a cell. One with no axes has sources if it may be a 0-d array."""
        return bool(self.extents or self.sources)

    @property
    def number(self) -> Any:
        return self.constant.value if isinstance(self.constant, Const) else self.constant

    def hull(self, other: "Form") -> "Form":
        kind = promote(self.type, other.type)
        whole = None
        if kind == _PYTHON_INT and (self.whole or other.whole):
            whole = (self.whole or _BOOLEAN).hull(other.whole or _BOOLEAN)
        pairs = zip(self.extents, other.extents, strict=True)
        return Form(
            kind,
            tuple([a if a is b else UNKNOWN for a, b in pairs]),
            tuple(dict.fromkeys(self.sources + other.sources)),
            self.is_ahead or other.is_ahead,
            self.frozen or other.frozen,
            whole,
            self.constant if self.constant == other.constant else None,
            self.is_rare and other.is_rare,
        )

    def loosened(self) -> "Form":
        """As the state of a loop, which is unlikely to stay as it starts."""
        if is_huge(self.constant):
            return self
        return self._replace(whole=self.whole and self.whole.loosened(), constant=None)

    def holds(self, other: "Form") -> bool:
        both = self.hull(other)
        if self.whole and both.whole and self.whole.holds(other.whole or _BOOLEAN):
            both = both._replace(whole=self.whole)
        return both == self


_BOOLEAN = _Whole(IntRange(0, 1), False, 64)


def _whole(value: Any) -> _Whole | None:
    if is_huge(value):
        return None
    if isinstance(value, int):
        return _Whole(IntRange(value, value), False, 64)
    may_overflow = value.pending is not TRUE
    return _Whole(value.span, may_overflow, value.valid if may_overflow else 64)


def _is_exact(number: Any, dtype: DType) -> bool:
    """Whether `dtype` has the Python `number`, and is of no lower kind."""
    if _KINDS[type_of(number).dtype.kind] > _KINDS[dtype.kind]:
        return False
    if dtype.kind in "biu":
        return span_of_type(dtype).holds(IntRange(number, number))
    with np.errstate(all="ignore"):
        return bool(dtype.type(number).item() == number or number != number)


class Varying(NamedTuple):
    """A leaf that only the running program knows."""

    given: tuple[Form, ...]
    #: Whether it is the state of a loop.
    is_carried: bool = False
    #: Whether it takes one promoted type, as `fs.cond` and `fs.while_loop` do.
    promotes: bool = False

    @staticmethod
    def of(leaf: "Fixed | Varying", is_carried: bool, promotes: bool) -> "Varying":
        if isinstance(leaf, Varying):
            return leaf
        first, *others = map(Form.of, leaf.held)
        found = Varying((first,), is_carried, promotes)
        for form in others:
            found = found._with(form, "the types of this value")
        return found

    @property
    def forms(self) -> tuple[Form, ...]:
        """A lone alternative of a loop's state remembers how it starts, but does not rely on it."""
        return (
            (self.given[0].loosened(),) if self.is_carried and len(self.given) == 1 else self.given
        )

    def _position(self, form: Form) -> int | None:
        return next(
            (k for k, x in enumerate(self.given) if self.promotes or x.key == form.key), None
        )

    def _with(self, form: Form, subject: object) -> "Varying":
        at, forms = self._position(form), (*self.given, form)
        ranks = list(dict.fromkeys(len(each.extents) for each in forms))
        if len(ranks) > (1 if self.promotes else _MOST_RANKS):
            message = f"{subject} must have the same rank, not {ranks[0]} and {ranks[-1]}"
            raise mistake(
                TypeError, f"{message}: give both the full shape, as fs.zeros(shape) does"
            )
        if at is None and sum(is_huge(each.constant) for each in forms) > _MOST_HUGE:
            raise mistake(
                Unsupported, f"{subject} need more than 64 bits: mask them, or use floats"
            )
        if at is None:
            return self._replace(given=(*self.given, form))
        if self.is_carried and self.forms[at].holds(form):
            return self
        both = self.given[at].hull(form)
        if self.is_carried and not (self.given[at].whole and both.whole == self.given[at].whole):
            both = both._replace(whole=both.whole and both.whole.loosened())
        return self._replace(given=(*self.given[:at], both, *self.given[at + 1 :]))

    def widened(self, new: Fixed, subject: object) -> "Varying":
        """The type that holds `new` too. For a loop it may not yet, but then it has changed."""
        forms = list(map(Form.of, new.held))
        # A step that met too few alternatives has treated their constants as unknown.
        unseen = [form for form in forms if self._position(form) is None]
        found = self
        for form in unseen if unseen and self.is_carried else forms:
            found = found._with(form, subject)
        return found

    def _slots(self) -> list[DType]:
        """The types of the nodes that its scalars share."""
        forms = self.forms
        scalars = [form for form in forms if not form.is_array and not is_huge(form.constant)]
        return list(
            dict.fromkeys(x.type.dtype for x in scalars if x.constant is None or len(forms) == 1)
        )

    def _slots_of(self, form: Form, slots: Sequence[DType]) -> list[DType]:
        if form.is_array or is_huge(form.constant):
            return []
        if form.type.dtype in slots:
            return [form.type.dtype]
        return [dtype for dtype in slots if _is_exact(form.number, dtype)]

    def _integer_flags(self, form: Form, slots: Sequence[DType]) -> int:
        return form.whole.flags if form.whole and I64 in slots else 0

    def variables(self) -> list[Var]:
        forms, slots = self.forms, self._slots()
        found = [build.var(dtype) for dtype in (*[BOOL] * (len(forms) - 1), *slots)]
        for form in forms:
            found += [build.var(BOOL) for _ in range(self._integer_flags(form, slots))]
            if form.is_array:
                found.append(Var(build.fresh_id(), form.type.dtype, form.extents))
                found += origins.variables(form.sources, len(form.extents))
        return found

    def fields(self, leaf: Fixed | None) -> list[Held | None]:
        """For each alternative, what `leaf` has of it."""
        found: list[Held | None] = [None] * len(self.given)
        for held in self._parts(leaf):
            at = self._position(Form.of(held)) if len(found) > 1 else 0
            assert at is not None
            found[at] = held
        return found

    def _parts(self, leaf: Fixed | None) -> tuple[Held, ...]:
        if leaf is None or not self.promotes or len(leaf.held) == 1:
            return leaf.held if leaf else ()
        return (Held(Alternative(TRUE, union([held.alternative for held in leaf.held]))),)

    def nodes(self, leaf: Fixed | None) -> list[Node | None]:
        """The values of `variables`. None is a scalar that nothing will read."""
        forms, slots, fields = self.forms, self._slots(), self.fields(leaf)
        found: list[Node | None] = [x.alternative.flag if x else FALSE for x in fields[:-1]]
        given = [(form, x.alternative) for form, x in zip(forms, fields, strict=True) if x]
        for dtype in slots:
            own = [(form, x) for form, x in given if dtype in self._slots_of(form, slots)]
            nodes = [_stored(form, x.value, dtype) for form, x in own]
            found.append(chosen([x for _, x in own], nodes))
        for form, field in zip(forms, fields, strict=True):
            if form.whole and self._integer_flags(form, slots):
                found += _integer_flags(form.whole, field)
            if form.is_array:
                value = field and operand(field.alternative.value)
                found.append(_zeros(form) if value is None else convert(value, form.type.dtype))
                found += origins.nodes(form.sources, len(form.extents), field and field.reference)
        return found

    def value(self, results: Iterator[Node], handles: list[Any]) -> Any:
        """What takes its `nodes` from `results`. `handles` gets each alternative's value."""
        forms, dtypes = self.forms, self._slots()
        flags = [next(results) for _ in forms[1:]]
        flags.append(checks.negated(checks.either(*flags)))
        slots = {dtype: next(results) for dtype in dtypes}
        found = []
        for form, flag in zip(forms, flags, strict=True):
            own = self._slots_of(form, dtypes)
            handle: Any = form.number
            if form.is_array:
                handle = _array(form, results)
            elif form.type.dtype in own and form.whole:
                handle = _integer(form.whole, slots[I64], results)
            elif form.type.dtype in own and (form.constant is None or len(forms) == 1):
                handle = wrap(slots[form.type.dtype], form.type.weak)
            handles.append(handle)
            found.append(Alternative(flag, handle, form.is_rare, slots[own[0]] if own else None))
        return union(found)


def _stored(form: Form, value: Any, dtype: DType) -> Node:
    """`value` in a slot. A Python `int` goes unchecked, since its flags go with it."""
    if form.whole and dtype == I64:
        return integer(value).bits
    return convert(operand(value), dtype)


def _integer_flags(whole: _Whole, field: Held | None) -> list[Node]:
    value = integer(field.alternative.value if field else 0)
    fits = checks.either(value.pending, checks.negated(field.alternative.flag)) if field else TRUE
    return [fits] * whole.may_overflow + [value.is_large] * (whole.span.most > LARGEST)


def _integer(whole: _Whole, bits: Node, results: Iterator[Node]) -> Integer:
    fits = next(results) if whole.may_overflow else TRUE
    is_large = next(results) if whole.span.most > LARGEST else FALSE
    if is_large is not FALSE and whole.span.least >= 0:
        is_large = build.prim("less", bits, build.ZERO)
    return Integer(bits, whole.span, fits, is_large, whole.valid)


def _array(form: Form, results: Iterator[Node]) -> Acc:
    handle = Acc(next(results))
    origins.link(handle, form.sources, results)
    if form.frozen:
        freeze(handle, form.frozen)
    if form.is_ahead:
        handle.cell.hold(handle.cell.stored)
    return handle


def _zeros(form: Form) -> Node:
    shape = tuple([build.ZERO if extent is UNKNOWN else extent for extent in form.extents])
    return build.zeros(TRUE, shape, form.type.dtype)
