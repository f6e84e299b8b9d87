import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fissile.ir.array import FALSE, TRUE, After, Bounded, Const, Input, Prim, build
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.walk import postorder
from fissile.ir.errors import CompilerError
from fissile.ir.prims import PRIMITIVES, evaluate, result_type
from fissile.ir.types import BOOL, C64, F16, F32, F64, I8, I64, U8
from support.programs.ir_programs import OUT_OF_RANGE, add, argument, times

N, M = argument(2).shape


def test_equal_nodes_are_one_object():
    a, b = argument(0, F32), argument(0, F32)
    assert add(a, b) is add(b, a)
    assert const(0.0, F64) is not const(-0.0, F64)
    with pytest.raises(AttributeError):
        a.dtype = F64


def test_index_arithmetic_is_canonical():
    (i,) = build.index_vars([N])
    assert add(add(i, 1), prim("subtract", N, i)) is add(N, 1)
    assert prim("minimum", i, add(N, -1)) is i
    assert prim("less", i, N) is TRUE
    assert prim("equal", i, N) is FALSE


def test_a_flat_index_is_taken_apart_again():
    i, j = build.index_vars([N, const(8)])
    flat = add(times(i, 8), j)
    assert prim("floor_divide", flat, const(8)) is i
    assert prim("remainder", flat, const(8)) is j


def test_slices_of_slices_have_one_extent():
    shorter = lambda extent, by: prim("maximum", add(extent, -by), ZERO)
    assert shorter(shorter(N, 1), 2) is shorter(N, 3)


def test_only_proved_checks_are_left_out():
    (i,) = build.index_vars([prim("maximum", add(N, -1), ZERO)])
    assert build.bounded(add(i, 1), N, OUT_OF_RANGE) is add(i, 1)
    assert isinstance(build.bounded(add(i, 2), N, OUT_OF_RANGE), Bounded)
    assert build.bounded(const(-1), const(4), OUT_OF_RANGE) is const(3)
    assert build.check(TRUE, prim("less_equal", ZERO, N), (), OUT_OF_RANGE) is TRUE


def test_broadcast_extents_do_not_depend_on_order():
    assert prim("broadcast", prim("broadcast", N, M), N) is prim("broadcast", M, ONE, N)


def test_pins_merge_and_are_dropped_where_they_say_nothing():
    first, second = build.token(), build.token()
    (i,) = build.index_vars([N])
    assert build.after([first], build.after([second], N)) is After((first, second), N)
    assert build.after([TRUE, i], add(i, 1)) is add(i, 1)


def test_a_pair_of_casts_that_rounds_is_kept():
    x = argument(0, F32)
    assert build.cast(x, F32) is x
    assert build.cast(build.cast(x, F16), F32) is not x


def test_an_ill_typed_primitive_is_refused():
    with pytest.raises(CompilerError, match="ill-typed add"):
        add(argument(0, F32), N)


def samples(dtype):
    if dtype.kind in "iu":
        return np.array([0, 1, 2, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    return np.array([0, 1] if dtype == BOOL else [0, -0.0, 1, -2.5, np.inf, np.nan], dtype)


def value_of(root, world):
    values = {}
    for node in postorder([root]):
        match node:
            case Input():
                values[node] = world
            case Const():
                values[node] = np.frombuffer(node.bits, node.dtype)
            case Prim():
                values[node] = evaluate(node.op, node.dtype, *map(values.get, node.args))
            case _:
                scaled = [scale * values[t] for t, scale in zip(node.terms, node.scales)]
                values[node] = sum(scaled) + node.offset
    return values[root]


@pytest.mark.parametrize("dtype", [BOOL, I8, U8, I64, F32, C64], ids=str)
def test_no_rule_for_two_operands_changes_a_value(dtype):
    world = samples(dtype)
    operands = [argument(0, dtype), *[const(value, dtype) for value in world]]
    for op in PRIMITIVES:
        if (result := result_type(op, (dtype, dtype), None)) is None or op == "broadcast":
            continue
        for args in itertools.product(operands, repeat=2):
            got, expected = np.broadcast_arrays(
                value_of(prim(op, *args), world), value_of(Prim(op, result, args), world)
            )
            np.testing.assert_array_equal(got, expected, op, strict=True)
            if result.kind == "f":
                assert (np.signbit(got) == np.signbit(expected))[expected == 0].all(), op


def test_threads_that_build_one_node_at_once_get_the_same_object(monkeypatch):
    x, infer_type, together = build.var(I64), Prim.infer_type, threading.Barrier(2, timeout=60)

    def infer_together(node, state):
        together.wait()
        infer_type(node, state)

    monkeypatch.setattr(Prim, "infer_type", infer_together)
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: Prim("negative", I64, (x,)), range(2))
    assert one is other
