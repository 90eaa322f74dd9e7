// Attention with a warp for each head of each token, for any head size: the rotation and the write
// to the cache, which prompts use too, and the attention itself for shapes that are not tuned.
#include "kernels/cuda/attend/softmax.cuh"

constexpr int WARPS = 8;
constexpr int MAX_HEAD_SIZE = 256;

// A block takes a token. Heads here are the query heads and then the KV heads. It releases
// only once `qkv` is there, for all later kernels to read.
template <typename T, typename Cell, int WIDTH>
__global__ static void rotate_and_store_kernel(batch batch, attention op, int first_token) {
  int t = first_token + blockIdx.x, size = op.head_size;
  batch_token token = batch.tokens[t];
  const rotation *rotations = batch.rotations + t * (size / 2);
  await_previous();
  release_next();
  if (token.slot == NO_SLOT) return;
  float2 scales = scales_of<Cell>(op);
  Cell *cell = (Cell *)kv_layer(&batch, &op) +
               kv_key_offset(&op, page_table_of(&batch, token.slot), 0, token.position);
  for (int head = warp_index(); head < op.head_count + op.kv_head_count; head += WARPS) {
    T *from = (T *)op.qkv + qkv_offset(&op, t, head);
    if (head < op.head_count) {
      rotate_head<WIDTH>(from, from, size, op, op.query_norm, rotations,
                         query_factor(&op, token.position));
      continue;
    }
    Cell *key = cell + kv_page_offset(&op, 0, head - op.head_count),
         *value = key + PAGE_TOKENS * size;
    const T *new_value = from + op.kv_head_count * size;
    rotate_head<WIDTH>(IS_NARROW<Cell> ? from : (T *)key, from, size, op, op.key_norm, rotations,
                       1);
    if constexpr (IS_NARROW<Cell>) {
      __syncwarp();
      for (int i = lane_index(); i < size / 2; i += WARP) {
        ((uint16_t *)key)[i] = narrow_pair<T>(((const uint32_t *)from)[i], 1 / scales.x);
        ((uint16_t *)value)[i] = narrow_pair<T>(((const uint32_t *)new_value)[i], 1 / scales.y);
      }
    } else {
      for (int i = lane_index(); i < size / 2; i += WARP)
        ((uint32_t *)value)[i] = ((const uint32_t *)new_value)[i];
    }
  }
}

template <int WIDTH>
static void launch_width(cuda_device *cuda, const batch *batch, const attention *op,
                         int first_token) {
  WITH_CACHE_TYPES(
      cuda, op,
      launch<rotate_and_store_kernel<T, Cell, WIDTH>>(cuda, batch->token_count - first_token,
                                                      WARPS * WARP, 0, *batch, *op, first_token));
}

void cuda_rotate_and_store(cuda_device *cuda, const batch *batch, const attention *op,
                           int first_token) {
  (op->head_size % 4 ? launch_width<1> : launch_width<2>)(cuda, batch, op, first_token);
}

template <typename T, typename Cell>
__global__ static void attend_kernel(batch batch, attention op) {
  constexpr int PER_LANE = MAX_HEAD_SIZE / WARP;
  release_next();
  await_previous();
  int t = blockIdx.x, head = blockIdx.y * WARPS + warp_index(), size = op.head_size;
  if (head >= op.head_count) return;
  batch_token token = batch.tokens[t];
  float2 scales = scales_of<Cell>(op);
  auto channel = [](int i) { return i * WARP + lane_index(); };
  auto read = [&](const auto *from, int i) {
    return channel(i) < size ? (float)from[channel(i)] : 0;
  };

  float query[PER_LANE], weighted[PER_LANE] = {}, max = -FLT_MAX, sum = 0;
  for (int i = 0; i < PER_LANE; i++) query[i] = read((T *)op.qkv + qkv_offset(&op, t, head), i);
  sight sight = sight_of(&batch, &op, t);
  int end = token.slot == NO_SLOT ? 0 : sight.last + 1;
  for (int at = sight.first; at < end; at++) {
    const Cell *key =
        (const Cell *)kv_layer(&batch, &op) +
        kv_key_offset(&op, page_table_of(&batch, token.slot), kv_head_of(&op, head), at);
    float score = 0;
    for (int i = 0; i < PER_LANE; i++) score += query[i] * read(key, i);
    score = warp_sum(score) * score_scale(size) * scales.x;
    float higher = fmaxf(max, score), shrink = exp2f(max - higher), weight = exp2f(score - higher);
    for (int i = 0; i < PER_LANE; i++)
      weighted[i] = weighted[i] * shrink + weight * read(key + PAGE_TOKENS * size, i);
    sum = sum * shrink + weight;
    max = higher;
  }
  T *out = (T *)op.out + attended_offset(&op, t, head);
  for (int i = 0; i < PER_LANE; i++)
    if (channel(i) < size) out[channel(i)] = T(end ? weighted[i] * scales.y / sum : 0);
}

void cuda_attend_plainly(cuda_device *cuda, const batch *batch, const attention *op) {
  ASSERT(op->head_size <= MAX_HEAD_SIZE);
  dim3 grid(batch->token_count, CEIL_DIV(op->head_count, WARPS));
  WITH_CACHE_TYPES(cuda, op,
                   launch<attend_kernel<T, Cell>>(cuda, grid, WARPS * WARP, 0, *batch, *op));
}
