// A projection of up to 16 tokens with its norm, bias and finish in one kernel. Its speed is the
// rate at which it streams weights, so it starts on them before the previous kernel has ended.
//
// A block owns 16 weight rows. Its warps take turns along the columns, each through a ring of its
// own in shared memory, so that the loop needs no barrier. The norm's weights scale the input, and
// its divisor waits for the end, when the input's squares have been summed on the way.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int ROWS = 16, WARPS = 8;
constexpr int NORM_ROW = ROWS, TOKEN_ROW = ROWS + 1; // What follows the weights in a stage.
constexpr int SPILL_PITCH = ROWS + 2;                // A token's products, then its squares.

template <int TOKEN_TILES_, int SLICE_, int STAGES_> struct shape {
  static constexpr int TOKEN_TILES = TOKEN_TILES_; // Of eight tokens.
  static constexpr int SLICE = SLICE_;             // Columns in a stage.
  static constexpr int STAGES = STAGES_, PITCH = padded(SLICE);

  static __host__ __device__ int stage_values(int token_count) {
    return (TOKEN_ROW + token_count) * PITCH;
  }
  static size_t shared_bytes(int token_count) {
    return WARPS * STAGES * stage_values(token_count) * sizeof(__half);
  }
};

template <typename S> struct sums {
  float products[S::TOKEN_TILES][4];
  float squares[S::TOKEN_TILES];
};

// Starts copying this warp's slice of `row_count` rows, at most MAX_ROWS, into a stage.
template <typename S, int MAX_ROWS, reuse REUSE, typename T>
__device__ static void copy_rows(T *to, const void *rows, int row_count, int columns, int step) {
  constexpr int LANES_PER_ROW = S::SLICE / PIECE;
  int row = lane_index() / LANES_PER_ROW, offset = lane_index() % LANES_PER_ROW * PIECE;
  int column = (step * WARPS + warp_index()) * S::SLICE + offset;
  bool real = column < columns;
  const T *from = (const T *)rows + (real ? column : 0);
#pragma unroll
  for (int i = 0; i < MAX_ROWS; i += WARP / LANES_PER_ROW)
    if (row + i < row_count)
      copy_piece<REUSE>(to + (row + i) * S::PITCH + offset, from + (row + i) * columns, real);
}

