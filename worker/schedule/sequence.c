#include "worker/schedule/sequence.h"

#include "worker/base/numbers.h"

struct sequence *sequence_create(struct request *request, uint64_t arrival) {
  struct sequence *sequence = NEW(struct sequence, 1);
  request_hold(request);
  sequence->request = request;
  sequence->arrival = arrival;
  sequence->prefix = (struct kv_prefix){.salt = request->cache_salt};
  sequence->next_scored = request->score_from;
  array_append(&sequence->tokens, request->prompt.items, request->prompt.count);
  return sequence;
}

void sequence_free(struct sequence *sequence) {
  request_release(sequence->request);
  array_free(&sequence->tokens);
  array_free(&sequence->pages);
  free(sequence);
}

static int prompt_count(const struct sequence *sequence) {
  return (int)sequence->request->prompt.count;
}

bool sequence_has_work(const struct sequence *sequence) {
  return sequence->request->max_tokens > 0 || sequence->next_scored < prompt_count(sequence);
}

// Tokens that exist, if only on the device.
static int known_count(const struct sequence *sequence) {
  return (int)sequence->tokens.count + sequence->samples_in_flight;
}

int sequence_last_position(const struct sequence *sequence) {
  return prompt_count(sequence) + sequence->request->max_tokens - 1;
}

int sequence_unplanned(const struct sequence *sequence) {
  return MIN(known_count(sequence), sequence_last_position(sequence)) - sequence->planned;
}

int sequence_missing_pages(const struct sequence *sequence) {
  int end =
      MIN(known_count(sequence) + sequence->drafting.lookahead, sequence_last_position(sequence));
  return CEIL_DIV(end, PAGE_TOKENS) - (int)sequence->pages.count;
}

// An output needs the hidden state of the token before it, which the cache does not keep.
static bool may_skip_page(const struct sequence *sequence) {
  bool scores = sequence->next_scored < prompt_count(sequence);
  return sequence->planned + PAGE_TOKENS < (scores ? sequence->next_scored : known_count(sequence));
}

// The tokens of the first page that is neither reused nor offered.
static const int32_t *next_page_tokens(const struct sequence *sequence) {
  return sequence->tokens.items + (size_t)sequence->offered_pages * PAGE_TOKENS;
}

void sequence_reuse_pages(struct sequence *sequence, struct kv_pool *pool) {
  while (may_skip_page(sequence)) {
    int page = kv_pool_reuse(pool, &sequence->prefix, next_page_tokens(sequence));
    if (page == NO_PAGE) break;
    array_push(&sequence->pages, page);
    sequence->offered_pages++;
    sequence->planned += PAGE_TOKENS;
  }
}

bool sequence_would_reuse(const struct sequence *sequence, const struct sequence *writer) {
  int written_pages = MIN(writer->planned, (int)writer->tokens.count) / PAGE_TOKENS;
  return writer->offered_pages < written_pages && may_skip_page(sequence) &&
         kv_prefix_equal(&sequence->prefix, &writer->prefix) &&
         memcmp(next_page_tokens(sequence), next_page_tokens(writer),
                sizeof(int32_t[PAGE_TOKENS])) == 0;
}

void sequence_take_pages(struct sequence *sequence, struct kv_pool *pool) {
  while (sequence_missing_pages(sequence) > 0) array_push(&sequence->pages, kv_pool_take(pool));
}

void sequence_offer_pages(struct sequence *sequence, struct kv_pool *pool, int position) {
  for (; sequence->offered_pages < position / PAGE_TOKENS; sequence->offered_pages++)
    kv_pool_offer(pool, sequence->pages.items[sequence->offered_pages], &sequence->prefix,
                  next_page_tokens(sequence));
}

void sequence_release_pages(struct sequence *sequence, struct kv_pool *pool) {
  // From the end, so that a prefix is evicted only after what extends it.
  while (sequence->pages.count)
    kv_pool_release(pool, sequence->pages.items[--sequence->pages.count]);
  sequence->planned = sequence->sent_pages = sequence->offered_pages = 0;
  sequence->prefix = (struct kv_prefix){.salt = sequence->request->cache_salt};
  sequence->has_sampled = false;
  sequence->drafting = (struct drafting){0};
}

static void add_penalties(struct step_plan *plan, enum penalty_kind kind, const int32_t *ids,
                          size_t count) {
  for (size_t i = 0; i < count; i++)
    array_push(&plan->penalties, (struct penalty_fact){ids[i], kind, 0});
}

