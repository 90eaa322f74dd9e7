#include "worker/api/vllm/reply.h"

#include "worker/base/numbers.h"

// What one position's log-probabilities point to.
struct entry {
  Vllm__Grpc__Engine__InputTokenLogProb score;
  Vllm__Grpc__Engine__TopLogProbs top;
  float top_values[MAX_ALTERNATIVES];
  uint32_t top_ids[MAX_ALTERNATIVES];
};

// A run of positions, in the two forms that the protocol has for one.
struct logprobs {
  Vllm__Grpc__Engine__OutputLogProbs output;
  Vllm__Grpc__Engine__InputLogProbs input;
  struct entry *entries;
};

static void fill_entry(struct entry *entry, const struct token_result *result, int alternatives) {
  vllm__grpc__engine__input_token_log_prob__init(&entry->score);
  entry->score.value_choice_case = VLLM__GRPC__ENGINE__INPUT_TOKEN_LOG_PROB__VALUE_CHOICE_VALUE;
  entry->score.value = result->token.logprob;
  vllm__grpc__engine__top_log_probs__init(&entry->top);
  entry->top.values = entry->top_values;
  entry->top.token_ids = entry->top_ids;
  entry->top.n_values = entry->top.n_token_ids =
      (size_t)MIN(result->alternative_count, alternatives);
  for (size_t i = 0; i < entry->top.n_values; i++) {
    entry->top_values[i] = result->alternatives[i].logprob;
    entry->top_ids[i] = (uint32_t)result->alternatives[i].id;
  }
}

static struct logprobs logprobs_of(const struct token_result *results, size_t count,
                                   int alternatives) {
  struct logprobs logprobs = {.output = VLLM__GRPC__ENGINE__OUTPUT_LOG_PROBS__INIT,
                              .input = VLLM__GRPC__ENGINE__INPUT_LOG_PROBS__INIT,
                              .entries = NEW(struct entry, count)};
  Vllm__Grpc__Engine__OutputLogProbs *output = &logprobs.output;
  Vllm__Grpc__Engine__InputLogProbs *input = &logprobs.input;
  output->n_token_ids = input->n_token_ids = count;
  output->n_token_logprobs = input->n_token_logprobs = count;
  output->n_top_logprobs = input->n_top_logprobs = alternatives > 0 ? count : 0;
  output->token_ids = input->token_ids = NEW(uint32_t, count);
  output->top_logprobs = input->top_logprobs = NEW(Vllm__Grpc__Engine__TopLogProbs *, count);
  output->token_logprobs = NEW(float, count);
  input->token_logprobs = NEW(Vllm__Grpc__Engine__InputTokenLogProb *, count);
  for (size_t i = 0; i < count; i++) {
    fill_entry(&logprobs.entries[i], &results[i], alternatives);
    output->token_ids[i] = (uint32_t)results[i].token.id;
    output->top_logprobs[i] = &logprobs.entries[i].top;
    output->token_logprobs[i] = results[i].token.logprob;
    input->token_logprobs[i] = &logprobs.entries[i].score;
  }
  return logprobs;
}

static struct logprobs prompt_logprobs_of(const struct token_results *scores, int alternatives) {
  struct logprobs logprobs = logprobs_of(scores->items, scores->count, alternatives);
  if (scores->count)
    logprobs.entries[0].score.value_choice_case =
        VLLM__GRPC__ENGINE__INPUT_TOKEN_LOG_PROB__VALUE_CHOICE__NOT_SET;
  return logprobs;
}

static void logprobs_free(struct logprobs *logprobs) {
  free(logprobs->output.token_ids);
  free(logprobs->output.top_logprobs);
  free(logprobs->output.token_logprobs);
  free(logprobs->input.token_logprobs);
  free(logprobs->entries);
}

// What a chunk and a `complete` have in common.
#define FILL_IN(message, part, output_run, prompt_run)                                             \
  do {                                                                                             \
    (message).index = (uint32_t)(part)->choice;                                                    \
    (message).prompt_tokens = (uint32_t)(part)->prompt->count;                                     \
    (message).completion_tokens = (uint32_t)(part)->completion_tokens;                             \
    (message).cached_tokens = (uint32_t)(part)->cached_tokens;                                     \
    if ((output_run).output.n_token_ids) (message).output_logprobs = &(output_run).output;         \
    if ((prompt_run).input.n_token_ids) (message).input_logprobs = &(prompt_run).input;            \
  } while (0)

