"""Mistakes in the use of a command, which are shown without a traceback."""

from importlib.util import find_spec


class CommandError(Exception):
    """The command cannot do what was asked; the message says why."""


def require(purpose: str, extra: str, *modules: str) -> None:
    """Name the extra to install unless all of `modules` can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise CommandError(
                f"{purpose} needs the module {module}, from the extra '{extra}'. "
                f'In the fissile source folder, run: pip install ".[{extra}]"'
            )
