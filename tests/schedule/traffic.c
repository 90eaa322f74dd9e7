#include "tests/schedule/traffic.h"

#include "tests/schedule/toy_model.h"
#include "worker/base/numbers.h"

static uint64_t draw(struct traffic *traffic) {
  return mix_bits(traffic->random++);
}

int traffic_between(struct traffic *traffic, int low, int high) {
  ASSERT(low <= high);
  return low + (int)(draw(traffic) % (uint64_t)(high - low + 1));
}

bool traffic_one_in(struct traffic *traffic, int count) {
  return traffic_between(traffic, 1, count) == 1;
}

static int32_t any_id(struct traffic *traffic) {
  return traffic_between(traffic, 0, TOY_VOCAB_SIZE - 1);
}

static int32_t *any_document(struct traffic *traffic) {
  return traffic->documents[traffic_between(traffic, 0, TRAFFIC_DOCUMENTS - 1)];
}

// Documents are made of two kinds of page, so the same tokens turn up after many prefixes.
struct traffic traffic_start(uint64_t seed) {
  struct traffic traffic = {.random = mix_bits(seed)};
  for (int d = 0; d < TRAFFIC_DOCUMENTS; d++)
    for (int i = 0, first_id = 0; i < TRAFFIC_MAX_CONTEXT; i++) {
      if (i % PAGE_TOKENS == 0) first_id = traffic_between(&traffic, 0, 1);
      traffic.documents[d][i] = first_id + i % PAGE_TOKENS;
    }
  return traffic;
}

static void choose_prompt(struct traffic *traffic, struct token_ids *prompt, int max_count) {
  int count = traffic_between(traffic, 1, traffic_between(traffic, 1, max_count));
  if (traffic_one_in(traffic, 4)) count = MIN(ROUND_UP(count, PAGE_TOKENS), max_count);
  array_append(prompt, any_document(traffic), (size_t)count);
  if (traffic_one_in(traffic, 3)) {
    int edited = traffic_between(traffic, 0, count - 1);
    prompt->items[edited] = any_id(traffic);
  }
}

static void choose_sampling(struct traffic *traffic, struct request *request) {
  struct sampling *sampling = &request->sampling;
  sampling->seed = draw(traffic);
  if (traffic_one_in(traffic, 2)) sampling->temperature = 1;
  if (traffic_one_in(traffic, 5)) sampling->top_k = 2;
  if (traffic_one_in(traffic, 5)) sampling->top_p = 0.5F;
  if (traffic_one_in(traffic, 10)) sampling->alternative_count = 1;
  if (traffic_one_in(traffic, 5)) sampling->repetition_penalty = 2;
  if (traffic_one_in(traffic, 5)) sampling->frequency_penalty = 1;
  if (traffic_one_in(traffic, 5)) sampling->presence_penalty = 1;
  if (traffic_one_in(traffic, 5)) request->min_tokens = traffic_between(traffic, 1, 40);
  while (traffic_one_in(traffic, 5))
    array_push(&request->biases, (struct token_bias){any_id(traffic), 1});
  while (traffic_one_in(traffic, 4)) array_push(&request->eos_ids, any_id(traffic));
  while (traffic_one_in(traffic, 4)) array_push(&request->stop_ids, any_id(traffic));
  if (!traffic_one_in(traffic, 5)) return;
  int length = traffic_between(traffic, 0, 40);
  request->constraint = toy_constraint(draw(traffic), length);
  if (traffic_one_in(traffic, 2)) array_push(&request->eos_ids, TOY_END_ID);
}

struct request *traffic_request(struct traffic *traffic, int max_context) {
  struct request *request = request_create(NULL, NULL);
  choose_prompt(traffic, &request->prompt, max_context);
  choose_sampling(traffic, request);
  // Salts of zeros differ in nothing but their length.
  while (traffic_one_in(traffic, 6)) array_push(&request->cache_salt, 0);
  int prompt_count = (int)request->prompt.count, room = max_context - prompt_count;
  int wanted = traffic_one_in(traffic, 3) ? room : traffic_between(traffic, 0, 40);
  request->max_tokens = MIN(wanted, room);
  if (traffic_one_in(traffic, 4)) {
    request->score_from = traffic_between(traffic, 1, prompt_count);
    if (traffic_one_in(traffic, 2)) request->max_tokens = 0;
  }
  return request;
}

struct request *traffic_choice(struct traffic *traffic, const struct request *first) {
  struct request *request = request_create(NULL, NULL);
  array_append(&request->prompt, first->prompt.items, first->prompt.count);
  array_append(&request->cache_salt, first->cache_salt.items, first->cache_salt.count);
  choose_sampling(traffic, request);
  request->max_tokens = first->max_tokens;
  return request;
}

int traffic_salt(const struct request *request) {
  return (int)request->cache_salt.count;
}

void traffic_remember(struct traffic *traffic, const struct token_ids *prompt,
                      const struct token_results *answer) {
  int32_t *document = any_document(traffic);
  for (size_t i = 0; i < prompt->count; i++) *document++ = prompt->items[i];
  for (size_t i = 0; i < answer->count; i++) *document++ = answer->items[i].token.id;
}
