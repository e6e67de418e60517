// The fake driver, changed to compute nothing, for timing the host (benches/host_gap.py).
//
// Kernels run until the engine allocates its logits, so that its start-up check passes. After
// that only copies are made, and sampling picks a random token that the row's mask allows. Each
// decode step adds a line to FAKE_STEP_LOG: its rows, the nanoseconds from the last step's
// result to its launch, and those from its launch to the launch of its sampling.

#include <time.h>

#define cuMemAlloc_v2 real_allocate
#define cuLaunchKernel real_launch
#define cuGraphLaunch real_replay
#define cuStreamSynchronize real_synchronize
#define cublasGemmEx real_gemm
#include "fake_driver.h"
#undef cuMemAlloc_v2
#undef cuLaunchKernel
#undef cuGraphLaunch
#undef cuStreamSynchronize
#undef cublasGemmEx

static bool idle;
static long result_at, replayed_at;

static long nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

// One token in eight is a closing quote, if that is allowed, so that JSON strings end.
static unsigned pick_token(const Request& request, const unsigned* input, unsigned vocab) {
    static const unsigned quote = setting("FAKE_QUOTE_TOKEN", 0);
    const unsigned start = rand() % vocab, words = request.mask_words;
    if (request.mask == ABSENT) return start;
    const unsigned* mask = input + request.mask;
    if (rand() % 8 == 0 && mask[quote / 32] >> quote % 32 & 1) return quote;
    for (unsigned i = 0; i < words; ++i) {
        const unsigned word = (start / 32 + i) % words;
        if (!mask[word]) continue;
        const unsigned later = mask[word] & ~0u << start % 32;
        return 32 * word + __builtin_ctz(later ? later : mask[word]);
    }
    return 0;
}

API cuMemAlloc_v2(char** address, size_t bytes) {
    idle |= bytes == (size_t)setting("FAKE_LOGITS_BYTES", 0);
    return real_allocate(address, bytes);
}

API cuLaunchKernel(const Export* kernel, unsigned x, unsigned y, unsigned z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream,
                   void** arguments, void** extra) {
    if (!idle) {
        return real_launch(kernel, x, y, z, threads, threads_y, threads_z, shared_bytes, stream,
                           arguments, extra);
    }
    if (strcmp(kernel->name, "sample")) return 0;
    static FILE* log = fopen(getenv("FAKE_STEP_LOG"), "a");
    if (replayed_at) {
        fprintf(log, "%u %ld %ld\n", x, replayed_at - result_at, nanoseconds() - replayed_at);
        fflush(log);
    }
    const unsigned vocab = *(unsigned*)arguments[1];
    unsigned *input = *(unsigned**)arguments[2], *results = *(unsigned**)arguments[4];
    return enqueue(stream, [=] {
        for (unsigned row = 0; row < x; ++row) {
            results[row] = pick_token(((Request*)input)[row], input, vocab);
        }
    });
}

API cuGraphLaunch(Work* built, void* stream) {
    replayed_at = nanoseconds();
    return real_replay(built, stream);
}

// A step may be given a duration, for which the host then waits as it would for a card.
API cuStreamSynchronize(void* stream) {
    static const long step = 1000 * setting("FAKE_STEP_MICROSECONDS", 0);
    const int error = real_synchronize(stream);
    const long left = replayed_at + step - nanoseconds();
    if (idle && left > 0) usleep(left / 1000);
    // Steps are slow while this file exists, or the first streams would end before the last start.
    if (idle && access(getenv("FAKE_SLOW_FILE"), F_OK) == 0) usleep(15000);
    return replayed_at = 0, result_at = nanoseconds(), error;
}

API cublasGemmEx(void* handle, int op_a, int op_b, int m, int n, int k, const float* alpha,
                 const Element* a, int a_type, int lda, const Element* b, int b_type, int ldb,
                 const float* beta, void* c, int c_type, int ldc, int compute, int algorithm) {
    return idle ? 0
                : real_gemm(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb,
                            beta, c, c_type, ldc, compute, algorithm);
}
