"""Sets up PoCL, which runs OpenCL on the CPU, for thousands of small kernels that run once."""

import os

#: PoCL spends most of a small build on reading the 20,000 declarations of Clang's `opencl-c.h`.
#: These stand in for it. Oclgrind's tests build with a whole header.
DECLARATIONS = """\
#define ANY __attribute__((overloadable))
#define PURE __attribute__((overloadable, const))
size_t PURE get_local_id(uint), PURE get_group_id(uint), PURE get_num_groups(uint);
void __attribute__((overloadable, convergent)) barrier(cl_mem_fence_flags);
uint PURE clz(uint), PURE popcount(uint);
ulong PURE clz(ulong);
float ANY vload_half(size_t, const half*);
void ANY vstore_half_rte(float, size_t, half*);
#define REAL(T) T PURE sqrt(T), PURE rsqrt(T), PURE fabs(T), PURE floor(T), PURE ceil(T), \\
    PURE trunc(T), PURE rint(T), PURE copysign(T, T), PURE fma(T, T, T);
REAL(float) REAL(double)
#define IN(S, T, f) T ANY f##_add(volatile S T*, T), ANY f##_and(volatile S T*, T), \\
    ANY f##_or(volatile S T*, T), ANY f##_xor(volatile S T*, T), ANY f##_min(volatile S T*, T), \\
    ANY f##_max(volatile S T*, T), ANY f##_xchg(volatile S T*, T), \\
    ANY f##_cmpxchg(volatile S T*, T, T);
#define ATOMIC(T, f) IN(__global, T, f) IN(__local, T, f)
ATOMIC(int, atomic) ATOMIC(uint, atomic) ATOMIC(long, atom) ATOMIC(ulong, atom)
"""


def configure(cache):
    """Before PoCL is loaded. It offers "opencl:0" and "opencl:1", alike on every machine."""
    os.environ["POCL_CACHE_DIR"] = os.path.join(cache, "pocl")
    os.environ["POCL_DEVICES"] = "pthread pthread"
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "2"
    os.environ["POCL_SIGFPE_HANDLER"] = "0"  # it would hide a division by zero


def hurry(monkeypatch):
    """Builds kernels unoptimised and with a short header, in a fifth of the time."""
    from fissile.backends.opencl.driver import OpenClDriver

    build = OpenClDriver.build

    def quickly(driver, code, options=()):
        if not driver.is_pocl:
            return build(driver, code, options)
        return build(driver, DECLARATIONS + code, ["-D_OPENCL_H_", "-cl-opt-disable"])

    monkeypatch.setattr(OpenClDriver, "build", quickly)
    monkeypatch.setenv("POCL_WORK_GROUP_METHOD", "loops")
