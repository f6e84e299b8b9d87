"""The counts behind `fs.stats`. The CPU's native code keeps its own."""

from collections import defaultdict

#: Adding to an item runs no Python code, so threads lose no counts.
counts: defaultdict[str, int] = defaultdict(int)


def count(name: str, amount: int = 1) -> None:
    counts[name] += amount
