"""CUDA C++ and OpenCL C: all that differs between them, and the few functions that kernels call."""

from typing import NamedTuple

from fissile.lower.status import SITE, VALUES

#: In place of a site: the heap is full, and the value is the size that was asked for.
HEAP_FULL = -1


class Dialect(NamedTuple):
    prelude: str
    #: Before a kernel's name. It takes the size of a block.
    head: str
    #: The qualifier of a pointer to each kind of memory.
    spaces: dict[str, str]
    #: Declarations of arrays take their type, name and length.
    shared: str
    table: str
    block: str
    thread: str
    grid: str
    barrier: str
    #: Takes the flags, and returns from all threads of the block or from none.
    stop_together: str
    #: Ends a kernel that has barriers.
    end_together: str
    #: After a 64-bit literal, and after the name of a `float` function.
    long: str
    single: str
    #: By the kernel IR's name: the function on 32 bits, and on 64.
    atomics: dict[str, tuple[str, str]]
    #: By size: stores a vector in global memory, where `*place = vector` would be split up.
    whole_stores: dict[int, str]
    #: Whether a volatile access is atomic, and seen by all blocks.
    coherent: bool
    #: Whether kernels also write their slots, and the site of a failure, to the status's mirror.
    mirrors: bool


_TYPES = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef {long} i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned {long} u64; typedef u16 f16; typedef float f32;
"""

CUDA = Dialect(
    prelude=_TYPES.format(long="long long")
    + """\
typedef double f64;
#define GLOBAL
#define FUNCTION static __device__ __forceinline__
#define ALIGNED(n) __align__(n)
#define f32_of(x) __uint_as_float(x)
#define f64_of(x) __longlong_as_double((i64)(x))
#define f32_bits(x) __float_as_uint(x)
#define f64_bits(x) ((u64)__double_as_longlong(x))
#define zeros32(x) __clz((i32)(x))
#define zeros64(x) __clzll((i64)(x))
#define ones32(x) __popc(x)
#define claim(p, x) (atomicCAS((i32*)(p), 0, x) == 0)
#define advance(p, x) atomicAdd((u64*)(p), x)
""",
    head='extern "C" __global__ void __launch_bounds__({})',
    spaces={"global": "", "shared": "", "private": ""},
    shared="__shared__ ALIGNED(16) {} {}[{}];",
    table="static __device__ const {} {}[{}]",
    block="blockIdx.x",
    thread="threadIdx.x",
    grid="gridDim.x",
    barrier="__syncthreads();",
    stop_together="if (__syncthreads_or(({}) != 0)) return;",
    end_together="",
    long="LL",
    single="f",
    atomics={
        op: (f"atomic{name}",) * 2
        for op, name in {
            **{op: op.title() for op in ("add", "and", "or", "xor", "min", "max")},
            "xchg": "Exch",
            "cas": "CAS",
        }.items()
    },
    whole_stores={
        size: f"__stwb(({kind}*){{}}, *({kind}*)&{{}});"
        for size, kind in {2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}.items()
    },
    coherent=True,
    mirrors=True,
)

OPENCL = Dialect(
    prelude="""\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif
"""
    + _TYPES.format(long="long")
    + """\
#define GLOBAL __global
#define FUNCTION static inline
#define ALIGNED(n) __attribute__((aligned(n)))
#define f32_of(x) as_float((u32)(x))
#define f64_of(x) as_double((u64)(x))
#define f32_bits(x) as_uint(x)
#define f64_bits(x) as_ulong(x)
#define zeros32(x) clz((u32)(x))
#define zeros64(x) clz((u64)(x))
#define ones32(x) popcount(x)
#define claim(p, x) (atomic_cmpxchg((volatile GLOBAL i32*)(p), 0, x) == 0)
#define advance(p, x) atom_add((volatile GLOBAL u64*)(p), x)
""",
    head="__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void",
    spaces={"global": "GLOBAL ", "shared": "__local ", "private": ""},
    shared="__local {} {}[{}] ALIGNED(16);",
    table="__constant {} {}[{}]",
    block="get_group_id(0)",
    thread="get_local_id(0)",
    grid="get_num_groups(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    stop_together="""\
