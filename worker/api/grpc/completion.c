#include "worker/api/grpc/completion.h"

#include "worker/base/numbers.h"
#include "worker/text/detokenizer.h"
#include "worker/text/stop_filter.h"

struct completion {
  struct request *request;
  struct detokenizer *detokenizer; // NULL if there is no text.
  struct stop_filter *stop_filter;

  struct request_output pending;
  size_t taken_scores, taken_tokens; // Of `pending`.
  int token_count;                   // In all.
  bool has_ended;

  struct bytes piece, text; // Of the latest token, and of the latest part.
};

struct completion *completion_create(const struct service *service, struct request *request,
                                     const Lockstep__V1__GenerateRequest *message,
                                     enum text_kind text_kind) {
  struct completion *completion = NEW(struct completion, 1);
  completion->request = request;
  if (service->tokenizer && text_kind != TEXT_NONE)
    completion->detokenizer =
        detokenizer_create(service->tokenizer, request->prompt.items, request->prompt.count,
                           text_kind == TEXT_WITH_SPECIAL_TOKENS);
  completion->stop_filter = stop_filter_create();
  if (completion->detokenizer) detokenizer_watch(completion->detokenizer, completion->stop_filter);
  for (size_t i = 0; i < message->n_stop; i++)
    stop_filter_add(completion->stop_filter, (const char *)message->stop[i].data,
                    message->stop[i].len);
  return completion;
}

void completion_free(struct completion *completion) {
  request_abandon(completion->request);
  detokenizer_free(completion->detokenizer);
  stop_filter_free(completion->stop_filter);
  request_output_free(&completion->pending);
  array_free(&completion->piece);
  array_free(&completion->text);
  free(completion);
}

void completion_cancel(struct completion *completion) {
  request_cancel(completion->request);
}

static void filter_piece(struct completion *completion, struct part *part) {
  const struct bytes *piece = &completion->piece;
  if (!stop_filter_push(completion->stop_filter, piece->items, piece->count, &completion->text))
    return;
  size_t size;
  const char *stop = stop_filter_match(completion->stop_filter, &size);
  part->end = REQUEST_STOP_TOKEN;
  part->matched_stop = rpc_bytes(stop, size);
}

// Adds the text of a token, or with NO_TOKEN what is held back at the end.
static void add_text(struct completion *completion, int32_t id, struct part *part) {
  // With no token, all that could be held back is the prompt's own unfinished character.
  if (!completion->detokenizer || completion->token_count == 0) return;
  struct bytes *piece = &completion->piece;
  piece->count = 0;
  if (id == NO_TOKEN)
    detokenizer_flush(completion->detokenizer, piece);
  else
    detokenizer_push(completion->detokenizer, id, piece);
  if (completion->token_count < completion->request->min_tokens)
    array_append(&completion->text, piece->items, piece->count);
  else
    filter_piece(completion, part);
  if (id == NO_TOKEN) stop_filter_flush(completion->stop_filter, &completion->text);
}

static void take_scores(struct completion *completion, struct part *part) {
  const struct token_results *scores = &completion->pending.prompt_scores;
  part->scores = scores->items + completion->taken_scores;
  part->score_count = MIN(scores->count - completion->taken_scores, PART_MAX_RESULTS);
  completion->taken_scores += part->score_count;
}

static void take_tokens(struct completion *completion, struct part *part) {
  const struct request_output *pending = &completion->pending;
  bool ends_on_token =
      pending->end == REQUEST_END_OF_SEQUENCE || pending->end == REQUEST_STOP_TOKEN;
  part->tokens = pending->generated.items + completion->taken_tokens;
  while (completion->taken_tokens < pending->generated.count &&
         part->token_count < PART_MAX_RESULTS && part->end == REQUEST_RUNNING) {
    int32_t id = part->tokens[part->token_count++].token.id;
    completion->token_count++;
    bool is_last = ++completion->taken_tokens == pending->generated.count;
    if (!(is_last && ends_on_token)) add_text(completion, id, part);
  }
}

static bool has_taken_all(const struct completion *completion) {
  return completion->taken_scores == completion->pending.prompt_scores.count &&
         completion->taken_tokens == completion->pending.generated.count;
}

bool completion_next(struct completion *completion, struct part *part) {
  if (completion->has_ended) return false;
  struct request_output *pending = &completion->pending;
  if (has_taken_all(completion)) {
    pending->prompt_scores.count = pending->generated.count = 0;
    completion->taken_scores = completion->taken_tokens = 0;
  }
  request_take_output(completion->request, pending);
  completion->text.count = 0;
  *part = (struct part){.prompt = &completion->request->prompt,
                        .cached_tokens = pending->cached_tokens};
  take_scores(completion, part);
  if (!part->score_count) take_tokens(completion, part);
  if (part->end == REQUEST_RUNNING && pending->end != REQUEST_RUNNING &&
      has_taken_all(completion)) {
    part->end = pending->end;
    add_text(completion, NO_TOKEN, part);
  }
  part->text = rpc_bytes(completion->text.items, completion->text.count);
  part->completion_tokens = completion->token_count;
  completion->has_ended = part->end != REQUEST_RUNNING;
  if (completion->has_ended) request_cancel(completion->request);
  return !part_is_empty(part);
}
