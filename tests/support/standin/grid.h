// Runs one launch, with a fiber for each thread that is under way. It can stop and go on later.
//
// A warp runs as far ahead of the others as barriers allow, lanes are not in lockstep, several
// blocks are resident at once, and the order of each is reversed from time to time.
#pragma once

#include "faults.h"
#include "machine.h"

// Which way blocks, warps and lanes are taken.
enum Order { MIXED, FORWARD, BACKWARD };
static Order order = MIXED;
static size_t resident_blocks = 4;

constexpr int FUEL = 512;
constexpr size_t STACK_BYTES = 512 << 10;

struct Fiber {
    void* place[5];
};

struct Thread {
    enum State : char { READY, AT_BARRIER, MEETING, DONE } state = READY;
    Fiber* fiber = nullptr;
    Triple index;
    unsigned mask;
    int line;
    unsigned long long value;
};

struct Block {
    Triple index;
    bool backward;
    size_t running;
    int votes = 0;
    std::vector<Thread> threads;
    // Its shared memory, while another block has the module's variables.
    std::string shelved;
};

// A module's `__shared__` variables, which blocks take in turn.
struct SharedMemory {
    char *start = nullptr, *end = nullptr;
    Block* holder = nullptr;

    void give(Block* block) {
        if (holder == block || start == end) return;
        if (holder) holder->shelved.assign(start, end);
        if (block->shelved.empty()) memset(start, POISON, end - start);
        else memcpy(start, block->shelved.data(), end - start);
        holder = block;
    }
};

struct Grid;
static Machine machine;
static Fiber scheduler;
static std::vector<Fiber*> idle_fibers;
static Grid* this_grid;
static Block* this_block;
static Thread* this_thread;
static Meeting meeting;
static bool gave_way;

[[gnu::noinline]] static void jump(Fiber* to) { __builtin_longjmp(to->place, 1); }

[[gnu::noinline]] static void change(Fiber* from, Fiber* to) {
    if (!__builtin_setjmp(from->place)) jump(to);
}

static void serve();

static Fiber* take_fiber() {
    if (idle_fibers.empty()) {
        static size_t made;
        char* stack = reserve(STACK_BYTES + PAGE) + PAGE;
        mprotect(stack, STACK_BYTES, PROT_READ | PROT_WRITE);
        ucontext_t start;
        getcontext(&start);
        // Staggered, or the tops of all stacks would compete for the same lines of the cache.
        start.uc_stack = {stack, 0, STACK_BYTES - 64 * (made++ % 61)};
        makecontext(&start, serve, 0);
        idle_fibers.push_back(new Fiber);
        if (!__builtin_setjmp(scheduler.place)) setcontext(&start);
    }
    Fiber* fiber = idle_fibers.back();
    idle_fibers.pop_back();
    return fiber;
}

struct Grid {
    std::string name, params;
    Entry entry;
    SharedMemory* shared;
    Triple size, block_size;
    std::minstd_rand dice;
    size_t started = 0;
    std::vector<std::unique_ptr<Block>> blocks;

    ~Grid() {
        for (auto& block : blocks)
            if (shared->holder == block.get()) shared->holder = nullptr;
    }

    // Whether it has finished.
    bool advance(Instant deadline) {
        this_grid = this;
        machine.grid_size = size, machine.block_size = block_size;
        size_t count = size_t(size.x) * size.y * size.z;
        do {
            if (started < count && blocks.size() < resident_blocks) start(count);
            size_t place = order == MIXED ? dice() % blocks.size() : turn++ % blocks.size();
            if (run(*blocks[place])) {
                if (shared->holder == blocks[place].get()) shared->holder = nullptr;
                blocks.erase(blocks.begin() + place);
            }
            if (started == count && blocks.empty()) return true;
        } while (now() < deadline);
        return false;
    }

  private:
    size_t turn = 0;
    bool backward;

    bool reversed() { return order == MIXED ? dice() >> 8 & 1 : order == BACKWARD; }

    static Triple unravel(size_t n, Triple size) {
        return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
    }

    void start(size_t count) {
        if (!started) backward = reversed();
        auto& block = *blocks.emplace_back(new Block);
        block.index = unravel(backward ? count - 1 - started : started, size);
        block.backward = reversed();
        block.running = block_size.x * block_size.y * block_size.z;
        block.threads.resize(block.running);
        Thread* thread = block.threads.data();
        for (unsigned z = 0; z < block_size.z; z++)
            for (unsigned y = 0; y < block_size.y; y++)
                for (unsigned x = 0; x < block_size.x; x++) thread++->index = {x, y, z};
        started++;
    }

