"""Runs a fast path's guards, with the meanings that `fissile.ir.guards` gives them."""

from fissile.backends.host import python
from fissile.backends.host.abi import ARRAY, DTYPE, LIST, OBJECT, SIZED
from fissile.backends.host.layouts import GUARD, MOST_GUARDS
from fissile.backends.host.routines import null, routine
from fissile.ir.guards import LARGE_BYTES, Fetch, Test
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER

#: `Py_TPFLAGS_LIST_SUBCLASS`.
_IS_LIST = 1 << 25


@routine(POINTER, POINTER, POINTER, POINTER, returns=POINTER)
def fetch_guarded(k: Builder, step: Value, args: Value, values: Value, absent: Value) -> None:
    """A new reference, or null with an exception set that is not for a guard to swallow."""
    guard, found = GUARD(step), k.cell(0, POINTER)
    fetch, holder = guard.fetch, k.cell(guard.constant)
    with k.when(fetch.eq(Fetch.ARGUMENT)):
        found.set(k.load(POINTER, args, guard.position))
        python.incref(k, found.get())
        k.ret(found.get())
    with k.when(holder.get().eq(0)):
        holder.set(k.load(POINTER, values, guard.holder))
    with k.when(fetch.eq(Fetch.CONTEXT)):
        result = k.scratch(8)
        k.store(result, 0, null(k))
        python.context_value(k, holder.get(), null(k), result)
        k.ret(k.load(POINTER, result))
    with k.when(fetch.eq(Fetch.SELF)):
        python.incref(k, holder.get())
        k.ret(holder.get())
    with k.when(fetch.eq(Fetch.KEY)):
        found.set(python.get_dict_item(k, holder.get(), guard.key))
        with k.when(found.get().eq(0)):
            python.clear_error(k)  # from a key's own comparison
    with k.when(fetch.eq(Fetch.CELL)):
        found.set(python.get_cell(k, holder.get()))
    with k.when(fetch.eq(Fetch.INDEX) | fetch.eq(Fetch.ATTRIBUTE) | fetch.eq(Fetch.CALL)):
        with k.when(fetch.eq(Fetch.INDEX)):
            found.set(python.sequence_item(k, holder.get(), guard.position))
        with k.when(fetch.eq(Fetch.ATTRIBUTE)):
            found.set(python.attribute(k, holder.get(), guard.key))
        with k.when(fetch.eq(Fetch.CALL)):
            found.set(python.call_with(k, guard.key, holder.get()))
        with k.when(found.get().ne(0), expected=True):
            k.ret(found.get())
        with k.when(python.error_is(k, k.load(POINTER, k.symbol("PyExc_Exception"))).eq(0)):
            k.ret(null(k))
        python.clear_error(k)
    with k.when(found.get().eq(0)):
        python.incref(k, absent)
        k.ret(absent)
    k.ret(found.get())


@routine(POINTER, POINTER, returns=I64)
def has_items(k: Builder, sequence: Value, expected: Value) -> None:
    length, items = SIZED(expected).length, k.cell(python.items(sequence))
    with k.when(SIZED(sequence).length.ne(length)):
        k.ret(0)
    with k.when((python.type_flags(k, OBJECT(sequence).type) & _IS_LIST).ne(0)):
        items.set(LIST(sequence).items)
    with k.range(0, length) as i:
        with k.when(k.load(POINTER, items.get(), i).ne(python.item(expected, i))):
            k.ret(0)
    k.ret(1)


@routine(POINTER, POINTER, returns=I64)
def has_keys(k: Builder, dictionary: Value, expected: Value) -> None:
    length, cursor, key = SIZED(expected).length, k.scratch(8), k.scratch(8)
    with k.when(python.dict_size(k, dictionary).ne(length)):
        k.ret(0)
    k.store(cursor, 0, 0)
    with k.range(0, length) as i:
        python.dict_next(k, dictionary, cursor, key, 0)
        with k.when(k.load(POINTER, key).ne(python.item(expected, i))):
            k.ret(0)
    k.ret(1)


@routine(POINTER, POINTER, POINTER, returns=I64)
def passes_test(k: Builder, step: Value, value: Value, values: Value) -> None:
    guard = GUARD(step)
    test, expected, cls = guard.test, guard.expected, OBJECT(value).type
    with k.when(test.eq(Test.IS) | test.eq(Test.TYPE), expected=True):
        k.ret(k.select(test.eq(Test.IS), value, cls).eq(expected).to(I64))
    with k.when(test.eq(Test.ARRAY) & cls.eq(k.symbol("fs_array_type"))):
        array, rank = ARRAY(value), guard.number
        with k.when(array.dtype.ne(expected) | array.rank.to(I64).ne(rank)):
            k.ret(0)
        with k.when(rank < 2):
            k.ret(1)
        first, last = k.load(I64, array.strides), k.load(I64, array.strides, rank - 1)
        is_large = last * k.load(I64, array.extents, rank - 1) >= LARGE_BYTES
        k.ret(((first > 0) & (first < last) & is_large).to(I64).eq(guard.is_column_major).to(I64))
    with k.when(test.eq(Test.SAME)):
        k.ret(value.eq(k.load(POINTER, values, guard.number)).to(I64))
    with k.when(test.eq(Test.LENGTH)):
        k.ret(SIZED(value).length.eq(guard.number).to(I64))
    for kind, has_them in ((Test.ITEMS, has_items), (Test.KEYS, has_keys)):
        with k.when(test.eq(kind)):
            with python.unchanging(k, value):
                verdict = has_them(k, value, expected)
            k.ret(verdict)
    k.ret(0)


