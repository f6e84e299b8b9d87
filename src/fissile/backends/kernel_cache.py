"""The kernel cache on disk: bytes by key, for any back end.

Entries are code that will be run, so the folder is used only if nobody else can write to it. An
entry is a checksum followed by the data, and appears by an atomic rename. Whatever goes wrong is a
miss, never an error.
"""

import hashlib
import os
import re
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fissile.diagnostics import debug

#: In bytes. Past it, the entries that were used longest ago go, until three quarters are left.
SIZE_LIMIT = 512 << 20
#: The folder is measured about once for each such part of the limit that is written.
_SWEEPS_PER_LIMIT = 256
#: A partial entry older than this, in seconds, is from a writer that was killed.
_ABANDONED = 3600
_CHECKSUM_BYTES = 32
_USUAL_FOLDERS = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}
#: Only such files are ever removed: the folder may hold others.
_OURS = re.compile(r"[0-9a-f]{64}\.(kernel|[0-9a-f]{16}\.partial)")


class Info(NamedTuple):
    folder: Path | None
    entries: int
    size: int
    limit: int


def folder() -> Path | None:
    """None if the user has no home."""
    if chosen := os.environ.get("FISSILE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = _USUAL_FOLDERS.get(sys.platform, "~/.cache")
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser(usual)):
        if os.path.isabs(base):
            return Path(base, "fissile")
    return None


def load(key: str) -> bytes | None:
    try:
        path = _path(key)
        with open(path, "rb") as file:
            _require_private(path, os.fstat(file.fileno()))
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError as error:
        debug.cache("miss: %s", error)
        return None
    if checksum != _checksum(key, data):
        debug.cache("miss: %s is damaged", path)
        return None
    debug.cache("hit: %s", path)
    with suppress(OSError):
        os.utime(path)
    return data


def save(key: str, data: bytes) -> None:
    checksum = _checksum(key, data)
    try:
        path = _path(key, create=True)
        partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(checksum + data)
            os.replace(partial, path)
            debug.cache("saved %d bytes: %s", len(data), path)
        finally:
            partial.unlink(missing_ok=True)
        # The checksum serves as a die, so that processes need share no count.
        if int.from_bytes(checksum) % SIZE_LIMIT < len(data) * _SWEEPS_PER_LIMIT:
            _evict()
    except OSError as error:
        debug.cache("not saved: %s", error)


def info() -> Info:
    sizes = [status.st_size for path, status in _files() if path.suffix == ".kernel"]
    return Info(folder(), len(sizes), sum(sizes), SIZE_LIMIT)


def obstacle() -> str | None:
    """Why new kernels are not being kept, as far as can be told without writing one."""
    place = folder()
    if place is None:
        return "there is no home folder; set FISSILE_CACHE_DIR"
    try:
        nearest = next(each for each in (place, *place.absolute().parents) if each.exists())
        if not nearest.is_dir():
            return f"{nearest} is not a folder"
        if nearest == place:
            _require_private(place, place.stat())
    except OSError as error:
        return str(error)
    return None if os.access(nearest, os.W_OK | os.X_OK) else f"{nearest} is read-only"


def clear() -> None:
    for path, _ in _files():
        _remove(path)


def _path(key: str, create: bool = False) -> Path:
    place = folder()
    if place is None:
        raise FileNotFoundError("no cache folder")
    if create:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
    _require_private(place, place.stat())
    return place / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"


def _require_private(path: Path, status: os.stat_result) -> None:
    if sys.platform == "win32":  # `stat` shows no rights, but a profile is closed to other users
        if not path.resolve().is_relative_to(Path(os.path.expanduser("~")).resolve()):
            raise PermissionError("the cache is not used, since it is outside the user's profile")
        return
    # A umask of 002 goes with a group for each user, so the user's own group may write.
    others = stat.S_IWOTH | (0 if status.st_gid == os.getegid() == os.geteuid() else stat.S_IWGRP)
    if status.st_uid != os.geteuid() or status.st_mode & others:
        raise PermissionError(
            "the cache is not used, since it is another user's or others may write to it"
        )


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + b"\0" + data).digest()


def _files() -> list[tuple[Path, os.stat_result]]:
    found, place = [], folder()
    with suppress(OSError):
        for path in place.iterdir() if place else ():
            if _OURS.fullmatch(path.name):
                with suppress(OSError):
                    found.append((path, path.stat()))
    return found


def _evict() -> None:
    entries = []
    for path, status in sorted(_files(), key=lambda file: file[1].st_mtime_ns):
        if path.suffix == ".kernel":
            entries.append((path, status.st_size))
        elif time.time() - status.st_mtime > _ABANDONED:
            _remove(path)
    total = sum(size for _, size in entries)
    if total > SIZE_LIMIT:
        for path, size in entries:
            if total <= SIZE_LIMIT * 3 // 4:
                break
            _remove(path)
            total -= size


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        debug.cache("removed: %s", path)
