"""Launches of one block are held back, so that a run of them takes one launch of the merged kernel.

Whatever else a call submits, waits for or frees must `flush` them first.
"""

from fissile.backends.gpu.native import commands
from fissile.backends.gpu.native.layouts import CALL, KERNEL, MERGED_WORDS, PLAN
from fissile.backends.gpu.native.queues import keep_pace, or_fail, settings, submit
from fissile.backends.host.os import system
from fissile.backends.host.routines import routine
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I64, POINTER


def launch(k: Builder, queue: Value, kernel: Value, blocks: Operand, params: Value) -> None:
    submit(k, queue, commands.launch, kernel, blocks, params)
    launches = settings(k).launches
    k.store(launches, 0, k.load(I64, launches) + 1)


@routine(POINTER, returns=I64)
def flush(k: Builder, call: Value) -> None:
    state = CALL(call)
    count, used, words = state.listed, state.words, state["merged"]
    with k.when(count.eq(0)):
        k.ret(0)
    state.listed = state.words = 0
    or_fail(k, keep_pace(k, state.queue, state.owner))
    with k.when(count.eq(1)):
        launch(k, state.queue, state.last_listed, 1, words + 8)
    with k.otherwise():
        system.memset(k, words + 8 * used, 0, 8 * (MERGED_WORDS - used))
        merged = KERNEL(state.plan + PLAN.size, PLAN(state.plan).kernels - 1)
        launch(k, state.queue, merged.pointer, 1, words)
    k.ret(0)


@routine(POINTER, POINTER, POINTER, returns=I64)
def hold(k: Builder, call: Value, kernel: Value, params: Value) -> None:
    state, count = CALL(call), KERNEL(kernel).buffers + KERNEL(kernel).integers
    with k.when(state.words + 1 + count >= MERGED_WORDS):
        or_fail(k, flush(k, call))
    end = state["merged"] + 8 * state.words
    k.store(end, 0, KERNEL(kernel).case)
    system.memcpy(k, end + 8, params, 8 * count)
    state.listed, state.words, state.last_listed = state.listed + 1, state.words + 1 + count, kernel
    state.pending, state.fetched = state.pending + 1, 0
    k.ret(0)
