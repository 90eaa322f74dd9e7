// A projection of up to 16 tokens with its norm, bias and finish in one kernel. Its speed is the
// rate at which it streams weights, so it starts on them before the previous kernel has ended.
//
// A block owns ROWS weight rows. Its warps take turns along the columns, each through a ring of
// its own in shared memory, so that the loop needs no barrier. The norm's weights scale the input,
// and its divisor waits for the end, when the input's squares have been summed on the way.
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

template <int ROW_TILES_, int TOKEN_TILES_, int WARPS_, int SLICE_, int STAGES_> struct shape {
  static constexpr int ROW_TILES = ROW_TILES_, TOKEN_TILES = TOKEN_TILES_;
  static constexpr int ROWS = 16 * ROW_TILES, WARPS = WARPS_, STAGES = STAGES_;
  static constexpr int SLICE = SLICE_; // Columns in a stage.
  static constexpr int PITCH = padded(SLICE);
  // A stage holds the weight rows, the norm's weights, and the tokens.
  static constexpr int NORM_ROW = ROWS, TOKEN_ROW = ROWS + 1;
  static constexpr int LANES_PER_ROW = SLICE / PIECE, ROWS_PER_COPY = WARP / LANES_PER_ROW;
  static constexpr int PAIRS_PER_THREAD = CEIL_DIV(ROWS / 2 * 8 * TOKEN_TILES, WARPS *WARP);

  static __host__ __device__ int stage_values(int token_count) {
    return (TOKEN_ROW + token_count) * PITCH;
  }
};

template <typename S> struct sums {
  float products[S::ROW_TILES][S::TOKEN_TILES][4];
  float squares[S::TOKEN_TILES];
};

// Starts copying this warp's slice of `row_count` rows, at most MAX_ROWS, into a stage.
template <typename T, typename S, int MAX_ROWS>
__device__ static void copy_rows(T *to, const T *from, int row_count, int columns, int step) {
  int row = lane_index() / S::LANES_PER_ROW, offset = lane_index() % S::LANES_PER_ROW * PIECE;
  int column = (step * S::WARPS + warp_index()) * S::SLICE + offset;
  bool real = column < columns;
  from += real ? column : 0;
#pragma unroll
  for (int i = 0; i < MAX_ROWS; i += S::ROWS_PER_COPY)
    if (row + i < row_count)
      copy_piece(to + (row + i) * S::PITCH + offset, from + (row + i) * columns, real);
}

template <typename T, typename S>
__device__ static void multiply_stage(sums<S> &sums, const T *stage, const projection &op,
                                      int row_count) {
  int lane = lane_index();
#pragma unroll
  for (int k = 0; k < S::SLICE; k += 32) {
    uint32_t inputs[S::TOKEN_TILES][4], norm[4], weights[4];
    if (op.norm) load_matrices(norm, stage + S::NORM_ROW * S::PITCH + k + lane / 8 * PIECE);
#pragma unroll
    for (int t = 0; t < S::TOKEN_TILES; t++) {
      int token = min(8 * t + lane % 8, op.token_count - 1);
      load_matrices(inputs[t], stage + (S::TOKEN_ROW + token) * S::PITCH + k + lane / 8 * PIECE);
      if (!op.norm) continue;
      for (int i = 0; i < 4; i++) {
        sums.squares[t] = add_squares<T>(sums.squares[t], inputs[t][i]);
        inputs[t][i] = multiply_pairs<T>(inputs[t][i], norm[i]);
      }
    }
#pragma unroll
    for (int r = 0; r < S::ROW_TILES; r++)
      for (int half = 0; half < 2; half++) {
        int row = min(16 * r + lane % 16, row_count - 1);
        load_matrices(weights, stage + row * S::PITCH + k + 16 * half + lane / 16 * PIECE);
        for (int t = 0; t < S::TOKEN_TILES; t++)
          multiply_tiles<T>(sums.products[r][t], weights, inputs[t][2 * half],
                            inputs[t][2 * half + 1]);
      }
  }
}

// A warp's sums as [token][ROWS + 2], each token's squares after its products.
template <typename S> __device__ static void spill_sums(float *to, const sums<S> &sums) {
  int lane = lane_index();
#pragma unroll
  for (int t = 0; t < S::TOKEN_TILES; t++) {
    for (int r = 0; r < S::ROW_TILES; r++)
      for (int i = 0; i < 4; i++)
        to[(8 * t + lane % 4 * 2 + i % 2) * (S::ROWS + 2) + 16 * r + i / 2 * 8 + lane / 4] =
            sums.products[r][t][i];
    float squares = row_sum(sums.squares[t]);
    if (lane % 4 == 0) to[(8 * t + lane / 4) * (S::ROWS + 2) + S::ROWS] = squares;
  }
}

// The bias and the old output that a pair of rows adds to its sums.
template <typename T> __device__ static float2 addend_of(const projection &op, int token, int row) {
  float2 bias = unpack<T>(op.bias ? ((const uint32_t *)op.bias)[row / 2] : 0);
  size_t pair = ((size_t)token * op.weight.rows + row) / 2;
  float2 old = unpack<T>(op.finish == PROJECT_ADD ? ((const uint32_t *)op.out)[pair] : 0);
  return {bias.x + old.x, bias.y + old.y};
}

template <typename T>
__device__ static void store_pair(const projection &op, int token, int row, float2 y) {
  size_t pair = ((size_t)token * op.weight.rows + row) / 2;
  if (op.finish == PROJECT_GATE)
    ((T *)op.out)[pair] = T(silu(y.x) * y.y);
  else if (op.finish == PROJECT_LOGITS)
    ((float2 *)op.out)[pair] = y;
  else
    ((uint32_t *)op.out)[pair] = pack<T>(y.x, y.y);
}

