// Paged attention. The query heads that share a KV head (a group) are rows of one matrix
// product, so the cache is read once for them all. src/plan.rs writes the work lists.

// PREFILL_QUERIES of a sequence's queries, counted token by token through the group, against
// a range of its keys. If the keys are split into several `chunks`, token t's result is chunk
// `chunk + t * chunks` of the partials. A range starts within the cached keys, so that every
// query sees some of it.
struct Tile {
    unsigned first_row, tokens, cached, table, first_query, first, end, chunk, chunks;
};

// A range of the keys of a sequence that has one new token. Padding has `end` zero.
struct Chunk {
    unsigned row, table, first, end;
};

// The chunks that make up one row. Padding has none.
struct Merge {
    unsigned row, first_chunk, chunks;
};

// Leaves one query head's result over a chunk, and the log2 of its weight, for merge_chunks.
DEVICE void store_partial(const Rows& rows, int side, u64 entry, float* partials,
                          float* log_weights) {
    float* partial = partials + entry * HEAD_DIM + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < HEAD_DIM / 8; ++i) {
        partial[8 * i] = rows.out[i][2 * side];
        partial[8 * i + 1] = rows.out[i][2 * side + 1];
    }
    if (threadIdx.x % 4 == 0) log_weights[entry] = rows.largest[side] + log2f(rows.total[side]);
}

// One block for each tile and KV head.
KERNEL(2 * PREFILL_QUERIES, PREFILL_BLOCKS)
prefill_attention(const Element* __restrict__ qkv, unsigned query_heads, unsigned kv_heads,
                  const Element* __restrict__ keys, const Element* __restrict__ values,
                  const unsigned* __restrict__ tables, const Tile* __restrict__ tiles,
                  float* __restrict__ partials, float* __restrict__ log_weights,
                  Element* __restrict__ out) {
    __shared__ Packed key_tile[PREFILL_KEYS * TILE_STRIDE / 8];
    __shared__ Packed value_tile[PREFILL_KEYS * TILE_STRIDE / 8];
    const Tile tile = tiles[blockIdx.x / kv_heads];
    const unsigned kv_head = blockIdx.x % kv_heads, group = query_heads / kv_heads;
    const unsigned upper_query = tile.first_query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;

    Rows rows;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const unsigned query = upper_query + 8 * side, token = query / group;
        const u64 row = tile.first_row + token, head = kv_head * group + query % group;
        const Element* source = qkv + (row * (query_heads + 2 * kv_heads) + head) * HEAD_DIM;
        start_row(rows, side, token < tile.tokens ? source : nullptr, tile.cached + token + 1);
    }

    const unsigned last_token = (tile.first_query + PREFILL_QUERIES - 1) / group;
    const unsigned end = min(tile.end, tile.cached + last_token + 1);
    const Pages pages = {keys, values, tables + tile.table, kv_head, kv_heads};
    attend<2 * PREFILL_QUERIES, PREFILL_KEYS>(rows, pages, tile.first, end, (Element*)key_tile,
                                              (Element*)value_tile);

#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const unsigned query = upper_query + 8 * side, token = query / group;
        const u64 row = tile.first_row + token, head = kv_head * group + query % group;
        if (token >= tile.tokens) continue;
        if (tile.chunks > 1) {
            const u64 chunk = tile.chunk + token * tile.chunks;
            store_partial(rows, side, chunk * query_heads + head, partials, log_weights);
            continue;
        }
        unsigned* pairs = (unsigned*)(out + (row * query_heads + head) * HEAD_DIM) + threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < HEAD_DIM / 8; ++i) {
            pairs[4 * i] = pack(rows.out[i][2 * side], rows.out[i][2 * side + 1]);
        }
    }
}

// One warp for each chunk and KV head; blockIdx.y counts sixteens within a larger group.
KERNEL(32, DECODE_BLOCKS)
decode_attention(const Element* __restrict__ qkv, unsigned query_heads, unsigned kv_heads,
                 const Element* __restrict__ keys, const Element* __restrict__ values,
                 const unsigned* __restrict__ tables, const Chunk* __restrict__ chunks,
                 float* __restrict__ partials, float* __restrict__ log_weights) {
    __shared__ Packed key_tile[DECODE_KEYS * TILE_STRIDE / 8];
    __shared__ Packed value_tile[DECODE_KEYS * TILE_STRIDE / 8];
    const unsigned index = blockIdx.x / kv_heads;
    const Chunk chunk = chunks[index];
    if (chunk.end == 0) return;
    const unsigned kv_head = blockIdx.x % kv_heads, group = query_heads / kv_heads;
    const unsigned upper_query = blockIdx.y * 16 + threadIdx.x / 4;
    const Element* row = qkv + (u64)chunk.row * (query_heads + 2 * kv_heads) * HEAD_DIM;

    Rows rows;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const unsigned query = upper_query + 8 * side;
        const Element* source = row + (kv_head * group + query) * HEAD_DIM;
        start_row(rows, side, query < group ? source : nullptr, chunk.end);
    }

    const Pages pages = {keys, values, tables + chunk.table, kv_head, kv_heads};
    attend<32, DECODE_KEYS>(rows, pages, chunk.first, chunk.end, (Element*)key_tile,
                            (Element*)value_tile);

#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const unsigned query = upper_query + 8 * side;
        if (query >= group) continue;
        const u64 entry = (u64)index * query_heads + kv_head * group + query;
        store_partial(rows, side, entry, partials, log_weights);
    }
}

struct Share {
    float log_weight, value;
};

// Block (merge, query head) averages the chunks by their weights, an element a thread.
KERNEL(HEAD_DIM, 4)
merge_chunks(const float* __restrict__ partials, const float* __restrict__ log_weights,
             const Merge* __restrict__ merges, Element* __restrict__ out) {
    const Merge merge = merges[blockIdx.x];
    const unsigned head = blockIdx.y, query_heads = gridDim.y;
    float largest = -1e30f, total = 0.0f, sum = 0.0f;
    const auto load = [&](unsigned chunk) {
        const u64 entry = (u64)(merge.first_chunk + chunk) * query_heads + head;
        return Share{log_weights[entry], partials[entry * HEAD_DIM + threadIdx.x]};
    };
    for_each<16>(0, merge.chunks, 1, load, [&](unsigned, Share share) {
        const float raised = fmaxf(largest, share.log_weight);
        const float shrink = fast_exp2(largest - raised);
        const float weight = fast_exp2(share.log_weight - raised);
        largest = raised;
        total = total * shrink + weight;
        sum = sum * shrink + weight * share.value;
    });
    const float mean = merge.chunks ? sum / total : 0.0f;
    out[((u64)merge.row * query_heads + head) * HEAD_DIM + threadIdx.x] = (Element)pack(mean, 0.0f);
}
