// A request for tokens, and its output on the way from the engine's thread to its client's.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "worker/base/array.h"
#include "worker/base/drafts.h"
#include "worker/base/histogram.h"
#include "worker/base/tokens.h"
#include "worker/request/constraint.h"

// The KV pool keeps a copy of the salt with each cached prompt.
enum { REQUEST_MAX_SALT_BYTES = 1024 };

enum request_end {
  REQUEST_RUNNING,
  REQUEST_END_OF_SEQUENCE,
  REQUEST_STOP_TOKEN,
  REQUEST_LENGTH,
  REQUEST_NO_TOKEN, // The logits were not finite, or every token was banned or ruled out.
  REQUEST_CANCELLED,
};

struct token_bias {
  int32_t id;
  float bias;
};

struct token_results ARRAY_OF(struct token_result);

// Drafts that one step has verified, for the generated tokens from `first_token` on.
struct request_round {
  int first_token, drafted_count, accepted_count;
};

struct request_output {
  struct token_results prompt_scores, generated; // All of the first come before any of the second.
  struct ARRAY_OF(struct request_round) rounds;
  enum request_end end;
  int cached_tokens;
};

// Totals over an engine's requests, kept on its thread. The engine sets the time before it hands
// out news, so that the scheduler needs no clock.
struct request_meter {
  double now_s;
  uint64_t prompt_tokens, cached_tokens, generated_tokens;
  struct draft_totals drafts;
  struct histogram queue_times, first_token_times, token_gaps;
};

struct request {
  // Set by the client before it submits the request, and constant from then on.
  struct token_ids prompt;
  int max_tokens; // 0 generates nothing. The prompt and these fit the context.
  int min_tokens;
  int score_from; // The first prompt position to score, at least 1; INT_MAX for none.
  struct sampling sampling;
  struct ARRAY_OF(struct token_bias) biases;
  struct token_ids eos_ids, stop_ids;
  struct bytes cache_salt;       // Only requests with the same salt share prefixes. Most have none.
  struct constraint *constraint; // Owned, and the engine's to advance. Most have none.

  // Private.
  atomic_bool cancelled;
  atomic_int holders;
  pthread_mutex_t lock;
  struct request_output output;
  void (*on_output)(void *context);
  void *context;
  struct request_meter *meter; // May be NULL.
  double latest_s;             // When it arrived, or got its latest token.
  bool has_token;
};

// A greedy request with one holder, the client. `on_output` is called on the engine's thread when
// there is more to take. It must be quick, and must not call into the request.
struct request *request_create(void (*on_output)(void *context), void *context);

void request_hold(struct request *request);
void request_release(struct request *request);

// For the client: appends the new output to `output`.
void request_take_output(struct request *request, struct request_output *output);
void request_output_free(struct request_output *output);

// Of the rounds that have given the first `token_count` tokens. No later token counts as accepted.
struct draft_totals request_output_drafts(const struct request_output *output, int token_count);

// For the client: has the request end with REQUEST_CANCELLED, if it still runs.
void request_cancel(struct request *request);

// For the client: cancels the request if it still runs, and releases it. `on_output` is not called
// once this returns.
void request_abandon(struct request *request);

// For the engine.
static inline bool request_is_cancelled(struct request *request) {
  return atomic_load_explicit(&request->cancelled, memory_order_relaxed);
}
void request_arrive(struct request *request, struct request_meter *meter, double now_s);
// Called once, when the request first runs.
void request_set_cached_tokens(struct request *request, int count);
void request_add_score(struct request *request, const struct token_result *score);
// Comes before the round's tokens.
void request_add_round(struct request *request, struct request_round round);
// Adds a generated token, unless it is NULL, and how the request ends with it, if it does.
void request_advance(struct request *request, const struct token_result *token,
                     enum request_end end);
