// CUDA C++'s built-in names, for g++. It includes nothing of the system's, to stay quick.
#include "machine.h"

static Machine* machine;
[[gnu::weak, gnu::visibility("hidden")]] extern char __start_shared[], __stop_shared[];

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void standin(Machine* given, char** start, char** end) {
    machine = given;
    asm(".pushsection shared, \"aw\"\n.popsection");
    *start = __start_shared, *end = __stop_shared;
}

// Becomes whatever type the kernel's parameter has.
struct Param {
    const char* place;
    template <class T> operator T() const {
        T value;
        __builtin_memcpy(&value, place, sizeof value);
        return value;
    }
};

#define STANDIN_ENTRY(name, ...) \
    EXPORTED void standin_##name(const char* p) { name(__VA_ARGS__); }

#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static __attribute__((section("shared")))
#define __builtin_assume(condition) ((condition) ? (void)0 : __builtin_trap())
#define __trap __builtin_trap
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)
#define warpSize 32

typedef unsigned long long Bits;
typedef decltype(sizeof 0) size_t;
#define memcpy __builtin_memcpy

#define VECTORS(name, T)                                                             \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
    struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    static inline name##2 make_##name##2(T x, T y) { return {x, y}; }                \
    static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char)
VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)

// Barriers and warps.

#define __syncthreads() ((void)machine->barrier(0, __LINE__))
#define __syncthreads_count(vote) machine->barrier((vote) != 0, __LINE__)
#define __syncthreads_or(vote) (__syncthreads_count(vote) != 0)
#define __syncthreads_and(vote) (__syncthreads_count(!(vote)) == 0)
#define __threadfence() machine->stumble()
#define __threadfence_block __threadfence
#define __threadfence_system __threadfence
#define __nanosleep(time) machine->give_way()
#define HERE int line = __builtin_LINE()

static inline void __syncwarp(unsigned mask = ~0u, HERE) { machine->meet(mask, 0, line); }

template <class T> static T from_lane(unsigned mask, T value, unsigned lane, int line) {
    Bits bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, &machine->meet(mask, bits, line)->values[lane], sizeof value);
    return value;
}

// As in CUDA, narrow integers are promoted. `own` is the lane, and `first` that of its segment.
#define SHUFFLE(name, source)                                                            \
    template <class T> static auto name(unsigned mask, T value, int k, int width = 32, HERE) { \
        int own = machine->lane, first = own & -width;                                   \
        return from_lane(mask, +value, source, line);                                    \
    }
SHUFFLE(__shfl_sync, first + (k & (width - 1)))
SHUFFLE(__shfl_up_sync, own - (k & 31) < first ? own : own - (k & 31))
SHUFFLE(__shfl_down_sync, own + (k & 31) >= first + width ? own : own + (k & 31))
SHUFFLE(__shfl_xor_sync, (own ^ (k & 31)) >= first + width ? own : own ^ (k & 31))

static inline unsigned lanes_with(const Meeting* met, Bits value) {
    unsigned found = 0;
    for (int lane = 0; lane < 32; lane++) found |= unsigned(met->values[lane] == value) << lane;
    return found & met->present;
}

static inline unsigned __ballot_sync(unsigned mask, int vote, HERE) {
    return lanes_with(machine->meet(mask, vote != 0, line), 1);
}

static inline unsigned __match_any_sync(unsigned mask, Bits value, HERE) {
    return lanes_with(machine->meet(mask, value, line), value);
}

#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) (__ballot_sync(mask, !(vote)) == 0)
// No two lanes are ever promised to be together.
#define __activemask() (1u << machine->lane)

// Atomics. Only one thread runs at a time.

template <class T> struct Same { typedef T type; };

#define ATOMIC(name, result)                                              \
    template <class T> static T name(T* place, typename Same<T>::type value) { \
        T old = *place;                                                   \
        *place = result;                                                  \
        return old;                                                       \
    }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicSub, old - value) ATOMIC(atomicExch, value)
ATOMIC(atomicAnd, old & value) ATOMIC(atomicOr, old | value) ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMin, value < old ? value : old) ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)

// On a card, this one flushes subnormal operands and results to zero.
static inline float flushed(float x) { return __builtin_fabsf(x) < __FLT_MIN__ ? x * 0 : x; }
static inline float atomicAdd(float* place, float value) {
    float old = *place;
    *place = flushed(flushed(old) + flushed(value));
    return old;
}

template <class T>
static T atomicCAS(T* place, typename Same<T>::type expected, typename Same<T>::type value) {
    machine->stumble();
    T old = *place;
    if (old == expected) *place = value;
    return old;
}

