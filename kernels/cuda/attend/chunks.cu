// Attention for prompts, in the manner of FlashAttention: a block takes one head and a tile of a
// chunk's queries, and walks the cache in tiles, loading the next ones while it uses the last.
//
// The warpgroups keep in step. Staggering them makes no difference to a long prompt's time,
// perhaps because that already runs the card at its limit of power.
#include "kernels/cuda/attend/softmax.cuh"
#include "kernels/cuda/warpgroup.cuh"

// As many queries as the registers hold: each block reads all its keys from L2 anew.
constexpr int WARPS = 12, QUERIES = 16 * WARPS, GROUP_QUERIES = 64;
constexpr int KEYS = 64, TILE_PAGES = KEYS / PAGE_TOKENS, STAGES = 3;

template <typename Cell, int HEAD> struct workspace {
  kv_tile<Cell, HEAD, KEYS> tiles[STAGES];
  uint4 query_fragments[HEAD / 16][WARPS * WARP]; // Only with warpgroups.
};

#ifdef HAS_WARPGROUPS
// The queries wait in shared memory between tiles. Held in registers for the whole loop, they are
// overwritten by ptxas 13.0, which takes a product's operand for dead once it has been used.
template <typename Cell, int HEAD>
__device__ static void park_queries(workspace<Cell, HEAD> &space, const queries<HEAD> &q) {
  for (int k = 0; k < HEAD / 16; k++) {
    const uint32_t(&words)[4] = q.fragments[k];
    space.query_fragments[k][threadIdx.x] = {words[0], words[1], words[2], words[3]};
  }
}

template <typename Cell, int HEAD>
__device__ static void attend_stage(workspace<Cell, HEAD> &space, queries<HEAD> &q, int stage,
                                    int position, bool masked) {
  kv_tile<Cell, HEAD, KEYS> &kv = space.tiles[stage];
  float scores[KEYS / 8][4] = {};
  uint32_t weights[KEYS / 16][4];
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++) {
    uint4 words = space.query_fragments[k][threadIdx.x];
    uint32_t(&fragment)[4] = q.fragments[k];
    fragment[0] = words.x, fragment[1] = words.y, fragment[2] = words.z, fragment[3] = words.w;
  }
  begin_products(scores);
#pragma unroll
  for (int k = 0; k < HEAD / 16; k++)
    multiply_panel<wide<Cell>, false>(scores, q.fragments[k], kv.keys.at(0, 2 * k), k > 0);
  finish_products(scores);
  weigh_scores<wide<Cell>, HEAD, KEYS>(q, scores, weights, position, masked);
  begin_products(q.weighted);
#pragma unroll
  for (int k = 0; k < KEYS / 16; k++)
#pragma unroll
    for (int n = 0; n < HEAD / 8; n += 8)
      multiply_panel<wide<Cell>, true>(q.weighted + n, weights[k], kv.values.at(16 * k, n), true);
  finish_products(q.weighted);
}
#else
template <typename Cell, int HEAD>
__device__ static void park_queries(workspace<Cell, HEAD> &, const queries<HEAD> &) {}

template <typename Cell, int HEAD>
__device__ static void attend_stage(workspace<Cell, HEAD> &space, queries<HEAD> &q, int stage,
                                    int position, bool masked) {
  attend_tile(q, space.tiles[stage], position, masked);
}

__device__ static void publish_to_warpgroups() {}
#endif