@routine(POINTER, I64)
def release_values(k: Builder, values: Value, count: Value) -> None:
    with k.range(0, count) as i:
        python.decref(k, k.load(POINTER, values, i))


@routine(POINTER, I64, POINTER, POINTER, POINTER, returns=I64)
def check_guards(
    k: Builder, steps: Value, count: Value, args: Value, values: Value, absent: Value
) -> None:
    """1 if all hold, with a reference to each one's value in `values`; 0; or -1 for an exception.

    The references keep hidden arguments alive while other threads rebind their names.
    """
    seen, distinct = k.scratch(8 * MOST_GUARDS), k.cell(0)
    with k.range(0, count) as i:
        guard = GUARD(steps, i)
        value = fetch_guarded(k, guard.pointer, args, values, absent)
        with k.when(value.eq(0), expected=False):
            release_values(k, values, i)
            k.ret(-1)
        k.store(values, i, value)
        with k.when(passes_test(k, guard.pointer, value, values).eq(0), expected=False):
            verdict = k.cell(0)
            with k.when(guard.otherwise.ne(0)):
                is_all = guard.test.eq(Test.ALL)
                given = k.select(is_all, values, values + i * 8), k.select(is_all, i + 1, 1)
                answer = python.vectorcall(k, guard.otherwise, *given, 0)
                verdict.set(k.select(answer.eq(0), -1, answer.eq(k.symbol("fs_true")).to(I64)))
                python.decref(k, answer)
            with k.when(verdict.get().ne(1)):
                release_values(k, values, i + 1)
                k.ret(verdict.get())
        with k.when(guard.is_distinct.ne(0)):
            with k.range(0, distinct.get()) as j, k.when(k.load(POINTER, seen, j).eq(value)):
                release_values(k, values, i + 1)
                k.ret(0)
            k.store(seen, distinct.get(), value)
            distinct.set(distinct.get() + 1)
    k.ret(1)


@routine(POINTER, POINTER)
def find_span(k: Builder, given: Value, span: Value) -> None:
    """The addresses of an array's first byte, and of the one past its last. Others have none."""
    k.store(span, 0, 0, 0)
    with k.when(OBJECT(given).type.eq(k.symbol("fs_array_type"))):
        array = ARRAY(given)
        low = k.cell(array.data.to(I64))
        high = k.cell(low.get() + DTYPE(array.dtype).itemsize)
        with k.range(0, array.rank.to(I64)) as axis:
            last = (k.load(I64, array.extents, axis) - 1).max(0) * k.load(I64, array.strides, axis)
            low.set(low.get() + last.min(0))
            high.set(high.get() + last.max(0))
        k.store(span, 0, low.get(), high.get())


@routine(POINTER, POINTER, returns=I64)
def are_interleaved(k: Builder, one: Value, other: Value) -> None:
    """Whether two arrays take different parts of a period that divides their strides, as the fields
    of a structured array do. An inner axis that is shorter than a row belongs to the part."""
    period, parts = k.cell(0), []
    for array in (ARRAY(one), ARRAY(other)):
        size = k.cell(DTYPE(array.dtype).itemsize)
        with k.range(0, array.rank.to(I64)) as axis:
            stride, extent = k.load(I64, array.strides, axis), k.load(I64, array.extents, axis)
            with k.when((axis > 0) & (stride > 0) & (stride * extent < k.load(I64, array.strides))):
                size.set(size.get() + stride * (extent - 1).max(0))
            with k.otherwise():
                rest = k.cell(stride.max(-stride))
                with k.loop():  # Euclid's
                    k.stay_while((divisor := rest.get()).ne(0))
                    rest.set(period.get() % divisor)
                    period.set(divisor)
        parts.append((array.data.to(I64), size.get()))
    step, ((start, first), (other_start, second)) = period.get().max(1), parts
    shift = ((other_start - start) % step + step) % step
    k.ret(((shift >= first) & (step - shift >= second)).to(I64))


@routine(POINTER, I64, I64, returns=I64)
def may_overlap(k: Builder, arguments: Value, count: Value, position: Value) -> None:
    """Whether the argument at `position` may share memory with another."""
    own, other = k.scratch(16), k.scratch(16)
    find_span(k, k.load(POINTER, arguments, position), own)
    with k.range(0, count) as i, k.when(i.ne(position)):
        find_span(k, k.load(POINTER, arguments, i), other)
        starts_before = k.load(I64, other, 0) < k.load(I64, own, 1)
        with k.when(starts_before & (k.load(I64, own, 0) < k.load(I64, other, 1))):
            pair = k.load(POINTER, arguments, position), k.load(POINTER, arguments, i)
            with k.when(are_interleaved(k, *pair).eq(0)):
                k.ret(1)
    k.ret(0)
