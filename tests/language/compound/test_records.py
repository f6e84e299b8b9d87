"""Structured arrays are read and written in place."""

from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs

FIELDS = [("id", "i2"), ("mass", "f8"), ("at", "f4", 2), ("kin", [("n", "u1"), ("born", "M8[s]")])]


def bodies(align=True):
    made = np.zeros(5, np.dtype(FIELDS, align=align))
    made["id"], made["mass"] = [3, 1, 4, 1, 5], [2.0, 7.0, 1.0, 8.0, 2.5]
    made["at"], made["kin"]["born"] = np.arange(10).reshape(5, 2), np.arange(5) * 60
    return made


def by_fields(a):
    a["mass"] *= 2
    a["at"][1:] += a["mass"][1:, None]
    a["kin"]["n"] = a["id"] > 2
    return a["mass"].sum(), len(a), a.shape, a.dtype.names, a[1:]["at"]


def by_records(a):
    total = 0.0
    for i in range(len(a)):
        body = a[i]
        body["mass"] += i
        a[i]["at"][0] = body["mass"]
        a[i]["kin"]["n"] += 1
        total += a["mass"][i] * body[0]
    for k, body in enumerate(a[::-2]):
        body["id"] = k
    return total, [body["mass"] for body in a][-1]


def whole_records(a):
    a[0] = a[3]
    a[1:3] = a[2:4]
    a[a["id"] > 4] = a[1]
    a[2], a[4] = a[4], a[2]  # as these are views, NumPy does not swap them
    return a[2], a[1:], a


def new_arrays(a):
    out = np.zeros(len(a), dtype=[("k", "i4"), ("x", "f8"), ("when", "M8[s]")])
    for i, body in enumerate(a):
        out[i] = (i, body["mass"] / 2, body["kin"]["born"])
    heavy, copied = a[a["mass"] > 2], a.copy()
    heavy["id"], copied[0]["id"] = 0, 9
    return out, heavy, copied, np.zeros_like(a), a[np.argsort(a["mass"], stable=True)]["id"]


@pytest.mark.parametrize("align", [True, False])
@pytest.mark.parametrize("function", [by_fields, by_records, whole_records, new_arrays])
def test_what_is_compiled(check, function, align):
    assert check(function, bodies(align), on="cpu" if align else "reference") == []


def test_on_each_device(check, on):
    def f(a):
        a["mass"] += a["id"]
        return a["mass"].max()

    check(f, bodies(), on=on)


def test_a_recarray_has_its_fields_as_attributes(check):
    def f(a):
        a.mass += 1
        a[1].id = 7
        return a.mass[0] + a[1].id, a.kin.n, a[1:], a[a.id > 3]

    assert check(f, bodies().view(np.recarray)) == []


def sorted_in_place(a):
    a["mass"] = -a["mass"]
    a.sort(order="mass")
    a["id"] += 1
    return a["id"] * 2, np.concatenate([a, a])["mass"] + 1, str(a["id"]), a[["id", "mass"]]["id"]


def a_new_array_on_the_host(a):
    out = np.zeros(3, [("k", "i4"), ("x", "f8")])
    out["x"] = a["mass"][:3]
    out.sort(order="x")
    out[0]["k"] = 5
    made = np.array([(1, 2.0)], out.dtype)
    made["x"] = a["mass"][0]
    return out, made


def a_record_that_a_loop_chooses(a):
    best = a[0]
    for body in a:
        if body["mass"] > best["mass"]:
            best = body
    best["id"] += 1
    return a["id"].sum()


@pytest.mark.parametrize(
    "function", [sorted_in_place, a_new_array_on_the_host, a_record_that_a_loop_chooses]
)
def test_the_rest_runs_on_the_host(check, function):
    assert check(function, bodies())


def test_text_stays_on_the_host_beside_numbers(check, capsys):
    def f(a):
        a["x"] += 1
        print(a)
        return a[0]["name"] == "b", a[a["x"] > 2]

    check(f, np.array([("a", 1.0), ("b", 2.0)], [("name", "U3"), ("x", "f8")]))
    lines = capsys.readouterr().out.splitlines()
    assert lines[::2] == lines[1::2]


def test_results_share_memory_as_numpys_do():
    a = bodies()
    same, field, record = fs.jit(lambda a: (a, a["mass"], a[1]))(a)
    field[0], record["id"] = -1, -2
    assert same is a
    assert (a["mass"][0], a["id"][1]) == (-1, -2)

    def with_its_field(n):
        out = np.zeros(n, a.dtype)
        return out, out["mass"]

    assert np.shares_memory(*fs.jit(with_its_field)(2))


def test_an_attribute_is_read_at_each_call():
    holder = SimpleNamespace(bodies=bodies())

    @fs.jit
    def step():
        holder.bodies["mass"] += 1

    for holder.bodies in (bodies(), bodies()[:2], bodies(align=False), np.zeros(1, FIELDS[1:2])):
        expected = holder.bodies["mass"] + 2
        step(), step()
        np.testing.assert_array_equal(holder.bodies["mass"], expected)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: a["weight"], ValueError),
        (lambda a: a[9]["id"], IndexError),
        (lambda a: a[0, 1]["at"], IndexError),
        (lambda a: a + 1, TypeError),
    ],
)
def test_mistakes(function, error):
    with pytest.raises(error):
        function(bodies())
    with pytest.raises(error) as caught:
        fs.jit(function, on="reference")(bodies())
    assert not isinstance(caught.value, fs.Unsupported)


def test_fields_are_told_apart_without_python(monkeypatch):
    @fs.jit(on="cpu")
    def shift(x, y):
        x += y

    a, words = bodies(), np.zeros(9)
    shift(a["mass"], a["mass"].copy())
    for start in (4, 12):
        with pytest.raises(fs.Unsupported, match="overlaps"):
            shift(np.ndarray(4, np.float64, words, start, (16,)), words[:8:2])
    words[:] = range(9)
    shift(np.ndarray(4, np.float64, words.data, 16, (16,)), words[:8:2])
    assert words[::2].tolist() == [0, 2, 6, 10, 14]
    step = fs.jit(lambda a: shift(a["mass"], a["id"]), on="cpu")
    step(a), shift(words[:8:2], words[7::-2])
    monkeypatch.delattr("fissile.api.arguments.Parameters.bind")
    step(a), shift(words[:8:2], words[7::-2])
    np.testing.assert_array_equal(a["mass"], 2 * bodies()["mass"] + 2 * a["id"])