static void send_chunk(struct rpc_call *call, struct vllm_wishes wishes,
                       const struct vllm_choice *choice, const struct part *part) {
  static const struct token_results NONE = {0};
  size_t earlier = choice->ids.count - part->token_count;
  struct logprobs output = logprobs_of(part->tokens, choice->tokens.count ? part->token_count : 0,
                                       wishes.output_alternatives);
  struct logprobs prompt =
      prompt_logprobs_of(earlier ? &NONE : &choice->prompt_scores, wishes.prompt_alternatives);
  Vllm__Grpc__Engine__GenerateStreamChunk chunk = VLLM__GRPC__ENGINE__GENERATE_STREAM_CHUNK__INIT;
  FILL_IN(chunk, part, output, prompt);
  chunk.token_ids = (uint32_t *)choice->ids.items + earlier;
  chunk.n_token_ids = part->token_count;

  Vllm__Grpc__Engine__GenerateResponse reply = VLLM__GRPC__ENGINE__GENERATE_RESPONSE__INIT;
  reply.response_case = VLLM__GRPC__ENGINE__GENERATE_RESPONSE__RESPONSE_CHUNK;
  reply.chunk = &chunk;
  rpc_call_send(call, &reply);
  logprobs_free(&output);
  logprobs_free(&prompt);
}

static void set_end(Vllm__Grpc__Engine__GenerateComplete *complete, const struct part *part) {
  complete->finish_reason = rpc_text(part->end == REQUEST_LENGTH      ? "length"
                                     : part->end == REQUEST_CANCELLED ? "abort"
                                                                      : "stop");
  if (part->matched_stop) {
    complete->matched_stop_case =
        VLLM__GRPC__ENGINE__GENERATE_COMPLETE__MATCHED_STOP_MATCHED_STOP_STR;
    complete->matched_stop_str = rpc_bytes(part->matched_stop, part->matched_stop_bytes);
  } else if (part->end == REQUEST_STOP_TOKEN) {
    complete->matched_stop_case =
        VLLM__GRPC__ENGINE__GENERATE_COMPLETE__MATCHED_STOP_MATCHED_TOKEN_ID;
    complete->matched_token_id = (uint32_t)part->tokens[part->token_count - 1].token.id;
  }
}

static void send_complete(struct rpc_call *call, struct vllm_wishes wishes,
                          const struct vllm_choice *choice, const struct part *part) {
  struct logprobs output =
      logprobs_of(choice->tokens.items, choice->tokens.count, wishes.output_alternatives);
  struct logprobs prompt = prompt_logprobs_of(&choice->prompt_scores, wishes.prompt_alternatives);
  Vllm__Grpc__Engine__GenerateComplete complete = VLLM__GRPC__ENGINE__GENERATE_COMPLETE__INIT;
  FILL_IN(complete, part, output, prompt);
  complete.output_ids = (uint32_t *)choice->ids.items;
  complete.n_output_ids = choice->ids.count;
  set_end(&complete, part);

  Vllm__Grpc__Engine__GenerateResponse reply = VLLM__GRPC__ENGINE__GENERATE_RESPONSE__INIT;
  reply.response_case = VLLM__GRPC__ENGINE__GENERATE_RESPONSE__RESPONSE_COMPLETE;
  reply.complete = &complete;
  rpc_call_send(call, &reply);
  logprobs_free(&output);
  logprobs_free(&prompt);
}

void vllm_reply_send(struct rpc_call *call, struct vllm_wishes wishes, struct vllm_choice *choice,
                     const struct part *part) {
  // The protocol lists the prompt's first token too, though it has no score.
  if (wishes.prompt_alternatives != VLLM_NO_LOGPROBS && !choice->prompt_scores.count)
    array_push(&choice->prompt_scores, (struct token_result){.token.id = part->prompt->items[0]});
  array_append(&choice->prompt_scores, part->scores, part->score_count);
  for (size_t i = 0; i < part->token_count; i++) array_push(&choice->ids, part->tokens[i].token.id);
  if (wishes.output_alternatives != VLLM_NO_LOGPROBS)
    array_append(&choice->tokens, part->tokens, part->token_count);

  if (wishes.streams && part->token_count) send_chunk(call, wishes, choice, part);
  if (part->end == REQUEST_RUNNING) return;
  send_complete(call, wishes, choice, part);
  vllm_choice_free(choice);
}

void vllm_choice_free(struct vllm_choice *choice) {
  array_free(&choice->ids);
  array_free(&choice->prompt_scores);
  array_free(&choice->tokens);
}
