#include "tests/serve/harness.h"

#include <stdio.h>

#include "worker/base/clock.h"

static const struct model_config CONFIG = {
    .vocab_size = FIRST_ADDED,
    .generation.eos_ids = {EOS},
    .generation.eos_count = 1,
    .generation.defaults = {.temperature = 0.5F, .top_p = 1, .repetition_penalty = 1},
};

static bool submit(struct engine *engine, struct request *const *requests, size_t count) {
  if (engine->is_full) return false;
  pthread_mutex_lock(&engine->lock);
  for (size_t i = 0; i < count; i++) {
    request_hold(requests[i]);
    array_push(&engine->requests, requests[i]);
  }
  engine->submission_count++;
  pthread_mutex_unlock(&engine->lock);
  bell_ring(&engine->arrived);
  return true;
}

int harness_start(void **state) {
  struct service *service = *state = NEW(struct service, 1);
  *service = (struct service){.config = &CONFIG,
                              .tokenizer = fixture_load(SENTENCEPIECE, "{}"),
                              .max_context = CONTEXT,
                              .max_requests = MAX_REQUESTS,
                              .engine = NEW(struct engine, 1),
                              .submit = submit};
  *service->engine = (struct engine){.lock = PTHREAD_MUTEX_INITIALIZER, .arrived = BELL};
  service_start(service);
  return 0;
}

int harness_stop(void **state) {
  struct service *service = *state;
  service_stop(service);
  struct engine *engine = service->engine;
  for (size_t i = 0; i < engine->requests.count; i++) request_release(engine->requests.items[i]);
  array_free(&engine->requests);
  free(engine);
  tokenizer_free((struct tokenizer *)service->tokenizer);
  free(service);
  return 0;
}

void bell_ring(void *bell) {
  struct bell *own = bell;
  pthread_mutex_lock(&own->lock);
  own->count++;
  pthread_cond_signal(&own->rung);
  pthread_mutex_unlock(&own->lock);
}

void bell_await(struct bell *bell) {
  double deadline_s = clock_now_s() + PATIENCE_S;
  pthread_mutex_lock(&bell->lock);
  while (bell->count == 0) ASSERT(clock_wait_until(&bell->rung, &bell->lock, deadline_s));
  bell->count = 0;
  pthread_mutex_unlock(&bell->lock);
}

static size_t block(void *data, size_t room_bytes) {
  struct blocker *blocker = data;
  blocker->room_bytes = room_bytes;
  bell_ring(&blocker->started);
  bell_await(&blocker->gate);
  return blocker->result_bytes;
}

static void note_freed(void *data) {
  struct blocker *blocker = data;
  bell_ring(&blocker->freed);
}

struct intake_job *blocker_add(struct blocker *blocker, struct intake *intake, size_t bytes) {
  struct intake_work work = {.bytes = bytes,
                             .is_slow = blocker->is_slow,
                             .data = blocker,
                             .run = block,
                             .free = note_freed,
                             .wake = bell_ring,
                             .context = &blocker->started};
  struct error error;
  return intake_add(intake, work, &error);
}

static bool is_busy(void *context) {
  const struct call *call = context;
  return call->is_busy;
}

static void send_part(void *context, const struct part *part) {
  struct call *call = context;
  ASSERT(!call->is_busy && !call->is_finished && call->ends[part->choice] == REQUEST_RUNNING);
  array_append(&call->texts[part->choice], part->text, part->text_bytes);
  call->ends[part->choice] = part->end;
  call->part_count++;
  call->token_count += part->token_count;
  call->is_busy = call->is_slow;
}

static void finish(void *context, enum outcome outcome, const char *why) {
  struct call *call = context;
  ASSERT(!call->is_finished);
  call->is_finished = true;
  call->outcome = outcome;
  snprintf(call->why, sizeof call->why, "%s", why);
}

struct generate_params params_for(const struct service *service, const char *text, uint32_t n) {
  struct generate_params params = params_defaults(service);
  array_append(&params.text, text, strlen(text));
  params.choice_count = n;
  return params;
}

void call_open(struct call *call, struct service *service, struct generate_params params) {
  *call = (struct call){.woken = BELL};
  call->generation =
      generation_open(service, &params, (struct sink){bell_ring, is_busy, send_part, finish, call});
}

void call_pump(struct call *call) {
  bell_await(&call->woken);
  generation_pump(call->generation);
}

void call_start(struct call *call, struct service *service, struct generate_params params) {
  call_open(call, service, params);
  if (!call->is_finished) call_pump(call);
}

void call_read(struct call *call) {
  call->is_busy = false;
  generation_pump(call->generation);
}

void call_close(struct call *call) {
  generation_close(call->generation);
  for (size_t i = 0; i < MAX_REQUESTS; i++) array_free(&call->texts[i]);
}

void add_token(struct request *request, int32_t id, enum request_end end) {
  request_advance(request, &(struct token_result){.token.id = id}, end);
}
