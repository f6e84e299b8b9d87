"""Calls each of NumPy's numeric functions under `jit`, and tabulates which give NumPy's result.

python tools/numpy_functions.py            rewrites docs/numpy-functions.md
python tools/numpy_functions.py NAME ...   only says how those fare
"""

import copy
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fissile as fs

PAGE = Path(__file__).parents[1] / "docs" / "numpy-functions.md"
KERNEL, HOST, REFUSED, WRONG = "Kernels", "Host calls", "Refused", "Different"

V, W = np.array([0.5, 0.125, 0.875, 0.25]), np.array([0.25, 0.5, 1.0, 2.0])
M = np.array([[4.0, 1, 0, 2], [1, 5, 1, 0], [0, 1, 6, 1], [2, 0, 1, 7]])
K, MASK, CUBE = np.array([2, 0, 3, 1]), V > 0.3, np.arange(8.0).reshape(2, 2, 2)
#: A function gets the first of these that NumPy accepts, unless it is in `SPECIAL`.
USUAL = [(V,), (M,), (V, W), (M, M), (K,), (K, K), (4,), (V, 2), (M, 1), (V, K), (V, W, W)]
SPECIAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["arange", "bartlett", "blackman", "hamming", "hanning", "eye"], (4,)),
    **dict.fromkeys(["identity", "ones", "zeros", "tri", "diag_indices", "ndindex"], (4,)),
    **dict.fromkeys(["tril_indices", "triu_indices", "fft.fftfreq", "fft.rfftfreq"], (4,)),
    **dict.fromkeys(["linspace", "logspace", "geomspace"], (1.0, 2.0, 5)),
    **dict.fromkeys(["concatenate", "concat", "stack", "hstack", "vstack", "dstack"], ((V, W),)),
    **dict.fromkeys(["column_stack", "lexsort", "row_stack"], ((V, W),)),
    **dict.fromkeys(["moveaxis", "swapaxes"], (M, 0, 1)),
    **dict.fromkeys(["cross", "linalg.cross"], (V[:3], W[:3])),
    **dict.fromkeys(["split", "array_split", "hsplit", "vsplit"], (M, 2)),
    **dict.fromkeys(["place", "putmask"], (V, MASK, W)),
    **dict.fromkeys(["compress", "extract"], (MASK, V)),
    "apply_along_axis": (np.sum, 0, M),
    "apply_over_axes": (np.sum, M, (0,)),
    "block": ([V, W],),
    "broadcast_shapes": ((4, 1), (3,)),
    "broadcast_to": (V, (2, 4)),
    "choose": (K, M),
    "clip": (V, 0.2, 0.6),
    "dsplit": (CUBE, 2),
    "einsum": ("ij,j", M, V),
    "fromfunction": (np.add, (2, 3)),
    "fromiter": (V, float),
    "full": (4, 1.5),
    "indices": ((2, 3),),
    "insert": (V, 1, 9.0),
    "ix_": (K, K),
    "astype": (V, np.float32),
    "kaiser": (4, 2.0),
    "mask_indices": (4, np.triu),
    "packbits": (MASK,),
    "piecewise": (V, [MASK], [1.0, 2.0]),
    "polyfit": (V, W, 1),
    "put": (V, K, W),
    "put_along_axis": (V, K, W, None),
    "ravel_multi_index": ((K, K), (4, 4)),
    "reshape": (V, (2, 2)),
    "roll": (V, 1),
    "searchsorted": (W, V),
    "select": ([MASK], [V]),
    "unpackbits": (K.astype(np.uint8),),
    "unravel_index": (K, (2, 2)),
    "where": (MASK, V, W),
    "linalg.matrix_power": (M, 3),
    "linalg.multi_dot": ([M, M, V],),
    "linalg.tensorinv": (M, 1),
    "linalg.tensorsolve": (M, V),
}
#: Files, text, dates, settings, questions about types, and results that NumPy leaves open.
NOT_NUMERIC = """
    array2string array_repr array_str asmatrix base_repr binary_repr bmat busday_count busday_offset
    can_cast common_type datetime_as_string datetime_data einsum_path empty empty_like
    format_float_positional format_float_scientific from_dlpack frombuffer fromfile frompyfunc
    fromregex fromstring genfromtxt get_include get_printoptions getbufsize geterr geterrcall info
    is_busday isdtype isnat issubdtype load loadtxt min_scalar_type mintypecode nested_iters
    printoptions promote_types result_type save savetxt savez savez_compressed set_printoptions
    setbufsize seterr seterrcall show_config show_runtime test typename
"""


