// The kernels that make one pass over their data, a 16-byte piece at a time.
#include "kernels/cuda/norm.cuh"

constexpr int THREADS = 256;

__device__ static size_t thread_index() {
  return (size_t)blockIdx.x * THREADS + threadIdx.x;
}

template <typename T>
__global__ static void add_kernel(piece *sum, const piece *term, size_t piece_count) {
  release_next();
  await_previous();
  size_t at = thread_index();
  if (at >= piece_count) return;
  piece a = sum[at], b = term[at];
  for (int i = 0; i < PIECE / 2; i++) {
    float2 x = unpack<T>(a.pairs[i]), y = unpack<T>(b.pairs[i]);
    a.pairs[i] = pack<T>(x.x + y.x, x.y + y.y);
  }
  sum[at] = a;
}

void cuda_add(device *device, void *sum, const void *term, size_t count) {
  cuda_device *cuda = cuda_of(device);
  size_t pieces = count / PIECE;
  WITH_ACTIVATION_TYPE(cuda, launch<add_kernel<T>>(cuda, CEIL_DIV(pieces, THREADS), THREADS, 0,
                                                   (piece *)sum, (const piece *)term, pieces));
}

// Only Granite has this, twice a step, so it goes a value at a time.
template <typename T> __global__ static void scale_kernel(T *values, size_t count, float factor) {
  release_next();
  await_previous();
  size_t at = thread_index();
  if (at < count) values[at] = T((float)values[at] * factor);
}

void cuda_scale(device *device, void *values, enum dtype dtype, size_t count, float factor) {
  cuda_device *cuda = cuda_of(device);
  size_t blocks = CEIL_DIV(count, THREADS);
  if (dtype == DTYPE_F32)
    launch<scale_kernel<float>>(cuda, blocks, THREADS, 0, (float *)values, count, factor);
  else
    WITH_ACTIVATION_TYPE(
        cuda, launch<scale_kernel<T>>(cuda, blocks, THREADS, 0, (T *)values, count, factor));
}

template <typename T>
__global__ static void gate_kernel(piece *out, const piece *in, size_t piece_count) {
  release_next();
  await_previous();
  size_t at = thread_index();
  if (at >= piece_count) return;
  piece halves[2] = {in[2 * at], in[2 * at + 1]}, gated;
  for (int i = 0; i < PIECE / 2; i++) {
    const uint32_t *pairs = halves[i / 2].pairs + i % 2 * 2;
    float2 x = unpack<T>(pairs[0]), y = unpack<T>(pairs[1]);
    gated.pairs[i] = pack<T>(silu(x.x) * x.y, silu(y.x) * y.y);
  }
  out[at] = gated;
}

void cuda_gate(cuda_device *cuda, void *out, const void *in, size_t out_count) {
  ASSERT(out_count % PIECE == 0);
  size_t pieces = out_count / PIECE;
  WITH_ACTIVATION_TYPE(cuda, launch<gate_kernel<T>>(cuda, CEIL_DIV(pieces, THREADS), THREADS, 0,
                                                    (piece *)out, (const piece *)in, pieces));
}

template <typename T> __global__ static void rms_norm_kernel(piece *out, projection op) {
  release_next();
  norm_weights norm(op.norm, op.weight.columns);
  await_previous();
  size_t first = (size_t)blockIdx.x * op.weight.columns / PIECE;
  norm_row<T>(out + first, (const piece *)op.in + first, norm, op.norm_epsilon);
}

void cuda_rms_norm(cuda_device *cuda, void *out, const projection *op) {
  ASSERT(op->weight.columns % PIECE == 0);
  WITH_ACTIVATION_TYPE(
      cuda, launch<rms_norm_kernel<T>>(cuda, op->token_count, THREADS, 0, (piece *)out, *op));
}

__global__ static void select_kernel(piece *out, const piece *in, const int32_t *rows, int pieces) {
  release_next();
  await_previous();
  for (int at = threadIdx.x; at < pieces; at += THREADS)
    out[(size_t)blockIdx.x * pieces + at] = in[(size_t)rows[blockIdx.x] * pieces + at];
}

void cuda_select_outputs(device *device, const batch *batch, void *out, const void *in, int width) {
  launch<select_kernel>(cuda_of(device), batch->output_count, THREADS, 0, (piece *)out,
                        (const piece *)in, batch->output_tokens, width / PIECE);
}

constexpr int CHECKSUM_LOADS = 8;

__global__ static void checksum_kernel(uint32_t *sum, const uint4 *data, size_t piece_count) {
  release_next();
  await_previous();
  size_t first = (size_t)blockIdx.x * CHECKSUM_LOADS * THREADS + threadIdx.x;
  uint4 loaded[CHECKSUM_LOADS];
  for (int i = 0; i < CHECKSUM_LOADS; i++)
    loaded[i] = first + i * THREADS < piece_count ? __ldcg(data + first + i * THREADS) : uint4{};
  uint32_t total = 0;
  for (int i = 0; i < CHECKSUM_LOADS; i++) {
    uint4 words = loaded[i];
    uint32_t odd = 8 * (uint32_t)(first + i * THREADS) + 1;
    total += words.x * odd + words.y * (odd + 2) + words.z * (odd + 4) + words.w * (odd + 6);
  }
  total = block_sum(total);
  if (threadIdx.x == 0) atomicAdd(sum, total);
}

void cuda_checksum(device *device, uint32_t *sum, const void *data, size_t bytes) {
  size_t pieces = bytes / sizeof(uint4);
  launch<checksum_kernel>(cuda_of(device), CEIL_DIV(pieces, CHECKSUM_LOADS * THREADS), THREADS, 0,
                          sum, (const uint4 *)data, pieces);
}
