// Streams and events. Work is queued, and runs only when the host waits for it or for what follows.
#pragma once

#include "cards.h"

// Whether it was destroyed after the host saw its work finish. Clocks leave it out, and stay small.
static bool is_retired(CUstream stream);

// For each stream, how much of its work is known to come first.
struct Clock : std::map<CUstream, size_t> {
    void join(const Clock& other) {
        for (auto [stream, count] : other) (*this)[stream] = std::max((*this)[stream], count);
        for (auto at = begin(); at != end();) at = is_retired(at->first) ? erase(at) : std::next(at);
    }

    bool covers(const Clock& other) {
        for (auto [stream, count] : other)
            if (!is_retired(stream) && (*this)[stream] < count) return false;
        return true;
    }
};

// Works until it is done, which gives true, or until the deadline.
using Work = std::function<bool(Instant deadline)>;

// Never deleted, since clocks name it.
struct CUstream_st {
    CUcontext context;
    bool blocking, destroyed = false, retired = false;
    std::deque<Work> queue;
    size_t done = 0;
    Clock clock;

    // Whether its first `count` pieces of work are done.
    bool advance(size_t count, Instant deadline) {
        while (done < count) {
            if (context->broken) throw Fault{context->broken};
            try {
                if (!queue.front()(deadline)) return false;
            } catch (const Fault& fault) {
                context->broken = fault.code;
                throw;
            }
            queue.pop_front(), done++;
        }
        return true;
    }
};

static bool is_retired(CUstream stream) { return stream->retired; }

struct CUevent_st {
    CUcontext context;
    bool timed;
    Clock clock;
    CUstream stream = nullptr;
    std::shared_ptr<Instant> time;
};

static std::mutex driver_lock;
static std::deque<CUstream_st> streams;
static Handles<CUevent_st> events{"events"};
// What the host has seen finish.
static Clock host_clock;
// How long one stream may run before other threads get a turn.
constexpr Instant SLICE = 5'000'000;

static CUstream make_stream(CUcontext context, bool blocking) {
    return &streams.emplace_back(CUstream_st{context, blocking});
}

// The first streams are the cards' legacy ones.
static CUstream legacy(CUcontext context) { return &streams[context->ordinal]; }

static CUstream find_stream(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
        return legacy(current());
    static std::map<CUstream, bool> known;
    while (known.size() < streams.size()) known[&streams[known.size()]];
    require(known.count(handle) && !handle->destroyed, "not a stream", CUDA_ERROR_INVALID_HANDLE);
    if (handle->context->broken) throw Fault{handle->context->broken};
    return handle;
}

static CUstream own_stream(CUstream handle) {
    CUstream stream = find_stream(handle);
    require(stream->context == current(), "another context's stream", CUDA_ERROR_INVALID_HANDLE);
    return stream;
}

static void append(CUstream stream, Work work) {
    stream->queue.push_back(std::move(work));
    stream->clock.join(host_clock);
    stream->clock[stream]++;
}

static void follow(CUstream stream, CUstream other, Clock clock) {
    size_t count = clock[other];
    append(stream, [=](Instant deadline) { return other->advance(count, deadline); });
    stream->clock.join(clock);
}

static void enqueue(CUstream stream, Work work) {
    CUstream first = legacy(stream->context);
    if (stream->blocking && stream != first) follow(stream, first, first->clock);
    if (stream == first)
        for (CUstream_st& other : streams)
            if (other.blocking && !other.retired && other.context == first->context && &other != first)
                follow(first, &other, other.clock);
    append(stream, std::move(work));
}

// Whether `stream` has got as far as `clock`, after one more slice of its work.
static bool reach(CUstream stream, Clock clock) {
    if (!stream->advance(clock[stream], now() + SLICE)) return false;
    host_clock.join(clock);
    return true;
}

static void wait_for(CUstream stream, Clock clock) {
    while (!reach(stream, clock)) {
        driver_lock.unlock();
        usleep(50);
        driver_lock.lock();
    }
}

static void wait_for_all(CUcontext context) {
    for (size_t k = 0; k < streams.size(); k++)
        if (streams[k].context == context && !streams[k].retired)
            wait_for(&streams[k], streams[k].clock);
}
