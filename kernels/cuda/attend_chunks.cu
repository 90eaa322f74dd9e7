// Attention for prompts, in the manner of FlashAttention-2: a block takes one head and a tile of a
// chunk's queries, and walks the cache in tiles, loading the next while it uses the last.
#include "kernels/cuda/attend.cuh"

constexpr int WARPS = 4, QUERIES = 16 * WARPS, KEYS = PAGE_TOKENS * WARPS, STAGES = 2;

template <typename T, int HEAD> struct alignas(16) tile {
  T keys[KEYS][padded(HEAD)], values[KEYS][padded(HEAD)];
};

template <typename T, int HEAD>
__global__ __launch_bounds__(WARPS *WARP) static void attend_kernel(batch batch, attention op) {
  extern __shared__ uint4 shared[];
  auto *tiles = (tile<T, HEAD> *)shared;
  release_next();
  await_previous();
  // The last queries have the most keys to see, so they start first.
  batch_chunk chunk = batch.chunks[blockIdx.z];
  int head = blockIdx.x, offset = (gridDim.y - 1 - blockIdx.y) * QUERIES;
  if (offset >= chunk.token_count) return;
  int first_token = chunk.first_token + offset, count = min(QUERIES, chunk.token_count - offset);
  batch_token token = batch.tokens[first_token];
  int lane = lane_index(), own_row = 16 * warp_index(), end = token.position + count;

  const int32_t *page_table = page_table_of(&batch, token.slot);
  const T *cache = (const T *)kv_layer(&batch, &op);
  auto copy_tile = [&](tile<T, HEAD> &to, int position) {
    position += own_row;
    int page = page_table[min(position, end - 1) / PAGE_TOKENS];
    const T *keys = cache + kv_page_offset(&op, page, kv_head_of(&op, head));
    copy_page_rows<T, HEAD, PAGE_TOKENS, READ_AGAIN>(to.keys[own_row], keys, end - position);
    copy_page_rows<T, HEAD, PAGE_TOKENS, READ_AGAIN>(to.values[own_row], keys + PAGE_TOKENS * HEAD,
                                                     end - position);
    commit_copies();
  };
  int start = first_visible(&op, token.position) / KEYS * KEYS;
  copy_tile(tiles[0], start);

  // The queries pass through the stage that is not yet in use. Rows past the chunk repeat its last.
  queries<HEAD> q;
  for (int i = lane; i < 16 * HEAD / PIECE; i += WARP) {
    int row = own_row + i / (HEAD / PIECE), piece = i % (HEAD / PIECE);
    const T *query = (const T *)op.qkv + qkv_offset(&op, first_token + min(row, count - 1), head);
    ((uint4 *)tiles[1].keys[row])[piece] = ((const uint4 *)query)[piece];
  }
  __syncwarp();
  load_queries<T, HEAD>(q, tiles[1].keys[own_row]);
  for (int r = 0; r < 2; r++) {
    q.last[r] = token.position + min(own_row + lane / 4 + 8 * r, count - 1);
    q.first[r] = first_visible(&op, q.last[r]);
  }

  for (int position = start, stage = 0; position < end; position += KEYS, stage ^= 1) {
    await_copies<0>();
    __syncthreads();
    if (position + KEYS < end) copy_tile(tiles[stage ^ 1], position + KEYS);
    bool masked = position + KEYS - 1 > token.position || position < first_visible(&op, end - 1);
    attend_tile<T, HEAD, KEYS>(q, tiles[stage].keys[0], tiles[stage].values[0], position, masked);
  }

#pragma unroll
  for (int r = 0; r < 2; r++) {
    int row = own_row + lane / 4 + 8 * r;
    float scale = 1 / row_sum(q.sum[r]);
    if (row >= count) continue;
    uint32_t *out = (uint32_t *)((T *)op.out + attended_offset(&op, first_token + row, head));
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++)
      out[4 * n + lane % 4] =
          pack<T>(q.weighted[n][2 * r] * scale, q.weighted[n][2 * r + 1] * scale);
  }
}

template <int HEAD>
static void launch_head(cuda_device *cuda, const batch *batch, const attention *op) {
  dim3 grid(op->head_count, CEIL_DIV(batch->longest_chunk, QUERIES), batch->chunk_count);
  WITH_ACTIVATION_TYPE(cuda,
                       launch<attend_kernel<T, HEAD>>(cuda, grid, WARPS * WARP,
                                                      STAGES * sizeof(tile<T, HEAD>), *batch, *op));
}

void cuda_attend_chunks(cuda_device *cuda, const batch *batch, const attention *op) {
  (op->head_size == 64 ? launch_head<64> : launch_head<128>)(cuda, batch, op);
}
