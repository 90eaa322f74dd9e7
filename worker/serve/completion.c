#include "worker/serve/completion.h"

#include "worker/base/numbers.h"

struct completion {
  struct request *request;
  struct transcript *transcript; // NULL if there is no text.

  struct request_output pending;
  size_t taken_scores, taken_tokens; // Of `pending`.
  int token_count;                   // In all.

  struct bytes text; // Of the latest part.
};

struct completion *completion_create(struct request *request, struct transcript *transcript) {
  struct completion *completion = NEW(struct completion, 1);
  *completion = (struct completion){.request = request, .transcript = transcript};
  return completion;
}

void completion_free(struct completion *completion) {
  request_abandon(completion->request);
  transcript_free(completion->transcript);
  request_output_free(&completion->pending);
  array_free(&completion->text);
  free(completion);
}

struct request *completion_request(const struct completion *completion) {
  return completion->request;
}

// Adds the text of a token, or with NO_TOKEN what is held back at the end.
static void add_text(struct completion *completion, int32_t id, struct part *part) {
  struct transcript *transcript = completion->transcript;
  // With no token, all that could be held back is the prompt's own unfinished character.
  if (!transcript || completion->token_count == 0) return;
  bool has_matched = id == NO_TOKEN ? transcript_finish(transcript, &completion->text)
                                    : transcript_push(transcript, id, &completion->text);
  if (!has_matched) return;
  part->end = REQUEST_STOP_TOKEN;
  part->matched_stop = transcript_match(transcript, &part->matched_stop_bytes);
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
  part->text = completion->text.items;
  part->text_bytes = completion->text.count;
  part->completion_tokens = completion->token_count;
  if (part->end != REQUEST_RUNNING)
    part->drafts = request_output_drafts(pending, completion->token_count);
  return !part_is_empty(part);
}
