// Sampling as `weir_compute::sample_row` defines it, one block a row. There is no sort, and
// atomics only add integers, so the same input always gives the same token.

// `adjustments` and `mask` are offsets in words into the input, and `logprobs` into the
// results. src/sampler.rs writes these.
struct Request {
    float temperature, top_p, min_p, uniform;
    unsigned top_k, adjustments, adjustment_count, mask, mask_words, logprobs, top_logprobs;
};

struct Adjustment {
    unsigned token;
    float repetition_penalty, bias;
};

struct Candidate {
    float logit;
    unsigned token;
};

#define NO_CANDIDATE (Candidate{MINUS_INFINITY, ~0u})

DEVICE bool precedes(Candidate a, Candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

DEVICE Candidate better(Candidate a, Candidate b) { return precedes(a, b) ? a : b; }

DEVICE Candidate warp_best(Candidate best) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
        const float logit = __shfl_xor_sync(ALL_LANES, best.logit, step);
        best = better({logit, __shfl_xor_sync(ALL_LANES, best.token, step)}, best);
    }
    return best;
}

DEVICE Candidate block_best(Candidate best) {
    __shared__ Candidate warp_bests[32];
    best = warp_best(best);
    if (threadIdx.x % 32 == 0) warp_bests[threadIdx.x / 32] = best;
    __syncthreads();
    best = warp_bests[threadIdx.x % 32];
    __syncthreads();
    return warp_best(best);
}

// The NaN check rides on the search for the largest logit: a NaN counts as infinity, which
// then wins. It costs one instruction a logit.
DEVICE Candidate likeliest(const float* logits, unsigned vocab) {
    Candidate best = NO_CANDIDATE;
    for_each_token(logits, vocab, [&](unsigned token, float logit) {
        best = better({fminf(logit, PLUS_INFINITY), token}, best);
    });
    return block_best(best);
}

DEVICE void adjust(const float* logits, unsigned vocab, const Request& request,
                   const unsigned* input, float* adjusted) {
    for_each_token(logits, vocab, [&](unsigned token, float logit) { adjusted[token] = logit; });
    __syncthreads();
    const Adjustment* adjustments = (const Adjustment*)(input + request.adjustments);
    for (unsigned i = threadIdx.x; i < request.adjustment_count; i += SAMPLE_THREADS) {
        const Adjustment change = adjustments[i];
        if (change.token >= vocab) continue;
        const float logit = logits[change.token], penalty = change.repetition_penalty;
        const float penalised = logit > 0.0f ? logit / penalty : logit * penalty;
        adjusted[change.token] = fminf(penalised + change.bias, 3.40282347e38f);
    }
    __syncthreads();
    if (request.mask == ABSENT) return;
    const auto word_of = [&](unsigned token) {
        return token / 32 < request.mask_words ? input[request.mask + token / 32] : 0;
    };
    for_each<8>(threadIdx.x, vocab, SAMPLE_THREADS, word_of, [&](unsigned token, unsigned word) {
        if ((word >> token % 32 & 1) == 0) adjusted[token] = MINUS_INFINITY;
    });
}

DEVICE float kept_weight(float weight, float threshold) {
    return weight >= threshold ? weight : 0.0f;
}

// Finds the token that lies `uniform` of the way through the kept weight, in id order.
// Each round the 32 warps weigh a stretch each, and the search moves into one of them.
DEVICE unsigned draw(const float* weights, unsigned vocab, float threshold, float uniform,
                     unsigned fallback) {
    __shared__ float stretch_weights[32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    unsigned first = 0, end = vocab;
    float remaining = 0.0f;
    for (bool whole = true; end - first > 1; whole = false) {
        const unsigned stretch = (end - first + 31) / 32;
        const unsigned stop = min(first + (warp + 1) * stretch, end);
        float sum = 0.0f;
        const auto load = [&](unsigned token) { return weights[token]; };
        for_each<8>(first + warp * stretch + lane, stop, 32, load, [&](unsigned, float weight) {
            sum += kept_weight(weight, threshold);
        });
        sum = lane_sum<32>(sum);
        if (lane == 0) stretch_weights[warp] = sum;
        __syncthreads();

        if (whole) remaining = uniform * lane_sum<32>(stretch_weights[lane]);
        // If rounding carries the draw past the end, the last stretch with any weight has it.
        unsigned chosen = ABSENT;
        float before = 0.0f, passed = 0.0f;
        for (unsigned i = 0; i < 32 && passed <= remaining; ++i) {
            if (stretch_weights[i] > 0.0f) chosen = i, before = passed;
            passed += stretch_weights[i];
        }
        __syncthreads();
        if (chosen == ABSENT) return fallback;
        remaining -= before;
        first += chosen * stretch;
        end = min(first + stretch, end);
    }
    return first;
}

// Writes the chosen token's log-probability, then `count` pairs of token and log-probability.
DEVICE void report_logprobs(const float* logits, unsigned vocab, Candidate best, unsigned chosen,
                            unsigned count, unsigned* out) {
    float total = 0.0f;
    for_each_token(logits, vocab, [&](unsigned, float logit) { total += expf(logit - best.logit); });
    const float log_total = best.logit + logf(block_sum(total));
    if (threadIdx.x == 0) out[0] = __float_as_uint(logits[chosen] - log_total);
    for (unsigned rank = 0; rank < count; ++rank) {
        if (rank > 0) {
            Candidate next = NO_CANDIDATE;
            for_each_token(logits, vocab, [&](unsigned token, float logit) {
                if (precedes(best, {logit, token})) next = better({logit, token}, next);
            });
            best = block_best(next);
        }
        if (threadIdx.x == 0) {
            out[1 + 2 * rank] = best.token;
            out[2 + 2 * rank] = __float_as_uint(best.logit - log_total);
        }
    }
}

// results[row] becomes the token, or ABSENT if the row's logits are corrupted.
KERNEL(SAMPLE_THREADS, 1)
sample(const float* all_logits, unsigned vocab, const unsigned* input, float* all_scratch,
       unsigned* results) {
    const Request request = ((const Request*)input)[blockIdx.x];
    const float* logits = all_logits + (u64)blockIdx.x * vocab;
    float* scratch = all_scratch + (u64)blockIdx.x * vocab;

    const Candidate raw_best = likeliest(logits, vocab);
    if (raw_best.logit == PLUS_INFINITY) {
        if (threadIdx.x == 0) results[blockIdx.x] = ABSENT;
        return;
    }

    Candidate best = raw_best;
    const float* adjusted = logits;
    if (request.adjustment_count > 0 || request.mask != ABSENT) {
        adjust(logits, vocab, request, input, scratch);
        adjusted = scratch;
        best = likeliest(adjusted, vocab);
    }

    unsigned chosen = best.token;
    if (request.temperature != 0.0f) {
        for_each_token(adjusted, vocab, [&](unsigned token, float logit) {
            scratch[token] = expf((logit - best.logit) / request.temperature);
        });
        __syncthreads();
        const float threshold =
            filter_threshold({scratch, vocab}, request.min_p, request.top_k, request.top_p);
        chosen = draw(scratch, vocab, threshold, request.uniform, best.token);
    }

    if (threadIdx.x == 0) results[blockIdx.x] = chosen;
    if (request.logprobs != ABSENT) {
        report_logprobs(logits, vocab, raw_best, chosen, request.top_logprobs,
                        results + request.logprobs);
    }
}
