// The stand-in's entry points. NVIDIA's own cuda.h declares them, so their types are the real ones.
#include "modules.h"

static bool started, forked, linked = true;
static std::string misuses;

template <class F> static CUresult guarded(const char* name, F body) {
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    std::lock_guard hold(driver_lock);
    try {
        require(started, "cuInit has not been called", CUDA_ERROR_NOT_INITIALIZED);
        counters[name]++;
        body();
        return CUDA_SUCCESS;
    } catch (const Fault& fault) {
        if (!fault.reason.empty()) misuses += name + (": " + fault.reason) + "\n";
        return fault.code;
    }
}

static std::map<std::string, void*> exported;

// `name` is expanded, to the version that cuda.h chooses, everywhere but in `#name`.
#define ENTRY(name, params, ...)                                                \
    CUresult name params { return guarded(#name, [&] { __VA_ARGS__; }); }       \
    static void* listed_##name = exported[#name] = reinterpret_cast<void*>(     \
        static_cast<CUresult(*) params>(name));

static char* bytes(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

// Devices and contexts.

CUresult cuInit(unsigned) {
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    std::lock_guard hold(driver_lock);
    if (!std::exchange(started, true)) {
        make_cards(), start_machine();
        for (CUctx_st& each : cards) make_stream(&each, true);
        pthread_atfork(nullptr, [] { forks++; }, [] { forked = true; });
    }
    return cards.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
    *version = getenv("STANDIN_VERSION") ? atoi(getenv("STANDIN_VERSION")) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** found, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
    exported["cuInit"] = reinterpret_cast<void*>(cuInit);
    exported["cuDriverGetVersion"] = reinterpret_cast<void*>(cuDriverGetVersion);
    exported["cuGetProcAddress"] = reinterpret_cast<void*>(cuGetProcAddress);
    *found = exported[name];
    if (status) *status = *found ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGetCount, (int* count), *count = cards.size())
ENTRY(cuDeviceGet, (CUdevice* device, int ordinal), *device = card(ordinal)->ordinal)
ENTRY(cuDeviceGetName, (char* name, int size, CUdevice device),
    snprintf(name, size, "Stand-in sm_%d", card(device)->capability))
ENTRY(cuDeviceTotalMem, (size_t* size, CUdevice device), *size = card(device)->capacity)
ENTRY(cuDeviceGetAttribute, (int* value, CUdevice_attribute which, CUdevice device),
    *value = attribute(card(device), which))
ENTRY(cuDevicePrimaryCtxRetain, (CUcontext* context, CUdevice device),
    (*context = card(device))->retained++)
ENTRY(cuCtxPushCurrent, (CUcontext context), context_stack.push_back(context))
ENTRY(cuCtxPopCurrent, (CUcontext* context),
    require(!context_stack.empty(), "no context to pop", CUDA_ERROR_INVALID_CONTEXT);
    *context = context_stack.back(), context_stack.pop_back())
ENTRY(cuCtxGetCurrent, (CUcontext* context),
    *context = context_stack.empty() ? nullptr : context_stack.back())
ENTRY(cuDeviceCanAccessPeer, (int* can, CUdevice device, CUdevice peer),
    *can = linked && card(device) != card(peer))
ENTRY(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags),
    require(linked && !flags && peer != current(), "no link", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    if (!current()->peers.insert(peer).second) throw Fault{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED})
ENTRY(cuCtxSynchronize, (), wait_for_all(current()))
ENTRY(cuCtxGetStreamPriorityRange, (int* least, int* greatest), current(), *least = 0, *greatest = -5)

// Streams and events.

ENTRY(cuStreamCreateWithPriority, (CUstream* stream, unsigned flags, int),
    *stream = make_stream(current(), !(flags & CU_STREAM_NON_BLOCKING)), counters["streams"]++)
ENTRY(cuStreamDestroy, (CUstream stream),
    find_stream(stream)->destroyed = true, counters["streams"]--;
    stream->retired = host_clock[stream] >= stream->clock[stream])

static void trim_pools() {
    for (auto& [handle, pool] : pools.live) pool->trim(pool->threshold);
}

ENTRY(cuStreamSynchronize, (CUstream handle),
    CUstream stream = find_stream(handle);
    wait_for(stream, stream->clock), trim_pools())
ENTRY(cuStreamQuery, (CUstream handle),
    CUstream stream = find_stream(handle);
    if (!reach(stream, stream->clock)) throw Fault{CUDA_ERROR_NOT_READY};
    trim_pools())
ENTRY(cuEventCreate, (CUevent* event, unsigned flags),
    (*event = events.make())->timed = !(flags & CU_EVENT_DISABLE_TIMING))
ENTRY(cuEventDestroy, (CUevent event), events.destroy(event))
ENTRY(cuEventRecord, (CUevent event, CUstream handle),
    CUstream stream = find_stream(handle);
    require(events[event]->context == stream->context, "another context's event",
            CUDA_ERROR_INVALID_HANDLE);
    auto time = std::make_shared<Instant>();
    enqueue(stream, [=](Instant) { return *time = now(), true; });
    event->stream = stream, event->clock = stream->clock, event->time = time)
ENTRY(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned),
    if (events[event]->stream) follow(find_stream(stream), event->stream, event->clock))
ENTRY(cuEventQuery, (CUevent event),
    if (events[event]->stream && !reach(event->stream, event->clock))
        throw Fault{CUDA_ERROR_NOT_READY})
ENTRY(cuEventElapsedTime, (float* milliseconds, CUevent start, CUevent end),
    for (CUevent event : {start, end}) {
        require(events[event]->timed && event->time, "not timed", CUDA_ERROR_INVALID_HANDLE);
        require(*event->time, "the event has not happened", CUDA_ERROR_NOT_READY);
    }
    *milliseconds = (*end->time - *start->time) / 1e6)

// Memory.

ENTRY(cuMemAlloc, (CUdeviceptr* address, size_t size),
    require(size, "allocated nothing"), fail_if_asked(failures), claim(current(), size);
    *address = CUdeviceptr(allocate(current(), size).start))
ENTRY(cuMemFree, (CUdeviceptr address),
    wait_for_all(current());
    Allocation dead = retire(bytes(address), false);
    require(!dead.pool, "the stand-in frees a pool's memory only on a stream");
    dead.context->used -= dead.size, bury(dead))
ENTRY(cuMemHostRegister, (void* address, size_t size, unsigned flags),
    current(), fail_if_asked(pinned_failures);
    require(flags & CU_MEMHOSTREGISTER_PORTABLE, "pinned for one card only");
    require(flags & CU_MEMHOSTREGISTER_DEVICEMAP, "the stand-in maps all pinned memory");
    require(!containing(address, 1), "pinned twice", CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    char* start = static_cast<char*>(address);
    Allocation& made = allocations[start] = {nullptr, start, size};
    made.is_private = moves_pages && is_private(start), made.forks = forks;
    counters["pinned_bytes"] += size)
ENTRY(cuMemHostGetDevicePointer, (CUdeviceptr* mapped, void* address, unsigned flags),
    Allocation* found = containing(address, 1);
    current(), require(found && !found->context && !flags, "not pinned");
    *mapped = CUdeviceptr(address))
ENTRY(cuMemHostUnregister, (void* address),
    current(), require(host_clock.covers(retire(address, true).uses), "unpinned during a copy"))
ENTRY(cuMemPoolCreate, (CUmemoryPool* pool, const CUmemPoolProps* props),
    require(props->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
            props->location.type == CU_MEM_LOCATION_TYPE_DEVICE, "bad properties");
    CUcontext context = card(props->location.id);
    require(attribute(context, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED), "no pools",
            CUDA_ERROR_NOT_SUPPORTED);
    (*pool = pools.make())->context = context)
ENTRY(cuMemPoolTrimTo, (CUmemoryPool pool, size_t wanted), pools[pool]->trim(wanted))
ENTRY(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute which, void* value),
    require(which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "the stand-in lacks this attribute");
    pools[pool]->threshold = *static_cast<cuuint64_t*>(value))
ENTRY(cuMemAllocFromPoolAsync, (CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream handle),
    CUstream stream = find_stream(handle);
    require(size, "allocated nothing"), fail_if_asked(failures);
    size_t reused = std::min(size, pools[pool]->kept);
    claim(pool->context, size - reused);
    enqueue(stream, [](Instant) { return true; });
    pool->kept -= reused, pool->used += size;
    Allocation& made = allocate(pool->context, size);
    made.pool = pools[pool], made.birth[stream] = stream->clock[stream];
    *address = CUdeviceptr(made.start))
ENTRY(cuMemFreeAsync, (CUdeviceptr address, CUstream handle),
    CUstream stream = find_stream(handle);
    Allocation dead = retire(bytes(address), false);
    require(dead.pool != nullptr, "not from a pool");
    enqueue(stream, [=](Instant) {
        dead.pool->used -= dead.size, dead.pool->kept += dead.size;
        return bury(dead), true;
    });
    require(stream->clock.covers(dead.birth) && stream->clock.covers(dead.uses),
            "freed memory that another stream may still use"))
ENTRY(cuPointerGetAttribute, (void* value, CUpointer_attribute which, CUdeviceptr address),
    Allocation* found = containing(bytes(address), 1);
    if (!found) throw Fault{CUDA_ERROR_INVALID_VALUE};
    require(which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, "the stand-in lacks this attribute");
    *static_cast<int*>(value) = found->context ? found->context->ordinal : 0)

// Pageable memory is read at once, and written before the call returns: neither overlaps anything.
ENTRY(cuMemcpyHtoDAsync, (CUdeviceptr to, const void* from, size_t size, CUstream handle),
    CUstream stream = own_stream(handle);
    if (containing(from, 1)) return copy(stream, bytes(to), current(), from, nullptr, size);
    std::string staged(static_cast<const char*>(from), size);
    enqueue(stream, [=](Instant) { return memcpy(bytes(to), staged.data(), size), true; });
    use(stream, bytes(to), size, current());
    counters["bytes_up"] += size, counters["bytes_pageable"] += size)
ENTRY(cuMemcpyDtoHAsync, (void* to, CUdeviceptr from, size_t size, CUstream handle),
    CUstream stream = own_stream(handle);
    if (containing(to, 1)) return copy(stream, to, nullptr, bytes(from), current(), size);
    enqueue(stream, [=](Instant) { return memcpy(to, bytes(from), size), true; });
    use(stream, bytes(from), size, current()), wait_for(stream, stream->clock);
    counters["bytes_down"] += size, counters["bytes_pageable"] += size)
ENTRY(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream),
    require(to + size <= from || from + size <= to, "a copy overlaps itself");
    Allocation* source = containing(bytes(from), size);
    CUcontext owner = is_mapped(source, current()) ? source->context : current();
    copy(own_stream(stream), bytes(to), current(), bytes(from), owner, size);
    if (owner != current()) counters["bytes_linked"] += size)