void sequence_plan_admission(const struct sequence *sequence, struct step_plan *plan) {
  const struct request *request = sequence->request;
  const struct sampling *sampling = &request->sampling;
  size_t first_penalty = plan->penalties.count;
  bool penalises = sampling->repetition_penalty != 1 || sampling->frequency_penalty != 0 ||
                   sampling->presence_penalty != 0;
  for (size_t i = 0; i < request->biases.count; i++) {
    struct token_bias bias = request->biases.items[i];
    array_push(&plan->penalties, (struct penalty_fact){bias.id, PENALTY_BIAS, bias.bias});
  }
  if (sampling->repetition_penalty != 1)
    add_penalties(plan, PENALTY_IN_PROMPT, request->prompt.items, request->prompt.count);
  if (penalises)
    add_penalties(plan, PENALTY_GENERATED, sequence->tokens.items + request->prompt.count,
                  sequence->tokens.count - request->prompt.count);
  if (request->min_tokens > 0) {
    add_penalties(plan, PENALTY_STOPS, request->eos_ids.items, request->eos_ids.count);
    add_penalties(plan, PENALTY_STOPS, request->stop_ids.items, request->stop_ids.count);
  }
  int penalty_count = (int)(plan->penalties.count - first_penalty);
  array_push(&plan->admissions,
             (struct step_admission){.sampling = *sampling,
                                     .slot = sequence->slot,
                                     .has_penalties = penalises || penalty_count > 0,
                                     .penalty_count = penalty_count});
}

static bool is_too_soon_to_stop(const struct sequence *sequence, int position) {
  return position - prompt_count(sequence) < sequence->request->min_tokens;
}

// Adds the output that yields `position`, if that is wanted.
static void plan_output(struct sequence *sequence, struct step_plan *plan, int offset,
                        int position) {
  const struct request *request = sequence->request;
  struct step_output output = {.row = (int32_t)plan->rows.count, .offset = offset};
  if (position == known_count(sequence)) {
    output.scored_id = NO_TOKEN;
    output.has_mask = request->constraint != NULL;
    output.bans_stops = !output.has_mask && is_too_soon_to_stop(sequence, position);
    plan->mask_count += output.has_mask;
    sequence->samples_in_flight++;
    sequence->has_sampled = true;
  } else if (position == sequence->next_scored && position < prompt_count(sequence)) {
    output.scored_id = request->prompt.items[sequence->next_scored++];
  } else {
    return;
  }
  array_push(&plan->outputs, output);
  // A known token is scored as it is, whatever the filters.
  plan->gathers_logits |= output.scored_id == NO_TOKEN
                              ? sampling_needs_all_logits(&request->sampling)
                              : request->sampling.alternative_count > 0;
  sequence->outputs_in_flight++;
}

void sequence_plan_row(struct sequence *sequence, struct step_plan *plan, int max_tokens,
                       int max_outputs) {
  struct step_row row = {.slot = sequence->slot,
                         .position = sequence->planned,
                         .first_page = sequence->sent_pages,
                         .page_count = (int)sequence->pages.count - sequence->sent_pages};
  array_append(&plan->pages, sequence->pages.items + row.first_page, (size_t)row.page_count);
  sequence->sent_pages += row.page_count;

  int token_limit = MIN(max_tokens, sequence_unplanned(sequence));
  size_t output_limit = plan->outputs.count + (size_t)max_outputs;
  while (row.token_count < token_limit && plan->outputs.count < output_limit) {
    size_t position = (size_t)sequence->planned++;
    bool on_host = position < sequence->tokens.count;
    array_push(&plan->tokens, on_host ? sequence->tokens.items[position] : NO_TOKEN);
    plan_output(sequence, plan, row.token_count++, sequence->planned);
  }
  array_push(&plan->rows, row);
}

static void rule_out(uint32_t *mask, const struct token_ids *ids) {
  for (size_t i = 0; i < ids->count; i++) mask[ids->items[i] / 32] &= ~(1U << ids->items[i] % 32);
}

static bool allows_any(const uint32_t *mask, int word_count) {
  for (int i = 0; i < word_count; i++)
    if (mask[i]) return true;
  return false;
}

void sequence_fill_mask(const struct sequence *sequence, int draft_count, uint32_t *mask,
                        int word_count) {
  const struct request *request = sequence->request;
  struct constraint *constraint = request->constraint;
  ASSERT(sequence->samples_in_flight == 1);
  constraint->fill_mask(constraint, mask);
  if (!is_too_soon_to_stop(sequence, (int)sequence->tokens.count + draft_count)) return;
  rule_out(mask, &request->eos_ids);
  rule_out(mask, &request->stop_ids);
  // A text that can only end does so, short of its min_tokens.
  if (!allows_any(mask, word_count)) constraint->fill_mask(constraint, mask);
}

static bool contains(const struct token_ids *ids, int32_t id) {
  for (size_t i = 0; i < ids->count; i++)
    if (ids->items[i] == id) return true;
  return false;
}

enum request_end sequence_accept(struct sequence *sequence, int position,
                                 const struct token_result *result) {
  struct request *request = sequence->request;
  struct constraint *constraint = request->constraint;
  int32_t id = result->token.id;
  if (id == NO_TOKEN) return REQUEST_NO_TOKEN;
  if (position < prompt_count(sequence)) {
    request_add_score(request, result);
  } else {
    ASSERT(position == (int)sequence->tokens.count);
    sequence->samples_in_flight--;
    if (constraint && !constraint->accept(constraint, id)) return REQUEST_NO_TOKEN;
    array_push(&sequence->tokens, id);
    if (contains(&request->stop_ids, id)) return REQUEST_STOP_TOKEN;
    if (contains(&request->eos_ids, id) || (constraint && constraint->has_ended(constraint)))
      return REQUEST_END_OF_SEQUENCE;
  }
  return position == sequence_last_position(sequence) ? REQUEST_LENGTH : REQUEST_RUNNING;
}
