"""What converted code asks of a compound array, before it falls back on a host call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.language.interop.proxies import Proxy


class Compound(Proxy):
    """Each method raises `Lacking`, before it has changed anything, for what it cannot compile."""

    dtype: np.dtype[Any]
    #: A traced value of its shape.
    skeleton: Any

    def item(self, key: Any) -> Any:
        raise NotImplementedError

    def assign(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def copied(self) -> "Compound":
        raise NotImplementedError

    def expression(self, recipe: Any) -> str:
        """The code that makes the real object, in a `Recipe`."""
        raise NotImplementedError

    def attribute(self, name: str) -> Any:
        if name not in ("dtype", "shape", "ndim", "size"):
            raise Lacking
        return self.dtype if name == "dtype" else getattr(self.skeleton, name)

    def store(self, name: str, value: Any) -> None:
        raise Lacking

    def call(self, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if name != "copy" or args or options:
            raise Lacking
        return self.copied()


def attempt(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, or `NotImplemented` if that must be left to the host."""
    try:
        return function(*args)
    except Lacking:
        return NotImplemented


def is_compound(dtype: np.dtype[Any]) -> bool:
    return bool(dtype.names) or (dtype.kind in "Mm" and dtype.isnative)


def require_plain(key: Any) -> None:
    for part in key if isinstance(key, tuple) else (key,):
        parts = (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)
        if any(isinstance(x, Proxy | str) for x in (part if isinstance(part, list) else parts)):
            raise Lacking