    // Until the block ends, which gives true, or until it is another block's turn.
    bool run(Block& block) {
        this_block = &block, machine.block = block.index;
        shared->give(&block);
        size_t count = block.threads.size(), warps = (count + 31) / 32;
        do {
            bool stopped_early = false;
            for (size_t k = 0; k < warps; k++) {
                size_t first = 32 * (block.backward ? warps - 1 - k : k);
                run_warp(&block.threads[first], std::min<size_t>(32, count - first));
                stopped_early |= gave_way;
            }
            if (!block.running) return true;
            if (stopped_early) return false;
            release(block);
        } while (dice() >> 8 & 3);
        return false;
    }

    void run_warp(Thread* lanes, unsigned count) {
        gave_way = false;
        unsigned waiting = 0, alive = 0;
        auto resume = [&](unsigned chosen) {
            for (unsigned k = 0; k < count; k++) {
                unsigned lane = this_block->backward ? count - 1 - k : k, bit = 1u << lane;
                if (!(chosen & bit)) continue;
                Thread& thread = lanes[lane];
                if (thread.state == Thread::READY) {
                    if (!thread.fiber) thread.fiber = take_fiber();
                    this_thread = &thread, machine.thread = thread.index, machine.lane = lane;
                    change(&scheduler, thread.fiber);
                    if (!trap.empty()) fail(std::exchange(trap, {}));
                }
                waiting = thread.state == Thread::MEETING ? waiting | bit : waiting & ~bit;
                alive = thread.state == Thread::DONE ? alive & ~bit : alive | bit;
            }
        };
        resume(~0u);
        for (unsigned untried = waiting; untried && !(gave_way && untried == waiting && rested());) {
            const Thread& leader = lanes[__builtin_ctz(untried)];
            unsigned group = leader.mask & alive;
            if (group & ~waiting) {
                untried &= untried - 1;
                continue;
            }
            meeting.present = group;
            for (unsigned lane = 0; lane < 32; lane++) {
                bool present = group >> lane & 1;
                meeting.values[lane] = present ? lanes[lane].value : POISON * 0x0101010101010101ull;
                if (!present) continue;
                if (lanes[lane].mask != leader.mask || lanes[lane].line != leader.line)
                    fail("the lanes of a warp met at different operations");
                lanes[lane].state = Thread::READY;
            }
            resume(group);
            untried = waiting;
        }
    }

    // A warp that has given way may finish a few meetings first, so that it always gets on.
    bool rested() { return dice() >> 8 & 1; }

    void release(Block& block) {
        int line = 0;
        block.votes = 0;
        for (Thread& thread : block.threads) {
            if (thread.state == Thread::DONE) continue;
            if (thread.state != Thread::AT_BARRIER) fail("a lane waits for one that never comes");
            if (line && line != thread.line) fail("threads wait at different barriers");
            line = thread.line, block.votes += thread.value, thread.state = Thread::READY;
        }
    }

    [[noreturn]] void fail(const std::string& what) {
        throw Fault{CUDA_ERROR_LAUNCH_FAILED, "in the kernel " + name + ": " + what};
    }
};

// A fiber's life. Threads that never stop reuse the same one, whose stack stays in the cache.
static void serve() {
    Fiber* self = idle_fibers.back();
    for (;;) {
        change(self, &scheduler);
        in_kernel = pthread_self();
        this_grid->entry.call(this_grid->params.data());
        in_kernel = {};
        this_thread->state = Thread::DONE, this_block->running--;
        idle_fibers.push_back(self);
    }
}

static void stop(Thread::State state) {
    this_thread->state = state, in_kernel = {};
    change(this_thread->fiber, &scheduler);
    in_kernel = pthread_self();
}

static void give_way() {
    machine.fuel = FUEL, gave_way = true;
    stop(Thread::READY);
}

static void start_machine() {
    machine.fuel = FUEL;
    machine.give_way = give_way;
    machine.stumble = [] {
        if (!(this_grid->dice() >> 8 & 63)) give_way();
    };
    machine.barrier = [](int vote, int line) {
        this_thread->value = vote != 0, this_thread->line = line;
        stop(Thread::AT_BARRIER);
        return this_block->votes;
    };
    machine.meet = [](unsigned mask, unsigned long long value, int line) -> const Meeting* {
        this_thread->mask = mask, this_thread->value = value, this_thread->line = line;
        if (!(mask >> machine.lane & 1)) trap = "a lane is not in its own mask";
        stop(Thread::MEETING);
        return &meeting;
    };
    catch_traps([] { jump(&scheduler); });
}
