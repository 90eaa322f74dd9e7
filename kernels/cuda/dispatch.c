// Which kernels carry out each operation, and the scratch memory that they need.
#include "kernels/cuda/cuda.h"
#include "worker/base/memory.h"

enum { VECTOR_VALUES = 8 };

void *cuda_allocate_zeros(struct device *device, size_t bytes) {
  void *memory = device->allocate(device, bytes);
  if (memory) CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, cuda_lend_stream(device)));
  return memory;
}

// When blocks are few, the step waits for the slowest, so each gets an SM to itself. When they are
// many, two share an SM, so that one streams while the other starts or ends.
struct split_grid cuda_split_grid(const struct cuda_device *cuda, int decode_count) {
  bool are_few = decode_count * cuda->kv_head_count <= cuda->sm_count / 4;
  int blocks_per_sm = are_few ? 1 : 2;
  int fill = blocks_per_sm * cuda->sm_count / cuda->kv_head_count;
  return (struct split_grid){.warp_count = SPLIT_WARPS_PER_SM / blocks_per_sm,
                             .spare_count = MIN(fill, decode_count * SPLIT_MAX_PARTS)};
}

static bool reserve(struct device *device, const struct kernel_limits *limits,
                    struct error *error) {
  ASSERT(limits->decode_count <= KERNELS_MAX_DECODES);
  if (limits->hidden_size % VECTOR_VALUES)
    return error_input(error, "hidden_size %d is not a multiple of %d; try --device cpu",
                       limits->hidden_size, VECTOR_VALUES);
  struct cuda_device *cuda = cuda_of(device);
  cuda->kv_head_count = limits->kv_head_count;

  size_t column_bytes = (size_t)limits->token_count * dtype_bytes(device->activation_dtype);
  size_t split_count =
      (size_t)limits->decode_count + cuda_split_grid(cuda, limits->decode_count).spare_count;
  size_t record_bytes = (limits->head_size + SPLIT_RECORD_EXTRA) * sizeof(float);
  cuda->normed = device->allocate(device, column_bytes * limits->hidden_size);
  cuda->ungated_bytes = column_bytes * 2 * limits->ffn_width;
  cuda->ungated = device->allocate(device, cuda->ungated_bytes);
  cuda->splits = device->allocate(device, split_count * sizeof *cuda->splits);
  cuda->split_records = device->allocate(device, split_count * limits->head_count * record_bytes);
  cuda->split_arrivals =
      cuda_allocate_zeros(device, split_count * limits->kv_head_count * sizeof(unsigned));
  cuda->samplers = cuda_allocate_zeros(device, limits->output_count * sizeof *cuda->samplers);
  cuda->cublas = cublas_open(device);
  return (cuda->normed && cuda->ungated && cuda->splits && cuda->split_records &&
          cuda->split_arrivals && cuda->samplers && cuda->cublas) ||
         error_failure(error, "%s has too little memory for the kernels' scratch", device->name);
}

static bool suits_short_blocks(const struct cuda_device *cuda, const struct projection *op) {
  enum { FEW_ROWS = 1536, SHORT_ROW = 1024 };
  struct matrix weight = op->weight;
  return op->token_count == 1 && cuda->is_hopper_or_later &&
         weight.columns <= ONE_TOKEN_MAX_COLUMNS &&
         (weight.rows <= FEW_ROWS || weight.columns <= SHORT_ROW);
}

static void project(struct device *device, const struct projection *op) {
  struct cuda_device *cuda = cuda_of(device);
  if (op->token_count <= FUSED_MAX_TOKENS && op->weight.rows % 2 == 0 &&
      op->weight.columns % VECTOR_VALUES == 0) {
    (suits_short_blocks(cuda, op) ? cuda_project_one : cuda_project_few)(cuda, op);
    return;
  }
  struct projection product = *op;
  if (op->norm) {
    cuda_rms_norm(cuda, cuda->normed, op);
    product.in = cuda->normed;
  }
  if (op->finish == PROJECT_GATE) product.out = cuda->ungated;
  cublas_project(cuda, &product);
  if (op->finish == PROJECT_GATE)
    cuda_gate(cuda, op->out, cuda->ungated, (size_t)op->token_count * op->weight.rows / 2);
}

static void attend(struct device *device, const struct batch *batch, const struct attention *op) {
  struct cuda_device *cuda = cuda_of(device);
  bool tuned = (op->head_size == 64 || op->head_size == 128) &&
               MIN(op->group_size, op->head_count) <= SPLIT_MAX_HEADS;
  if (!tuned) {
    cuda_rotate_and_store(cuda, batch, op, 0);
    cuda_attend_plainly(cuda, batch, op);
    return;
  }
  if (batch->decode_count) cuda_attend_decodes(cuda, batch, op);
  if (batch->chunk_count) {
    cuda_rotate_and_store(cuda, batch, op, batch->decode_count);
    cuda_attend_chunks(cuda, batch, op);
  }
}

const struct kernels CUDA_KERNELS = {
    .reserve = reserve,
    .embed = cuda_embed,
    .project = project,
    .attend = attend,
    .add = cuda_add,
    .select_outputs = cuda_select_outputs,
    .checksum = cuda_checksum,
    .nominate = cuda_nominate,
    .elect = cuda_elect,
    .sample = cuda_sample,
};
