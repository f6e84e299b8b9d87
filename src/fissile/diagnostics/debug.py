"""FISSILE_DEBUG: each topic writes to the logger `fissile.<topic>`.

    debug.cache("evicted %d entries", count)        # does nothing unless the topic is on
    if debug.ir:                                    # where the arguments are costly to make
        debug.ir("optimised:\\n%s", show(program))

`logging` is imported only if some topic is on. Whatever is put on the `timeline` is logged under
`exec` as well.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger

_TOPICS: dict[str, Topic] = {}


class Topic:
    """True if it is on. Call it with a message and arguments, as for `logging`."""

    def __init__(self, name: str) -> None:
        self.logger: Logger | None = None
        _TOPICS[name] = self

    def __bool__(self) -> bool:
        return self.logger is not None

    def __call__(self, message: str, *args: object) -> None:
        if self.logger is not None:
            self.logger.debug(message, *args, stacklevel=2)


#: Each program as it was traced, and after the passes.
ir = Topic("ir")
#: Generated code.
code = Topic("code")
#: Each trace, compile, call, kernel and copy.
exec = Topic("exec")
#: The kernel cache.
cache = Topic("cache")
#: What is allocated, uploaded and evicted.
memory = Topic("memory")
#: How work is dealt out to threads and devices.
sched = Topic("sched")


def _chosen(setting: str) -> set[str]:
    names = set(setting.lower().replace(",", " ").split())
    if unknown := sorted(names - {*_TOPICS, "all"}):
        raise ValueError(
            f"unknown topic {unknown[0]!r} in FISSILE_DEBUG; "
            f"give any of {','.join(_TOPICS)} with commas between them, or all"
        )
    return set(_TOPICS) if "all" in names else names


def _turn_on(names: set[str]) -> None:
    import logging

    own = logging.getLogger("fissile")
    console = logging.StreamHandler()
    console.setFormatter(logging.Formatter("%(name)s: %(message)s"))

    def is_unheard(record: logging.LogRecord) -> bool:
        """Asked for each record, since programs set up their logging after their imports."""
        elsewhere = logging.getLogger(record.name).handlers + logging.getLogger().handlers
        return not elsewhere and own.handlers == [console]

    console.addFilter(is_unheard)
    own.addHandler(console)
    for name in names:
        _TOPICS[name].logger = logger = own.getChild(name)
        logger.setLevel(logging.DEBUG)


def checking() -> bool:
    """Whether to check the IR after every step, as the tests do."""
    return os.environ.get("FISSILE_CHECK") == "1"


#: Whether the CPU keeps every array between pages that cannot be touched. Fixed for the process.
GUARDED = os.environ.get("FISSILE_GUARD") == "1"

if _names := _chosen(os.environ.get("FISSILE_DEBUG", "")):
    _turn_on(_names)
