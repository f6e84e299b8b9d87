"""The array IR: a pure, typed graph of scalars and arrays. A 0-d array is a scalar.

Records do not exist here: an `Op` has several results instead, and `Result` picks one.

**Where a node runs.** Nodes have no position. Each runs as early as it can: just inside the
innermost `Lambda` that binds one of its free variables. To keep a node inside a branch or a loop,
make it depend on that lambda's `token`: collective operations through their anchor
(`build.anchor`), and scalars through a pin (`build.pin`). `Index` is unchecked, so its indices must
be in range wherever they can be computed: they are loop indices, come from `Bounded`, or are pinned
under the test that guards them (`build.pinned_read`).

**Checks.** A lambda's `effects` run in order before its results. Whatever relies on one of them
must depend on the lambda's token. What may fail or never end does not leave a lambda when a rewrite
removes its use of the variables: `walk` pins it there, since the lambda may never run.

Make scalars with the functions in `fissile.ir.array.build`, which keep them canonical.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Site
from fissile.ir.prims import result_type
from fissile.ir.types import BOOL, I64, DType, part_type

# Leaves and variables


class Const(Node):
    """A scalar, held as bytes so that -0.0 and each NaN keep their identity."""

    dtype: DType
    bits: bytes

    def infer_type(self, state: dict[str, Any]) -> None:
        state["_value"] = np.frombuffer(self.bits, self.dtype).item()

    @property
    def value(self) -> Any:
        """The value as a Python number."""
        return self.__dict__["_value"]


#: The anchor of what may run anywhere, and the result of a check that passed.
TRUE = Const(BOOL, b"\x01")
FALSE = Const(BOOL, b"\x00")
#: In `extents` of an `Input` or a `Var`: an extent that is read from the array at run time.
UNKNOWN = Const(I64, np.int64(-1).tobytes())


def _known_or_read(array: Node, extents: Nodes) -> Nodes:
    if UNKNOWN not in extents:
        return extents
    # Never cached on the node: the cycle through the interning table would keep it alive.
    return tuple(Extent(array, axis) if e is UNKNOWN else e for axis, e in enumerate(extents))


class Input(Node):
    """An argument of the program. `source` is any object that is hashed by identity."""

    source: object
    dtype: DType
    extents: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        state["rank"] = len(self.extents)

    @property
    def shape(self) -> Nodes:
        return _known_or_read(self, self.extents)


class Measure(Node):
    """The extent that the argument `source` arrives with, whatever passes assume about it."""

    source: object
    axis: int

    def infer_type(self, state: dict[str, Any]) -> None:
        state["dtype"] = I64


class Stride(Node):
    """The stride in bytes that the argument `source` arrives with."""

    source: object
    axis: int

    def infer_type(self, state: dict[str, Any]) -> None:
        state["dtype"] = I64


#: The names of the back ends.
BACKENDS = ("cpu", "cuda", "opencl", "reference")


class RunsOn(Node):
    """Whether the program runs on `backend`. `passes.simplify.backends` settles it."""

    backend: str

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(self.backend in BACKENDS, "the back end exists")
        state["dtype"] = BOOL


class Var(Node):
    """A lambda's token, an operand of a combining function, or a loop's state."""

    id: int
    dtype: DType
    extents: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        state.update(rank=len(self.extents), free=self.free | {self.id})

    @property
    def shape(self) -> Nodes:
        return _known_or_read(self, self.extents)


class IndexVar(Node):
    """A loop index: `0 <= index < extent`."""

    id: int
    extent: Node

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(_is_index(self.extent), "the extent is an int64 scalar")
        state.update(dtype=I64, free=self.free | {self.id})


Params: TypeAlias = tuple[Var | IndexVar, ...]


class Lambda(Node):
    """A function. Its variables have ids of their own, and it belongs to one `Op`."""

    token: Node
    params: Params
    effects: Nodes
    results: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        state["free"] = self.free.difference(self.ids)

    @property
    def ids(self) -> list[int]:
        assert isinstance(self.token, Var)
        return [self.token.id, *[param.id for param in self.params]]

    @property
    def roots(self) -> Nodes:
        return self.effects + self.results

    @property
    def extents(self) -> Nodes:
        """The iteration space: the extents of the parameters that are loop indices."""
        return tuple([param.extent for param in self.params if isinstance(param, IndexVar)])


# Scalars


def _is_index(node: Node) -> bool:
    return node.dtype == I64 and not node.rank


def _dtypes(nodes: Nodes) -> tuple[DType, ...]:
    return tuple([node.dtype for node in nodes])


def _types(nodes: Nodes) -> list[tuple[DType, int]]:
    return [(node.dtype, node.rank) for node in nodes]


class Prim(Node):
    """A row of `fissile.ir.prims` applied to scalars."""

    op: str
    dtype: DType
    args: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        dtype = result_type(self.op, _dtypes(self.args), self.dtype)
        scalars = not any(arg.rank for arg in self.args)
        if dtype is None or dtype != self.dtype or not scalars:
            self.expect(False, f"{self.op} on {_types(self.args)}")


class Border(Prim):
    """`select(inside, position, outside)`, where `outside` follows a rule of `borders.RULES`.

    It means what any `select` means. Analyses read its rule, and the `length` of its axis.
    """

    rule: str
    length: Node

    @property
    def position(self) -> Node:
        return self.args[1]


class Affine(Node):
    """`offset + sum(scale * term)` in wrapping `int64`: the canonical form of index arithmetic."""

    terms: Nodes
    scales: tuple[int, ...]
    offset: int

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(all(map(_is_index, self.terms)), "terms are int64 scalars")
        state["dtype"] = I64


class Extent(Node):
    """An extent that is known only from the array itself. Use `array.shape` to get one."""

    array: Node
    axis: int

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(0 <= self.axis < self.array.rank, "the axis exists")
        state["dtype"] = I64


class Index(Node):
    """An unchecked read of one element."""

    array: Node
    indices: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(len(self.indices) == self.array.rank > 0, "one index for each axis")
        self.expect(all(map(_is_index, self.indices)), "indices are int64 scalars")
        state["dtype"] = self.array.dtype


class Lookup(Node):
    """An item of a constant table. The position is taken modulo its length, a power of two."""

    dtype: DType
    table: bytes
    position: Node

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(self.position.dtype.kind in "iu", "the position is an integer")
        self.expect((len(self.table) // self.dtype.itemsize).bit_count() == 1, "a power of two")


class After(Node):
    """The scalar `value`, once `waits` (tokens, variables and effects) have been computed."""

    waits: Nodes
    value: Node

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(not self.value.rank, "the value is a scalar")
        state["dtype"] = self.value.dtype


class Bounded(Node):
    """`index`, counted from the end if negative. Out of range, `site` gets (index, extent)."""

    index: Node
    extent: Node
    site: Site

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(_is_index(self.index) and _is_index(self.extent), "int64 scalars")
        state["dtype"] = I64


class Check(Node):
    """An effect: unless `condition` holds, `site` gets `values`, which are real scalars."""

    anchor: Node
    condition: Node
    values: Nodes
    site: Site

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(_types((self.condition,)) == [(BOOL, 0)], "the condition is a boolean")
        state["dtype"] = BOOL


# Arrays with one result


class Map(Node):
    """A primitive on each element. The arguments are scalars, or have the shape `extents`."""

    anchor: Node
    op: str
    dtype: DType
    extents: Nodes
    args: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        rank = state["rank"] = len(self.extents)
        dtypes: tuple[DType, ...] = ()
        fits = rank > 0
        for arg in self.args:  # a plain loop, since every operator on arrays comes here
            dtypes += (arg.dtype,)
            fits &= arg.rank in (0, rank)
        dtype = result_type(self.op, dtypes, self.dtype)
        if dtype is None or dtype != self.dtype or not fits:
            self.expect(False, f"{self.op} on {_types(self.args)}")

    @property
    def shape(self) -> Nodes:
        return self.extents


class Reshape(Node):
    """The same items in row-major order, under a shape of the same size. Neither rank is 0."""

    anchor: Node
    array: Node
    extents: Nodes

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(self.array.rank and self.extents, "arrays, not scalars")
        state.update(dtype=self.array.dtype, rank=len(self.extents))

    @property
    def shape(self) -> Nodes:
        return self.extents


class Reinterpret(Node):
    """A stored complex array seen as reals with a last axis of 2, or the other way round."""

    array: Node
    dtype: DType

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(part_type(self.dtype) == part_type(self.array.dtype), "the parts agree")
        state["rank"] = self.array.rank + (-1 if self.dtype.kind == "c" else 1)

    @property
    def shape(self) -> Nodes:
        if self.dtype.kind == "c":
            return self.array.shape[:-1]
        return (*self.array.shape, Const(I64, np.int64(2).tobytes()))


class Stored(Node):
    """`array`, which must be stored: a barrier to fusion."""

    array: Node

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(self.array.rank, "an array, not a scalar")
        state.update(dtype=self.array.dtype, rank=self.array.rank, _shape=self.array.shape)

    @property
    def shape(self) -> Nodes:
        shape: Nodes = self.__dict__["_shape"]
        return shape


# Operations with several results


class Op(Node):
    """An operation whose first field is its anchor. It may stand as an effect."""

    @property
    def outputs(self) -> tuple[tuple[DType, Nodes], ...]:
        """The type and extents of each result; an extent may be `UNKNOWN`."""
        outputs: tuple[tuple[DType, Nodes], ...] = self.__dict__["_outputs"]
        return outputs

    @property
    def results(self) -> Nodes:
        return tuple([Result(self, position) for position in range(len(self.outputs))])

    @property
    def lambdas(self) -> list[Lambda]:
        return [operand for operand in self.operands if isinstance(operand, Lambda)]

    def _yields(self, state: dict[str, Any], items: Nodes, extents: Nodes) -> None:
        self.expect(not any(item.rank for item in items), "elements are scalars")
        state["_outputs"] = tuple([(item.dtype, extents) for item in items])

    def _iterates(self, element: Lambda) -> None:
        self.expect(0 < len(element.extents) == len(element.params), "parameters are indices")

    def _combines(self, combine: Lambda, items: Nodes, *seeds: Nodes) -> None:
        types = _types(items)
        self.expect(_types(combine.params) == types * 2, "combine takes two elements")
        self.expect(_types(combine.results) == types, "combine returns an element")
        self.expect(all(_types(s) == types for s in seeds if s), "seeds are elements")

    def _carries(self, state: dict[str, Any], init: Nodes, params: Params, new: Nodes) -> None:
        self.expect(_types(init) == _types(params) == _types(new), "the state keeps its types")
        state["_outputs"] = tuple([(p.dtype, p.extents) for p in params if isinstance(p, Var)])


class Result(Node):
    op: Op
    position: int

    def infer_type(self, state: dict[str, Any]) -> None:
        dtype, extents = self.op.outputs[self.position]
        state.update(dtype=dtype, rank=len(extents))

    @property
    def shape(self) -> Nodes:
        measured = Result(self.op, 0) if isinstance(self.op, Filter) else self  # one size for all
        return _known_or_read(measured, self.op.outputs[self.position][1])


class Generate(Op):
    """One array for each result of `element`, over its indices."""

    anchor: Node
    element: Lambda

    def infer_type(self, state: dict[str, Any]) -> None:
        self._iterates(self.element)
        self._yields(state, self.element.results, self.element.extents)


class Fold(Op):
    """Scalars: `init`, then each `element` in row-major order, joined by the associative `combine`.

    `combine` takes the fields of the left operand, then those of the right. An empty `init` is no
    seed; the language then checks that there is an element. `neutral` is empty, or an identity of
    `combine` on both sides. A fold along an axis is a `Generate` of `Fold`s.
    """

    anchor: Node
    init: Nodes
    neutral: Nodes
    element: Lambda
    combine: Lambda
    commutative: bool
    #: Where a field is a sum of up to this many products, each may be added by a fused
    #: multiply-add: 1 for `@` and its kin, and 2 for the parts of a complex one.
    products: int = 0

    def infer_type(self, state: dict[str, Any]) -> None:
        self._iterates(self.element)
        self._combines(self.combine, self.element.results, self.init, self.neutral)
        self._yields(state, self.element.results, ())


class Scan(Op):
    """Inclusive running `Fold`s along `axis`. In `reverse`, `init` is rightmost."""

    anchor: Node
    init: Nodes
    neutral: Nodes
    element: Lambda
    combine: Lambda
    axis: int
    reverse: bool

    def infer_type(self, state: dict[str, Any]) -> None:
        self._iterates(self.element)
        self._combines(self.combine, self.element.results, self.init, self.neutral)
        self._yields(state, self.element.results, self.element.extents)


class Filter(Op):
    """`element` has one index, and returns (keep, *fields). The results hold the fields kept."""

    anchor: Node
    element: Lambda

    def infer_type(self, state: dict[str, Any]) -> None:
        self._iterates(self.element)
        keep, *fields = self.element.results
        self.expect(keep.dtype == BOOL and len(self.element.params) == 1 and fields, "its form")
        self._yields(state, tuple(fields), (UNKNOWN,))


class Permute(Op):
    """`defaults`, arrays of one shape, after a write for each element.

    `element` returns (keep, *target, *fields); the target is in range where `keep` holds. The
    write stores `combine(new, old)`. `collisions` says what may be assumed: `combine` is
    associative and commutative (`any`), or it returns `new` and the `last` write in row-major order
    wins, or there are `none`.
    """

    anchor: Node
    defaults: Nodes
    element: Lambda
    combine: Lambda
    collisions: str

    def infer_type(self, state: dict[str, Any]) -> None:
        self._iterates(self.element)
        rank = self.defaults[0].rank
        keep, *rest = self.element.results
        fields = tuple(rest[rank:])
        self.expect(rank and keep.dtype == BOOL and all(map(_is_index, rest[:rank])), "its form")
        self.expect(_dtypes(fields) == _dtypes(self.defaults), "fields match the defaults")
        self.expect(self.collisions in ("any", "last", "none"), "a known kind of collision")
        self._combines(self.combine, fields)
        self._yields(state, fields, self.defaults[0].shape)


class Sort(Op):
    """Real `keys` in stable, rising order along the last axis, NaNs last; or their `positions`."""

    anchor: Node
    keys: Node
    positions: bool

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(self.keys.rank and self.keys.dtype.kind != "c", "keys are a real array")
        state["_outputs"] = ((I64 if self.positions else self.keys.dtype, self.keys.shape),)


class Cond(Op):
    """The results of the branch that `condition` picks. Branches have no parameters."""

    anchor: Node
    condition: Node
    then: Lambda
    otherwise: Lambda

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(_types((self.condition,)) == [(BOOL, 0)], "the condition is a boolean")
        self.expect(_types(self.then.results) == _types(self.otherwise.results), "branches agree")
        state["_outputs"] = tuple(
            (
                a.dtype,
                tuple(x if x is y else UNKNOWN for x, y in zip(a.shape, b.shape, strict=True)),
            )
            for a, b in zip(self.then.results, self.otherwise.results, strict=True)
        )


class While(Op):
    """`state = body(state)` while `test(state)`, from `init`."""

    anchor: Node
    init: Nodes
    test: Lambda
    body: Lambda

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(_types(self.test.results) == [(BOOL, 0)], "the test gives a boolean")
        self.expect(_types(self.test.params) == _types(self.init), "the test takes the state")
        self._carries(state, self.init, self.body.params, self.body.results)


class For(Op):
    """`state = body(index, state)` for each index in order, from `init`."""

    anchor: Node
    init: Nodes
    body: Lambda

    def infer_type(self, state: dict[str, Any]) -> None:
        self.expect(len(self.body.extents) == 1, "the body takes one index")
        self._carries(state, self.init, self.body.params[1:], self.body.results)


class UnorderedFor(For):
    """A `For` over `prange`: sums across its steps may be taken in any order."""


class ParallelFor(For):
    """A `For` in which no step touches an item that another writes. Its state is arrays alone."""


class BriefFor(For):
    """A `For` whose steps are too brief to repay a launch, so that one thread takes them all."""


class Timesteps(For):
    """A `For` whose steps are stencils, so that several can run on one tile before the next."""


class Chain(Op):
    """The results of `body`, whose operations run together and store nothing between them."""

    anchor: Node
    body: Lambda

    def infer_type(self, state: dict[str, Any]) -> None:
        state["_outputs"] = tuple([(result.dtype, result.shape) for result in self.body.results])


class StencilChain(Chain):
    """`Generate`s that are each a stencil of those before. They run tile by tile."""


class ScanChain(Chain):
    """A `Scan` along rows, and the `Generate` or `Fold` that takes each item just as it comes."""


class FoldChain(Chain):
    """Folds along the rows and down the columns of a matrix: `f(x @ w) @ x`, `x @ p, r @ x`."""


@dataclass(frozen=True)
class Draw:
    """How native code can give what a `Foreign` does that draws from one of NumPy's generators.

    The operands are a token, the address of a table, a count if the result is an array, and those
    of the C function. The table holds the addresses of NumPy's `bitgen_t`, of a `RandomState`'s
    spare normal or a `Generator`'s ziggurat, and then of C functions. The results are the same
    token, and the draws.
    """

    #: "call" gives `function(bitgen, ...)`, and "uniform" the next double. For "inversion" and
    #: "polar", which give an exponential and a normal, the function is `log`. "ziggurat" is a
    #: faster "call" for NumPy's own normal.
    algorithm: str
    function: int


@dataclass(frozen=True)
class Fourier:
    """How native code can give what a `Foreign` does that is one of `np.fft`'s transforms.

    The operands are the array, the two parts of the roots of unity, their order, and a scale.
    """

    #: The factors that have butterflies, in the order of their passes.
    RADICES: ClassVar[tuple[int, ...]] = (8, 4, 2, 3, 5, 7)
    #: A GPU has no other way, so it gets only lines that have those factors alone, and that fit so
    #: many bytes of shared memory. They are not empty, and a real one has an even length.
    SHARED_BYTES: ClassVar[int] = 32 << 10

    #: "fft", "ifft", "rfft" or "irfft".
    name: str
    axis: int


class Foreign(Op):
    """Outside code: `function` takes `args` as NumPy values, and returns a tuple of `types`.

    Each type is a (dtype, rank). `function` is hashed by identity.
    """

    anchor: Node
    args: Nodes
    function: Any
    types: tuple[tuple[DType, int], ...]
    native: Draw | Fourier | None = None

    @property
    def noun(self) -> str:
        return self.native.name if isinstance(self.native, Fourier) else super().noun

    def infer_type(self, state: dict[str, Any]) -> None:
        state["_outputs"] = tuple((dtype, (UNKNOWN,) * rank) for dtype, rank in self.types)


class Tagged(Op):
    """`values`, with a `tag` for `fissile.transforms` that speaks of them and of `related`.

    It exists only while a function is traced: `transforms.tags.erase` leaves the values.
    """

    anchor: Node
    values: Nodes
    related: Nodes
    tag: Any

    def infer_type(self, state: dict[str, Any]) -> None:
        state["_outputs"] = tuple([(value.dtype, value.shape) for value in self.values])


@dataclass(frozen=True)
class Program:
    """A whole traced function. Its `effects` run in order, before its results."""

    inputs: tuple[Input, ...]
    effects: Nodes
    results: Nodes
    #: The last `len(written)` results are not returned, but copied into these inputs.
    written: tuple[int, ...] = ()

    @property
    def roots(self) -> Nodes:
        return self.effects + self.results
