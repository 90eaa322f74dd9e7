// The arithmetic that draft heads need beyond a model's. A block takes a token.
#include "kernels/cuda/norm.cuh"

constexpr int THREADS = 512;

__device__ static piece *features_at(const batch &batch, const speculation &op, int slot,
                                     int position) {
  return (piece *)op.header->page_features +
         page_cell(&batch, slot, position) * (op.feature_size / PIECE);
}

__global__ static void keep_kernel(batch batch, speculation op, const piece *features) {
  release_next();
  batch_token token = batch.tokens[blockIdx.x];
  piece *to = token.slot == NO_SLOT ? nullptr : features_at(batch, op, token.slot, token.position);
  await_previous();
  size_t pieces = op.feature_size / PIECE;
  for (int at = threadIdx.x; to && at < pieces; at += THREADS)
    to[at] = features[blockIdx.x * pieces + at];
}

void cuda_keep_features(device *device, const batch *batch, const speculation *op,
                        const void *features) {
  launch<keep_kernel>(cuda_of(device), batch->token_count, THREADS, 0, *batch, *op,
                      (const piece *)features);
}

__global__ static void fetch_kernel(batch pass, speculation op, int lag, piece *features) {
  release_next();
  await_previous();
  batch_token token = pass.tokens[blockIdx.x];
  bool exist = token.slot != NO_SLOT && token.position >= lag;
  const piece *from = exist ? features_at(pass, op, token.slot, token.position - lag) : nullptr;
  size_t pieces = op.feature_size / PIECE;
  for (int at = threadIdx.x; at < pieces; at += THREADS)
    features[blockIdx.x * pieces + at] = exist ? from[at] : piece{};
}

void cuda_fetch_features(device *device, const batch *pass, const speculation *op, int lag,
                         void *features) {
  launch<fetch_kernel>(cuda_of(device), pass->token_count, THREADS, 0, *pass, *op, lag,
                       (piece *)features);
}

// In each norm a thread meets the same pieces of a row.
template <typename T> __global__ static void join_kernel(feature_join op) {
  release_next();
  await_previous();
  size_t pieces = op.size / PIECE, first = blockIdx.x * pieces;
  piece *hidden = (piece *)op.hidden + first, *out = (piece *)op.out + 2 * first;
  const piece *features = (const piece *)op.features + first;
  norm_row<T>(out, hidden, {op.embedding_norm, op.size}, op.norm_epsilon);
  if (op.first_norm) {
    norm_row<T>(hidden, features, {op.first_norm, op.size}, op.norm_epsilon);
    features = hidden;
  }
  norm_row<T>(out + pieces, features, {op.feature_norm, op.size}, op.norm_epsilon);
  __syncthreads();
  for (int at = threadIdx.x; at < pieces; at += THREADS)
    hidden[at] = op.norms_residual ? out[pieces + at] : features[at];
}

void cuda_join_features(device *device, const feature_join *op, int token_count) {
  cuda_device *cuda = cuda_of(device);
  WITH_ACTIVATION_TYPE(cuda, launch<join_kernel<T>>(cuda, token_count, THREADS, 0, *op));
}

__global__ static void add_kernel(float *sum, const float *term, size_t count) {
  release_next();
  await_previous();
  size_t at = (size_t)blockIdx.x * THREADS + threadIdx.x;
  if (at < count) sum[at] += term[at];
}

void cuda_add_logits(device *device, float *sum, const float *term, size_t count) {
  launch<add_kernel>(cuda_of(device), CEIL_DIV(count, THREADS), THREADS, 0, sum, term, count);
}
