"""`fs.fft` against NumPy's, which dispatches to it."""

import numpy as np
import pytest

import fissile as fs
from fissile.schedule.cpu.fourier import StockhamPasses
from support.likeness import like_numpy, reals, refuses
from support.plans import schedules
from support.programs.gpu_programs import run

#: With one pass, with several, with a prime radix, and with primes that need the convolution.
LENGTHS = (1, 2, 3, 16, 30, 97, 101, 2 * 103, 17 * 19, 1024)


@pytest.mark.any_width
def test_one_program_takes_every_length(on):
    compiled = fs.jit(lambda x: np.fft.fft(x), on=on)
    for shape in ((3, 48), (3, 1), (3, 101), (1, 48), (33, 48), (31, 101)):
        x = reals(*shape, dtype=complex)
        np.testing.assert_allclose(compiled(x), np.fft.fft(x), atol=1e-12, strict=True)


def test_long_transforms_are_accurate_and_do_not_compile_again():
    compiled = fs.jit(lambda x: np.fft.fft(x), on="cpu")
    compiled(reals(3, 48, dtype=complex))
    before = fs.stats()
    for n in (1 << 16, 3**4 * 5**2 * 7**2, 65537):
        x = reals(2, n, dtype=complex)
        exact = np.fft.fft(x.astype(np.clongdouble))
        assert np.linalg.norm(compiled(x) - exact) < 1e-15 * np.linalg.norm(exact)
    assert (fs.stats().traces, fs.stats().compiles) == (before.traces, before.compiles)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_lengths_cuts_and_padding(name):
    function = getattr(np.fft, name)
    x = reals(31, 2, dtype=float if name in ("rfft", "ihfft") else complex)
    compiled = fs.jit(lambda x, n: function(x, n, 0), on="reference")
    for n in LENGTHS:
        np.testing.assert_allclose(compiled(x, n), function(x, n, 0), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype", "norm"),
    [
        ("fft", np.complex64, "ortho"),
        ("ifft", complex, None),
        ("rfft", float, "forward"),
        ("irfft", np.complex64, None),
        ("hfft", complex, "forward"),
        ("ihfft", np.float32, None),
    ],
)
def test_lines_of_any_length_along_any_axis_on_the_cpu(name, dtype, norm):
    def both(x, n):
        return getattr(np.fft, name)(x, n, 1, norm), getattr(np.fft, name)(x, n, 2, norm)

    arrays = [
        reals(*shape, dtype=dtype) for shape in [(1, 40, 1), (3, 9, 19), (2, 70, 2), (0, 4, 9)]
    ]
    arrays.append(arrays[1].T)
    lengths = (1, 2, 4, 6, 15, 16, 22, 64, 2 * 3 * 5 * 7, 256)
    like_numpy(both, *[(x, n) for x in arrays for n in lengths], on="cpu")


def test_the_cpu_calls_numpy_only_for_other_lengths_and_for_infinities(monkeypatch):
    compiled, x = fs.jit(lambda x: fs.fft.fft(x), on="cpu"), reals(9, 24, dtype=complex)
    assert StockhamPasses in map(type, schedules(lambda x: fs.fft.fft(x), x))
    compiled(x)
    calls, fft = [], np.fft.fft
    monkeypatch.setattr(np.fft, "fft", lambda *args, **out: calls.append(1) or fft(*args, **out))
    compiled(x)
    assert not calls
    np.testing.assert_array_equal(compiled(x[:, :22]), fft(x[:, :22]))
    x[7, 6] = np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compiled(x), fft(x))
    assert len(calls) == 2


def test_a_long_vector_gives_each_pass_to_all_threads():
    x = reals(1 << 16, dtype=np.complex64)
    assert StockhamPasses not in map(type, schedules(lambda x: np.fft.fft(x), x))
    like_numpy(lambda x: np.fft.fft(x), (x,), (x[1:],), on="cpu")


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("fft", np.int8, {"norm": "ortho"}),
        ("ifft", np.complex64, {"norm": "forward"}),
        ("rfft", np.float32, {"norm": "forward", "axis": 1}),
        ("irfft", np.float16, {"norm": None}),
        ("hfft", np.complex64, {"norm": "ortho"}),
        ("ihfft", bool, {}),
        ("fftn", complex, {}),
        ("ifftn", complex, {"s": (6, -1), "axes": (2, 0), "norm": "ortho"}),
        ("rfftn", float, {"s": (3, 2, 7), "axes": (1, 2, 0)}),
        ("irfftn", complex, {}),
        ("fft2", np.float32, {}),
        ("ifft2", complex, {"axes": (1, 0)}),
        ("rfft2", float, {}),
        ("irfft2", np.complex64, {"s": (2, 9)}),
    ],
)
@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_types_axes_and_scales(name, dtype, options, on):
    x = reals(3, 4, 5, dtype=dtype)
    like_numpy(lambda x: getattr(np.fft, name)(x, **options), (x,), on=on)


