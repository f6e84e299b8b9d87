// Device and pinned memory. Each allocation on a device ends at a page that faults, and starts out poisoned.
#pragma once

#include "streams.h"

constexpr size_t ALIGNMENT = 256;
constexpr size_t ARENA_BYTES = size_t(1) << 40;
// Larger allocations give their pages back, and their addresses are not used again.
constexpr size_t RECYCLED_BYTES = 4 << 20;

struct CUmemPoolHandle_st {
    CUcontext context;
    // What is allocated from it, and what it keeps besides, which nothing else can have.
    size_t used = 0, kept = 0, threshold = 0;

    void trim(size_t wanted) {
        size_t released = std::min(kept, used + kept - std::min(used + kept, wanted));
        kept -= released, context->used -= released;
        counters["bytes_released"] += released;
    }
};

struct Allocation {
    // Null for pinned memory.
    CUcontext context;
    char* start;
    size_t size;
    std::shared_ptr<CUmemPoolHandle_st> pool;
    // The work that must precede any use, and the uses that must precede its end.
    Clock birth, uses;
    // For pinned memory: whether its pages are private, and how many forks came before it.
    bool is_private = false;
    long long forks = 0;

    size_t padded() const { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }
    size_t pages() const { return (padded() + PAGE - 1) / PAGE * PAGE; }
};

static Handles<CUmemPoolHandle_st> pools{"pools"};
static std::map<const char*, Allocation> allocations;
static char *arena, *unused;
static std::multimap<size_t, char*> recycled;
// How many of the next allocations on a device, and of pinned memory, are to fail.
static long long failures, pinned_failures;

// Whether a fork leaves the card with the old copy of each private page, as under WSL.
static bool moves_pages;
static long long forks;

static bool is_private(const void* address) {
    FILE* maps = fopen("/proc/self/maps", "r");
    size_t first, end, at = size_t(address);
    char modes[5] = "";
    while (fscanf(maps, "%zx-%zx %4s%*[^\n]", &first, &end, modes) == 3 && (at < first || at >= end)) {}
    return fclose(maps), modes[3] == 'p';
}

// Peer access does not extend to a pool's memory.
static bool is_mapped(const Allocation* found, CUcontext reader) {
    return found && !found->pool && reader->peers.count(found->context);
}

static Allocation& allocate(CUcontext context, size_t size) {
    Allocation made{context, nullptr, size};
    char* first;
    if (auto found = recycled.find(made.pages()); found != recycled.end()) {
        first = found->second, recycled.erase(found);
    } else {
        if (!arena) arena = unused = reserve(ARENA_BYTES);
        first = unused + PAGE, unused = first + made.pages();
        bool mapped = unused < arena + ARENA_BYTES &&
                      !mprotect(first, made.pages(), PROT_READ | PROT_WRITE);
        require(mapped, "the stand-in has no memory left", CUDA_ERROR_OUT_OF_MEMORY);
        memset(first, POISON, made.pages());
    }
    made.start = first + made.pages() - made.padded();
    counters["allocations"]++, counters["bytes"] += size;
    return allocations[made.start] = made;
}

// Takes `size` bytes of the card's.
static void claim(CUcontext context, size_t size) {
    if (size > context->capacity || context->used + size > context->capacity)
        throw Fault{CUDA_ERROR_OUT_OF_MEMORY};
    context->used += size;
}

static void fail_if_asked(long long& pending) {
    if (pending > 0 && pending--) throw Fault{CUDA_ERROR_OUT_OF_MEMORY};
}

// From now on no new work may name it.
static Allocation retire(const void* address, bool pinned) {
    auto found = allocations.find(static_cast<const char*>(address));
    require(found != allocations.end() && pinned == !found->second.context, "freed a bad pointer");
    Allocation dead = found->second;
    allocations.erase(found);
    counters[pinned ? "pinned_bytes" : "bytes"] -= dead.size;
    return dead;
}

static void bury(const Allocation& dead) {
    char *end = dead.start + dead.padded(), *first = end - dead.pages();
    auto untouched = [](const char* from, const char* to) {
        return from == to || (*from == POISON && !memcmp(from, from + 1, to - from - 1));
    };
    require(untouched(first, dead.start) && untouched(dead.start + dead.size, end),
            "something wrote outside an allocation", CUDA_ERROR_ILLEGAL_ADDRESS);
    if (dead.pages() > RECYCLED_BYTES) {
        mmap(first, dead.pages(), PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    } else {
        memset(dead.start, POISON, dead.size);
        recycled.insert({dead.pages(), first});
    }
}

static bool in_arena(const void* address) {
    return arena && address >= arena && address <= unused;
}

// Null unless all of the bytes are in one live allocation.
static Allocation* containing(const void* address, size_t size) {
    const char* start = static_cast<const char*>(address);
    auto after = allocations.upper_bound(start);
    if (after == allocations.begin()) return nullptr;
    Allocation& found = std::prev(after)->second;
    return start + size <= found.start + found.size ? &found : nullptr;
}

// For work that has just been queued on `stream`. `owner` is null where the memory must be pinned.
static void use(CUstream stream, const void* address, size_t size, CUcontext owner) {
    Allocation* found = containing(address, size);
    const char* wrong = nullptr;
    if (!found) wrong = "used memory that is not allocated";
    else if (found->context != owner) wrong = "used memory of the wrong device, or of the host";
    else if (!stream->clock.covers(found->birth)) wrong = "used memory before its allocation";
    else if (moves_pages && found->is_private && found->forks < forks)
        wrong = "used private pinned memory, which a fork may have moved";
    if (wrong) {
        stream->queue.back() = [](Instant) { return true; };
        throw Fault{CUDA_ERROR_INVALID_VALUE, wrong};
    }
    found->uses[stream] = stream->clock[stream];
}

// `to_owner` and `from_owner` are null for pinned memory.
static void copy(CUstream stream, void* to, CUcontext to_owner, const void* from,
                 CUcontext from_owner, size_t size) {
    enqueue(stream, [=](Instant) { return memmove(to, from, size), true; });
    use(stream, to, size, to_owner), use(stream, from, size, from_owner);
    counters[!from_owner ? "bytes_up" : !to_owner ? "bytes_down" : "bytes_across"] += size;
}

template <class T> void fill(CUstream stream, CUdeviceptr address, T value, size_t count) {
    require(address % sizeof(T) == 0, "a misaligned memset");
    T* start = reinterpret_cast<T*>(address);
    enqueue(stream, [=](Instant) { return std::fill_n(start, count, value), true; });
    use(stream, start, count * sizeof(T), stream->context);
}
