#include "worker/rank/draft_model.h"

#include "worker/rank/buffers.h"
#include "worker/rank/tail.h"

struct draft_model *draft_model_create(struct allotter *allotter, const struct step_limits *limits,
                                       const struct model_config *config, const struct shard *shard,
                                       const struct batch_header *header) {
  struct draft_model *model = NEW(struct draft_model, 1);
  struct forward *f = &model->forward;
  *f = (struct forward){.device = allotter->device,
                        .config = *config,
                        .shard = shard_of(config, shard->rank, shard->rank_count),
                        .expert_read_bytes = allot_zeros(allotter, sizeof(uint64_t))};
  int tokens = limits->token_count, rounds = MIN(limits->slot_count, limits->drafts.per_step);
  model->pass = (struct batch){.header = header,
                               .tokens = allot(allotter, tokens * sizeof(struct batch_token)),
                               .chunks = allot(allotter, rounds * sizeof(struct batch_chunk)),
                               .outputs = allot(allotter, rounds * sizeof(struct batch_output)),
                               .output_tokens = allot(allotter, rounds * sizeof(int32_t)),
                               .results = allot(allotter, rounds * sizeof(struct token_result))};
  buffers_allot_pass(allotter, tokens, rounds, f, &model->pass);
  return model;
}

bool draft_model_load(struct draft_model *model, const struct checkpoint *checkpoint,
                      const struct forward *target, struct error *error) {
  struct forward *f = &model->forward;
  f->checksum = target->checksum;
  f->device->copy(f->device, f->rope_frequencies, f->config.rope_frequencies,
                  sizeof f->config.rope_frequencies);
  return weights_load(&f->weights, &f->config, &f->shard, checkpoint, f->device, error);
}

void draft_model_free(struct draft_model *model) {
  weights_free(&model->forward.weights);
  free(model);
}

static struct forward_step empty_pass(const struct draft_model *model,
                                      const struct forward_step *step) {
  struct forward_step pass = {.batch = model->pass,
                              .gathers_logits = step->gathers_logits,
                              .layer_count = model->forward.config.layer_count};
  pass.batch.page_tables = step->batch.page_tables;
  pass.batch.sampled_ids = step->batch.sampled_ids;
  pass.batch.penalties = step->batch.penalties;
  pass.batch.pages_per_slot = step->batch.pages_per_slot;
  pass.batch.vocab_size = step->batch.vocab_size;
  return pass;
}

static void read_backlog(const struct forward *f, struct forward_step pass,
                         const struct step_plan *plan, const struct speculation *op) {
  for (size_t i = 0; i < plan->rounds.count; i++) {
    int count = plan->rounds.items[i].backlog_count;
    pass.batch.token_count += count;
    pass.batch.chunk_count += count > 0;
    pass.batch.longest_chunk = MAX(pass.batch.longest_chunk, count);
  }
  if (pass.batch.token_count == 0) return;
  f->device->kernels->place_backlog(f->device, &pass.batch, op);
  forward_queue(f, &pass);
}

void draft_model_queue(const struct draft_model *model, const struct step_plan *plan,
                       const struct forward_step *step, const struct speculation *op) {
  const struct forward *f = &model->forward;
  struct forward_step empty = empty_pass(model, step), first = empty, later = empty;
  read_backlog(f, empty, plan, op);

  int rounds = op->round_count;
  first.selects_outputs = true;
  first.batch.longest_chunk = FIRST_PASS_TOKENS;
  first.batch.token_count = FIRST_PASS_TOKENS * rounds;
  first.batch.chunk_count = first.batch.output_count = rounds;
  later.batch.token_count = later.batch.decode_count = later.batch.output_count = rounds;
  f->device->kernels->begin_drafts(f->device, &first.batch, op, &step->batch);
  for (int i = 0; i < op->draft_count; i++) {
    const struct forward_step *pass = i ? &later : &first;
    forward_queue(f, pass);
    tail_queue(f, pass);
    f->device->kernels->extend_drafts(f->device, &later.batch, op);
  }
}
