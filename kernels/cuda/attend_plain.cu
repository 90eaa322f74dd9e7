// Attention with a warp for each head of each token, for any head size: the rotation and the write
// to the cache, which prompts use too, and the attention itself for shapes that are not tuned.
#include "kernels/cuda/attend.cuh"

constexpr int WARPS = 8;
constexpr int MAX_HEAD_SIZE = 256;

// Heads here are the query heads and then the KV heads.
template <typename T>
__global__ static void rotate_and_store_kernel(batch batch, attention op, int first_token) {
  release_next();
  await_previous();
  int t = first_token + blockIdx.x, head = blockIdx.y * WARPS + warp_index();
  int kv_head = head - op.head_count, size = op.head_size;
  batch_token token = batch.tokens[t];
  if (token.slot == NO_SLOT || kv_head >= op.kv_head_count) return;
  T *from = (T *)op.qkv + qkv_offset(&op, t, head);
  const rotation *rotations = batch.rotations + t * (size / 2);
  if (kv_head < 0) return rotate_head(from, from, size, op.query_norm, op.norm_epsilon, rotations);

  T *key = (T *)kv_layer(&batch, &op) +
           kv_key_offset(&op, page_table_of(&batch, token.slot), kv_head, token.position);
  rotate_head(key, from, size, op.key_norm, op.norm_epsilon, rotations);
  for (int i = lane_index(); i < size; i += WARP)
    key[PAGE_TOKENS * size + i] = from[op.kv_head_count * size + i];
}

void cuda_rotate_and_store(cuda_device *cuda, const batch *batch, const attention *op,
                           int first_token) {
  dim3 grid(batch->token_count - first_token, CEIL_DIV(op->head_count + op->kv_head_count, WARPS));
  WITH_ACTIVATION_TYPE(cuda, launch<rotate_and_store_kernel<T>>(cuda, grid, WARPS * WARP, 0, *batch,
                                                                *op, first_token));
}

template <typename T> __global__ static void attend_kernel(batch batch, attention op) {
  constexpr int PER_LANE = MAX_HEAD_SIZE / WARP;
  release_next();
  await_previous();
  int t = blockIdx.x, head = blockIdx.y * WARPS + warp_index(), size = op.head_size;
  if (head >= op.head_count) return;
  batch_token token = batch.tokens[t];
  auto channel = [](int i) { return i * WARP + lane_index(); };
  auto read = [&](const T *from, int i) { return channel(i) < size ? (float)from[channel(i)] : 0; };

  float query[PER_LANE], weighted[PER_LANE] = {}, max = -FLT_MAX, sum = 0;
  for (int i = 0; i < PER_LANE; i++) query[i] = read((T *)op.qkv + qkv_offset(&op, t, head), i);
  int end = token.slot == NO_SLOT ? 0 : token.position + 1;
  for (int at = first_visible(&op, token.position); at < end; at++) {
    const T *key = (const T *)kv_layer(&batch, &op) +
                   kv_key_offset(&op, page_table_of(&batch, token.slot), kv_head_of(&op, head), at);
    float score = 0;
    for (int i = 0; i < PER_LANE; i++) score += query[i] * read(key, i);
    score = warp_sum(score) * score_scale(size);
    float higher = fmaxf(max, score), shrink = exp2f(max - higher), weight = exp2f(score - higher);
    for (int i = 0; i < PER_LANE; i++)
      weighted[i] = weighted[i] * shrink + weight * read(key + PAGE_TOKENS * size, i);
    sum = sum * shrink + weight;
    max = higher;
  }
  T *out = (T *)op.out + attended_offset(&op, t, head);
  for (int i = 0; i < PER_LANE; i++)
    if (channel(i) < size) out[channel(i)] = T(end ? weighted[i] / sum : 0);
}

void cuda_attend_plainly(cuda_device *cuda, const batch *batch, const attention *op) {
  ASSERT(op->head_size <= MAX_HEAD_SIZE);
  dim3 grid(batch->token_count, CEIL_DIV(op->head_count, WARPS));
  WITH_ACTIVATION_TYPE(cuda, launch<attend_kernel<T>>(cuda, grid, WARPS * WARP, 0, *batch, *op));
}
