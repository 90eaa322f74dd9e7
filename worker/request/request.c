#include "worker/request/request.h"

#include <limits.h>

#include "worker/base/numbers.h"

struct request *request_create(void (*on_output)(void *context), void *context) {
  struct request *request = NEW(struct request, 1);
  request->score_from = INT_MAX;
  request->sampling = (struct sampling){.repetition_penalty = 1, .top_p = 1};
  atomic_init(&request->holders, 1);
  pthread_mutex_init(&request->lock, NULL);
  request->on_output = on_output;
  request->context = context;
  return request;
}

void request_hold(struct request *request) {
  atomic_fetch_add(&request->holders, 1);
}

void request_release(struct request *request) {
  if (atomic_fetch_sub(&request->holders, 1) > 1) return;
  array_free(&request->prompt);
  array_free(&request->biases);
  array_free(&request->eos_ids);
  array_free(&request->stop_ids);
  array_free(&request->cache_salt);
  if (request->constraint) request->constraint->free(request->constraint);
  request_output_free(&request->output);
  pthread_mutex_destroy(&request->lock);
  free(request);
}

static void move_results(struct token_results *to, struct token_results *from) {
  array_append(to, from->items, from->count);
  from->count = 0;
}

void request_take_output(struct request *request, struct request_output *output) {
  pthread_mutex_lock(&request->lock);
  move_results(&output->prompt_scores, &request->output.prompt_scores);
  move_results(&output->generated, &request->output.generated);
  array_append(&output->rounds, request->output.rounds.items, request->output.rounds.count);
  request->output.rounds.count = 0;
  output->end = request->output.end;
  output->cached_tokens = request->output.cached_tokens;
  pthread_mutex_unlock(&request->lock);
}

void request_output_free(struct request_output *output) {
  array_free(&output->prompt_scores);
  array_free(&output->generated);
  array_free(&output->rounds);
}

static void count_round(struct draft_totals *totals, int drafted_count, int accepted_count) {
  totals->rounds++;
  totals->drafted_tokens += (uint64_t)drafted_count;
  totals->accepted_tokens += (uint64_t)accepted_count;
}

struct draft_totals request_output_drafts(const struct request_output *output, int token_count) {
  struct draft_totals totals = {0};
  for (size_t i = 0; i < output->rounds.count; i++) {
    struct request_round round = output->rounds.items[i];
    int given = token_count - round.first_token;
    if (given > 0) count_round(&totals, round.drafted_count, MIN(round.accepted_count, given));
  }
  return totals;
}

void request_cancel(struct request *request) {
  atomic_store(&request->cancelled, true);
}

void request_abandon(struct request *request) {
  request_cancel(request);
  pthread_mutex_lock(&request->lock);
  request->on_output = NULL;
  pthread_mutex_unlock(&request->lock);
  request_release(request);
}

void request_arrive(struct request *request, struct request_meter *meter, double now_s) {
  request->meter = meter;
  request->latest_s = now_s;
}

static void meter_start(const struct request *request, int cached_tokens) {
  struct request_meter *meter = request->meter;
  meter->prompt_tokens += request->prompt.count;
  meter->cached_tokens += (uint64_t)cached_tokens;
  histogram_add(&meter->queue_times, meter->now_s - request->latest_s);
}

static void meter_token(struct request *request) {
  struct request_meter *meter = request->meter;
  meter->generated_tokens++;
  histogram_add(request->has_token ? &meter->token_gaps : &meter->first_token_times,
                meter->now_s - request->latest_s);
  request->has_token = true;
  request->latest_s = meter->now_s;
}

void request_set_cached_tokens(struct request *request, int count) {
  if (request->meter) meter_start(request, count);
  pthread_mutex_lock(&request->lock);
  request->output.cached_tokens = count;
  pthread_mutex_unlock(&request->lock);
}

static void publish(struct request *request, struct token_results *results,
                    const struct token_result *result, enum request_end end) {
  pthread_mutex_lock(&request->lock);
  if (result) array_push(results, *result);
  request->output.end = end;
  if (request->on_output) request->on_output(request->context);
  pthread_mutex_unlock(&request->lock);
}

void request_add_score(struct request *request, const struct token_result *score) {
  publish(request, &request->output.prompt_scores, score, REQUEST_RUNNING);
}

void request_add_round(struct request *request, struct request_round round) {
  if (request->meter)
    count_round(&request->meter->drafts, round.drafted_count, round.accepted_count);
  pthread_mutex_lock(&request->lock);
  array_push(&request->output.rounds, round);
  pthread_mutex_unlock(&request->lock);
}

void request_advance(struct request *request, const struct token_result *token,
                     enum request_end end) {
  if (token && request->meter) meter_token(request);
  publish(request, &request->output.generated, token, end);
}
