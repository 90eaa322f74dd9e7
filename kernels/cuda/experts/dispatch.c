// Which kernels carry out routing and the experts' projections.
#include "kernels/cuda/cuda.h"

// An expert's weights are read and widened for each of its groups, so one should hold most experts'
// routes. But the kernels take longer the more room it has.
static int group_rows_for(int token_count, const struct routing *op) {
  int mean = CEIL_DIV(token_count * op->choice_count, op->router.rows), rows = LEAST_GROUP_ROWS;
  while (rows < TILE_MAX_TOKENS && rows < mean + MAX(mean / 3, 4)) rows = NEXT_TILE_TOKENS(rows);
  return MIN(rows, token_count);
}

void cuda_route(struct device *device, const struct batch *batch, const struct routing *op) {
  struct cuda_device *cuda = cuda_of(device);
  const struct expert_scratch *scratch = &cuda->scratch.experts;
  struct projection scoring = {.in = op->in,
                               .token_count = batch->token_count,
                               .norm = op->norm,
                               .norm_epsilon = op->norm_epsilon,
                               .weight = op->router,
                               .finish = PROJECT_LOGITS,
                               .out = scratch->scores};
  // A router has few rows, so while there are SMs to spare, thin slices end sooner.
  struct grouping tokens = ungrouped(&scoring);
  if (batch->token_count <= 128) tokens.slice_rows = 8;
  // Never cuBLASLt, whose kernel may differ from rank to rank.
  cuda_project_few(cuda, &scoring, tokens);

  int rows = group_rows_for(batch->token_count, op);
  int routes = batch->token_count * MIN(op->choice_count, op->expert_count);
  int chosen = MIN(routes, op->expert_count);
  cuda->routed = (struct grouping){.groups = scratch->groups,
                                   .group_count = scratch->group_count,
                                   .most_groups = chosen + (routes - chosen) / rows,
                                   .most_rows = rows,
                                   .expert_count = op->expert_count,
                                   .slice_rows = FUSED_MAX_TOKENS};
  if (rows == batch->token_count) cuda->routed.most_groups = chosen;
  cuda_choose_experts(cuda, batch, op);
}

void cuda_project_grouped(struct device *device, const struct grouped_projection *op) {
  struct cuda_device *cuda = cuda_of(device);
  struct grouping grouping = cuda->routed;
  struct projection product = {.in = op->in,
                               .token_count = op->token_count * op->choice_count,
                               .norm_epsilon = op->norm_epsilon,
                               .weight = op->weights.first,
                               .finish = PROJECT_GATE,
                               .out = op->out};
  if (op->finish != PROJECT_GATE) {
    product.finish = PROJECT_STORE, product.out = cuda->scratch.experts.rows;
  } else if (op->token_count == 1 && !op->weighs) {
    product.norm = op->norm, grouping.is_of_one_token = true;
  } else {
    cuda_gather_rows(cuda, op);
    product.in = cuda->scratch.experts.rows;
  }
  if (grouping.most_rows > FUSED_MAX_TOKENS && cuda->has_warpgroups)
    cuda_project_many_bands(cuda, &product, grouping);
  else if (product.weight.format.kind == FORMAT_PLAIN)
    cuda_project_few(cuda, &product, grouping);
  else
    cuda_project_few_bands(cuda, &product, grouping);
  if (op->finish != PROJECT_GATE) cuda_combine_rows(cuda, op);
}