template <typename T, typename Cell, int HEAD>
__global__ __launch_bounds__(WARPS *WARP, 1) static void attend_kernel(batch batch, attention op) {
  extern __shared__ __align__(1024) uint4 swizzled[];
  auto &space = *(workspace<Cell, HEAD> *)swizzled;
  release_next();
  await_previous();
  // The last queries have the most keys to see, so they start first.
  batch_chunk chunk = batch.chunks[blockIdx.z];
  int head = blockIdx.x, offset = (gridDim.y - 1 - blockIdx.y) * QUERIES;
  if (offset >= chunk.token_count) return;
  int first_token = chunk.first_token + offset, count = min(QUERIES, chunk.token_count - offset);
  batch_token token = batch.tokens[first_token];
  // The shuffle tells the compiler that a warp's lanes agree.
  int warp = __shfl_sync(~0U, warp_index(), 0), end = token.position + count;

  // The first warps each copy the keys or the values of one page of a tile.
  const int32_t *page_table = page_table_of(&batch, token.slot);
  int copied_row = warp % TILE_PAGES * PAGE_TOKENS, copies_values = warp / TILE_PAGES;
  const Cell *cache = (const Cell *)kv_layer(&batch, &op) + copies_values * PAGE_TOKENS * HEAD +
                      kv_page_offset(&op, 0, kv_head_of(&op, head));
  auto find_page = [&](int position) {
    return page_table[min(position + copied_row, end - 1) / PAGE_TOKENS];
  };
  auto copied = [&](int stage) {
    return copies_values ? &space.tiles[stage].values : &space.tiles[stage].keys;
  };
  auto copy_tile = [&](int stage, int position, int page) {
    if (position < end && warp < 2 * TILE_PAGES)
      copy_page<READ_AGAIN>(*copied(stage), copied_row, cache + kv_page_offset(&op, page, 0),
                            end - position - copied_row);
    commit_copies();
  };
  int start = first_visible(&op, token.position) / KEYS * KEYS;
  for (int stage = 0; stage < STAGES - 1; stage++)
    copy_tile(stage, start + stage * KEYS, find_page(start + stage * KEYS));

  // Rows past the chunk repeat its last.
  queries<HEAD> q;
  int upper_row = 16 * warp + lane_index() / 4;
  auto query = [&](int row) {
    return (const T *)op.qkv + qkv_offset(&op, first_token + min(row, count - 1), head);
  };
  q.template load<Cell>(query(upper_row), query(upper_row + 8), scales_of<Cell>(op).x);
  park_queries(space, q);
  int group_first = token.position + warp / 4 * GROUP_QUERIES;
  int group_end = group_first < end ? min(group_first + GROUP_QUERIES, end) : 0;

  int page = find_page(start + (STAGES - 1) * KEYS);
  for (int position = start, stage = 0; position < end; position += KEYS) {
    await_copies<STAGES - 2>();
    if (warp < 2 * TILE_PAGES) copied(stage)->widen_page(copied_row);
    publish_to_warpgroups();
    __syncthreads();
    copy_tile((stage + STAGES - 1) % STAGES, position + (STAGES - 1) * KEYS, page);
    page = find_page(position + STAGES * KEYS);
    bool masked = position + KEYS - 1 > group_first || position < first_visible(&op, group_end - 1);
    for (int r = 0; r < 2; r++) {
      q.last[r] = min(token.position + upper_row + 8 * r, end - 1);
      q.first[r] = first_visible(&op, q.last[r]);
    }
    if (position < group_end) attend_stage(space, q, stage, position, masked);
    stage = (stage + 1) % STAGES;
  }

#pragma unroll
  for (int r = 0; r < 2; r++) {
    int row = upper_row + 8 * r;
    float scale = scales_of<Cell>(op).y / row_sum(q.sum[r]);
    if (row >= count) continue;
    uint32_t *out = (uint32_t *)((T *)op.out + attended_offset(&op, first_token + row, head));
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++)
      out[4 * n + lane_index() % 4] =
          pack<T>(q.weighted[n][2 * r] * scale, q.weighted[n][2 * r + 1] * scale);
  }
}

template <int HEAD>
static void launch_head(cuda_device *cuda, const batch *batch, const attention *op) {
  dim3 grid(op->head_count, CEIL_DIV(batch->longest_chunk, QUERIES), batch->chunk_count);
  // A card with no room for the queries has no warpgroups either.
  size_t shared_bytes = MIN(sizeof(workspace<__half, HEAD>), cuda->block_shared_bytes);
  WITH_CACHE_TYPES(
      cuda, op,
      launch<attend_kernel<T, Cell, HEAD>>(cuda, grid, WARPS * WARP, shared_bytes, *batch, *op));
}

void cuda_attend_chunks(cuda_device *cuda, const batch *batch, const attention *op) {
  (op->head_size == 64 ? launch_head<64> : launch_head<128>)(cuda, batch, op);
}
