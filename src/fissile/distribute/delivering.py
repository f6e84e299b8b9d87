"""Hands over the results of a split call as a context does, and assigns to its arguments."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from fissile.distribute.arrays import Pieced
from fissile.distribute.spilling import host_array
from fissile.ir.contents import Contents
from fissile.passes.fission.host_program import HostProgram


def delivered(
    outline: HostProgram, results: Sequence[Any], args: list[Any], held: list[Any], room: float
) -> list[Any]:
    """No result shares memory with another, or with an argument. `held` is `args` as taken."""
    program, made = outline.program, []
    seen = [*held, *compress(results, outline.is_fresh)]
    for node, result, is_fresh in zip(program.results, results, outline.is_fresh):
        if not node.rank:
            made.append(node.dtype.type(result))
        elif isinstance(result, Pieced):
            made.append(Pieced(result.axis, result.parts))
        elif is_fresh:
            made.append(result if result.host is None else result.host)
        else:
            made.append(_apart(result, [each for each in seen if isinstance(each, Contents)], room))
            seen.append(result)
    returned = len(made) - len(program.written)
    for position, source in zip(program.written, list(map(np.asarray, made[returned:]))):
        args[position][...] = source
    return made[:returned]


def _apart(result: Contents, others: list[Contents], room: float) -> Any:
    data = result.host
    if data is None:
        return Pieced.joining(0, [result]) if result in others else result
    shared = any(np.may_share_memory(data, each.host) for each in others if each.host is not None)
    if shared or not (data.flags.c_contiguous and data.flags.writeable):
        data = host_array(data.shape, data.dtype, room)
        data[...] = result.host
    return data
