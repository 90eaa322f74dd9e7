// Matrix products through cuBLASLt. It is column-major, so it sees out = transpose(weight) * in.
#include <cublasLt.h>

#include "kernels/cuda/cuda.h"
#include "worker/base/memory.h"

// What cuBLAS asks for on Hopper. Without one of ours it would allocate inside the graph.
#define WORKSPACE_BYTES (32 * MIB)

#define CUBLAS_CHECK(call) cublas_check(call, #call)
#define SET_ATTRIBUTE(setter, object, name, value)                                                 \
  CUBLAS_CHECK(setter(object, name, &(value), sizeof(value)))

struct cublas_state {
  cublasLtHandle_t handle;
  cublasLtMatmulPreference_t preference;
  void *workspace;
};

static void cublas_check(cublasStatus_t status, const char *call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fatal("cuBLASLt error: %s, in %s", cublasLtGetStatusString(status), call);
}

struct cublas_state *cublas_open(struct device *device) {
  void *workspace = device->allocate(device, WORKSPACE_BYTES);
  if (!workspace) return NULL;
  struct cublas_state *state = NEW(struct cublas_state, 1);
  state->workspace = workspace;
  CUBLAS_CHECK(cublasLtCreate(&state->handle));
  CUBLAS_CHECK(cublasLtMatmulPreferenceCreate(&state->preference));
  uint64_t workspace_bytes = WORKSPACE_BYTES;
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
  free(state);
}

static void describe_product(cublasLtMatmulDesc_t product, const void *bias) {
  int32_t transposed = CUBLAS_OP_T;
  uint32_t add_bias = CUBLASLT_EPILOGUE_BIAS;
  CUBLAS_CHECK(cublasLtMatmulDescInit(product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSA, transposed);
  if (!bias) return;
  SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_EPILOGUE, add_bias);
  SET_ATTRIBUTE(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

void cublas_project(struct cuda_device *cuda, const struct projection *op) {
  struct cublas_state *state = cuda->cublas;
  cudaDataType type = cuda->device.weight_dtype == DTYPE_F16 ? CUDA_R_16F : CUDA_R_16BF;
  cudaDataType out_type = op->finish == PROJECT_LOGITS ? CUDA_R_32F : type;
  int rows = op->weight.rows, columns = op->weight.columns;
  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t weight, in, out;
  describe_product(&product, op->bias);
  CUBLAS_CHECK(cublasLtMatrixLayoutInit(&weight, type, columns, rows, columns));
  CUBLAS_CHECK(cublasLtMatrixLayoutInit(&in, type, columns, op->token_count, columns));
  CUBLAS_CHECK(cublasLtMatrixLayoutInit(&out, out_type, rows, op->token_count, rows));

  cublasLtMatmulHeuristicResult_t choice;
  int found = 0;
  CUBLAS_CHECK(cublasLtMatmulAlgoGetHeuristic(state->handle, &product, &weight, &in, &out, &out,
                                              state->preference, 1, &choice, &found));
  if (!found) fatal("cuBLASLt has no product of %d x %d x %d", rows, op->token_count, columns);
  float one = 1, keep = op->finish == PROJECT_ADD ? 1 : 0;
  CUBLAS_CHECK(cublasLtMatmul(state->handle, &product, &one, op->weight.values, &weight, op->in,
                              &in, &keep, op->out, &out, op->out, &out, &choice.algo,
                              state->workspace, WORKSPACE_BYTES, cuda->stream));
  cuda->next_may_overlap = true;
}
