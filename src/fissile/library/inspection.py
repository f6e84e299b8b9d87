"""What the array API standard lets a library ask of this namespace."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from fissile.ir.types import C128, ELEMENT_TYPES, F16, F64, I64, DType
from fissile.language.notation import ANY_DEVICE
from fissile.language.trace.limits import MOST_AXES
from fissile.language.trace.scope import mistake
from fissile.library.arrays import one_of, require_no_device

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2024.12"
_VERSIONS = ("2021.12", "2022.12", "2023.12", __array_api_version__)


class __array_namespace_info__:
    """The standard's inspection API.

    There is one device, "any": an expression runs wherever `on` later sends it.
    """

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_AXES,
        }

    def default_device(self) -> str:
        return ANY_DEVICE

    def devices(self) -> list[str]:
        return [ANY_DEVICE]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        require_no_device(device)
        return {"real floating": F64, "complex floating": C128, "integral": I64, "indexing": I64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's types of the given `kind`, by name. `float16` is not one of them."""
        require_no_device(device)
        standard = [dtype for dtype in ELEMENT_TYPES if dtype != F16]
        return {dtype.name: dtype for dtype in standard if kind is None or np.isdtype(dtype, kind)}


def array_namespace(x: Any, /, *, api_version: str | None = None) -> ModuleType:
    one_of(api_version, "api_version", None, *_VERSIONS)
    return sys.modules["fissile"]


def to_device(x: Any, device: Any, /, *, stream: Any = None) -> Any:
    require_no_device(device)
    if stream is not None:
        raise mistake(ValueError, "an expression belongs to no stream: leave out `stream`")
    return x
