// A projection of one token with its norm, bias and finish, for matrices with few or short rows,
// which leave the blocks of few.cu too few or with too little to do. Here each of many
// short blocks fetches a few whole rows by one bulk copy, which starts before the previous kernel
// has ended.
#include "kernels/cuda/project/fused.cuh"

template <typename T> __device__ static uint4 multiply_pieces(uint4 a, uint4 b) {
  return {multiply_pairs<T>(a.x, b.x), multiply_pairs<T>(a.y, b.y), multiply_pairs<T>(a.z, b.z),
          multiply_pairs<T>(a.w, b.w)};
}

// A thread takes PIECES pieces of each of the block's 2 * PAIRS rows.
template <typename T, int THREADS, int PIECES, int PAIRS>
__global__ __launch_bounds__(THREADS) static void project_one_kernel(projection op) {
#ifdef HAS_BULK_COPIES
  extern __shared__ uint4 shared[];
  __shared__ arrivals weights;
  __shared__ float2 of_warp[PAIRS + 1][THREADS / WARP]; // The pairs' sums, then the squares.
  int row_pieces = op.weight.columns / PIECE, first_row = blockIdx.x * 2 * PAIRS;
  int row_count = min(2 * PAIRS, op.weight.rows - first_row), lane = lane_index();
  release_next();
  if (threadIdx.x == 0) {
    int bytes = row_count * row_pieces * sizeof(uint4);
    weights.init();
    weights.expect(bytes);
    weights.copy(shared, (const uint4 *)op.weight.values + (size_t)first_row * row_pieces, bytes);
  }
  auto piece_of = [&](const void *row, int i) {
    int at = i * THREADS + threadIdx.x;
    return row && at < row_pieces ? ((const uint4 *)row)[at] : uint4{};
  };
  uint4 norms[PIECES], inputs[PIECES];
  for (int i = 0; i < PIECES; i++) norms[i] = piece_of(op.norm, i);
  __syncthreads();
  await_previous();

  for (int i = 0; i < PIECES; i++) inputs[i] = piece_of(op.in, i);
  row_pair<T> pair;
  bool finishes = 2 * threadIdx.x < row_count;
  if (finishes) pair.fetch(op, 0, first_row + 2 * threadIdx.x);
  if (op.norm) {
    float squares = 0;
    for (int i = 0; i < PIECES; i++) {
      uint4 x = inputs[i];
      for (uint32_t two : {x.x, x.y, x.z, x.w}) squares = add_squares<T>(squares, two);
      if (!NORM_SCALES_MATRIX<T>) inputs[i] = multiply_pieces<T>(x, norms[i]);
    }
    squares = warp_sum(squares);
    if (lane == 0) of_warp[PAIRS][warp_index()].x = squares;
  }

  weights.await(0);
#pragma unroll
  for (int p = 0; p < PAIRS; p++) {
    // The diagonals of the product's halves are what each four lanes have of the two rows.
    float sums[4] = {};
    const uint4 *upper_row = shared + min(2 * p, row_count - 2) * row_pieces;
    for (int i = 0; i < PIECES; i++) {
      uint4 upper = piece_of(upper_row, i), lower = piece_of(upper_row + row_pieces, i);
      if (NORM_SCALES_MATRIX<T> && op.norm)
        upper = multiply_pieces<T>(upper, norms[i]), lower = multiply_pieces<T>(lower, norms[i]);
      multiply_tiles<T>(sums, {upper.x, lower.x, upper.y, lower.y}, inputs[i].x, inputs[i].y);
      multiply_tiles<T>(sums, {upper.z, lower.z, upper.w, lower.w}, inputs[i].z, inputs[i].w);
    }
    float2 y = lane / 4 % 2 ? float2{sums[1], sums[3]} : float2{sums[0], sums[2]};
    for (int distance : {4, 9, 18})
      y = {y.x + __shfl_xor_sync(~0U, y.x, distance), y.y + __shfl_xor_sync(~0U, y.y, distance)};
    if (lane == 0) of_warp[p][warp_index()] = y;
  }
  __syncthreads();
  if (!finishes) return;
  float2 y = {};
  float squares = 0;
  for (int warp = 0; warp < THREADS / WARP; warp++) {
    y = {y.x + of_warp[threadIdx.x][warp].x, y.y + of_warp[threadIdx.x][warp].y};
    if (op.norm) squares += of_warp[PAIRS][warp].x;
  }
  pair.finish(op, y, squares);
#endif
}

template <int THREADS, int PIECES, int PAIRS>
static bool launch_if_it_fits(cuda_device *cuda, const projection *op) {
  if (op->weight.columns > THREADS * PIECES * PIECE) return false;
  size_t shared_bytes = 2 * PAIRS * op->weight.columns * sizeof(__half);
  WITH_ACTIVATION_TYPE(cuda,
                       launch<project_one_kernel<T, THREADS, PIECES, PAIRS>>(
                           cuda, CEIL_DIV(op->weight.rows, 2 * PAIRS), THREADS, shared_bytes, *op));
  return true;
}

// A block has up to 32 KiB of weights.
void cuda_project_one(cuda_device *cuda, const projection *op) {
  bool launched = launch_if_it_fits<128, 1, 8>(cuda, op) ||
                  launch_if_it_fits<128, 2, 4>(cuda, op) ||
                  launch_if_it_fits<128, 4, 2>(cuda, op) || launch_if_it_fits<256, 4, 1>(cuda, op);
  ASSERT(launched);
}
