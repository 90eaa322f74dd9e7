#include "worker/api/reply.h"

#include "worker/base/numbers.h"

// A TokenLogprob and all that it points to.
struct reply_entry {
  Lockstep__V1__TokenLogprob logprob;
  Lockstep__V1__Alternative alternatives[MAX_ALTERNATIVES], *pointers[MAX_ALTERNATIVES];
};

void reply_init(struct reply *reply, const struct request_output *output) {
  size_t capacity = MIN(output->prompt_scores.count + output->generated.count, REPLY_MAX_RESULTS);
  *reply = (struct reply){.entries = NEW(struct reply_entry, capacity), .capacity = capacity};
  lockstep__v1__generate_response__init(&reply->message);
  reply->message.token_ids = NEW(uint32_t, capacity);
  reply->message.logprobs = NEW(Lockstep__V1__TokenLogprob *, capacity);
  reply->message.prompt_logprobs = NEW(Lockstep__V1__TokenLogprob *, capacity);
}

void reply_free(struct reply *reply) {
  free(reply->entries);
  free(reply->message.token_ids);
  free(reply->message.logprobs);
  free(reply->message.prompt_logprobs);
}

bool reply_is_full(const struct reply *reply) {
  return reply->message.n_token_ids + reply->message.n_prompt_logprobs == reply->capacity;
}

bool reply_is_empty(const struct reply *reply) {
  const Lockstep__V1__GenerateResponse *message = &reply->message;
  return !message->n_token_ids && !message->n_prompt_logprobs && !message->text.len &&
         !message->finish_reason;
}

static Lockstep__V1__TokenLogprob *add_entry(struct reply *reply,
                                             const struct token_result *result) {
  struct reply_entry *entry = &reply->entries[reply->entry_count++];
  lockstep__v1__token_logprob__init(&entry->logprob);
  entry->logprob.id = (uint32_t)result->token.id;
  entry->logprob.logprob = result->token.logprob;
  entry->logprob.top = entry->pointers;
  entry->logprob.n_top = (size_t)result->alternative_count;
  for (int i = 0; i < result->alternative_count; i++) {
    Lockstep__V1__Alternative *alternative = entry->pointers[i] = &entry->alternatives[i];
    lockstep__v1__alternative__init(alternative);
    alternative->id = (uint32_t)result->alternatives[i].id;
    alternative->logprob = result->alternatives[i].logprob;
  }
  return &entry->logprob;
}

void reply_add_score(struct reply *reply, const struct token_result *score) {
  reply->message.prompt_logprobs[reply->message.n_prompt_logprobs++] = add_entry(reply, score);
}

void reply_add_token(struct reply *reply, const struct token_result *token, bool with_logprob) {
  reply->message.token_ids[reply->message.n_token_ids++] = (uint32_t)token->token.id;
  if (with_logprob) reply->message.logprobs[reply->message.n_logprobs++] = add_entry(reply, token);
}

void reply_set_end(struct reply *reply, enum request_end end, int prompt_tokens,
                   int completion_tokens, int cached_tokens) {
  static const Lockstep__V1__FinishReason REASONS[REQUEST_CANCELLED + 1] = {
      [REQUEST_END_OF_SEQUENCE] = LOCKSTEP__V1__FINISH_REASON__FINISH_REASON_END_OF_SEQUENCE,
      [REQUEST_STOP_TOKEN] = LOCKSTEP__V1__FINISH_REASON__FINISH_REASON_STOP,
      [REQUEST_LENGTH] = LOCKSTEP__V1__FINISH_REASON__FINISH_REASON_LENGTH};
  reply->message.finish_reason = REASONS[end];
  if (!reply->message.finish_reason) return;
  lockstep__v1__usage__init(&reply->usage);
  reply->usage.prompt_tokens = (uint32_t)prompt_tokens;
  reply->usage.completion_tokens = (uint32_t)completion_tokens;
  reply->usage.cached_tokens = (uint32_t)cached_tokens;
  reply->message.usage = &reply->usage;
}
