"""f-strings, `str`, `repr`, `format` and `%` of run-time values. The host makes the strings."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import compressed
from fissile.language.control.sequences import RUN_TIME, is_lazy
from fissile.language.conversion.fallback import is_outside, leaves
from fissile.language.conversion.generators import prelude
from fissile.language.conversion.protocols import items_of, users
from fissile.language.host import calls
from fissile.language.interop.proxies import Proxy, Text
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, ownership
from fissile.language.objects.ownership import Effects
from fissile.language.objects.unconverted import writes_when_shown
from fissile.language.pytrees import Choice
from fissile.language.trace import speculation
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Acc, Traced

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def text_of(function: Callable[..., str], *args: Any) -> Any:
    """`function(*args)`, which only makes a string."""
    found = list(leaves(args, is_deep=True))
    if not any(map(_needs_host, found)):
        with current.given(is_formatting=True):
            return function(*args)
    # `%` may fail, and a host call may change how arrays are printed.
    may_fail = function is operator.mod and bool(current.handlers)
    may_change = assumed(calls.HAS_EFFECTS) and any(
        getattr(x, "ndim", 0) for x in found if not isinstance(x, Proxy)
    )
    if all(map(_keeps, found)) and not ((may_fail or may_change) and calls.is_available()):
        return Text(function, _frozen(args))
    return calls.call(function, args, effects=Effects.OUTSIDE, gives=str)


def _needs_host(value: Any) -> bool:
    """An object of the user's is shown by code that may read what the trace has changed."""
    if isinstance(value, RUN_TIME) or is_outside(value) or compressed.shown_class(value):
        return True
    if writes_when_shown(value):
        return calls.is_available()
    if isinstance(value, np.ndarray):  # NumPy's options for printing may change
        return calls.is_available()
    is_theirs = ownership.has_plain_state(type(value)) and not isinstance(value, tuple)
    return is_theirs and not kinds.is_constant(value) and calls.is_available()


def _inherits(value: Any, base: type, name: str) -> bool:
    return ownership.member(type(value), name) is vars(base)[name]


def _keeps(value: Any) -> bool:
    """Whether `_frozen` can keep what `value` shows now."""
    if isinstance(value, Proxy):
        return value.cls is str
    if writes_when_shown(value):
        return False
    is_plain = type(value) in (tuple, list, dict) or isinstance(value, Traced | Choice)
    return is_plain or (kinds.is_constant(value) and not isinstance(value, RUN_TIME))


def _frozen(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_frozen, value))
    if type(value) is dict:
        return {key: _frozen(item) for key, item in value.items()}
    if isinstance(value, Choice) and not isinstance(value, Traced):
        absent, present, payload = value._parts()
        return Choice.make(absent, present, _frozen(payload))
    return value.copy() if isinstance(value, Acc | np.ndarray) else value


def string(value: Any = "", *encoding: Any, **options: Any) -> Any:
    """`str(value)`."""
    if encoding or options:
        return text_of(lambda x: str(x, *encoding, **options), value)
    if isinstance(value, Proxy) and value.cls is str:
        return value
    if (method := users(value, "__str__")) is not None:
        return method()
    if _inherits(value, BaseException, "__str__") and len(value.args) == 1:
        return string(value.args[0])
    return (
        representation(value)
        if _inherits(value, object, "__str__") and users(value, "__repr__")
        else text_of(str, value)
    )


def representation(value: Any) -> Any:
    method = users(value, "__repr__")
    return text_of(repr, value) if method is None else method()


def formatted(value: Any, specification: Any = "") -> Any:
    if (method := users(value, "__format__")) is not None:
        return method(specification)
    if (
        type(specification) is str
        and not specification
        and ownership.is_users_class(type(value))
        and _inherits(value, object, "__format__")
    ):
        return string(value)
    if (
        isinstance(value, Traced)
        and type(specification) is str
        and specification
        and not value.is_union
    ):
        example = np.zeros((1,) * value.ndim, value.dtype)[()]
        format(example.item() if value.weak else example, specification)  # its errors, here and now
    if isinstance(value, BaseException) and type(specification) is str and not specification:
        return string(value)
    return text_of(format, value, specification)


def field(value: Any, conversion: int, specification: Any) -> Any:
    """What stands between the braces of an f-string."""
    match _CONVERSIONS.get(conversion):
        case None:
            return formatted(value, specification)
        case convert if convert is str:
            return formatted(string(value), specification)
        case convert:
            shown = representation(value) if convert is repr else text_of(ascii, value)
            return formatted(shown, specification)


def _joined(*parts: str) -> str:
    return "".join(parts)


def text(*parts: Any) -> Any:
    return parts[0] if len(parts) == 1 else text_of(_joined, *parts)


def _format(template: str, args: tuple[Any, ...], options: dict[str, Any]) -> str:
    return template.format(*args, **options)


def template_filled(template: Any, /, *args: Any, **options: Any) -> Any:
    """`str.format`."""
    return text_of(_format, template, args, options)


def joined(separator: str, parts: Any, /) -> Any:
    """`str.join`."""
    key = "joined on the host", speculation.here()
    if is_lazy(parts) and assumed(key):
        parts = _appended(calls.call(list, (), gives=list), parts)
    elif not isinstance(parts, Proxy):
        is_retried = is_lazy(parts) and calls.may_take_over()
        try:
            parts = list(items_of(parts))
        except Unsupported:
            if is_retried:
                speculation.revise(key)
            raise
    return text_of(str.join, separator, parts)


@prelude.converted
def _appended(collected: Any, parts: Any) -> Any:
    for part in parts:
        collected.append(part)
    return collected


def shown(value: Any) -> Any:
    """`value`, or its string if the user's own code makes that."""
    return string(value) if users(value, "__str__") or users(value, "__repr__") else value


METHODS["text_of"] = text_of
