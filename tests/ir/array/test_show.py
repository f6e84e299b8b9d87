from textwrap import dedent

from fissile.ir import array as ir
from fissile.ir.array import TRUE, Index, build
from fissile.ir.array.build import const, prim
from fissile.ir.array.show import show
from fissile.ir.errors import Line
from fissile.ir.types import F32
from support.programs.ir_programs import (
    OUT_OF_RANGE,
    add,
    argument,
    over,
    program,
    tabulate,
    times,
    total,
)


def scaled_rows():
    x, scale = argument(2, F32), argument(0, F32)
    rows, columns = x.shape

    def row(i):
        first = prim("exp", Index(x, (i, build.ZERO)))
        item = lambda j: times(add(Index(x, (i, j)), first), prim("sqrt", scale))
        result = total(over([columns], lambda j: [item(j)]))
        result.op.mark(Line("/somewhere/rows.py", 7))
        return result

    return program([x, scale], tabulate([rows], row))


def test_each_node_is_printed_where_it_runs():
    assert show(scaled_rows()) == dedent("""\
        program(in0: f32[?, ?], in1: f32)
          n0: i64 = in0.shape[0]
          n1: i64 = in0.shape[1]
          v0: f32 = sqrt(in1)
          a0: f32[n0] = generate()
            element(i0 < n0):
              v1: f32 = exp(in0[i0, 0])
              v2: f32 = fold(init=0.0f32, commutative)  # rows.py:7
                element(i1 < n1):
                  return (v1 + in0[i0, i1]) * v0
                combine(x0: f32, x1: f32):
                  return x0 + x1
              return v2
          return a0""")


def test_the_text_does_not_depend_on_ids():
    assert show(scaled_rows()) == show(scaled_rows())


def test_checks_tokens_and_writes():
    x, k = argument(1), argument(0)
    fits = ir.Check(TRUE, prim("less", k, const(5)), (k,), OUT_OF_RANGE)
    (picked,) = build.branch(
        prim("equal", k, const(2)),
        lambda token: [ir.Map(token, "negative", x.dtype, x.shape, (x,))],
        lambda token: [x],
    )
    text = show(ir.Program((x, k), (fits,), (picked,), written=(0,)))
    for part in ["check in1 < 5 else fail(in1)", "then() [t0]:", "map -in0 @ t0", "write in0 = a0"]:
        assert part in text


def test_an_affine_sum_starts_with_what_is_added():
    i, j = build.index_vars([const(4), const(5)])
    total = add(add(times(i, -2), j), -1)
    assert show(ir.Program((), (), (total,))).endswith("return i1 - 2 * i0 - 1")


def test_a_deep_chain_has_short_lines():
    node = argument(0, F32)
    for _ in range(10_000):
        node = prim("sin", node)
    text = show(ir.Program((), (), (node,)))
    assert text.count("sin(") == 10_000
    assert max(map(len, text.splitlines())) < 100