#define __ldg(place) (*(place))
#define __ldcg __ldg
#define __ldcs __ldg
#define __ldcv __ldg
#define __stcg(place, value) (*(place) = (value))
#define __stcs __stcg
#define __stwb __stcg

// Arithmetic.

#define __float_as_int(x) __builtin_bit_cast(int, float(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __int_as_float(x) __builtin_bit_cast(float, int(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
static inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(Bits x) { return x ? __builtin_clzll(x) : 64; }
static inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
static inline unsigned __umulhi(unsigned a, unsigned b) { return Bits(a) * b >> 32; }
static inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
static inline Bits __umul64hi(Bits a, Bits b) { return (unsigned __int128)a * b >> 64; }
template <class A, class B> static auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> static auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> static T abs(T x) { return x < 0 ? -x : x; }
#define llabs abs

#define UNARY(name)                                                     \
    static inline float name##f(float x) { return __builtin_##name##f(x); } \
    static inline float name(float x) { return __builtin_##name##f(x); }    \
    static inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                                \
    static inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    static inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
    static inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(nearbyint)
BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(copysign) BINARY(nextafter)
static inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
static inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
static inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
#define isnan __builtin_isnan
#define isinf(x) (__builtin_isinf(x) != 0)
#define isfinite __builtin_isfinite
#define signbit(x) (__builtin_signbit(x) != 0)
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fsqrt_rn sqrtf
#define __dsqrt_rn sqrt
#define rsqrtf(x) float(1 / sqrt(double(x)))
#define rsqrt(x) (1 / sqrt(double(x)))

// As on a card, the payload of a NaN is lost.
static inline void ptx_cvt_f32_f16(float& y, unsigned short x) {
    y = (x & 0x7FFF) > 0x7C00 ? __int_as_float(0x7FFFFFFF) : float(__builtin_bit_cast(_Float16, x));
}
static inline void ptx_cvt_rn_f16_f32(unsigned short& y, float x) {
    y = x != x ? 0x7FFF : __builtin_bit_cast(unsigned short, _Float16(x));
}
// From the PTX manual's "Matrix Fragments for mma.m16n8k8".
static inline void ptx_mma(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1,
                           unsigned b0) {
    Meeting a = *machine->meet(~0u, a0 | Bits(a1) << 32, __LINE__);
    Meeting b = *machine->meet(~0u, b0, __LINE__);
    auto item = [](const Meeting& held, int line, int step) {
        Bits bits = held.values[line % 8 * 4 + step / 2] >> 16 * (line / 8 * 2 + step % 2);
        return float(__builtin_bit_cast(_Float16, (unsigned short)bits));
    };
    float* c[] = {&c0, &c1, &c2, &c3};
    for (int i = 0; i < 4; i++) {
        int row = machine->lane / 4 + i / 2 * 8, column = machine->lane % 4 * 2 + i % 2;
        for (int step = 0; step < 8; step++) *c[i] += item(a, row, step) * item(b, column, step);
    }
}
// From its "Matrix Fragments for mma.m16n8k4".
static inline void ptx_mma(double& c0, double& c1, double& c2, double& c3, double a0, double a1,
                           double b0) {
    auto all = [](double x) { return *machine->meet(~0u, __builtin_bit_cast(Bits, x), __LINE__); };
    auto item = [](const Meeting& held, int line, int step) {
        return __builtin_bit_cast(double, held.values[line * 4 + step]);
    };
    Meeting a[] = {all(a0), all(a1)}, b = all(b0);
    double* c[] = {&c0, &c1, &c2, &c3};
    for (int i = 0; i < 4; i++) {
        int row = machine->lane / 4, column = machine->lane % 4 * 2 + i % 2;
        for (int step = 0; step < 4; step++)
            *c[i] = fma(item(a[i / 2], row, step), item(b, column, step), *c[i]);
    }
}
#define EXTREME(name, sign, zeros)                                                    \
    static inline void ptx_##name##_NaN_f32(float& y, float a, float b) {             \
        y = a != a || b != b ? __int_as_float(0x7FFFFFFF) : a sign b ? a : b sign a ? b \
            : __int_as_float(__float_as_int(a) zeros __float_as_int(b));              \
    }
EXTREME(min, <, |) EXTREME(max, >, &)

// A thread that goes round a loop may be waiting for another.
#define BURN (--machine->fuel > 0 || (machine->give_way(), true))
#define while(...) while (BURN && (__VA_ARGS__))
#define for(...) for (__VA_ARGS__) if (!BURN) {} else
