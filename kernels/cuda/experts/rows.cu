// Tokens on their way to the rows of their routes, and back.
#include "kernels/cuda/norm.cuh"

constexpr int THREADS = 128, NO_ROW = -1;

struct routed_row {
  int row;
  float weight;
};

// Past L1, so that it needs no wait of its own once some kernel has waited for the routing.
__device__ static routed_row row_of(const grouped_projection &op, const expert_scratch &scratch,
                                    int route) {
  int2 words = __ldcg((const int2 *)op.routes + route);
  int turn = __ldcg(scratch.turns + route), index = words.x - op.weights.first_expert;
  if (index < 0 || index >= op.weights.expert_count) return {NO_ROW, 0};
  return {__ldcg(scratch.starts + index) + turn, op.weighs ? __int_as_float(words.y) : 1};
}

// A block takes a token, and copies it to its routes' rows from shared memory, in whole lines. It
// releases only once the groups are there, for all later kernels to read.
template <typename T>
__global__ static void gather_kernel(grouped_projection op, expert_scratch scratch) {
  extern __shared__ piece normed[];
  __shared__ routed_row rows[KERNELS_MAX_CHOICES];
  norm_weights norm(op.norm, op.weights.first.columns);
  await_previous();
  release_next();
  if (threadIdx.x < op.choice_count)
    rows[threadIdx.x] = row_of(op, scratch, blockIdx.x * op.choice_count + threadIdx.x);
  __syncthreads();
  size_t pieces = norm.size / PIECE;
  for (const routed_row *row = rows; row < rows + op.choice_count; row++) {
    if (row == rows || op.weighs) {
      norm_row<T>(normed, (const piece *)op.in + blockIdx.x * pieces, norm, op.norm_epsilon,
                  op.weighs ? row->weight : 1);
      __syncthreads();
    }
    if (row->row == NO_ROW) continue;
    piece *to = (piece *)scratch.rows + row->row * pieces;
    for (int at = threadIdx.x; at < pieces; at += THREADS) to[at] = normed[at];
  }
}

void cuda_gather_rows(cuda_device *cuda, const grouped_projection *op) {
  WITH_ACTIVATION_TYPE(cuda, launch<gather_kernel<T>>(cuda, op->token_count, THREADS,
                                                      op->weights.first.columns * sizeof(T), *op,
                                                      cuda->scratch.experts));
}

// A block takes some pieces of a token, and adds its routes in their order.
template <typename T>
__global__ static void combine_kernel(grouped_projection op, expert_scratch scratch) {
  constexpr int AT_ONCE = 8;
  __shared__ routed_row rows[KERNELS_MAX_CHOICES];
  release_next();
  if (threadIdx.x < KERNELS_MAX_CHOICES)
    rows[threadIdx.x] = threadIdx.x < op.choice_count
                            ? row_of(op, scratch, blockIdx.x * op.choice_count + threadIdx.x)
                            : routed_row{NO_ROW, 0};
  __syncthreads();
  await_previous();
  size_t pieces = op.weights.first.rows / PIECE, at = blockIdx.y * THREADS + threadIdx.x;
  if (at >= pieces) return;
  piece *out = (piece *)op.out + blockIdx.x * pieces + at;
  piece total = op.finish == PROJECT_ADD ? *out : piece{};
  float2 sums[PIECE / 2] = {};
  for (const routed_row *row = rows; row < rows + op.choice_count; row += AT_ONCE) {
    piece terms[AT_ONCE] = {};
    for (int r = 0; r < AT_ONCE; r++)
      if (row[r].row != NO_ROW) terms[r] = ((const piece *)scratch.rows)[row[r].row * pieces + at];
    for (int r = 0; r < AT_ONCE; r++)
      for (int i = 0; i < PIECE / 2; i++) {
        float2 term = unpack<T>(terms[r].pairs[i]);
        sums[i] = {sums[i].x + row[r].weight * term.x, sums[i].y + row[r].weight * term.y};
      }
  }
  for (int i = 0; i < PIECE / 2; i++) {
    float2 old = unpack<T>(total.pairs[i]);
    total.pairs[i] = pack<T>(old.x + sums[i].x, old.y + sums[i].y);
  }
  *out = total;
}

void cuda_combine_rows(cuda_device *cuda, const grouped_projection *op) {
  dim3 grid(op->token_count, CEIL_DIV(op->weights.first.rows, THREADS * PIECE));
  WITH_ACTIVATION_TYPE(
      cuda, launch<combine_kernel<T>>(cuda, grid, THREADS, 0, *op, cuda->scratch.experts));
}
