// A projection of up to 16 tokens with its norm, bias and finish in one kernel. Its speed is the
// rate at which it streams weights, so it starts on them before the previous kernel has ended.
//
// A block owns 16 weight rows, and walks along their columns through a ring of stages in shared
// memory. Each warp multiplies a slice of every stage on the tensor cores.
//
// The blocks already fill the card and keep memory busy, so other tile heights, or a split of the
// columns over blocks, gain nothing. While weights stream at the full rate any other load takes 2
// to 3 us, which is why the early loads are paced, and why the next kernel's weights are not
// prefetched: with plain ones that costs a whole model more than it gives a small shard.
#include "kernels/cuda/project/fused.cuh"

constexpr int ROWS = 16, WARPS = 8, THREADS = WARPS * WARP;
constexpr int NORM_ROW = ROWS, TOKEN_ROW = ROWS + 1; // What follows the weights in a stage.
constexpr int SPILL_PITCH = ROWS + 2;                // A token's products, then its squares.

template <int TOKEN_TILES_, int COLUMNS_, int STAGES_> struct shape {
  static constexpr int TOKEN_TILES = TOKEN_TILES_; // Of eight tokens.
  static constexpr int COLUMNS = COLUMNS_;         // In a stage.
  static constexpr int STAGES = STAGES_, PITCH = padded(COLUMNS), SLICE = COLUMNS / WARPS;

  static __host__ __device__ int stage_values(int token_count) {
    return (TOKEN_ROW + token_count) * PITCH;
  }
  static size_t shared_bytes(int token_count) {
    return STAGES * stage_values(token_count) * sizeof(__half);
  }
};

template <typename S> struct sums {
  float products[S::TOKEN_TILES][4];
  float squares[S::TOKEN_TILES];
};

// The block starts copying a stage's columns of `row_count` rows, zeros beyond their end.
template <typename S, reuse REUSE, typename T>
__device__ static void copy_rows(T *to, const void *rows, int row_count, int columns, int step) {
  constexpr int THREADS_PER_ROW = S::COLUMNS / PIECE;
  int offset = threadIdx.x % THREADS_PER_ROW * PIECE, column = step * S::COLUMNS + offset;
  const T *from = (const T *)rows + (column < columns ? column : 0);
  for (int row = threadIdx.x / THREADS_PER_ROW; row < row_count; row += THREADS / THREADS_PER_ROW)
    copy_piece<REUSE>(to + row * S::PITCH + offset, from + row * columns, column < columns);
}