def test_several_axes_with_few_rows_and_with_many():
    shapes = (1, 32, 36), (3, 101, 12), (2, 5, 40), (2, 3, 4), (0, 2, 3), (40, 1, 1)
    planes = [(reals(*shape, dtype=complex),) for shape in shapes]
    like_numpy(lambda x: np.fft.fft2(x), *planes, on="cpu")


def test_a_real_round_trip_compiles():
    def smoothed(x):
        spectrum = np.fft.rfft(x) * (np.fft.rfftfreq(len(x)) < 0.2)
        return np.fft.irfft(spectrum, len(x))

    like_numpy(smoothed, *[(reals(n, dtype=np.float32),) for n in (2, 45, 360, 214)], on="cpu")


def test_inside_a_scalar_function_and_on_no_rows():
    x = reals(3, 6)
    peaks = fs.generate(3, lambda i: fs.max(abs(fs.fft.fft(fs.use(x)[i]))))
    np.testing.assert_allclose(fs.run(peaks, on="reference"), abs(np.fft.fft(x)).max(1))
    like_numpy(lambda x: np.fft.fft(x), (x[:0],))


def test_quarter_turns_are_exact():
    assert fs.run(fs.fft.fft([1, 2, 3, 4]), on="reference").tolist() == [10, -2 + 2j, -2, -2 - 2j]


def test_frequencies_and_shifts():
    def labelled(x):
        n, fft = len(x), np.fft
        return fft.fftfreq(n), fft.rfftfreq(n, 0.3), fft.fftshift(x), fft.ifftshift(x, axes=0)

    like_numpy(labelled, *[(reals(n, 3),) for n in (1, 4, 7)])
    assert fs.fft.fftfreq(4, d=2, dtype=fs.float32).dtype == np.float32


def test_mistakes():
    x = reals(2, 3)
    refuses(ValueError, "at least one point, not 0", lambda x: np.fft.fft(x), x[:, :0])
    refuses(ValueError, "at least one point, not -2", lambda x, n: np.fft.rfft(x, n), x, -2)
    refuses(ValueError, "at least one point, not 0", lambda x: np.fft.irfft(x), x[:, :1])
    refuses(ZeroDivisionError, "at least one point", lambda n: fs.fft.fftfreq(n), 0)
    refuses(TypeError, "must be an integer", lambda x: np.fft.fft(x, 2.5), x)
    refuses(TypeError, "real numbers", lambda x: np.fft.rfft(x), x + 1j)
    refuses(ValueError, "`norm`", lambda x: np.fft.fft(x, norm="unit"), x)
    refuses(ValueError, "out of bounds", lambda x: fs.fft.fft(x, axis=2), x)
    refuses(ValueError, "`s` has 1 lengths", lambda x: np.fft.fftn(x, [2], [0, 1]), x)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("fft", complex), ("ifft", np.complex64), ("rfft", np.float32), ("irfft", complex)],
)
def test_a_card_takes_short_smooth_lines_through_shared_memory(cuda, monkeypatch, name, dtype):
    monkeypatch.setenv("STANDIN_QUICK", "1")
    function = lambda x, n: getattr(np.fft, name)(x, n, 1)
    compiled, parts = fs.jit(function, on=cuda), 1 + ("rfft" in name)
    longest = parts * 32768 // np.promote_types(dtype, np.complex64).itemsize
    for shape, n in [
        ((2, longest, 1), longest),
        ((1, 700, 3), 840),
        ((3, 20, 37), 12),
        ((150, 50, 1), 50),
        ((5, 3, 2), parts),
        ((0, 8, 2), 8),
    ]:
        x = reals(*shape, dtype=dtype)
        found, methods = run(compiled, x, n)
        slack = 4 * np.finfo(dtype).eps * np.abs(x).sum(axis=1).max(initial=0)
        np.testing.assert_allclose(found, function(x, n), rtol=0, atol=slack, strict=True)
        assert ("Stockham passes in shared memory" in methods) == bool(x.size), (shape, n)


def test_a_card_takes_other_lines_pass_by_pass_when_only_it_knows_their_length(cuda, monkeypatch):
    monkeypatch.setenv("STANDIN_QUICK", "1")
    function = lambda x, sizes: np.fft.rfft(x, sizes[0])
    compiled, x = fs.jit(function, on=cuda), reals(2, 30)
    for n in (30, 22, 9, 8192):
        found, methods = run(compiled, x, np.array([n]))
        np.testing.assert_allclose(found, function(x, [n]), atol=1e-12, strict=True)
        assert ("Stockham passes in shared memory" in methods) == (n == 30)
