"""Programs as plain data."""

import pickle

import numpy as np
import pytest

import fissile as fs
from fissile.backends import reference
from fissile.ir.array.check import check
from fissile.ir.array.serialise import deserialise, serialise
from fissile.ir.errors import SiteFailed

X, AT = np.arange(6.0), np.array([4, 0, 5])


def traced(scale=2.0):
    def f(x, at):
        return fs.sum(fs.stencil(lambda p: p[-1] + p[1], x, boundary="wrap")[at]) * scale

    return fs.explain(fs.jit(f, on="reference"), X, AT)._strategy.program


def copied(program):
    data = pickle.dumps(serialise(program, by_age=True)._replace(sites=[]))
    return deserialise(pickle.loads(data))


def test_a_digest_ignores_variables_and_sites_but_not_constants():
    first, again, other = (serialise(traced(scale)).digest() for scale in (2.0, 2.0, 3.0))
    assert first == again != other


def test_a_copy_is_the_same_program():
    copy = copied(program := traced())
    check(copy, "deserialise")
    assert serialise(copy).digest() == serialise(program).digest()
    assert reference.run(copy, [X, AT]) == reference.run(program, [X, AT])


def test_a_copy_fails_with_the_number_of_the_site():
    program = traced()
    with pytest.raises(SiteFailed) as caught:
        reference.run(copied(program), [X, AT + 1])
    site = serialise(program, by_age=True).sites[caught.value.position]
    assert isinstance(site.error(caught.value.values), IndexError)


def test_a_digest_and_a_copy_keep_what_a_site_awaits():
    program = traced()
    sites = serialise(copied(program)).sites
    assert [x.awaits for x in sites] == [x.awaits for x in serialise(program).sites] != []
