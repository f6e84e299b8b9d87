"""Walks a program's `SIGNATURE` beside its slots, for the entries of every back end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fissile.backends.host import python
from fissile.backends.host.abi import LIST
from fissile.backends.host.layouts import SIGNATURE, VALUE, Form
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import POINTER


@contextmanager
def each_value(
    k: Builder, signature: Value, side: str, slots: Value
) -> Iterator[tuple[Value, Value, Value]]:
    """Loops over the "inputs" or the "results": gives the number, its `VALUE` and its slots."""
    head, cursor = SIGNATURE(signature), k.cell(slots)
    first = head.inputs if side == "results" else 0
    with k.range(0, getattr(head, side)) as number:
        value, own = VALUE(signature + SIGNATURE.size, number + first), cursor.get()
        yield number, value.pointer, own
        cursor.set(own + value.slots * 8)


def return_results(
    k: Builder, signature: Value, slots: Value, form: Value, make: Callable[[Value, Value], Value]
) -> None:
    """Makes the routine give the results in a `Form`, or null. `make` takes the `VALUE` and the
    slots of one, and gives its object or null."""
    head = SIGNATURE(signature)
    with k.when(form.eq(Form.SINGLE)):
        k.ret(make(VALUE(signature + SIGNATURE.size, head.inputs).pointer, slots))
    made, items = k.cell(0, POINTER), k.cell(0, POINTER)
    with k.when(form.eq(Form.TUPLE)):
        made.set(python.new_tuple(k, head.results))
        items.set(python.items(made.get()))
    with k.otherwise():
        made.set(python.new_list(k, head.results))
        with k.when(made.get().ne(0)):
            items.set(LIST(made.get()).items)
    with (
        k.when(made.get().ne(0)),
        each_value(k, signature, "results", slots) as (number, value, own),
    ):
        result = make(value, own)
        with k.when(result.eq(0), expected=False):
            python.decref(k, made.get())
            k.ret(result)
        k.store(items.get(), number, result)
    k.ret(made.get())
