// Matrix products through cuBLASLt. It is column-major, so it sees out = transpose(weight) * in.
#include <cublasLt.h>
#include <math.h>

#include "kernels/cuda/cuda.h"
#include "worker/base/array.h"

#define CUBLAS_CHECK(call) cublas_check(call, #call)
#define SET_ATTRIBUTE(setter, object, name, value)                                                 \
  CUBLAS_CHECK(setter(object, name, &(value), sizeof(value)))

enum { CANDIDATES = 8, TIMINGS = 3 };
// Timings are noisy, so another algorithm must beat cuBLASLt's first choice by this much.
static const float WORTHWHILE_SHARE = 0.97F;

struct shape {
  int token_count, rows, columns, out_pitch, finish, has_bias;
};

struct choice {
  struct shape shape;
  cublasLtMatmulAlgo_t algorithm;
};

// A projection as cuBLASLt wants it.
struct product {
  const struct projection *op;
  int out_pitch;
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t weight, in, out;
};

struct cublas_state {
  cublasLtHandle_t handle;
  cublasLtMatmulPreference_t preference;
  struct ARRAY_OF(struct choice) timed;
};

static void cublas_check(cublasStatus_t status, const char *call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fatal("cuBLASLt error: %s, in %s", cublasLtGetStatusString(status), call);
}

struct cublas_state *cublas_open(void) {
  struct cublas_state *state = NEW(struct cublas_state, 1);
  CUBLAS_CHECK(cublasLtCreate(&state->handle));
  CUBLAS_CHECK(cublasLtMatmulPreferenceCreate(&state->preference));
  uint64_t workspace_bytes = CUBLAS_WORKSPACE_BYTES;
  uint32_t sums_in_fp32 = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  SET_ATTRIBUTE(cublasLtMatmulPreferenceSetAttribute, state->preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  SET_ATTRIBUTE(cublasLtMatmulPreferenceSetAttribute, state->preference,
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, sums_in_fp32);
  return state;
}

void cublas_close(struct cublas_state *state) {
  if (!state) return;
  CUBLAS_CHECK(cublasLtMatmulPreferenceDestroy(state->preference));
  CUBLAS_CHECK(cublasLtDestroy(state->handle));
  array_free(&state->timed);
  free(state);
}

static void describe(struct product *product, enum dtype dtype) {
  const struct projection *op = product->op;
  cudaDataType type = dtype == DTYPE_F16 ? CUDA_R_16F : CUDA_R_16BF;
  cudaDataType out_type = op->finish == PROJECT_LOGITS ? CUDA_R_32F : type;
  int rows = op->weight.rows, columns = op->weight.columns;
  CUBLAS_CHECK(cublasLtMatrixLayoutInit(&product->weight, type, columns, rows, columns));
  CUBLAS_CHECK(cublasLtMatrixLayoutInit(&product->in, type, columns, op->token_count, columns));
  CUBLAS_CHECK(
      cublasLtMatrixLayoutInit(&product->out, out_type, rows, op->token_count, product->out_pitch));

  cublasLtMatmulDesc_t operation = &product->operation;
  int32_t transposed = CUBLAS_OP_T;
  uint32_t add_bias = CUBLASLT_EPILOGUE_BIAS;
  CUBLAS_CHECK(cublasLtMatmulDescInit(operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, transposed);
  if (!op->bias) return;
  SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, add_bias);
  SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                op->bias);
}

static void multiply(struct cuda_device *cuda, struct product *product,
                     const cublasLtMatmulAlgo_t *algorithm) {
  const struct projection *op = product->op;
  float one = 1, keep = op->finish == PROJECT_ADD ? 1 : 0;
  CUBLAS_CHECK(cublasLtMatmul(cuda->cublas->handle, &product->operation, &one, op->weight.values,
                              &product->weight, op->in, &product->in, &keep, op->out, &product->out,
                              op->out, &product->out, algorithm, cuda->scratch.project.workspace,
                              CUBLAS_WORKSPACE_BYTES, cuda->stream));
  cuda->next_may_overlap = true;
}

// In a step the weights come from memory, so each timing starts by reading other things into L2.
static float time_ms(struct cuda_device *cuda, struct product *product,
                     const cublasLtMatmulAlgo_t *algorithm) {
  const struct project_scratch *scratch = &cuda->scratch.project;
  cudaEvent_t start, end;
  CUDA_CHECK(cudaEventCreate(&start));
  CUDA_CHECK(cudaEventCreate(&end));
  float best_ms = INFINITY, elapsed_ms;
  for (int i = 0; i < TIMINGS; i++) {
    cuda_checksum(&cuda->device, scratch->workspace, scratch->workspace, CUBLAS_WORKSPACE_BYTES);
    cuda_checksum(&cuda->device, scratch->workspace, scratch->ungated,
                  MIN(scratch->ungated_bytes, 2 * CUBLAS_WORKSPACE_BYTES));
    CUDA_CHECK(cudaEventRecord(start, cuda->stream));
    multiply(cuda, product, algorithm);
    CUDA_CHECK(cudaEventRecord(end, cuda_lend_stream(&cuda->device)));
    CUDA_CHECK(cudaEventSynchronize(end));
    CUDA_CHECK(cudaEventElapsedTime(&elapsed_ms, start, end));
    best_ms = fminf(best_ms, elapsed_ms);
  }
  CUDA_CHECK(cudaEventDestroy(start));
  CUDA_CHECK(cudaEventDestroy(end));
  return best_ms;
}

static cublasLtMatmulAlgo_t choose(struct cuda_device *cuda, struct product *product) {
  struct cublas_state *state = cuda->cublas;
  const struct projection *op = product->op;
  struct shape shape = {op->token_count,    op->weight.rows, op->weight.columns,
                        product->out_pitch, op->finish,      !!op->bias};
  for (size_t i = 0; i < state->timed.count; i++)
    if (memcmp(&state->timed.items[i].shape, &shape, sizeof shape) == 0)
      return state->timed.items[i].algorithm;

  cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
  int count = 0, best = 0;
  CUBLAS_CHECK(cublasLtMatmulAlgoGetHeuristic(
      state->handle, &product->operation, &product->weight, &product->in, &product->out,
      &product->out, state->preference, cuda->device.tunes_kernels ? CANDIDATES : 1, candidates,
      &count));
  if (!count)
    fatal("cuBLASLt has no product of %d x %d x %d", shape.rows, shape.token_count, shape.columns);
  if (!cuda->device.tunes_kernels) return candidates[0].algo;

  float best_ms = time_ms(cuda, product, &candidates[0].algo) * WORTHWHILE_SHARE;
  for (int i = 1; i < count; i++) {
    float elapsed_ms = time_ms(cuda, product, &candidates[i].algo);
    if (elapsed_ms < best_ms) best_ms = elapsed_ms, best = i;
  }
  array_push(&state->timed, (struct choice){shape, candidates[best].algo});
  return candidates[best].algo;
}

void cublas_project(struct cuda_device *cuda, const struct projection *op, int out_pitch) {
  struct product product = {.op = op, .out_pitch = out_pitch};
  describe(&product, cuda->device.weight_dtype);
  cublasLtMatmulAlgo_t algorithm = choose(cuda, &product);
  multiply(cuda, &product, &algorithm);
}
