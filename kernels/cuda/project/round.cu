// Rounds a projection's inputs to E4M3 for Hopper's FP8 products, after their norm, with a scale
// for each token. A block takes a token, and a thread a fragment's columns at a time.
#include <cuda_fp8.h>

#include "kernels/cuda/norm.cuh"

constexpr int THREADS = 256;
constexpr float E4M3_MAX = 448;

// A piece of a token's inputs, times the weights of any norm.
template <typename T> struct weighed_piece {
  float2 pairs[PIECE / 2];
  float squares = 0; // Of the inputs alone.

  __device__ weighed_piece(const auto &inputs, const norm_weights &norm, int turn, int i) {
    piece in = inputs.at(turn, i), weights = norm.at(turn, i);
    for (int p = 0; p < PIECE / 2; p++) {
      float2 x = unpack<T>(in.pairs[p]), w = unpack<T>(weights.pairs[p]);
      pairs[p] = norm.row ? float2{x.x * w.x, x.y * w.y} : x;
      squares = add_squares<T>(squares, in.pairs[p]);
    }
  }
};

template <typename T, int HELD, bool NORMS>
__global__ static void round_kernel(uint8_t *out, float *scales, projection op, int pitch) {
  release_next();
  int columns = op.weight.columns;
  norm_weights norm(NORMS ? op.norm : nullptr, columns);
  await_previous();
  held_row<HELD> inputs((const T *)op.in + (size_t)blockIdx.x * columns, columns);
  float squares = 0, largest = 0;
  inputs.for_each_turn(columns, [&](int turn) {
    for (int i = 0; i < 2; i++) {
      weighed_piece<T> piece(inputs, norm, turn, i);
      if (NORMS) squares += piece.squares;
      for (float2 pair : piece.pairs) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    }
  });
  float2 all = block_reduce(float2{squares, largest}, [](float2 a, float2 b) {
    return float2{a.x + b.x, fmaxf(a.y, b.y)};
  });
  float divisor = NORMS ? sqrtf(all.x / columns + op.norm_epsilon) : 1;
  if (threadIdx.x == 0) scales[blockIdx.x] = all.y / E4M3_MAX / divisor;

  float factor = all.y ? E4M3_MAX / all.y : 0;
  inputs.for_each_turn(pitch, [&](int turn) {
    weighed_piece<T> low(inputs, norm, turn, 0), high(inputs, norm, turn, 1);
    // In the order of the weights' bytes, as fragment_join leaves them.
    alignas(uint4) __nv_fp8x4_e4m3 words[PIECE / 2];
    for (int i = 0; i < PIECE / 2; i++)
      words[i] = __nv_fp8x4_e4m3(float4{high.pairs[i].x * factor, low.pairs[i].x * factor,
                                        high.pairs[i].y * factor, low.pairs[i].y * factor});
    *(uint4 *)(out + (size_t)blockIdx.x * pitch + inputs.column(turn)) = *(uint4 *)words;
  });
}

template <int HELD, bool NORMS>
static void launch_rounding(cuda_device *cuda, void *out, const projection *op) {
  WITH_ACTIVATION_TYPE(cuda, launch<round_kernel<T, HELD, NORMS>>(
                                 cuda, op->token_count, THREADS, 0, (uint8_t *)out,
                                 cuda->scratch.project.token_scales, *op, rounded_pitch(op)));
}

// The long rows are those of the feed-forward's second projection, which has no norm.
void cuda_round_inputs(cuda_device *cuda, void *out, const projection *op) {
  if (op->norm)
    launch_rounding<1, true>(cuda, out, op);
  else if (op->weight.columns <= THREADS * 2 * PIECE)
    launch_rounding<1, false>(cuda, out, op);
  else
    launch_rounding<4, false>(cuda, out, op);
}