ENTRY(cuMemcpyPeerAsync, (CUdeviceptr to, CUcontext to_owner, CUdeviceptr from, CUcontext from_owner,
                          size_t size, CUstream stream),
    copy(own_stream(stream), bytes(to), to_owner, bytes(from), from_owner, size);
    counters[is_mapped(containing(bytes(from), size), to_owner) ? "bytes_linked" : "bytes_staged"] += size)
ENTRY(cuMemsetD8Async, (CUdeviceptr start, unsigned char value, size_t count, CUstream stream),
    fill(own_stream(stream), start, value, count))
ENTRY(cuMemsetD32Async, (CUdeviceptr start, unsigned value, size_t count, CUstream stream),
    fill(own_stream(stream), start, value, count))

// Kernels.

ENTRY(cuModuleLoadData, (CUmodule* module, const void* image),
    *module = load(static_cast<const char*>(image)))
ENTRY(cuModuleUnload, (CUmodule module),
    require(modules[module]->context == current(), "another context's module");
    for (auto& [name, function] : module->functions) functions.destroy(function);
    modules.destroy(module))
ENTRY(cuModuleGetFunction, (CUfunction* function, CUmodule module, const char* name),
    require(modules[module]->functions.count(name), "no such kernel", CUDA_ERROR_NOT_FOUND);
    *function = module->functions[name])
ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessor,
      (int* blocks, CUfunction function, int threads, size_t dynamic),
    current(), require(threads > 0, "no threads");
    *blocks = functions[function]->occupancy(threads, dynamic))
