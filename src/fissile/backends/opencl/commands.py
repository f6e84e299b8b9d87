"""`fissile.backends.gpu.native.commands` for OpenCL 1.2. The types are those of `cl.h`."""

from fissile.backends.gpu.native.commands import PENDING
from fissile.backends.gpu.native.layouts import KERNEL, QUEUE
from fissile.backends.host.routines import Variable, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I32, I64, POINTER

#: `CL_EVENT_COMMAND_EXECUTION_STATUS`. It is 0 when complete, above that before, and else an error.
_EXECUTION_STATUS = 0x11D3

driver = Variable(
    "native_opencl",
    Struct(
        clFlush=POINTER,
        clSetKernelArg=POINTER,
        clEnqueueNDRangeKernel=POINTER,
        clEnqueueFillBuffer=POINTER,
        clEnqueueCopyBuffer=POINTER,
        clEnqueueReadBuffer=POINTER,
        clEnqueueMarkerWithWaitList=POINTER,
        clGetEventInfo=POINTER,
        clReleaseEvent=POINTER,
    ),
)


def _call(k: Builder, name: str, *operands: Operand) -> Value:
    return k.call(getattr(driver(k), name), I32, *operands).to(I64)


def _enqueue(k: Builder, name: str, queue: Value, *operands: Operand, event: Operand = 0) -> Value:
    no_earlier_events = k.const(0, I32), 0
    return _call(k, f"clEnqueue{name}", QUEUE(queue).stream, *operands, *no_earlier_events, event)


def _or_return(k: Builder, code: Value) -> None:
    with k.when(code.ne(0), expected=False):
        k.ret(code)


@routine(POINTER, returns=I64)
def device_enter(k: Builder, _: Value) -> None:
    k.ret(0)


@routine(POINTER, returns=I64)
def device_leave(k: Builder, queue: Value) -> None:
    k.ret(_call(k, "clFlush", QUEUE(queue).stream))


@routine(POINTER, POINTER, I64, POINTER, returns=I64)
def device_launch(k: Builder, queue: Value, kernel: Value, blocks: Value, params: Value) -> None:
    """The GIL keeps another thread from setting the kernel's arguments meanwhile."""
    own, sizes = KERNEL(kernel), k.scratch(16)
    with k.range(0, own.buffers + own.integers) as i:
        _or_return(k, _call(k, "clSetKernelArg", own.function, i.to(I32), 8, params + 8 * i))
    k.store(sizes, 0, blocks * own.threads, own.threads)
    k.ret(_enqueue(k, "NDRangeKernel", queue, own.function, k.const(1, I32), 0, sizes, sizes + 8))


@routine(POINTER, I64, I64, I64, returns=I64)
def device_fill(k: Builder, queue: Value, buffer: Value, byte: Value, size: Value) -> None:
    pattern = k.scratch(8)
    k.store(pattern, 0, byte * 0x0101_0101_0101_0101)
    width = k.select((size & 7).eq(0), 8, 1)
    k.ret(_enqueue(k, "FillBuffer", queue, buffer, pattern, width, 0, size))


@routine(POINTER, I64, I64, I64, returns=I64)
def device_copy(k: Builder, queue: Value, to: Value, source: Value, size: Value) -> None:
    k.ret(_enqueue(k, "CopyBuffer", queue, source, to, 0, 0, size))


@routine(POINTER, POINTER, I64, I64, returns=I64)
def device_fetch(k: Builder, queue: Value, host: Value, buffer: Value, size: Value) -> None:
    blocks = k.const(0, I32)
    k.ret(_enqueue(k, "ReadBuffer", queue, buffer, blocks, 0, size, host))


@routine(POINTER, POINTER, I64, returns=I64)
def device_record(k: Builder, queue: Value, event: Value, _: Value) -> None:
    made, old = k.scratch(8), k.load(I64, event)
    _or_return(k, _enqueue(k, "MarkerWithWaitList", queue, event=made))
    k.store(event, 0, k.load(I64, made))
    with k.when(old.ne(0)):
        _call(k, "clReleaseEvent", old)
    k.ret(_call(k, "clFlush", QUEUE(queue).stream))


@routine(POINTER, I64, returns=I64)
def device_query(k: Builder, _: Value, event: Value) -> None:
    place = k.scratch(4)
    _or_return(k, _call(k, "clGetEventInfo", event, k.const(_EXECUTION_STATUS, I32), 4, place, 0))
    status = k.load(I32, place).to(I64)
    k.ret(k.select(status > 0, PENDING, status))


@routine(POINTER, I64, returns=I64)
def device_destroy(k: Builder, _: Value, event: Value) -> None:
    k.ret(_call(k, "clReleaseEvent", event))
