// What the stand-in refuses, and the few tools that all of its parts use.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "files.h"

// As a float it is huge, and as an index far out of range.
constexpr int POISON = 0x7B;
static const size_t PAGE = sysconf(_SC_PAGESIZE);

// With a `reason` it is a misuse of the driver, which tests hear of even if the caller hides it.
struct Fault {
    CUresult code;
    std::string reason;
};

static void require(bool sound, const char* reason, CUresult code = CUDA_ERROR_INVALID_VALUE) {
    if (!sound) throw Fault{code, reason};
}

// Totals that tests can read.
static std::map<std::string, long long> counters;

// In nanoseconds.
using Instant = long long;

static Instant now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

// Addresses that fault until they are given a protection.
static char* reserve(size_t size) {
    void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(start != MAP_FAILED, "the stand-in has no addresses left", CUDA_ERROR_OUT_OF_MEMORY);
    return static_cast<char*>(start);
}

// The host thread that is running a kernel's code, and what has stopped that kernel.
static pthread_t in_kernel;
static std::string trap;

// A kernel's bad access becomes an error of the launch. Other signals go where they went before.
static void catch_traps(void (*leave_kernel)()) {
    static struct sigaction before[NSIG];
    static void (*leave)() = leave_kernel;
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    action.sa_sigaction = [](int number, siginfo_t*, void*) {
        if (in_kernel != pthread_self()) {
            sigaction(number, &before[number], nullptr);
            raise(number);
            return;
        }
        in_kernel = {};
        trap = number == SIGSEGV || number == SIGBUS ? "an illegal address"
               : number == SIGFPE ? "an integer division by zero, or one that overflows"
                                  : "a misaligned access, an index out of range or a trap";
        leave();
    };
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP})
        sigaction(number, &action, &before[number]);
}
