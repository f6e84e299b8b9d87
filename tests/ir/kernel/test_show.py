import re
import textwrap

from fissile.ir import kernel
from fissile.ir.kernel.builder import Builder
from fissile.ir.kernel.show import show
from fissile.ir.types import F32, I64, POINTER


def shown(k, **variables):
    """With the numbers of values and cells left out."""
    return re.sub(r"\b([vc])\d+", r"\1", show(kernel.Module([k.function], variables)))


def test_a_loop_with_a_cell():
    k = Builder("total", [POINTER, I64], F32)
    items, count = k.params
    total = k.cell(k.const(0, F32))
    with k.range(0, count) as i:
        total.set(total.get() + k.load(F32, items, i))
    k.ret(total.get())
    assert shown(k) == textwrap.dedent("""\
        function total(v: ptr, v: i64) -> f32:
            var c: f32 = 0.0
            for v in range(0, v, 1):
                v: f32 = c
                v: f32 = v[v]
                v: f32 = add(v, v)
                c = v
            v: f32 = c
            return v""")


def test_kernels_branches_and_calls():
    k = Builder("main", [POINTER, I64])
    items, count = k.params
    with k.parallel(count, k.const(9), 2), k.lanes(4) as lane, k.loop():
        with k.when(lane < 2, expected=False):
            k.fail(3, lane)
        with k.otherwise():
            k.store(items, lane, 7, streaming=True)
        k.stay_while(False)
    k.atomic("add", I64, k.symbol("flag"), 1)
    k.do("pause")
    with k.loop():
        pass
    assert shown(k, flag=bytes(8)) == textwrap.dedent("""\
        variable flag: 8 bytes

        function main(v: ptr, v: i64):
            kernel 3: for v on worker v in tasks(v, work=9):
                for v in lanes(4):
                    loop:
                        v: bool = less(v, 2)
                        if unlikely v:
                            fail at site 3(v)
                        else:
                            streaming v[v] = 7
                        leave unless False
            v: ptr = symbol[flag]()
            v: i64 = atomic seq_cst add(v, 1)
            call pause()
            loop:
                pass""")


def test_equal_values_have_equal_names():
    k = Builder("twice", [I64], I64)
    k.ret(k.params[0] + k.params[0])
    assert show(kernel.Module([k.function])).splitlines() == [
        "function twice(v1: i64) -> i64:",
        "    v2: i64 = add(v1, v1)",
        "    return v2",
    ]
