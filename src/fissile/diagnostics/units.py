"""Quantities for people to read."""


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def exact_size(count: int) -> str:
    return f"{count} bytes" if count < 1000 else f"{size(count)} ({count} bytes)"


def several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _scaled(number: float, units: tuple[str, ...]) -> str:
    """Three figures. Each unit is a thousand of the one before."""
    step = 0
    while number >= 999.5 and step < len(units) - 1:
        number, step = number / 1000, step + 1
    decimals = 0 if not step or number >= 99.95 else 1 if number >= 9.995 else 2
    return f"{number:.{decimals}f} {units[step]}"
