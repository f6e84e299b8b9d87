import numpy as np

from fissile.backends.reference import run
from fissile.ir.array import TRUE, Check, Index, Lambda, Prim, Program, build, walk
from fissile.ir.array.build import const, prim
from fissile.ir.array.check import check
from fissile.ir.array.nesting import Nesting
from fissile.ir.types import F64, I64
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

X, K, F = argument(1), argument(0), argument(0, F64)


def triangle():
    """`i -> sum(i * j + K * K for j in range(i))`."""
    return over(X.shape, lambda i: [total(over([i], lambda j: [add(times(i, j), times(K, K))]))])


def test_postorder_visits_a_deep_shared_graph_once():
    chain = [F]
    for _ in range(10_000):
        chain.append(add(chain[-1], chain[-1]))
    assert walk.postorder([chain[-1], chain[5]]) == chain


def test_a_body_holds_nested_work_but_not_invariants():
    function = triangle()
    inner = function.results[0].op.element
    body = walk.body_of(function)
    assert inner.results[0] in body
    assert times(K, K) not in body


def test_each_node_has_the_innermost_home_that_it_needs():
    function = triangle()
    fold = function.results[0].op
    nesting = Nesting([total(function)])
    homes = [nesting.home[node] for node in (times(K, K), fold, fold.element.results[0])]
    assert homes == [None, function, fold.element]
    assert nesting.owner[fold.combine] is fold


def test_rewriting_makes_users_canonical_again():
    program = Program((K,), (), (times(add(K, 1), K),))
    assert walk.rewrite_program(program, {K: const(4)}.get).results == (const(20),)


def test_rewriting_a_program_drops_the_checks_that_it_proves():
    square = times(K, K)
    fits = Check(TRUE, prim("less", square, const(5)), (), OUT_OF_RANGE)
    made = walk.rewrite_program(program([K], square, effects=[fits]), {square: const(4)}.get)
    assert made == program([K], const(4))


def test_redirect_follows_targets_inside_targets():
    sin, cos = prim("sin", F), prim("cos", F)
    (root,) = walk.redirect([prim("exp", sin)], {sin: prim("tan", cos), cos: F})
    assert root is Prim("exp", F64, (Prim("tan", F64, (F,)),))


def test_applying_a_function_twice_copies_its_binders():
    function = triangle()
    both = tabulate(X.shape, lambda i: add(*[walk.apply(function, [a])[0] for a in (i, add(i, 1))]))
    made = program([X, K], both)
    check(made, "apply")
    expected = lambda i: sum(i * j + 9 for j in range(i))
    assert run(made, [np.arange(5), 3])[0].tolist() == [
        expected(i) + expected(i + 1) for i in range(5)
    ]


def test_what_was_pinned_in_a_function_stays_in_the_loop_that_applies_it():
    token, unused = build.token(), build.var(I64)
    first = Lambda(token, (unused,), (), (Index(X, (build.after([token], build.ZERO),)),))
    made = program([X], tabulate(X.shape, lambda i: walk.apply(first, [i])[0]))
    assert run(made, [np.arange(0)])[0].size == 0
    assert run(made, [np.array([7, 8])])[0].tolist() == [7, 7]


def test_a_read_at_a_constant_stays_under_the_check_of_its_length():
    token, (i,) = build.token(), build.index_vars([const(2)])
    pair = tabulate([const(2)], lambda k: k)
    element = build.function((i,), [Index(X, (i,))])
    assert walk.apply(element, [build.ONE], build.anchor(token))[0].free == token.free
    element = build.function((i,), [Index(pair, (i,))])
    assert not walk.apply(element, [build.ONE], build.anchor(token))[0].free


def test_free_variables_come_oldest_first():
    i, j = build.index_vars([K, K])
    assert walk.variables_of([total(over([j], lambda k: [times(k, i)]))]) == [i, j]
