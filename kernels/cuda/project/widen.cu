// Widens some rows of a matrix into a plain one, for the cards and shapes that only cuBLASLt
// serves.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/readers.cuh"

constexpr int THREADS = 512;

// It releases no successor, since a projection may fetch its weights without waiting.
template <typename T, typename Reader>
__global__ static void widen_kernel(uint16_t *out, bands bands, int row_count) {
  await_previous();
  visit_band<T, Reader>(bands, blockIdx.x, [&](int row, int column, uint16_t value) {
    if (row < row_count) out[(size_t)row * bands.columns + column] = value;
  });
}

void cuda_widen(cuda_device *cuda, void *out, const matrix *matrix) {
  bands bands = bands_of(*matrix);
  WITH_READER(cuda, *matrix,
              launch<widen_kernel<T, Reader>>(cuda, bands.count, THREADS, 0, (uint16_t *)out, bands,
                                              matrix->rows));
  cuda->next_may_overlap = false;
}
