// The least weight that `min_p`, `top_k` and `top_p` keep. The likeliest token weighs 1.
//
// Such weights order like their 30 low bits, so a threshold is found ten bits at a time, from a
// histogram with a bin for each thread. The second pass also copies the weights that can still
// matter to shared memory. If they fit, that was the last pass over the vocabulary.

#define BIN_BITS 10
static_assert(SAMPLE_THREADS == 1 << BIN_BITS, "each thread owns a bin");

struct Weights {
    const float* at;
    unsigned count;
};

// Calls visit(token, row[token]). A token belongs to the same thread in every pass.
template <class Visit>
DEVICE void for_each_token(const float* row, unsigned vocab, Visit visit) {
    const auto load = [&](unsigned token) { return row[token]; };
    for_each<8>(threadIdx.x, vocab, SAMPLE_THREADS, load, visit);
}

struct Sums {
    u64 before, total;
};

// The sums over the lanes before this one, and over the warp.
DEVICE Sums warp_scan(u64 value) {
    Sums sums = {0, value};
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const u64 other = __shfl_xor_sync(ALL_LANES, sums.total, step);
        if (threadIdx.x & step) sums.before += other;
        sums.total += other;
    }
    return sums;
}

// The same over a block of 32 warps. A barrier must separate one call from the next.
DEVICE Sums block_scan(u64 value) {
    __shared__ u64 warp_totals[32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const Sums in_warp = warp_scan(value);
    if (lane == 0) warp_totals[warp] = in_warp.total;
    __syncthreads();
    const u64 earlier_warps = warp_scan(lane < warp ? warp_totals[lane] : 0).total;
    return {earlier_warps + in_warp.before, warp_scan(warp_totals[lane]).total};
}

// A 64-bit sum in two words, because shared memory has no native 64-bit atomic addition.
DEVICE void add_to_bin(unsigned* low_word, unsigned* high_word, u64 amount) {
    const unsigned low = (unsigned)amount;
    const unsigned carry = atomicAdd(low_word, low) + low < low;
    const unsigned high = (unsigned)(amount >> 32) + carry;
    if (high > 0) atomicAdd(high_word, high);
}

// The largest threshold that keeps `count` of the weights from `floor` up or, if `count` is
// zero, that `share` of their sum; `floor` if none does. It may shorten `weights` to a list
// that holds all those from the threshold up.
DEVICE float raise_threshold(Weights& weights, float floor, unsigned count, float share) {
    __shared__ unsigned low_words[SAMPLE_THREADS], high_words[SAMPLE_THREADS];
    __shared__ float shortlist[SHORTLIST];
    __shared__ unsigned listed, chosen_bin;
    __shared__ u64 still_wanted;
    // Weights are summed in units of 2^-39, so the largest vocabulary, 2^24, fits in 64 bits.
    const float UNITS = 549755813888.0f;
    unsigned settled = 0;
    u64 wanted = count;
    for (int shift = 2 * BIN_BITS; shift >= 0; shift -= BIN_BITS) {
        low_words[threadIdx.x] = high_words[threadIdx.x] = 0;
        if (threadIdx.x == 0) listed = 0, chosen_bin = ABSENT;
        __syncthreads();
        const bool listing = shift == BIN_BITS && weights.count > SHORTLIST;
        for_each_token(weights.at, weights.count, [&](unsigned, float weight) {
            if (!(weight >= floor) || __float_as_uint(weight) < settled) return;
            if (listing) {
                const unsigned place = atomicAdd(&listed, 1u);
                if (place < SHORTLIST) shortlist[place] = weight;
            }
            const unsigned bin = (__float_as_uint(weight) - settled) >> shift;
            const u64 amount = count > 0 ? 1 : (u64)(weight * UNITS);
            if (bin < SAMPLE_THREADS && amount > 0) add_to_bin(low_words + bin, high_words + bin, amount);
        });
        __syncthreads();
        if (listing && listed <= SHORTLIST) weights = {shortlist, listed};

        const unsigned bin = SAMPLE_THREADS - 1 - threadIdx.x;
        const u64 in_bin = (u64)high_words[bin] << 32 | low_words[bin];
        const Sums above = block_scan(in_bin);
        if (wanted == 0) wanted = (u64)((double)(above.total - 1) * share) + 1;
        if (above.before < wanted && wanted <= above.before + in_bin) {
            chosen_bin = bin;
            still_wanted = wanted - above.before;
        }
        __syncthreads();
        const unsigned chosen = chosen_bin;
        wanted = still_wanted;
        __syncthreads();
        if (chosen == ABSENT) return floor;
        settled += chosen << shift;
    }
    return __uint_as_float(settled);
}

DEVICE float filter_threshold(Weights weights, float min_p, unsigned top_k, float top_p) {
    float threshold = min_p > 0.0f ? min_p : 0.0f;
    if (top_k > 0) threshold = raise_threshold(weights, threshold, top_k, 1.0f);
    if (top_p < 1.0f) threshold = raise_threshold(weights, threshold, 0, top_p);
    return threshold;
}
