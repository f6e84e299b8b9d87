"""The share of the tests that is repeated on other back ends, or with other settings.

The seed comes from the commit, so one commit always runs the same tests, and the next runs others.
"""

import hashlib
import subprocess
from pathlib import Path


def commit():
    """The short name of the commit under test, or "0" outside a repository."""
    command = ["git", "rev-parse", "--short", "HEAD"]
    try:
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    except OSError:
        return "0"
    return done.stdout.strip() or "0"


def draw(config, sides, *case):
    """A number below `sides`, which follows from the run's seed and `case`."""
    digest = hashlib.sha256(repr((config.option.seed, *case)).encode()).digest()
    return int.from_bytes(digest[:8]) % sides
