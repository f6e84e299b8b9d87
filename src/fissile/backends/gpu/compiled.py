"""All that loading a plan needs, and its entries in the kernel cache."""

import ast
from typing import NamedTuple

from fissile.backends import kernel_cache
from fissile.backends.counts import count
from fissile.backends.cpu import manifests
from fissile.backends.cpu.manifests import Manifest
from fissile.backends.gpu.handles import Signature
from fissile.ir.array.serialise import Serialised


class Entry(NamedTuple):
    """A kernel as the host steps launch it. The last four fields are those of a `KERNEL`."""

    signature: Signature
    #: Whether no more of its blocks run than the device holds at one time.
    is_bounded: bool = False
    mirrors: bool = False
    has_heap: bool = False
    number: int = 0
    case: int = 0


class Compiled(NamedTuple):
    #: Its `code` is the key of `binary`, if there are kernels.
    manifest: Manifest
    binary: bytes
    #: One for each launch, and then any merged kernel.
    entries: list[Entry]
    #: The object code of the host steps.
    host: bytes
    can_fail: bool
    #: Whether a call must wait for its kernels.
    waits: bool
    #: Whether a call may start again after it has called a foreign function.
    may_restart: bool


def save(key: str, compiled: Compiled, program: Serialised) -> None:
    rest = compiled.host, compiled.can_fail, compiled.waits, compiled.may_restart
    plain = [(tuple(entry.signature), *entry[1:]) for entry in compiled.entries]
    kernel_cache.save(f"{key} steps", repr((plain, *rest)).encode())
    manifests.save(key, compiled.manifest, program)


def load(key: str, program: Serialised) -> Compiled | None:
    if (manifest := manifests.load(key, program)) is None:
        return None
    binary = kernel_cache.load(manifest.code[0]) if manifest.code else b""
    if binary is None or (steps := kernel_cache.load(f"{key} steps")) is None:
        return None
    count("cache_hits")
    plain, *rest = ast.literal_eval(steps.decode())
    entries = [Entry(Signature(*signature), *others) for signature, *others in plain]
    return Compiled(manifest, binary, entries, *rest)
