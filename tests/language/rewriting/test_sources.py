import linecache
import runpy
import subprocess
import sys
import traceback

import pytest

import fissile as fs
from fissile.language.rewriting import sources
from support.traced import call, traced

SOURCE = "def f(n):\n    return 1 if n > 0 else 2\n"


def test_lambdas_on_one_line_are_told_apart():
    pair = (lambda n: 1 if n else 2), (lambda n: (lambda m: 5 if m else 6)(n) if n else 4)
    assert [call(f, n) for f in pair for n in (1, 0)] == [1, 2, 5, 4]


def test_unreadable_source_names_the_way_round():
    namespace = {}
    exec(SOURCE + "def g(n):\n    return n + 1\n", namespace)
    assert call(namespace["g"], 1) == 2
    with pytest.raises(TypeError, match=r"source.*fs.cond.*fs.while_loop"):
        traced(namespace["f"], 1)


@pytest.mark.parametrize("edit", [("else 2", "else 3"), ("n > 0", "n < 0"), ("def", "\ndef")])
def test_source_that_was_edited_after_loading_is_not_used(tmp_path, edit):
    script = tmp_path / "script.py"
    script.write_text(SOURCE)
    f = runpy.run_path(str(script))["f"]
    script.write_text(SOURCE.replace(*edit))
    with pytest.raises(TypeError, match=r"fs.cond.*fs.while_loop"):
        traced(f, 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a * 2", "a * 3"),
        ("a - b", "b - a"),
        ("a * 1", "a * 1.0"),
        ("a * 0.0", "a * -0.0"),
        ("(a, None)", "(None, a)"),
        ("a if a else b", "b if a else a"),
        ("a and b or a", "a or b and a"),
        ("[a + k for k in (1, 2)]", "[a + k for k in (2, 1)]"),
        ("(lambda: a, lambda: b)", "(lambda: b, lambda: a)"),
    ],
)
def test_no_edit_passes_for_the_loaded_code(tmp_path, old, new):
    script = tmp_path / "script.py"
    script.write_text(f"def f(a, b):\n    return {old}\n")
    f = runpy.run_path(str(script))["f"]
    assert sources.find(f.__code__, {}) is not None
    script.write_text(f"def f(a, b):\n    return {new}\n")
    linecache.clearcache()
    assert sources.find(f.__code__, {}) is None


def test_an_assert_that_pytest_has_rewritten_is_compared_too(monkeypatch):
    def f(n):
        assert n > 123

    assert sources.find(f.__code__, globals()) is not None
    edited = [line.replace("123", "124") for line in linecache.getlines(__file__)]
    monkeypatch.setattr(linecache, "getlines", lambda *_: edited)
    assert sources.find(f.__code__, globals()) is None


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_annotations_are_not_evaluated(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "def f(n: OnlyForTypeCheckers) -> Missing.Type[0]:\n    return 1 if n > 0 else 2\n"
    )
    assert fs.jit(runpy.run_path(str(script))["f"], on="reference")(n=1) == 1


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_a_generic_function_is_converted(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("def f[T](n: T) -> T:\n    return len(T.__name__) if n > 0 else 2\n")
    f = runpy.run_path(str(script))["f"]
    assert [call(f, n) for n in (1, 0)] == [1, 2]


def test_a_traceback_shows_the_users_lines():
    def inner(n):
        return fs.local(n)

    def outer(n):
        for _ in range(n):
            if n > 1:
                inner(n)

    with pytest.raises(TypeError) as caught:
        traced(outer, 1)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == __file__][1:]
    assert [(frame.name, frame.line) for frame in frames] == [
        ("outer", "for _ in range(n):"),
        ("outer", "if n > 1:"),
        ("outer", "inner(n)"),
        ("inner", "return fs.local(n)"),
    ]


CELLS = [
    "import numpy as np, fissile as fs",
    "def clipped(a):\n    return a if a < 2 else 2",
    "%config Completer.greedy = False\n"
    "@fs.jit(on='reference')\n"
    "def total(x):\n"
    "    s = 0\n"
    "    for a in x:\n"
    "        assert a >= 0\n"
    "        s += clipped(a) if np.abs(a) else 0\n"
    "    return s\n"
    "print(total(np.arange(4)))",
    "def clipped(a):\n    return a if a < 1 else 1",
    "print(fs.run(fs.map(lambda a: clipped(a) if a else 7, np.arange(3)), on='reference'))",
]


def test_ipython_cells(tmp_path):
    """A notebook's kernel runs its cells through the same shell."""
    pytest.importorskip("IPython")
    program = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r})\n"
        f"for cell in {CELLS!r}:\n"
        "    shell.run_cell(cell, store_history=True).raise_error()\n"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["5", "[7 1 1]"], done.stderr