ENTRY(cuLaunchKernel, (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                       unsigned by, unsigned bz, unsigned dynamic, CUstream stream, void** values,
                       void** extra),
    launch(own_stream(stream), function, {gx, gy, gz}, {bx, by, bz}, dynamic, values, extra))

// Controls for tests.

extern "C" long long standin_count(const char* name) {
    std::lock_guard hold(driver_lock);
    return counters[name];
}

extern "C" bool standin_set(const char* given, long long value) {
    std::lock_guard hold(driver_lock);
    std::string name = given;
    if (name == "order") order = Order(value);
    else if (name == "resident_blocks") resident_blocks = value;
    else if (name == "failures") failures = value;
    else if (name == "pinned_failures") pinned_failures = value;
    else if (name == "moves_pages") moves_pages = value;
    else if (name == "linked") linked = value;
    else if (name == "room")
        for (CUctx_st& each : cards) each.capacity = value < 0 ? CAPACITY : each.used + value;
    else return false;
    return true;
}

static void drop_work(CUstream_st& stream) {
    stream.done += stream.queue.size(), stream.queue.clear();
    host_clock.join(stream.clock);
}

extern "C" void standin_drop_work() {
    std::lock_guard hold(driver_lock);
    for (CUstream_st& stream : streams) drop_work(stream);
}

// The misuses since the last call. Broken contexts drop their work and are mended, for the next test.
extern "C" const char* standin_misuses() {
    std::lock_guard hold(driver_lock);
    for (CUstream_st& stream : streams)
        if (stream.context->broken) drop_work(stream);
    for (CUctx_st& each : cards) each.broken = CUDA_SUCCESS;
    static std::string told;
    return (told = std::exchange(misuses, {})).c_str();
}