template <typename T, typename S>
__global__ __launch_bounds__(S::WARPS *WARP) static void project_kernel(projection op, int late) {
  extern __shared__ uint4 shared[];
  int stage_values = S::stage_values(op.token_count), ring_values = S::STAGES * stage_values;
  T *ring = (T *)shared + warp_index() * ring_values;
  int columns = op.weight.columns, step_count = CEIL_DIV(columns, S::WARPS * S::SLICE);
  int first_row = blockIdx.x * S::ROWS, row_count = min(S::ROWS, op.weight.rows - first_row);
  const T *weights = (const T *)op.weight.values + (size_t)first_row * columns;

  auto stage_of = [&](int step) { return ring + step % S::STAGES * stage_values; };
  auto copy_weights = [&](int step) {
    if (step >= step_count) return;
    copy_rows<T, S, S::ROWS>(stage_of(step), weights, row_count, columns, step);
    if (op.norm)
      copy_rows<T, S, 1>(stage_of(step) + S::NORM_ROW * S::PITCH, (const T *)op.norm, 1, columns,
                         step);
  };
  auto copy_inputs = [&](int step) {
    if (step < step_count)
      copy_rows<T, S, 8 * S::TOKEN_TILES>(stage_of(step) + S::TOKEN_ROW * S::PITCH,
                                          (const T *)op.in, op.token_count, columns, step);
    commit_copies();
  };
  // Thread by thread, the pairs of rows of one token after another.
  auto token_of = [](int i) { return (int)(i * S::WARPS * WARP + threadIdx.x) / (S::ROWS / 2); };
  int row = threadIdx.x % (S::ROWS / 2) * 2;

  if (!late) release_next();
  for (int step = 0; step < S::STAGES; step++) copy_weights(step);
  await_previous();
  for (int step = 0; step < S::STAGES; step++) copy_inputs(step);
  float2 addends[S::PAIRS_PER_THREAD];
  for (int i = 0; i < S::PAIRS_PER_THREAD; i++)
    if (token_of(i) < op.token_count && row < row_count)
      addends[i] = addend_of<T>(op, token_of(i), first_row + row);

  sums<S> sums = {};
  for (int step = 0; step < step_count; step++) {
    if (late && step == max(0, step_count - late)) release_next();
    await_copies<S::STAGES - 1>();
    __syncwarp();
    multiply_stage<T, S>(sums, stage_of(step), op, row_count);
    __syncwarp();
    copy_weights(step + S::STAGES);
    copy_inputs(step + S::STAGES);
  }

  spill_sums<S>((float *)ring, sums);
  __syncthreads();
  for (int i = 0; i < S::PAIRS_PER_THREAD; i++) {
    if (token_of(i) >= op.token_count || row >= row_count) continue;
    float2 y = {};
    float squares = 0;
    for (int warp = 0; warp < S::WARPS; warp++) {
      const float *spilled =
          (const float *)((T *)shared + warp * ring_values) + token_of(i) * (S::ROWS + 2);
      y.x += spilled[row];
      y.y += spilled[row + 1];
      squares += spilled[S::ROWS];
    }
    float scale = op.norm ? rsqrtf(squares / columns + op.norm_epsilon) : 1;
    store_pair<T>(op, token_of(i), first_row + row,
                  {y.x * scale + addends[i].x, y.y * scale + addends[i].y});
  }
}

static int knob(const char *name, int role, int fallback) {
  const char *text = getenv(name);
  if (!text) return fallback;
  int length = 0;
  while (text[length]) length++;
  char c = text[role % length];
  return c >= 'a' ? c - 'a' + 10 : c - '0';
}

static int role_of(const projection *op) {
  if (op->finish == PROJECT_LOGITS) return 4;
  if (op->finish == PROJECT_GATE) return 2;
  if (op->norm) return 0;
  static int flip;
  return flip++ % 2 ? 3 : 1;
}

template <typename S> static void launch_shape(cuda_device *cuda, const projection *op, int late) {
  size_t shared_bytes = S::WARPS * S::STAGES * S::stage_values(op->token_count) * sizeof(__half);
  WITH_ACTIVATION_TYPE(cuda,
                       launch<project_kernel<T, S>>(cuda, CEIL_DIV(op->weight.rows, S::ROWS),
                                                    S::WARPS * WARP, shared_bytes, *op, late));
}

template <int TT> static void launch_tokens(cuda_device *cuda, const projection *op) {
  int role = role_of(op), late = knob("LATE", role, 0);
  switch (knob("SHAPE", role, 0)) {
  case 0: return launch_shape<shape<1, TT, 4, 128, 3>>(cuda, op, late);
  case 1: return launch_shape<shape<1, TT, 4, 128, 2>>(cuda, op, late);
  case 2: return launch_shape<shape<1, TT, 4, 256, 2>>(cuda, op, late);
  case 3: return launch_shape<shape<1, TT, 8, 128, 2>>(cuda, op, late);
  case 4: return launch_shape<shape<1, TT, 8, 64, 3>>(cuda, op, late);
  case 5: return launch_shape<shape<1, TT, 4, 256, 3>>(cuda, op, late);
  case 6: return launch_shape<shape<2, TT, 4, 128, 2>>(cuda, op, late);
  case 7: return launch_shape<shape<1, TT, 4, 128, 4>>(cuda, op, late);
  }
}

void cuda_project_fused(cuda_device *cuda, const projection *op) {
  if (op->token_count <= 8)
    launch_tokens<1>(cuda, op);
  else
    launch_tokens<2>(cuda, op);
}
