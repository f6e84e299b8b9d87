import pytest

from fissile.ir import array as ir
from fissile.ir.array import TRUE, build
from fissile.ir.array.build import ONE, ZERO
from fissile.ir.array.check import check
from fissile.ir.errors import CompilerError
from fissile.ir.types import F32, F64, I64
from support.programs.ir_programs import (
    OUT_OF_RANGE,
    add,
    adder,
    argument,
    elements,
    over,
    program,
    tabulate,
    total,
)

X, K, P = argument(1), argument(0), argument(0, TRUE.dtype)
(FREE,) = build.index_vars(X.shape)
BODY = elements(X)
NOTHING = build.function((), ())


def generate(params, *results):
    return ir.Generate(TRUE, build.function(params, results)).results[0]


def of(*results, effects=()):
    return program([X, K, P], *results, effects=effects)


BROKEN = {
    "unbound variable": of(add(FREE, 1)),
    "bound twice": of(generate((FREE,), FREE), generate((FREE,), ONE)),
    "two forms": of(generate((FREE,), ir.IndexVar(FREE.id, K))),
    "one owner": of(*ir.Generate(TRUE, BODY).results, total(BODY)),
    "must have one owner": of(effects=[ir.Cond(TRUE, P, NOTHING, NOTHING)]),
    "not declared": of(argument(1)),
    "declared twice": program([X, X], X),
    "used as a value by the program": of(ir.Generate(TRUE, BODY)),
    "used as a value by <Check": of(effects=[ir.Check(TRUE, P, (BODY,), OUT_OF_RANGE)]),
    "the program waits for it": of(effects=[X]),
    "<After .* waits for it": of(ir.After((X,), K)),
    "values are real scalars": of(effects=[ir.Check(TRUE, P, (X,), OUT_OF_RANGE)]),
    "extents are int64": of(ir.Reshape(TRUE, X, (P,))),
    "keeps the size": of(ir.Prim("bitcast", F32, (K,))),
    "one side is complex": of(ir.Reinterpret(ir.Map(TRUE, "cast", F64, X.shape, (X,)), F64)),
    "the axis exists": of(*ir.Scan(TRUE, (), (), BODY, adder(), 1, False).results),
    "known outside": of(
        effects=[ir.Generate(TRUE, build.function((FREE, *build.index_vars([FREE])), [ONE]))]
    ),
    "no parameters": of(effects=[ir.Cond(TRUE, P, over([K], lambda i: []), NOTHING)]),
    "do not fit": ir.Program((X,), (), (X,), written=(1,)),
    "cannot be written": ir.Program((X, K), (), (K,), written=(0,)),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_fault_is_reported_with_the_pass(fault):
    with pytest.raises(CompilerError, match=f"after fusion: .*{fault}"):
        check(BROKEN[fault], "fusion")


def test_nested_lambdas_and_every_kind_of_effect_pass():
    nested = tabulate(X.shape, lambda i: total(over([i], lambda j: [add(i, j)])))
    effects = [
        ir.Check(TRUE, P, (K,), OUT_OF_RANGE),
        ir.Bounded(K, X.shape[0], OUT_OF_RANGE),
        ir.Cond(TRUE, P, NOTHING, build.function((), ())),
    ]
    assert check(of(nested, build.after(effects, K), effects=effects), "tracing") is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: ir.Prim("add", I64, (K, P)),
        lambda: ir.Index(X, (ZERO, ZERO)),
        lambda: ir.Cond(TRUE, K, NOTHING, NOTHING),
        lambda: ir.Fold(TRUE, (), (), BODY, adder(F32), True),
    ],
)
def test_an_ill_typed_node_cannot_be_built(make):
    with pytest.raises(CompilerError, match="ill-formed"):
        make()
