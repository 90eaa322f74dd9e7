// The CUDA back end's operations.
#include "kernels/cuda/cuda.h"

static bool reserve(struct device *device, const struct kernel_limits *limits,
                    struct error *error) {
  ASSERT(limits->decode_count <= KERNELS_MAX_DECODES);
  ASSERT(limits->expert_count <= KERNELS_MAX_EXPERTS &&
         limits->choice_count <= KERNELS_MAX_CHOICES);
  int size = limits->hidden_size % PIECE_VALUES ? limits->hidden_size : limits->draft_hidden_size;
  if (size % PIECE_VALUES)
    return error_input(error, "hidden_size %d is not a multiple of %d; try --device cpu", size,
                       PIECE_VALUES);
  struct cuda_device *cuda = cuda_of(device);
  struct allotter allotter = allotter_of(device);
  // A token on its way to its experts lies in shared memory, beside a few words.
  size = MAX(limits->hidden_size, limits->draft_hidden_size);
  if (limits->expert_count && size * allotter.value_bytes + 1024 > cuda->block_shared_bytes)
    return error_input(error, "hidden_size %d is too wide for experts on %s", size, device->name);
  cuda->scratch = cuda_scratch_allot(&allotter, limits, cuda->sm_count);
  cuda->sharer_count = MAX(limits->sharer_count, 1);
  cuda->cublas = cublas_open();
  return !allotter.is_short ||
         error_failure(error, "%s has too little memory for the kernels' scratch", device->name);
}

const struct kernels CUDA_KERNELS = {
    .reserve = reserve,
    .embed = cuda_embed,
    .project = cuda_project,
    .route = cuda_route,
    .project_grouped = cuda_project_grouped,
    .attend = cuda_attend,
    .add = cuda_add,
    .scale = cuda_scale,
    .select_outputs = cuda_select_outputs,
    .checksum = cuda_checksum,
    .set_penalties = cuda_set_penalties,
    .nominate = cuda_nominate,
    .elect = cuda_elect,
    .sample = cuda_sample,
    .place_drafts = cuda_place_drafts,
    .verify_drafts = cuda_verify_drafts,
    .look_up_drafts = cuda_look_up_drafts,
    .place_backlog = cuda_place_backlog,
    .begin_drafts = cuda_begin_drafts,
    .extend_drafts = cuda_extend_drafts,
    .place_blocks = cuda_place_blocks,
    .keep_features = cuda_keep_features,
    .fetch_features = cuda_fetch_features,
    .join_features = cuda_join_features,
    .add_logits = cuda_add_logits,
};