__local i32 stopped;
    if (get_local_id(0) == 0) stopped = ({}) != 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (stopped) return;""",
    # Without it, PoCL takes a branch between the last barrier and the end to be uniform.
    end_together="barrier(CLK_LOCAL_MEM_FENCE);",
    long="L",
    single="",
    atomics={
        op: (f"atomic_{name}", f"atom_{name}")
        for op, name in {
            **{op: op for op in ("add", "and", "or", "xor", "min", "max", "xchg")},
            "cas": "cmpxchg",
        }.items()
    },
    whole_stores={},
    coherent=False,
    mirrors=False,
)

DIALECTS = {"cuda": CUDA, "opencl": OPENCL}

#: By back end: conversions between `float32` and the bits of a `float16`.
HALVES = {
    "cuda": """\
FUNCTION f32 widened(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
FUNCTION f16 narrowed(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
""",
    "opencl": """\
FUNCTION f32 widened(f16 x) { return vload_half(0, (const half*)&x); }
FUNCTION f16 narrowed(f32 x) { f16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
""",
}

#: From compute capability 8.0, each is one instruction. Of two zeros, the negative is the less.
EXTREMES = "".join(
    f"FUNCTION f32 quick_{name}(f32 x, f32 z) {{ f32 y; "
    f'asm("{name[:3]}.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(x), "f"(z)); return y; }}\n'
    for name in ("minimum", "maximum")
)

#: From compute capability 7.5.
HALF_TILES = """\
FUNCTION void multiply_tiles(f32& c0, f32& c1, f32& c2, f32& c3, u32 a0, u32 a1, u32 b0) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(b0));
}
"""

#: From compute capability 8.0. From 9.0, only the taller instruction has the full speed.
DOUBLE_TILES = """\
FUNCTION void multiply_tiles(f64& c0, f64& c1, f64& c2, f64& c3, f64 a0, f64 a1, f64 b0) {
#if __CUDA_ARCH__ / 100 == 8
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c0), "+d"(c1) : "d"(a0), "d"(b0));
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c2), "+d"(c3) : "d"(a1), "d"(b0));
#else
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(c0), "+d"(c1), "+d"(c2), "+d"(c3) : "d"(a0), "d"(a1), "d"(b0));
#endif
}
"""

#: Arrays that threads make. The heap starts with the count of its bytes that are taken. A thread
#: keeps the chunks that it takes in a list, and uses them again.
HEAP = f"""\
typedef struct {{ GLOBAL char* base; u64 size, first; }} Heap;
typedef struct {{ u64 next, size, users, padding; }} Chunk;
FUNCTION GLOBAL Chunk* chunk_of(Heap* heap, GLOBAL char* data) {{
    return (u64)data - (u64)heap->base < heap->size ? (GLOBAL Chunk*)data - 1 : 0;
}}
FUNCTION GLOBAL char* fs_allocate(Heap* heap, GLOBAL char* status, i64 wanted) {{
    u64 at = heap->first, size = 32;
    while (size < (u64)wanted && size < (u64)1 << 62) size *= 2;
    while (at) {{
        GLOBAL Chunk* chunk = (GLOBAL Chunk*)(heap->base + at);
        if (!chunk->users && chunk->size == size) break;
        at = chunk->next;
    }}
    if (!at) {{
        at = size < heap->size ? 32 + advance(heap->base, 32 + size) : heap->size;
        if (at + 32 + size >= heap->size) {{
            if (claim(status + {SITE}, {HEAP_FULL})) *(GLOBAL i64*)(status + {VALUES}) = wanted;
            return 0;
        }}
        ((GLOBAL Chunk*)(heap->base + at))->next = heap->first;
        ((GLOBAL Chunk*)(heap->base + at))->size = size;
        heap->first = at;
    }}
    ((GLOBAL Chunk*)(heap->base + at))->users = 1;
    return heap->base + at + 32;
}}
FUNCTION i64 count_users(Heap* heap, GLOBAL char* data, i64 change) {{
    GLOBAL Chunk* chunk = chunk_of(heap, data);
    return chunk ? chunk->users += change : 0;
}}
"""
