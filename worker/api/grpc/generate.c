// Generate sends one message for each part of a choice.
#include "worker/api/grpc/inference.h"
#include "worker/api/grpc/stream.h"

// A TokenLogprob and all that it points to.
struct entry {
  Lockstep__V1__TokenLogprob logprob;
  Lockstep__V1__Alternative alternatives[MAX_ALTERNATIVES], *pointers[MAX_ALTERNATIVES];
};

static Lockstep__V1__TokenLogprob *fill_entry(struct entry *entry,
                                              const struct token_result *result) {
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

static void set_end(Lockstep__V1__GenerateResponse *reply, Lockstep__V1__Usage *usage,
                    const struct part *part) {
  static const Lockstep__V1__FinishReason REASONS[REQUEST_CANCELLED + 1] = {
      [REQUEST_END_OF_SEQUENCE] = LOCKSTEP__V1__FINISH_REASON__FINISH_REASON_END_OF_SEQUENCE,
      [REQUEST_STOP_TOKEN] = LOCKSTEP__V1__FINISH_REASON__FINISH_REASON_STOP,
      [REQUEST_LENGTH] = LOCKSTEP__V1__FINISH_REASON__FINISH_REASON_LENGTH};
  reply->finish_reason = REASONS[part->end];
  ASSERT(reply->finish_reason); // Its calls have no id to abort, and end before the engine does.
  lockstep__v1__usage__init(usage);
  usage->prompt_tokens = (uint32_t)part->prompt->count;
  usage->completion_tokens = (uint32_t)part->completion_tokens;
  usage->cached_tokens = (uint32_t)part->cached_tokens;
  usage->drafted_tokens = (uint32_t)part->drafts.drafted_tokens;
  usage->accepted_tokens = (uint32_t)part->drafts.accepted_tokens;
  reply->usage = usage;
}

static void send_reply(void *context, struct rpc_call *call, const struct part *part) {
  const bool *wants_logprobs = context;
  Lockstep__V1__GenerateResponse reply = LOCKSTEP__V1__GENERATE_RESPONSE__INIT;
  reply.index = (uint32_t)part->choice;
  reply.text = rpc_bytes(part->text, part->text_bytes);
  reply.n_token_ids = part->token_count;
  reply.token_ids = NEW(uint32_t, part->token_count);
  for (size_t i = 0; i < part->token_count; i++)
    reply.token_ids[i] = (uint32_t)part->tokens[i].token.id;

  reply.n_prompt_logprobs = part->score_count;
  reply.n_logprobs = *wants_logprobs ? part->token_count : 0;
  size_t entry_count = reply.n_prompt_logprobs + reply.n_logprobs;
  const struct token_result *results = part->score_count ? part->scores : part->tokens;
  struct entry *entries = NEW(struct entry, entry_count);
  reply.logprobs = reply.prompt_logprobs = NEW(Lockstep__V1__TokenLogprob *, entry_count);
  for (size_t i = 0; i < entry_count; i++) reply.logprobs[i] = fill_entry(&entries[i], &results[i]);

  Lockstep__V1__Usage usage;
  if (part->end != REQUEST_RUNNING) set_end(&reply, &usage, part);
  rpc_call_send(call, &reply);
  free(reply.token_ids);
  free(reply.logprobs);
  free(entries);
}

void inference_on_generate(void *context, struct rpc_call *call, void *message) {
  const Lockstep__V1__GenerateRequest *request = message;
  struct generate_params params;
  struct error error;
  enum outcome outcome = inference_read_request(context, request, &params, &error);
  bool has_logprobs = request->logprobs || request->top_logprobs;
  rpc_message_free(message);
  if (outcome != OUTCOME_OK) {
    stream_refuse(context, call, &params, outcome, error.message);
    return;
  }
  bool *wants_logprobs = NEW(bool, 1);
  *wants_logprobs = has_logprobs;
  stream_open(context, call, &params, (struct stream_format){send_reply, free, wants_logprobs});
}