template <typename T, typename S>
__device__ static void multiply_stage(sums<S> &sums, const T *stage, const projection &op,
                                      int row_count) {
  int lane = lane_index(), row = min(lane % ROWS, row_count - 1);
#pragma unroll
  for (int k = 0; k < S::SLICE; k += 32) {
    uint32_t inputs[S::TOKEN_TILES][4], norm[4], weights[4];
    if (op.norm) load_matrices(norm, stage + NORM_ROW * S::PITCH + k + lane / 8 * PIECE);
#pragma unroll
    for (int t = 0; t < S::TOKEN_TILES; t++) {
      int token = min(8 * t + lane % 8, op.token_count - 1);
      load_matrices(inputs[t], stage + (TOKEN_ROW + token) * S::PITCH + k + lane / 8 * PIECE);
      if (!op.norm) continue;
      for (int i = 0; i < 4; i++) {
        sums.squares[t] = add_squares<T>(sums.squares[t], inputs[t][i]);
        inputs[t][i] = multiply_pairs<T>(inputs[t][i], norm[i]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      load_matrices(weights, stage + row * S::PITCH + k + 16 * half + lane / 16 * PIECE);
      for (int t = 0; t < S::TOKEN_TILES; t++)
        multiply_tiles<T>(sums.products[t], weights, inputs[t][2 * half], inputs[t][2 * half + 1]);
    }
  }
}

template <typename S> __device__ static void spill_sums(float *to, const sums<S> &sums) {
  int lane = lane_index();
#pragma unroll
  for (int t = 0; t < S::TOKEN_TILES; t++) {
    for (int i = 0; i < 4; i++)
      to[(8 * t + lane % 4 * 2 + i % 2) * SPILL_PITCH + i / 2 * 8 + lane / 4] = sums.products[t][i];
    float squares = row_sum(sums.squares[t]);
    if (lane % 4 == 0) to[(8 * t + lane / 4) * SPILL_PITCH + ROWS] = squares;
  }
}

// Adds up what the warps have spilled for a pair of rows, and stores it with its `bias` and `old`.
template <typename T>
__device__ static void finish_pair(const projection &op, size_t pair, const float *spilled,
                                   int warp_stride, int row, uint32_t bias, uint32_t old) {
  float2 y = {};
  float squares = 0;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++, spilled += warp_stride) {
    y = {y.x + spilled[row], y.y + spilled[row + 1]};
    squares += spilled[ROWS];
  }
  float scale = op.norm ? rsqrtf(squares / op.weight.columns + op.norm_epsilon) : 1;
  float2 a = unpack<T>(bias), b = unpack<T>(old);
  y = {y.x * scale + a.x + b.x, y.y * scale + a.y + b.y};
  if (op.finish == PROJECT_GATE)
    ((T *)op.out)[pair] = T(silu(y.x) * y.y);
  else if (op.finish == PROJECT_LOGITS)
    ((float2 *)op.out)[pair] = y;
  else
    ((uint32_t *)op.out)[pair] = pack<T>(y.x, y.y);
}

template <typename T, typename S>
__global__ __launch_bounds__(WARPS *WARP) static void project_kernel(projection op) {
  extern __shared__ uint4 shared[];
  int stage_values = S::stage_values(op.token_count), ring_values = S::STAGES * stage_values;
  T *ring = (T *)shared + warp_index() * ring_values;
  int columns = op.weight.columns, step_count = CEIL_DIV(columns, WARPS * S::SLICE);
  int first_row = blockIdx.x * ROWS, row_count = min(ROWS, op.weight.rows - first_row);
  const T *weights = (const T *)op.weight.values + (size_t)first_row * columns;

  auto stage_of = [&](int step) { return ring + step % S::STAGES * stage_values; };
  auto copy_weights = [&](int step) {
    if (step >= step_count) return;
    copy_rows<S, ROWS, READ_ONCE>(stage_of(step), weights, row_count, columns, step);
    if (op.norm)
      copy_rows<S, 1, READ_BY_ALL>(stage_of(step) + NORM_ROW * S::PITCH, op.norm, 1, columns, step);
  };
  auto copy_inputs = [&](int step) {
    if (step < step_count)
      copy_rows<S, 8 * S::TOKEN_TILES, READ_BY_ALL>(stage_of(step) + TOKEN_ROW * S::PITCH, op.in,
                                                    op.token_count, columns, step);
    commit_copies();
  };

  release_next();
  for (int step = 0; step < S::STAGES; step++) copy_weights(step);
  await_previous();
  for (int step = 0; step < S::STAGES; step++) copy_inputs(step);

  // A thread finishes one pair of rows of one token, and fetches what it adds to them meanwhile.
  int token = threadIdx.x / (ROWS / 2), row = threadIdx.x % (ROWS / 2) * 2;
  bool finishes = token < op.token_count && row < row_count;
  size_t pair = ((size_t)token * op.weight.rows + first_row + row) / 2;
  uint32_t bias = finishes && op.bias ? ((const uint32_t *)op.bias)[(first_row + row) / 2] : 0;
  uint32_t old = finishes && op.finish == PROJECT_ADD ? ((const uint32_t *)op.out)[pair] : 0;

  sums<S> sums = {};
  for (int step = 0; step < step_count; step++) {
    await_copies<S::STAGES - 1>();
    __syncwarp();
    multiply_stage(sums, stage_of(step), op, row_count);
    __syncwarp();
    copy_weights(step + S::STAGES);
    copy_inputs(step + S::STAGES);
  }
  spill_sums((float *)ring, sums);
  __syncthreads();
  if (finishes)
    finish_pair<T>(op, pair, (const float *)shared + token * SPILL_PITCH, ring_values / 2, row,
                   bias, old);
}

template <typename S> static bool launch_if_it_fits(cuda_device *cuda, const projection *op) {
  size_t shared_bytes = S::shared_bytes(op->token_count);
  if (op->token_count > 8 * S::TOKEN_TILES || shared_bytes > cuda->max_shared_bytes) return false;
  WITH_ACTIVATION_TYPE(cuda, launch<project_kernel<T, S>>(cuda, CEIL_DIV(op->weight.rows, ROWS),
                                                          WARPS * WARP, shared_bytes, *op));
  return true;
}

// The first two are sized so that an SM of an H100 holds exactly two blocks. With room for more,
// blocks that start early crowd onto the SMs that came free first, whose own bandwidth then sets
// the pace. The last is for cards with less shared memory.
void cuda_project_fused(cuda_device *cuda, const projection *op) {
  bool launched = launch_if_it_fits<shape<1, 128, 2>>(cuda, op) ||
                  launch_if_it_fits<shape<2, 64, 3>>(cuda, op) ||
                  launch_if_it_fits<shape<2, 64, 2>>(cuda, op);
  ASSERT(launched);
}
