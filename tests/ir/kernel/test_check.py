import pytest

from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Builder
from fissile.ir.kernel.check import check
from fissile.ir.types import BOOL, F32, I64, POINTER


def used_outside_its_block(k, items, count):
    with k.when(count > 0):
        item = k.load(F32, items)
    k.store(items, 0, item)


def used_in_the_other_branch(k, items, count):
    with k.when(count > 0):
        item = k.load(F32, items)
    with k.otherwise():
        k.store(items, 0, item)


def index_after_its_loop(k, items, count):
    with k.range(0, count) as i:
        pass
    k.load(F32, items, i)


def never_defined(k, items, count):
    k.store(items, 0, k.fresh(F32))


def defined_twice(k, items, count):
    k.add(kernel.Load((k.load(F32, items),), items, count))


def cell_outside_its_block(k, items, count):
    with k.when(count > 0):
        cell = k.cell(0)
    cell.set(1)


def cell_from_outside_a_kernel(k, items, count):
    cell = k.cell(0)
    with k.parallel(count, count, 0):
        cell.get()


def nested_kernels(k, items, count):
    with k.parallel(count, count, 0), k.parallel(count, count, 1):
        pass


def nested_lanes(k, items, count):
    with k.lanes(4), k.range(0, count), k.lanes(4):
        pass


def leave_without_a_loop(k, items, count):
    k.stay_while(count > 0)


def leave_out_of_a_kernel(k, items, count):
    with k.loop(), k.parallel(count, count, 0):
        k.stay_while(count > 0)


def mixed_operands(k, items, count):
    k.add(kernel.Let(k.fresh(F32), "add", (k.load(F32, items), count)))


def wrong_result(k, items, count):
    k.add(kernel.Let(k.fresh(I64), "less", (count, count)))


def missing_lane(k, items, count):
    with k.lanes(4) as lane:
        k.shuffle([0, 1, 2, 4], lane)


def integer_condition(k, items, count):
    with k.when(count):
        pass


MISTAKES = {
    used_outside_its_block: "used outside its block",
    used_in_the_other_branch: "used outside its block",
    index_after_its_loop: "used outside its block",
    never_defined: "used before it is defined",
    defined_twice: "defined twice",
    cell_outside_its_block: "not declared",
    cell_from_outside_a_kernel: "outside the kernel",
    nested_kernels: "kernel is nested",
    nested_lanes: "lanes are nested",
    leave_without_a_loop: "no loop to leave",
    leave_out_of_a_kernel: "no loop to leave",
    mixed_operands: "ill-typed add",
    wrong_result: "is i64, not bool",
    missing_lane: "no such lane",
    integer_condition: "is i64, not bool",
    (lambda k, items, count: k.load(F32, count)): "is i64, not ptr",
    (lambda k, items, count: k.cell(0).set(items)): "is ptr, not i64",
    (lambda k, items, count: k.atomic("cas", I64, items, 1)): "no such atomic",
    (lambda k, items, count: k.special("nonsense", I64)): "no such operation",
    (lambda k, items, count: k.do("main", count, count)): "is i64, not ptr",
    (lambda k, items, count: k.ret(count)): "returns another type",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_names_itself_and_the_pass(mistake):
    k = Builder("main", [POINTER, I64])
    mistake(k, *k.params)
    with pytest.raises(CompilerError, match=f"after tiling: .*{MISTAKES[mistake]}.* in main"):
        check(kernel.Module([k.function]), after="tiling")


def test_a_kernel_passes_until_its_statements_are_reordered():
    k = Builder("main", [POINTER, I64], I64)
    items, count = k.params
    with k.parallel(count, count * 3, 0) as (task, _):
        total = k.cell(0)
        with k.lanes(8) as lane:
            steps = k.cell(k.load(I64, items + 8, task * 8 + lane))
            with k.loop():
                k.stay_while(steps.get() > 1)
                steps.set(steps.get() >> 1)
            total.set(k.special("count", I64, steps.get().eq(1)))
            with k.when(k.special("any", BOOL, steps.get() < 0)):
                k.fail(0, k.lane(steps.get(), 7))
        k.atomic("add", I64, items, total.get())
    k.ret(0)
    module = kernel.Module([k.function])
    check(module, after="building")
    k.function.body.reverse()
    with pytest.raises(CompilerError, match="before it is defined"):
        check(module, after="reversing")


def test_names_are_unique():
    module = kernel.Module([Builder("main", []).function], {"main": b""})
    with pytest.raises(CompilerError, match="defined twice: main"):
        check(module, after="linking")