// `slice` is this warp's columns of a stage, of which the weights have `real_count`.
template <bool NORMS, typename T, typename S>
__device__ static void multiply_slice(sums<S> &sums, const T *slice, const projection &op,
                                      int row_count, int real_count) {
  int lane = lane_index(), row = min(lane % ROWS, row_count - 1);
#pragma unroll
  for (int k = 0; k < S::SLICE; k += 32) {
    uint32_t inputs[S::TOKEN_TILES][4], norm[4], weights[4];
    if (NORMS) load_matrices(norm, slice + NORM_ROW * S::PITCH + k + lane / 8 * PIECE);
#pragma unroll
    for (int t = 0; t < S::TOKEN_TILES; t++) {
      int token = min(8 * t + lane % 8, op.token_count - 1);
      load_matrices(inputs[t], slice + (TOKEN_ROW + token) * S::PITCH + k + lane / 8 * PIECE);
      for (int i = 0; NORMS && i < 4; i++) {
        sums.squares[t] = add_squares<T>(sums.squares[t], inputs[t][i]);
        if (!NORM_SCALES_MATRIX<T>) inputs[t][i] = multiply_pairs<T>(inputs[t][i], norm[i]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      // Beyond their end the weights are stale, so the zeros of the first token stand in.
      int column = k + 16 * half + lane / 16 * PIECE;
      load_matrices(weights, slice + (column < real_count ? row : TOKEN_ROW) * S::PITCH + column);
      if (NORM_SCALES_MATRIX<T> && NORMS)
        for (int i = 0; i < 4; i++)
          weights[i] = multiply_pairs<T>(weights[i], norm[2 * half + i / 2]);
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

// A block's weights on their way into the ring: by bulk copies where the card has them.
template <typename T, typename S> struct weight_stream {
  const T *rows;
  int row_count, columns;
#ifdef HAS_BULK_COPIES
  __device__ arrivals &of_step(int step) const {
    __shared__ arrivals stages[S::STAGES];
    return stages[step % S::STAGES];
  }
  __device__ void init() const {
    if (threadIdx.x < S::STAGES) of_step(threadIdx.x).init();
    __syncthreads();
  }
  __device__ void copy(T *stage, int step) const {
    int bytes = min(S::COLUMNS, columns - step * S::COLUMNS) * sizeof(T);
    int row = warp_index() * (ROWS / WARPS) + lane_index();
    if (threadIdx.x == 0) of_step(step).expect(row_count * bytes);
    if (lane_index() < ROWS / WARPS && row < row_count)
      of_step(step).copy(stage + row * S::PITCH, rows + row * columns + step * S::COLUMNS, bytes);
  }
  __device__ void await(int step) const {
    of_step(step).await(step / S::STAGES);
  }
  // Starts to bring the first stage of the tile `distance` rows further on into L2.
  __device__ void prefetch(int distance) const {
    if (threadIdx.x < ROWS)
      bulk_prefetch(rows + (size_t)(distance + threadIdx.x) * columns,
                    min(S::COLUMNS, columns) * sizeof(T));
  }
#else
  __device__ void init() const {}
  __device__ void copy(T *stage, int step) const {
    copy_rows<S, READ_ONCE>(stage, rows, row_count, columns, step);
  }
  __device__ void await(int) const {}
  __device__ void prefetch(int) const {}
#endif
};

// Releases the next kernel, and if the grid is SLICED narrows the inputs of `op` to the block's. A
// block that is left with no tokens has waited, and may end.
template <typename T, bool SLICED>
__device__ static route_group open_slice(projection &op, const grouping &grouping) {
  if (SLICED && grouping.is_of_one_token) await_previous();
  release_next();
  route_group group = {0, 0, op.token_count};
  if (!SLICED) return group;
  if (grouping.groups) {
    group = load_group(grouping, blockIdx.z);
    if (blockIdx.z >= __ldcg(grouping.group_count)) group.row_count = 0;
  }
  route_group slice = slice_of(group, grouping);
  if (slice.row_count <= 0) await_previous();
  op.in = inputs_of<T>(op, grouping, slice);
  op.token_count = slice.row_count;
  return slice;
}

// The grid is [group][slice][block of rows], and unless it is SLICED only the last. `wave_rows` are
// the rows of as many blocks as the card holds at once.
template <typename T, typename S, bool SLICED>
__global__ __launch_bounds__(THREADS, 2) static void project_few_kernel(projection op,
                                                                        grouping grouping,
                                                                        int wave_rows) {
  extern __shared__ uint4 shared[];
  route_group slice = open_slice<T, SLICED>(op, grouping);
  if (SLICED && op.token_count <= 0) return;
  int columns = op.weight.columns, step_count = CEIL_DIV(columns, S::COLUMNS);
  int first_row = blockIdx.x * ROWS, row_count = min(ROWS, op.weight.rows - first_row);
  size_t rows_before = (size_t)slice.expert * op.weight.rows + first_row;
  weight_stream<T, S> weights = {(const T *)op.weight.values + rows_before * columns, row_count,
                                 columns};

  auto stage_of = [&](int step) {
    return (T *)shared + step % S::STAGES * S::stage_values(op.token_count);
  };
  auto copy_weights = [&](int step) {
    // Memory would idle until the block that takes this one's place has started.
    if (!SLICED && step == step_count && first_row + wave_rows + ROWS <= op.weight.rows)
      weights.prefetch(wave_rows);
    if (step >= step_count) return;
    weights.copy(stage_of(step), step);
    if (op.norm)
      copy_rows<S, READ_BY_ALL>(stage_of(step) + NORM_ROW * S::PITCH, op.norm, 1, columns, step);
  };
  auto copy_inputs = [&](int step) {
    if (step < step_count)
      copy_rows<S, READ_BY_ALL>(stage_of(step) + TOKEN_ROW * S::PITCH, op.in, op.token_count,
                                columns, step);
    commit_copies();
  };

  weights.init();
  for (int step = 0; step < S::STAGES; step++) {
    // The first wave has time. More than a stage at once would hold up the previous kernel's loads.
    if (!SLICED && first_row < wave_rows && 0 < step && step < step_count) weights.await(step - 1);
    copy_weights(step);
  }
  await_previous();
  for (int step = 0; step < S::STAGES; step++) copy_inputs(step);
  int token = threadIdx.x / (ROWS / 2), row = threadIdx.x % (ROWS / 2) * 2;
  bool finishes = token < op.token_count && row < row_count;
  row_pair<T> pair;
  if (finishes) pair.fetch(op, slice.first_row + token, first_row + row);

  sums<S> sums = {};
  for (int step = 0, offset = warp_index() * S::SLICE; step < step_count; step++) {
    await_copies<S::STAGES - 1>();
    weights.await(step);
    __syncthreads();
    int real_count = columns - step * S::COLUMNS - offset;
    if (op.norm)
      multiply_slice<true>(sums, stage_of(step) + offset, op, row_count, real_count);
    else
      multiply_slice<false>(sums, stage_of(step) + offset, op, row_count, real_count);
    __syncthreads();
    copy_weights(step + S::STAGES);
    copy_inputs(step + S::STAGES);
  }

  constexpr int WARP_FLOATS = 8 * S::TOKEN_TILES * SPILL_PITCH;
  spill_sums((float *)shared + warp_index() * WARP_FLOATS, sums);
  __syncthreads();
  if (!finishes) return;
  float2 y = {};
  float squares = 0;
  for (int warp = 0; warp < WARPS; warp++) {
    const float *spilled = (const float *)shared + warp * WARP_FLOATS + token * SPILL_PITCH;
    y = {y.x + spilled[row], y.y + spilled[row + 1]};
    squares += spilled[ROWS];
  }
  pair.finish(op, y, squares);
}

template <typename S, bool SLICED>
static bool launch_if_it_fits(cuda_device *cuda, const projection *op, const grouping &grouping,
                              int blocks_per_sm) {
  // The barriers, and the shared memory that the driver keeps for each block.
  constexpr size_t OVERHEAD_BYTES = 1088;
  size_t shared_bytes = S::shared_bytes(most_tokens(grouping));
  if (most_tokens(grouping) > 8 * S::TOKEN_TILES ||
      blocks_per_sm * (shared_bytes + OVERHEAD_BYTES) > cuda->sm_shared_bytes)
    return false;
  dim3 grid(CEIL_DIV(op->weight.rows, ROWS), slices_of_group(grouping), grouping.most_groups);
  int wave_rows = blocks_per_sm * cuda->sm_count * ROWS;
  WITH_ACTIVATION_TYPE(cuda, launch<project_few_kernel<T, S, SLICED>>(
                                 cuda, grid, THREADS, shared_bytes, *op, grouping, wave_rows));
  return true;
}

// The deepest ring that lets an SM hold two blocks. With room for more, blocks that start early
// crowd onto the SMs that came free first, whose own bandwidth then sets the pace.
template <bool SLICED>
static void launch_deepest(cuda_device *cuda, const projection *op, const grouping &grouping) {
  bool launched = launch_if_it_fits<shape<1, 1024, 3>, SLICED>(cuda, op, grouping, 2) ||
                  launch_if_it_fits<shape<1, 1024, 2>, SLICED>(cuda, op, grouping, 2) ||
                  launch_if_it_fits<shape<2, 512, 3>, SLICED>(cuda, op, grouping, 2) ||
                  launch_if_it_fits<shape<2, 512, 2>, SLICED>(cuda, op, grouping, 1);
  ASSERT(launched);
}

void cuda_project_few(cuda_device *cuda, const projection *op, grouping grouping) {
  bool is_sliced = grouping.groups || slices_of_group(grouping) > 1;
  (is_sliced ? launch_deepest<true> : launch_deepest<false>)(cuda, op, grouping);
}
