"""The steps of a loop as a CUDA graph, which one call of the driver launches.

It is built node by node. Capturing a stream would be shorter, but while that lasts, another thread
that waits for the whole card gets an error, and spoils the capture.
"""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from fissile.backends.cuda.calls import DriverError, Primary, check
from fissile.backends.cuda.modules import Parameters
from fissile.backends.gpu.queue import Copy, Fill, LaunchCommand, Recording, Step

#: In bytes. A node describes memory as rows, and cards limit their length to this.
_LONGEST_ROW = 2**31 - 1


class _Graph(Recording):
    def __init__(self, instance: Any, steps: Sequence[Step], stream: Any) -> None:
        self._instance, self._stream = instance, stream
        #: They keep their kernels loaded.
        self._steps = tuple(steps)

    def replay(self) -> None:
        check(cu.cuGraphLaunch(self._instance, self._stream))

    def close(self) -> None:
        cu.cuGraphExecDestroy(self._instance)


def record(
    steps: Sequence[Step], context: Primary, stream: Any, parameters: Parameters
) -> Recording | None:
    if any(not isinstance(step, LaunchCommand) and step.size > _LONGEST_ROW for step in steps):
        return None
    graph = check(cu.cuGraphCreate(0))
    try:
        before: list[Any] = []
        for step in steps:
            before = [check(_add((graph, before, len(before)), step, context, parameters))]
        return _Graph(check(cu.cuGraphInstantiate(graph, 0)), steps, stream)
    except DriverError:  # some drivers refuse a memset node on a pool's memory
        return None
    finally:
        cu.cuGraphDestroy(graph)


def _add(place: tuple[Any, ...], step: Step, context: Primary, parameters: Parameters) -> Any:
    match step:
        case LaunchCommand(kernel, blocks):
            node = cu.CUDA_KERNEL_NODE_PARAMS()
            node.func, node.kernelParams = kernel.function, parameters.of(step)
            node.gridDimX, node.gridDimY, node.gridDimZ = blocks, 1, 1
            node.blockDimX, node.blockDimY, node.blockDimZ = kernel.threads, 1, 1
            return cu.cuGraphAddKernelNode(*place, node)
        case Fill(buffer, byte, size):
            node = cu.CUDA_MEMSET_NODE_PARAMS()
            node.dst, node.value, node.elementSize = buffer, byte, 1
            node.width, node.height = size, 1
            return cu.cuGraphAddMemsetNode(*place, node, context.handle)
        case Copy(to, source, size):
            node = cu.CUDA_MEMCPY3D()
            node.srcMemoryType = node.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
            node.dstDevice, node.srcDevice = to, source
            node.WidthInBytes = node.srcPitch = node.dstPitch = size
            node.Height = node.srcHeight = node.dstHeight = node.Depth = 1
            return cu.cuGraphAddMemcpyNode(*place, node, context.handle)
