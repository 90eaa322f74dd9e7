#include "worker/rank/trial.h"

#include <math.h>

#include "worker/base/clock.h"

enum { SEQUENCES = 24, PROMPT_TOKENS = 8, VOCAB_SIZE = 4096, TIMED_STEPS = 32 };

// One sequence, a few, and more than the fused projections take.
static const int DECODE_BATCHES[] = {SEQUENCES, 5, 1};
_Static_assert(PROMPT_TOKENS + 2 * COUNT_OF(DECODE_BATCHES) <= PAGE_TOKENS, "a page a sequence");

struct model_config trial_config(enum device_kind kind, int rank_count) {
  enum { GROUP_SIZE = 4, LEAST_HEADS = 16 };
  bool on_gpu = kind == DEVICE_CUDA;
  int head_count = ROUND_UP(MAX(rank_count, LEAST_HEADS), GROUP_SIZE);
  struct model_config config = {.layer_count = 4,
                                .hidden_size = on_gpu ? 2048 : 128,
                                .ffn_size = on_gpu ? 4096 : 256,
                                .vocab_size = VOCAB_SIZE,
                                .head_count = head_count,
                                .kv_head_count = head_count / GROUP_SIZE,
                                .head_size = on_gpu ? 64 : 8,
                                .max_context = PAGE_TOKENS,
                                .norm_epsilon = 1e-5F,
                                .dtype = DTYPE_BF16,
                                .rope_scale = 1};
  for (int i = 0; i < config.head_size / 2; i++)
    config.rope_frequencies[i] = powf(10000, -2.0F * (float)i / (float)config.head_size);
  return config;
}

struct step_limits trial_limits(void) {
  return step_limits_for(SEQUENCES, PAGE_TOKENS, SEQUENCES * PROMPT_TOKENS);
}

struct rank *trial_load(struct device *device, const struct rank_options *options,
                        struct error *error) {
  struct checkpoint *checkpoint = checkpoint_random(options->config);
  struct rank *rank = rank_load(device, options, checkpoint, error);
  checkpoint_close(checkpoint);
  if (!rank || rank_allocate_kv(rank, SEQUENCES, error)) return rank;
  rank_free(rank);
  return NULL;
}

static int32_t token_at(int slot, int position) {
  return (int32_t)(hash_step((uint64_t)slot << 8, (uint64_t)position) % VOCAB_SIZE);
}

// Sequences are fed fixed tokens, and score their successors, so that no two runs part ways.
static void launch(struct rank *rank, struct step_plan plan, int row_count, int position,
                   bool replays_graphs) {
  int token_count = position ? 1 : PROMPT_TOKENS;
  for (int slot = 0; slot < row_count; slot++) {
    if (position == 0) {
      array_push(&plan.admissions, (struct step_admission){.sampling.top_p = 1, .slot = slot});
      array_push(&plan.pages, slot);
    }
    array_push(&plan.rows, (struct step_row){slot, position, token_count, 0, position == 0});
    for (int i = 0; i < token_count; i++) array_push(&plan.tokens, token_at(slot, position + i));
    array_push(&plan.outputs,
               (struct step_output){.row = slot,
                                    .offset = token_count - 1,
                                    .scored_id = token_at(slot, position + token_count)});
  }
  struct step_limits limits = trial_limits();
  plan.number = rank_counters(rank).steps + (uint64_t)rank_steps_in_flight(rank);
  plan.graph_size = replays_graphs && position ? step_bucket(&limits, row_count) : 0;
  rank_launch(rank, &plan);
  step_plan_free(&plan);
}

static void collect(struct rank *rank, struct trial *trial) {
  struct step_result result = rank_collect(rank);
  ASSERT(trial->score_count + result.output_count <= TRIAL_MAX_SCORES);
  trial->checksum = result.checksum;
  for (int i = 0; i < result.output_count; i++) {
    struct scored_token token = result.outputs[i].token;
    trial->logprobs[trial->score_count++] = token.id == NO_TOKEN ? NAN : token.logprob;
  }
}

struct trial trial_run(struct rank *rank, bool replays_graphs) {
  struct trial trial = {0};
  launch(rank, (struct step_plan){0}, SEQUENCES, 0, replays_graphs);
  for (int i = 0; i < 2 * (int)COUNT_OF(DECODE_BATCHES); i++) {
    launch(rank, (struct step_plan){.gathers_logits = i % 2}, DECODE_BATCHES[i / 2],
           PROMPT_TOKENS + i, replays_graphs);
    collect(rank, &trial);
  }
  collect(rank, &trial);
  return trial;
}

double trial_time_step_s(struct rank *rank, bool replays_graphs) {
  launch(rank, (struct step_plan){0}, 1, PROMPT_TOKENS, replays_graphs);
  double started_s = 0;
  for (int i = 0; i < TIMED_STEPS; i++) {
    launch(rank, (struct step_plan){0}, 1, PROMPT_TOKENS, replays_graphs);
    rank_collect(rank);
    if (i == 0) started_s = clock_now_s();
  }
  rank_collect(rank);
  return (clock_now_s() - started_s) / TIMED_STEPS;
}

double trial_distance(const struct trial *one, const struct trial *other) {
  double distance = 0;
  for (int i = 0; i < one->score_count; i++) {
    float difference = fabsf(one->logprobs[i] - other->logprobs[i]);
    distance = isfinite(difference) ? MAX(distance, difference) : INFINITY;
  }
  return distance;
}
