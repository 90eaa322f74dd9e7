// What the fused projections share: a block's tokens, the norm, and the finish of two rows.
#pragma once

#include <type_traits>

#include "kernels/cuda/arrivals.cuh"
#include "kernels/cuda/launch.cuh"

// The grid is [group][slice of its tokens][block of rows].
inline dim3 grid_of(int row_blocks, const grouping &grouping) {
  return dim3(row_blocks, CEIL_DIV(grouping.most_rows, FUSED_MAX_TOKENS), grouping.most_groups);
}

inline int most_tokens(const grouping &grouping) {
  return MIN(grouping.most_rows, FUSED_MAX_TOKENS);
}

// Releases the next kernel, and if the grid is SLICED narrows the inputs of `op` to the block's. A
// block that is left with no tokens has waited, and may end.
template <typename T, bool SLICED>
__device__ route_group open_slice(projection &op, const grouping &grouping) {
  if (SLICED && grouping.is_of_one_token) await_previous();
  release_next();
  route_group slice = {0, 0, op.token_count};
  if (!SLICED) return slice;
  if (grouping.groups) {
    int4 group = __ldcg((const int4 *)grouping.groups + blockIdx.z);
    slice = {group.x, group.y, blockIdx.z < __ldcg(grouping.group_count) ? group.z : 0};
  }
  slice.first_row += blockIdx.y * FUSED_MAX_TOKENS;
  slice.row_count = min(slice.row_count - (int)blockIdx.y * FUSED_MAX_TOKENS, FUSED_MAX_TOKENS);
  if (slice.row_count <= 0) await_previous();
  if (!grouping.is_of_one_token)
    op.in = (const T *)op.in + (size_t)slice.first_row * op.weight.columns;
  op.token_count = slice.row_count;
  return slice;
}

// A norm's weights are applied in 16 bits, before its divisor is known. The inputs are the fewer
// values to scale, but some reach 10,000, which in fp16 would overflow. There the matrix is scaled.
template <typename T> constexpr bool NORM_SCALES_MATRIX = std::is_same_v<T, __half>;

// The thread that finishes a pair of rows fetches what it adds to them while the weights stream.
template <typename T> struct row_pair {
  size_t index;
  uint32_t bias, old;

  __device__ void fetch(const projection &op, int token, int row) {
    index = (size_t)token * CEIL_DIV(op.weight.rows, 2) + row / 2;
    bias = op.bias ? ((const uint32_t *)op.bias)[row / 2] : 0;
    old = op.finish == PROJECT_ADD ? ((const uint32_t *)op.out)[index] : 0;
  }

  // The norm's weights have been applied. Its divisor has waited for the sum of `squares`.
  __device__ void finish(const projection &op, float2 y, float squares) const {
    float scale = op.norm ? rsqrtf(squares / op.weight.columns + op.norm_epsilon) : 1;
    float2 a = unpack<T>(bias), b = unpack<T>(old);
    y = {y.x * scale + a.x + b.x, y.y * scale + a.y + b.y};
    if (op.finish == PROJECT_GATE)
      ((T *)op.out)[index] = T(silu(y.x) * y.y);
    else if (op.finish == PROJECT_LOGITS)
      ((float2 *)op.out)[index] = y;
    else
      ((uint32_t *)op.out)[index] = pack<T>(y.x, y.y);
  }
};
