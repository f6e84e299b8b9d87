// The devices, their primary contexts, and the handles that the driver has given out.
#pragma once

#include "faults.h"

// One for each device: its primary context.
struct CUctx_st {
    int ordinal, capability, processors;
    size_t capacity, used = 0;
    int retained = 0;
    // The cards whose plain memory it has mapped.
    std::set<CUctx_st*> peers;
    // After a kernel's fault, every call in the context fails so.
    CUresult broken = CUDA_SUCCESS;
};

constexpr size_t CAPACITY = size_t(4) << 30;
static std::deque<CUctx_st> cards;
static thread_local std::vector<CUcontext> context_stack;

// STANDIN_CARDS lists "capability:multiprocessors". Few of those keep the grids small.
static void make_cards() {
    const char* listed = getenv("STANDIN_CARDS");
    int capability, processors, length;
    for (const char* rest = listed ? listed : "90:3 75:2";
         sscanf(rest, "%d:%d%n", &capability, &processors, &length) == 2; rest += length)
        cards.push_back({int(cards.size()), capability, processors, CAPACITY});
}

static CUcontext card(CUdevice ordinal) {
    require(size_t(ordinal) < cards.size(), "no such device", CUDA_ERROR_INVALID_DEVICE);
    return &cards[ordinal];
}

static CUcontext current() {
    CUcontext context = context_stack.empty() ? nullptr : context_stack.back();
    require(context, "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
    require(context->retained, "the context has been released", CUDA_ERROR_CONTEXT_IS_DESTROYED);
    if (context->broken) throw Fault{context->broken};
    return context;
}

// From the CUDA C++ Programming Guide's table of compute capabilities, for 7.5 and 9.0.
static int attribute(CUcontext card, CUdevice_attribute which) {
    bool turing = card->capability < 80;
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return card->capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return card->capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return card->processors;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return turing ? 1024 : 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return turing ? 16 : 32;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return (turing ? 64 : 228) << 10;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return !getenv("STANDIN_NO_POOLS");
    // A T4's and an H100's, with memory in proportion to the multiprocessors.
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return turing ? 1590000 : 1980000;
    case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO: return turing ? 32 : 2;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return turing ? 5001000 : 2619000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return card->processors * (turing ? 6 : 39);
    default: throw Fault{CUDA_ERROR_INVALID_VALUE, "the stand-in lacks this attribute"};
    }
}

// The live objects of one kind. Queued work may keep one after its handle has been destroyed.
template <class T> struct Handles {
    const char* kind;
    std::map<T*, std::shared_ptr<T>> live;

    T* make() {
        auto made = std::make_shared<T>();
        made->context = current(), counters[kind]++;
        return (live[made.get()] = made).get();
    }

    const std::shared_ptr<T>& operator[](T* handle) {
        auto found = live.find(handle);
        if (found == live.end())
            throw Fault{CUDA_ERROR_INVALID_HANDLE, std::string("not one of the live ") + kind};
        return found->second;
    }

    void destroy(T* handle) { (*this)[handle], live.erase(handle), counters[kind]--; }
};
