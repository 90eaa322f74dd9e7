#include "tests/schedule/toy_model.h"

#include "worker/base/numbers.h"

enum { OUTPUTS_PER_FAILURE = 300 };

uint64_t toy_cell(uint64_t context, int32_t id) {
  return hash_step(~context, (uint64_t)id);
}

bool toy_fails(const struct sampling *sampling, int position) {
  return hash_step(mix_bits(sampling->seed), (uint64_t)position) % OUTPUTS_PER_FAILURE == 0;
}

// The logprob holds as many bits of the context as a float can.
struct token_result toy_score(uint64_t context, int32_t id) {
  return (struct token_result){.token = {id, -(float)(toy_cell(context, id) >> 40)}};
}

// Only what would move a real logit.
static uint64_t penalty_effect(struct penalty_state penalty, const struct sampling *sampling) {
  bool repeats =
      sampling->repetition_penalty != 1 && (penalty.in_prompt || penalty.generated_count);
  bool present = sampling->presence_penalty != 0 && penalty.generated_count;
  uint64_t count = sampling->frequency_penalty != 0 ? penalty.generated_count : 0;
  return (uint64_t)penalty.bias << 32 | count << 2 | (uint64_t)present << 1 | repeats;
}

static bool allows(const uint32_t *mask, int32_t id) {
  return !mask || (mask[id / 32] >> id % 32 & 1);
}

struct toy_constraint {
  struct constraint constraint;
  uint64_t state, earlier_states[MAX_DRAFTS];
  int remaining; // With the end.
  bool has_ended;
};

static void fill_mask(struct constraint *constraint, uint32_t *mask) {
  const struct toy_constraint *toy = (struct toy_constraint *)constraint;
  ASSERT(!toy->has_ended);
  uint64_t some = (toy->state & mix_bits(toy->state)) | 1ULL << toy->state % TOY_VOCAB_SIZE;
  uint64_t bits = toy->remaining > 1 ? some % (1ULL << TOY_VOCAB_SIZE) : 1ULL << TOY_END_ID;
  mask[0] = (uint32_t)bits;
  mask[1] = (uint32_t)(bits >> 32);
}

static bool take(struct constraint *constraint, int32_t id) {
  struct toy_constraint *toy = (struct toy_constraint *)constraint;
  uint32_t mask[TOY_MASK_WORDS];
  fill_mask(constraint, mask);
  ASSERT(allows(mask, id));
  uint64_t next = hash_step(toy->state, (uint64_t)id);
  if (next % OUTPUTS_PER_FAILURE == 0) return false; // As if it disagreed with its own mask.
  toy->earlier_states[--toy->remaining % MAX_DRAFTS] = toy->state;
  toy->state = next;
  toy->has_ended = id == TOY_END_ID;
  return true;
}

static void undo(struct constraint *constraint) {
  struct toy_constraint *toy = (struct toy_constraint *)constraint;
  toy->state = toy->earlier_states[toy->remaining++ % MAX_DRAFTS];
  toy->has_ended = false;
}

static bool has_ended(const struct constraint *constraint) {
  return ((const struct toy_constraint *)constraint)->has_ended;
}

static void free_constraint(struct constraint *constraint) {
  free(constraint);
}

struct constraint *toy_constraint(uint64_t seed, int length) {
  struct toy_constraint *toy = NEW(struct toy_constraint, 1);
  *toy = (struct toy_constraint){
      {fill_mask, take, undo, has_ended, free_constraint}, seed, .remaining = length + 1};
  return &toy->constraint;
}

struct token_result toy_sample(uint64_t context, const struct sampling *sampling,
                               const struct penalty_state penalties[TOY_VOCAB_SIZE],
                               bool bans_stops, const uint32_t *mask) {
  uint64_t hash = hash_step(context, sampling->temperature > 0 ? sampling->seed : 0);
  for (int id = 0; id < TOY_VOCAB_SIZE; id++) {
    hash = hash_step(hash, penalty_effect(penalties[id], sampling));
    hash += (bans_stops && penalties[id].stops) || !allows(mask, id);
  }
  int32_t id = (int32_t)(hash % TOY_VOCAB_SIZE);
  while ((bans_stops && penalties[id].stops) || !allows(mask, id)) id = (id + 1) % TOY_VOCAB_SIZE;
  return toy_score(hash, id);
}

static bool allows_more_than_stops(const uint32_t *mask, const struct penalty_state *penalties) {
  for (int id = 0; id < TOY_VOCAB_SIZE; id++)
    if (allows(mask, id) && !penalties[id].stops) return true;
  return false;
}

static enum request_end generate(const struct request *request, uint64_t context,
                                 struct token_results *generated) {
  struct penalty_state penalties[TOY_VOCAB_SIZE] = {0};
  enum request_end ends[TOY_VOCAB_SIZE] = {REQUEST_RUNNING};
  for (size_t i = 0; i < request->eos_ids.count; i++)
    ends[request->eos_ids.items[i]] = REQUEST_END_OF_SEQUENCE;
  for (size_t i = 0; i < request->stop_ids.count; i++)
    ends[request->stop_ids.items[i]] = REQUEST_STOP_TOKEN;
  for (int id = 0; id < TOY_VOCAB_SIZE; id++) penalties[id].stops = ends[id] != REQUEST_RUNNING;
  for (size_t i = 0; i < request->prompt.count; i++)
    penalties[request->prompt.items[i]].in_prompt = 1;
  for (size_t i = 0; i < request->biases.count; i++)
    penalties[request->biases.items[i].id].bias = request->biases.items[i].bias;

  struct toy_constraint own = {0};
  if (request->constraint) own = *(struct toy_constraint *)request->constraint;

  for (int i = 0; i < request->max_tokens; i++) {
    if (toy_fails(&request->sampling, (int)request->prompt.count + i)) return REQUEST_NO_TOKEN;
    uint32_t words[TOY_MASK_WORDS], *mask = request->constraint ? words : NULL;
    if (mask) fill_mask(&own.constraint, mask);
    bool bans_stops = i < request->min_tokens && allows_more_than_stops(mask, penalties);
    struct token_result result =
        toy_sample(context, &request->sampling, penalties, bans_stops, mask);
    int32_t id = result.token.id;
    if (mask && !take(&own.constraint, id)) return REQUEST_NO_TOKEN;
    array_push(generated, result);
    if (ends[id] != REQUEST_RUNNING) return ends[id];
    if (own.has_ended) return REQUEST_END_OF_SEQUENCE;
    penalties[id].generated_count++;
    context = hash_step(context, toy_cell(context, id));
  }
  return REQUEST_LENGTH;
}

struct request_output toy_run_alone(const struct request *request) {
  struct request_output output = {.end = REQUEST_NO_TOKEN};
  uint64_t context = 0;
  for (int position = 0; position < (int)request->prompt.count; position++) {
    int32_t id = request->prompt.items[position];
    if (position >= request->score_from) {
      if (toy_fails(&request->sampling, position)) return output;
      array_push(&output.prompt_scores, toy_score(context, id));
    }
    context = hash_step(context, toy_cell(context, id));
  }
  output.end = generate(request, context, &output.generated);
  return output;
}
