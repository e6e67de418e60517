// CUDA's execution model on one host thread, for tests: each CUDA thread is a fiber, and
// blocks run one after another.
//
// The schedule is as unkind as the hardware may be. A warp runs all the way to a barrier
// before the next one starts, the order flips from block to block, and shared memory starts
// out as NaN. A missing barrier therefore gives a wrong answer, and a misplaced one an error.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define DEVICE static inline
#define KERNEL(threads, blocks) static void
#define __shared__ static __attribute__((section("shared_memory")))
extern char __start_shared_memory[], __stop_shared_memory[];

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

enum State { READY, AT_WARP, AT_BARRIER, FINISHED };

struct Fiber {
    void* resume[5];
    State state;
    unsigned exchanges;
};

static Fiber fibers[1024];
static unsigned fiber_count;
static void* scheduler[5];
static void (*run_thread)();

// The builtins switch stacks without the system call that swapcontext makes. `noipa`
// stops the optimiser from concluding that a switch leaves the statics above untouched.
__attribute__((noipa)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) static void transfer(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void pause_as(State state) {
    fibers[threadIdx.x].state = state;
    transfer(fibers[threadIdx.x].resume, scheduler);
}

static void fiber_main() {
    for (;;) {
        pause_as(FINISHED);
        run_thread();
    }
}

__attribute__((noipa)) static void add_fiber() {
    const size_t stack_bytes = 64 << 10;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(stack_bytes);
    context.uc_stack.ss_size = stack_bytes;
    makecontext(&context, fiber_main, 0);
    threadIdx.x = fiber_count++;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs a warp until each of its lanes has finished or reached a barrier.
static bool run_warp(unsigned first, unsigned lanes, bool backwards) {
    for (;;) {
        unsigned waiting = 0;
        for (unsigned i = 0; i < lanes; ++i) {
            threadIdx.x = first + (backwards ? lanes - 1 - i : i);
            Fiber& fiber = fibers[threadIdx.x];
            if (fiber.state != FINISHED) transfer(scheduler, fiber.resume);
            waiting += fiber.state == AT_WARP;
        }
        if (waiting != 32) return waiting == 0;
    }
}

// Returns what went wrong, or null.
static const char* run_block(bool backwards) {
    while (fiber_count < blockDim.x) add_fiber();
    memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);
    for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].state = READY, fibers[i].exchanges = 0;
    const unsigned warps = (blockDim.x + 31) / 32;
    const char* fault = nullptr;
    for (unsigned finished = 0; !fault && finished < blockDim.x;) {
        for (unsigned i = 0; i < warps; ++i) {
            const unsigned first = 32 * (backwards ? warps - 1 - i : i);
            const unsigned lanes = blockDim.x - first < 32 ? blockDim.x - first : 32;
            if (!run_warp(first, lanes, backwards)) fault = "a lane missed a warp-wide operation";
        }
        finished = 0;
        for (unsigned i = 0; i < blockDim.x; ++i) finished += fibers[i].state == FINISHED;
        if (finished > 0 && finished < blockDim.x) fault = "a thread missed a barrier";
    }
    // Fibers that stopped part-way cannot be used again.
    if (fault) fiber_count = 0;
    return fault;
}

static void __syncthreads() { pause_as(AT_BARRIER); }

// Every lane's `mine`. Two sets are enough, since no lane gets two exchanges ahead.
template <class T>
static const T* exchange(const T& mine) {
    static T sets[2][32];
    T* set = sets[fibers[threadIdx.x].exchanges++ % 2];
    set[threadIdx.x % 32] = mine;
    pause_as(AT_WARP);
    return set;
}

template <class T>
static T __shfl_xor_sync(unsigned, T value, int step) {
    return exchange(value)[threadIdx.x % 32 ^ step];
}

// A fiber is never interrupted.
static inline unsigned atomicAdd(unsigned* to, unsigned value) { return (*to += value) - value; }

static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static inline float __fdividef(float a, float b) { return a / b; }
static inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }
static inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
