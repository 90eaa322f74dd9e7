// What the fused projections share: a block's tokens, the norm, and the finish of two rows.
#pragma once

#include <type_traits>

#include "kernels/cuda/arrivals.cuh"
#include "kernels/cuda/launch.cuh"

// A group's tokens are cut into slices, one for each blockIdx.y.
inline int slices_of_group(const grouping &grouping) {
  return CEIL_DIV(grouping.most_rows, grouping.slice_rows);
}

inline int most_tokens(const grouping &grouping) {
  return MIN(grouping.most_rows, grouping.slice_rows);
}

// The block's, whose count may be zero or less.
__device__ inline route_group slice_of(route_group group, const grouping &grouping) {
  int before = blockIdx.y * grouping.slice_rows;
  return {group.expert, group.first_row + before,
          min(group.row_count - before, grouping.slice_rows)};
}

// Past L1, so that it needs no wait of its own once some kernel has waited for the routing.
__device__ inline route_group load_group(const grouping &grouping, int index) {
  int4 words = __ldcg((const int4 *)grouping.groups + index);
  return {words.x, words.y, words.z};
}

template <typename T>
__device__ const T *inputs_of(const projection &op, const grouping &grouping, route_group slice) {
  return (const T *)op.in +
         (size_t)(grouping.is_of_one_token ? 0 : slice.first_row) * op.weight.columns;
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
