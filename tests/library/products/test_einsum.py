import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Generate
from support.agreement import sample
from support.likeness import exactly, like_numpy, refuses
from support.plans import nodes

EXTENTS = dict(zip("ijklA.", (2, 3, 4, 5, 2, 3)))
SUBSCRIPTS = """
    i i-> ij ji ij->ji ii ii->i iij->j iji->ij ij->j ijk->kj Ai iA
    i,i i,j ij,j ij,jk ij,jk->ki ij,ij ij,ij->i ij,kl->lj ii,ij ijk,jil->kl ,i , i,->
    ...i ...i->... i...->... ...ii->...i ...ij,...jk ...ij,jk->...ik i...j,j...->...i ...,...
    i,ij,j ij,jk,kl ij,jk,ki ij,ij,ij->i ik,jk,lk,k->ijl i,j,k->j ij,kl,jk,l->i
"""


def operands(subscripts, dtype=np.float64, extents=EXTENTS):
    terms = subscripts.split("->")[0].replace("...", "..").split(",")
    return tuple(sample([extents[c] for c in term], dtype, seed) for seed, term in enumerate(terms))


@pytest.mark.parametrize("subscripts", SUBSCRIPTS.split())
def test_subscripts(subscripts):
    calls = [operands(subscripts, extents=EXTENTS | {"j": j}) for j in (3, 1, 0)]
    like_numpy(lambda *xs: np.einsum(subscripts, *xs), *calls)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float16, np.complex64])
def test_types(dtype):
    def sums(a, b):
        wide = np.einsum("ij,jk", a, b, dtype=np.complex128)
        return np.einsum("ij,jk", a, b), np.einsum("ij->i", a), np.einsum("ij,", a, 2), wide

    like_numpy(sums, operands("ij,jk", dtype))


def test_halves_accumulate_in_a_wider_type():
    ones = np.ones(5000, np.float16)
    assert fs.run(fs.einsum("i,i,i", ones, ones, ones), on="reference") == 5000


def test_axes_of_extent_one_stretch():
    shapes = [((1, 2, 3), (4, 3)), ((4, 2, 1), (1, 3)), ((4, 2, 3), (4, 1))]
    calls = [(sample(a), sample(b)) for a, b in shapes]
    like_numpy(lambda a, b: np.einsum("...ij,...j->...i", a, b), *calls)


def test_sublists_paths_and_out():
    def forms(a, b, c):
        path = ["einsum_path", (0, 2), (0, 1)]
        out = np.einsum("ij->i", a) * 0
        np.einsum("ij,jk->i", a, b, out=out)
        lists = np.einsum(a, [30, 1], b, [1, 2]), np.einsum(a, [..., 1], b, [1, 2], [2, ...])
        return *lists, np.einsum("ij, jk, kl -> il", a, b, c, optimize=path), out

    like_numpy(forms, operands("ij,jk,kl"))


def test_a_diagonal_is_a_writable_view():
    def shifted(a):
        np.einsum("ii->i", a)[:] += 1
        return a

    like_numpy(shifted, (sample((3, 3)),))


def test_a_chain_starts_from_its_vector():
    made = nodes(
        Generate, lambda *xs: fs.einsum("ij,jk,kl,l", *xs, optimize=True), *operands("ij,jk,kl,l")
    )
    assert {len(op.results[0].shape) for op in made} == {1}


@pytest.mark.parametrize(
    ("subscripts", "words"),
    [
        ("ij", "1 terms for 2 operands"),
        ("i,jk", "does not fit"),
        ("i1,jk", "must be letters"),
        ("ij,jk->ii", "twice"),
        ("ij,jk->z", "in no operand"),
        ("...j,jk->k", "needs a '...'"),
        ("ii,jk", "extents 2 and 3"),
        ("ij,kj", "extents 3 and 4"),
    ],
)
def test_mistakes(subscripts, words):
    refuses(ValueError, words, lambda a, b: np.einsum(subscripts, a, b), *operands("ij,jk"))


def test_an_infinite_factor_meets_each_term_of_its_sum():
    mixed, x = np.array([[2.0, -1.0], [1.0, 1.0]]), np.array([np.inf, 1.0])
    like_numpy(lambda a, x: np.einsum("i,ij,j->i", x, a, np.ones(2)), (mixed, x), (mixed, x**0))
    like_numpy(lambda a, x: np.einsum("ij,jk,k->i", a, a, x), (mixed, x))


def test_a_result_is_a_sum_and_so_never_negative_zero():
    x = np.array([1, -0.0, -2])
    exactly(lambda x: (np.einsum("i,j->i", x, x[:0]), np.einsum("i,i->i", x, abs(x))), x)


@pytest.mark.parametrize("optimize", [False, True])
def test_narrow_integers_wrap_where_numpys_do(optimize):
    def products(b, k):
        chain = np.einsum("ij,jk,kl", k * 20, k, k / 1, optimize=optimize)
        return chain, np.einsum("ij,kk->i", b, k, optimize=optimize)

    exactly(products, sample((3, 3), bool), sample((3, 3), np.int8))


def test_a_view_keeps_its_type():
    exactly(lambda x: np.einsum("ij->ji", x, dtype=float), sample((2, 3), np.float32))
