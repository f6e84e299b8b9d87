"""`fissile.backends.gpu.native.commands` for CUDA. The types are those of NVIDIA's `cuda.h`."""

from fissile.backends.gpu.native.commands import PENDING
from fissile.backends.gpu.native.layouts import KERNEL, QUEUE
from fissile.backends.host.routines import Variable, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I32, I64, POINTER
from fissile.schedule.gpu.target import GpuTarget

#: `CUDA_ERROR_NOT_READY` and `CU_EVENT_DISABLE_TIMING`.
_NOT_READY, _DISABLE_TIMING = 600, 2

driver = Variable(
    "native_cuda",
    Struct(
        cuCtxPushCurrent=POINTER,
        cuCtxPopCurrent=POINTER,
        cuLaunchKernel=POINTER,
        cuMemsetD8Async=POINTER,
        cuMemcpyDtoDAsync=POINTER,
        cuMemcpyDtoHAsync=POINTER,
        cuEventCreate=POINTER,
        cuEventRecord=POINTER,
        cuEventQuery=POINTER,
        cuEventDestroy=POINTER,
    ),
)


def _call(k: Builder, name: str, *operands: Operand) -> Value:
    return k.call(getattr(driver(k), name), I32, *operands).to(I64)


@routine(POINTER, returns=I64)
def device_enter(k: Builder, queue: Value) -> None:
    k.ret(_call(k, "cuCtxPushCurrent", QUEUE(queue).context))


@routine(POINTER, returns=I64)
def device_leave(k: Builder, _: Value) -> None:
    k.ret(_call(k, "cuCtxPopCurrent", k.scratch(8)))


@routine(POINTER, POINTER, I64, POINTER, returns=I64)
def device_launch(k: Builder, queue: Value, kernel: Value, blocks: Value, params: Value) -> None:
    own, places = KERNEL(kernel), k.scratch(8 * GpuTarget.parameters)
    with k.range(0, own.buffers + own.integers) as i:
        k.store(places, i, params + 8 * i)
    one, no_shared_bytes = k.const(1, I32), k.const(0, I32)
    sizes = blocks.to(I32), one, one, own.threads.to(I32), one, one, no_shared_bytes
    k.ret(_call(k, "cuLaunchKernel", own.function, *sizes, QUEUE(queue).stream, places, 0))


@routine(POINTER, I64, I64, I64, returns=I64)
def device_fill(k: Builder, queue: Value, buffer: Value, byte: Value, size: Value) -> None:
    k.ret(_call(k, "cuMemsetD8Async", buffer, byte.to(I32), size, QUEUE(queue).stream))


@routine(POINTER, I64, I64, I64, returns=I64)
def device_copy(k: Builder, queue: Value, to: Value, source: Value, size: Value) -> None:
    k.ret(_call(k, "cuMemcpyDtoDAsync", to, source, size, QUEUE(queue).stream))


@routine(POINTER, POINTER, I64, I64, returns=I64)
def device_fetch(k: Builder, queue: Value, host: Value, buffer: Value, size: Value) -> None:
    k.ret(_call(k, "cuMemcpyDtoHAsync", host, buffer, size, QUEUE(queue).stream))


@routine(POINTER, POINTER, I64, returns=I64)
def device_record(k: Builder, queue: Value, event: Value, is_timed: Value) -> None:
    with k.when(k.load(I64, event).eq(0)):
        flags = k.select(is_timed.ne(0), 0, _DISABLE_TIMING).to(I32)
        code = _call(k, "cuEventCreate", event, flags)
        with k.when(code.ne(0)):
            k.ret(code)
    k.ret(_call(k, "cuEventRecord", k.load(I64, event), QUEUE(queue).stream))


@routine(POINTER, I64, returns=I64)
def device_query(k: Builder, _: Value, event: Value) -> None:
    code = _call(k, "cuEventQuery", event)
    k.ret(k.select(code.eq(_NOT_READY), PENDING, code))


@routine(POINTER, I64, returns=I64)
def device_destroy(k: Builder, _: Value, event: Value) -> None:
    k.ret(_call(k, "cuEventDestroy", event))
