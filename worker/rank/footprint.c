#include "worker/rank/footprint.h"

#include "worker/rank/feeder.h"

// What no arithmetic gives. tests/gpu/plan_test.py prints how far these are from a GPU's truth.
#define CUDA_CONTEXT_BYTES (520 * MIB)
#define CUDA_LIBRARY_BYTES (100 * MIB) // Kernels, ours and cuBLASLt's, as they are loaded.
#define NCCL_BYTES (500 * MIB)
#define GRAPH_LAYER_BYTES (MIB / 32) // For each layer in each graph.
#define CPU_CONTEXT_BYTES (8 * MIB)  // Threads and connections, beyond the program itself.

// Of the CUDA back end's scratch, whose headers a build without CUDA cannot read.
#define CUBLAS_WORKSPACE_BYTES (32 * MIB)
enum { SAMPLER_OUTPUT_BYTES = 11 << 10, SPARE_SPAN_BLOCKS = 264 };

// One value for each token of a full step.
static size_t column_bytes(const struct footprint_basis *basis) {
  return (size_t)basis->limits.token_count * dtype_bytes(basis->precision.activations);
}

struct buffer_sizes footprint_buffers(const struct footprint_basis *basis,
                                      const struct shard *shard) {
  size_t column = column_bytes(basis), head_size = (size_t)basis->config->head_size;
  size_t all_outputs = (size_t)shard->rank_count * basis->limits.output_count;
  return (struct buffer_sizes){
      .hidden = column * basis->config->hidden_size,
      .qkv = column * head_size * (shard->heads.count + 2 * shard->kv_heads.count),
      .attended = column * head_size * shard->heads.count,
      .gated = column * shard->ffn_width,
      .logits = all_outputs * shard->vocab_width * sizeof(float),
      .candidates = all_outputs * sizeof(struct candidate),
      .rotations = basis->limits.token_count * head_size / 2 * sizeof(struct rotation)};
}

static uint64_t buffer_bytes(const struct footprint_basis *basis, const struct shard *shard) {
  struct buffer_sizes sizes = footprint_buffers(basis, shard);
  uint64_t partial_sums = sizes.hidden,
           results = basis->limits.output_count * sizeof(struct token_result);
  return sizes.hidden + sizes.qkv + sizes.attended + sizes.gated + sizes.logits + sizes.candidates +
         sizes.rotations + partial_sums + results + sizeof basis->config->rope_frequencies +
         feeder_device_bytes(&basis->limits, basis->config->vocab_size);
}

static uint64_t scratch_bytes(const struct footprint_basis *basis, const struct shard *shard) {
  struct buffer_sizes sizes = footprint_buffers(basis, shard);
  uint64_t normed = sizes.hidden;
  if (basis->kind == DEVICE_CPU) {
    uint64_t gathered = shard->rank == 0 ? shard->rank_count * sizes.hidden : 0;
    return normed + (shard->rank_count > 1 ? gathered : 0);
  }
  uint64_t ungated = 2 * sizes.gated;
  uint64_t spans = basis->limits.slot_count + CEIL_DIV(SPARE_SPAN_BLOCKS, shard->kv_heads.count);
  uint64_t span_records = spans * shard->heads.count * basis->config->head_size * sizeof(float);
  uint64_t samplers = (uint64_t)basis->limits.output_count * SAMPLER_OUTPUT_BYTES;
  return normed + ungated + span_records + samplers + CUBLAS_WORKSPACE_BYTES;
}

static uint64_t library_bytes(const struct footprint_basis *basis, const struct shard *shard) {
  if (basis->kind == DEVICE_CPU) return 0;
  uint64_t graph_count = 0;
  for (int size = 1; basis->captures_graphs && size <= basis->limits.slot_count; size++)
    if (step_bucket(&basis->limits, size) == size) graph_count += 2; // One for each tail.
  return CUDA_LIBRARY_BYTES + graph_count * basis->config->layer_count * GRAPH_LAYER_BYTES +
         (shard->rank_count > 1 ? NCCL_BYTES : 0);
}

struct footprint footprint_of(const struct footprint_basis *basis, const struct shard *shard) {
  const struct model_config *config = basis->config;
  return (struct footprint){
      .weight_bytes = weights_bytes(config, shard, basis->precision),
      .buffer_bytes = buffer_bytes(basis, shard),
      .scratch_bytes = scratch_bytes(basis, shard),
      .context_bytes = basis->kind == DEVICE_CUDA ? CUDA_CONTEXT_BYTES
                                                  : basis->program_bytes + CPU_CONTEXT_BYTES,
      .library_bytes = library_bytes(basis, shard),
      .headroom_bytes = footprint_headroom_bytes(basis->kind),
      .page_bytes = (uint64_t)config->layer_count * shard->kv_heads.count * 2 * PAGE_TOKENS *
                    config->head_size * dtype_bytes(basis->precision.activations)};
}

uint64_t footprint_bytes(const struct footprint *footprint, int64_t page_count) {
  return footprint->weight_bytes + footprint->buffer_bytes + footprint->scratch_bytes +
         footprint->context_bytes + footprint->library_bytes + page_count * footprint->page_bytes;
}

int footprint_least_pages(const struct step_limits *limits) {
  return MIN(limits->pages_per_slot, CEIL_DIV(limits->token_count, PAGE_TOKENS));
}

int64_t footprint_pages_in(const struct footprint *footprint, uint64_t free_bytes) {
  if (free_bytes < footprint->headroom_bytes) return 0;
  return (int64_t)((free_bytes - footprint->headroom_bytes) / footprint->page_bytes);
}

int64_t footprint_group_pages(const struct footprint_basis *basis, int rank_count,
                              uint64_t rank_bytes) {
  int64_t fewest = INT64_MAX;
  for (int rank = 0; rank < rank_count && fewest > 0; rank++) {
    struct shard shard = shard_of(basis->config, rank, rank_count);
    struct footprint footprint = footprint_of(basis, &shard);
    uint64_t taken = footprint_bytes(&footprint, 0);
    int64_t pages = taken < rank_bytes ? footprint_pages_in(&footprint, rank_bytes - taken) : 0;
    fewest = MIN(fewest, pages);
  }
  return fewest;
}

int footprint_smallest_group(const struct footprint_basis *basis, uint64_t rank_bytes,
                             int64_t page_count) {
  for (int rank_count = 1; rank_count <= basis->config->head_count; rank_count++)
    if (footprint_group_pages(basis, rank_count, rank_bytes) >= page_count) return rank_count;
  return 0;
}
