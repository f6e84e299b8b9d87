"""What the tests that `patterns` writes ask of a subject."""

from collections.abc import Mapping, Sequence
from typing import Any

from fissile.language.control.branching import both, negation, test
from fissile.language.conversion.attributes import attribute
from fissile.language.conversion.items import Items
from fissile.language.conversion.protocols import callee
from fissile.language.trace import handlers

#: A pattern of one of these classes matches its one part with the whole subject.
_WHOLE = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def is_bound(value: Any) -> bool:
    return True


def is_instance(subject: Any, cls: Any) -> Any:
    return callee(isinstance)(subject, cls)


def is_mapping(subject: Any) -> Any:
    return is_instance(subject, Mapping)


def is_sequence(subject: Any, length: int, is_open: bool) -> Any:
    def fits() -> Any:
        found = callee(len)(subject)
        return found >= length if is_open else found == length

    is_no_text = negation(test(is_instance(subject, (str, bytes, bytearray))))
    return both(is_instance(subject, Sequence), lambda: both(is_no_text, fits))


def starred(subject: Any, before: int, after: int) -> Any:
    return callee(list)(Items(callee(list)(subject))[before : -after or None])


def others(subject: Any, *keys: Any) -> dict[Any, Any]:
    return {key: value for key, value in callee(dict)(subject).items() if key not in keys}


def _name(cls: type, key: int | str) -> str | None:
    if isinstance(key, str):
        return key
    names = getattr(cls, "__match_args__", (None,) * issubclass(cls, _WHOLE))
    if key >= len(names):
        handlers.throw(TypeError(f"{cls.__name__}() accepts {len(names)} positional sub-patterns"))
    return names[key]


def has_field(subject: Any, cls: type, key: int | str) -> Any:
    name = _name(cls, key)
    return name is None or hasattr(cls, name) or callee(hasattr)(subject, name)


def field_of(subject: Any, cls: type, key: int | str) -> Any:
    return subject if (name := _name(cls, key)) is None else attribute(subject, name)
