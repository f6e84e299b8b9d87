"""Seeded functions that take chains of NumPy's views and copies, and assign through them."""

import random
import warnings

import numpy as np

#: Each makes an array of `{x}`. `{s}` is another shape of its size, and `{o}` an order.
_STEPS = (
    """
{x}.T; {x}[::-1]; {x}[1:]; {x}[..., ::2]; {x}[..., :2]; {x}[0, ...]; {x}[:1]; {x}[None]
{x}[..., None]; {x}.view(np.uint8); {x}[...]
{x}.ravel(); {x}.ravel({o}); {x}.flatten({o}); {x}.reshape(-1); {x}.reshape({s})
{x}.reshape({s}); {x}.reshape({s}, order={o}); {x}.reshape(len({x}), -1); {x}.squeeze()
{x}.swapaxes(0, -1); np.ascontiguousarray({x}); np.asfortranarray({x}); np.asarray({x}, order={o})
np.array({x}, order={o}, copy=None); np.array({x}); {x}.copy(); {x}.copy({o}); np.copy({x})
{x}.astype({x}.dtype, copy=False); {x}.astype({x}.dtype, order={o}, copy=False); {x}.astype(complex)
{x}.real; {x}.imag; {x}.conj(); {x}.view(); {x}.view(np.int32); {x}.view(np.int64)
({x} + 1); ({x} + {x}[0]); np.ones_like({x}, order={o}); np.full({x}.shape, 3, order='F')
np.expand_dims({x}, 1); np.atleast_2d({x}); np.flip({x}); np.moveaxis({x}, 0, -1); {x}.diagonal()
np.array_split({x}, 2)[1]; np.broadcast_to({x}, (2, *{x}.shape)); np.einsum('...i->i...', {x})
{x}.flat[1:]; np.asarray({x}.flat); np.rot90({x}); np.where({x} != 3, {x}, 1)
{x}[n % len({x}), ...]
""".replace("\n", ";")
    .strip(";")
    .split(";")
)
_WRITES = [
    "{x}[...] = {k}",
    "{x} += {k}",
    "{x}[0] = {k}",
    "{x}.flat[::2] = {k}",
    "{x}[..., -1] *= 2",
]


def layouts(shape):
    """Functions that each give equal arrays of `shape`, in a layout of its own."""
    items = np.arange(np.prod(shape, dtype=int), dtype=np.int64).reshape(shape)

    def inside(larger, key):
        view = np.zeros(larger, np.int64)[key]
        view[...] = items
        return view

    return [
        items.copy,
        lambda: items.copy("F"),
        lambda: inside((*shape[:-1], shape[-1] + 2), np.s_[..., 1:-1]),
        lambda: inside((*shape[:-1], shape[-1] * 2), np.s_[..., ::2]),
        lambda: inside(shape, np.s_[::-1]),
        lambda: np.moveaxis(np.moveaxis(items, 0, -1).copy(), -1, 0),
    ]


def _shape_of(rng, size):
    shape = []
    for _ in range(rng.randint(0, 2)):
        shape.append(rng.choice([k for k in range(1, size + 1) if size % k == 0] or [1]))
        size //= shape[-1]
    return (*shape, size)


def program(seed, has_branches=False):
    """The source of `f(a, n)`, and a function that makes `a`. NumPy runs it without an error."""
    rng = random.Random(seed)
    make = rng.choice(layouts(rng.choice([(6,), (4, 6), (3, 1), (1, 4), (2, 3, 4), (2, 1, 4)])))
    names, lines, known = ["a"], [], {"np": np, "a": make(), "n": 1}
    while len(lines) < 8:
        x, new = rng.choice([names[-1], names[-1], *names]), f"v{len(lines)}"
        fields = {"x": x, "s": _shape_of(rng, known[x].size), "o": repr(rng.choice("CFAK"))}
        sides = [rng.choice(_STEPS).strip()]
        line = f"{new} = {sides[0]}"
        if len(names) > 2 and rng.random() < 0.4:
            line, sides = rng.choice(_WRITES), []
        elif has_branches and rng.random() < 0.3:
            sides.append(rng.choice(["{x}", "{x}[::-1]", "{x} * 2"]))
            line += f" if n > {rng.randrange(2)} else {sides[1]}"
        line = line.format(k=len(lines) + 30, **fields)
        try:
            with warnings.catch_warnings(action="error"):
                values = [eval(side.format(**fields), known) for side in sides]
                kinds = {(type(value), value.ndim, value.dtype) for value in values}
                if len(kinds) > 1 or any(cls is not np.ndarray for cls, _, _ in kinds):
                    continue
                exec(line, known)
        except (ValueError, TypeError, IndexError, ZeroDivisionError, Warning):
            continue
        lines.append(line)
        names += [new] * bool(sides)
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(names)}"])
    return f"import numpy as np\n\n\ndef f(a, n):\n{body}", make
