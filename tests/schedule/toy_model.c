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

struct token_result toy_sample(uint64_t context, const struct sampling *sampling,
                               const struct penalty_state penalties[TOY_VOCAB_SIZE],
                               bool bans_stops) {
  uint64_t hash = hash_step(context, sampling->temperature > 0 ? sampling->seed : 0);
  for (int id = 0; id < TOY_VOCAB_SIZE; id++) {
    hash = hash_step(hash, penalty_effect(penalties[id], sampling));
    hash += bans_stops && penalties[id].stops;
  }
  int32_t id = (int32_t)(hash % TOY_VOCAB_SIZE);
  while (bans_stops && penalties[id].stops) id = (id + 1) % TOY_VOCAB_SIZE;
  return toy_score(hash, id);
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

  for (int i = 0; i < request->max_tokens; i++) {
    if (toy_fails(&request->sampling, (int)request->prompt.count + i)) return REQUEST_NO_TOKEN;
    array_push(generated,
               toy_sample(context, &request->sampling, penalties, i < request->min_tokens));
    int32_t id = generated->items[i].token.id;
    if (ends[id] != REQUEST_RUNNING) return ends[id];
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
