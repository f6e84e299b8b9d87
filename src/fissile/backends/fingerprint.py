"""Names the compiler itself, so that a change to it misses the kernel cache."""

import functools
import hashlib
import os

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


@functools.cache
def source_digest(*parts: str) -> str:
    """Of these files and folders of the package, such as "ir/types.py" and "passes"."""
    digest = hashlib.sha256()
    for part in parts:
        top = os.path.join(_PACKAGE, part)
        files = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
        for path in sorted(each for each in (top, *files) if each.endswith(".py")):
            with open(path, "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.hexdigest()