def functions() -> Iterator[tuple[str, Any]]:
    for prefix, module in (("", np), ("linalg.", np.linalg), ("fft.", np.fft)):
        for name in sorted(module.__all__):
            found = vars(module).get(name)
            if callable(found) and not isinstance(found, type) and name not in NOT_NUMERIC.split():
                yield prefix + name, found


def _sample(name: str, function: Any) -> tuple[Any, ...]:
    """Arguments that NumPy accepts."""
    if name in SPECIAL:
        return SPECIAL[name]
    for args in USUAL:
        if len(args) == getattr(function, "nin", len(args)):
            try:
                function(*copy.deepcopy(args))
            except Exception:
                continue
            return args
    raise LookupError(f"add arguments for {name} to SPECIAL")


def _agree(got: Any, expected: Any) -> bool:
    if isinstance(expected, tuple | list):
        return len(got) == len(expected) and all(map(_agree, got, expected))
    if expected is None or callable(expected):
        return got is expected
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if got.dtype.kind in "fc":
        return np.allclose(got, expected, rtol=1e-9, atol=1e-12, equal_nan=True)
    return np.array_equal(got, expected)


def verdict(name: str, function: Callable[..., Any]) -> tuple[str, str]:
    """The section of the table that `function` belongs in, and the error if there is one."""
    with warnings.catch_warnings(action="ignore"):
        sample = _sample(name, function)
        ours, theirs = copy.deepcopy(sample), copy.deepcopy(sample)
        expected = function(*theirs)
        compiled = fs.jit(lambda *args: function(*args), on="reference")
        try:
            got = compiled(*ours)
        except Exception as error:
            return REFUSED if isinstance(error, fs.Unsupported) else WRONG, repr(error)
        if not (_agree(got, expected) and _agree(ours, theirs)):
            return WRONG, f"{got!r} for {expected!r}"
        return HOST if compiled._strategy(ours, {})[0].effects.calls else KERNEL, ""


def page(sections: dict[str, list[str]]) -> str:
    total = sum(map(len, sections.values()))
    working = len(sections[KERNEL]) + len(sections[HOST])
    lines = [
        "# NumPy's functions under `jit`",
        "",
        f"Of the {total} numeric functions of NumPy {np.__version__}, {working} gave NumPy's "
        "result under `jit`, for one small call each.",
        "A kernel fuses and runs on any device. A host call runs NumPy's own code when the program "
        "reaches it, and cannot be made in a scalar function.",
        "An option that a kernel lacks makes that call a host call; `fs.explain` lists them.",
        "`python tools/numpy_functions.py` writes this page.",
    ]
    for title in (KERNEL, HOST, REFUSED, WRONG):
        if names := sections[title]:
            lines += ["", f"## {title}", "", f"{len(names)} functions.", ""]
            lines += ["| Namespace | Names |", "|---|---|"]
            for space in ("", "linalg", "fft"):
                own = [f"`{n}`" for s, _, n in (x.rpartition(".") for x in names) if s == space]
                lines += [f"| `{f'np.{space}'.rstrip('.')}` | {' '.join(own)} |"] * bool(own)
    return "\n".join(lines) + "\n"


def main(only: list[str]) -> None:
    sections = defaultdict(list)
    for name, function in functions():
        if name in only or not only:
            section, why = verdict(name, function)
            sections[section].append(name)
            if why or only:
                print(f"{name}: {section} {why}")
    if not only:
        PAGE.write_text(page(sections), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
