// One part of each choice is on its way at a time, and the next holds all that has come meanwhile.
// So a client that reads slowly gets fewer messages, and a stalled one costs only its tokens.
#include "worker/api/grpc/generation.h"

#include "worker/api/grpc/fields.h"

struct generation {
  struct service *service;
  struct rpc_call *call;
  const struct generation_format *format;
  void *context;
  struct ARRAY_OF(struct completion *) choices;
  size_t open_count; // Choices that have more to send; none once the call has failed.
  enum outcome outcome;
};

void generation_abort(struct generation *generation) {
  for (size_t i = 0; i < generation->choices.count; i++)
    completion_cancel(generation->choices.items[i]);
}

static bool fail(struct generation *generation, enum outcome outcome, const char *why) {
  static const enum rpc_code CODES[OUTCOME_COUNT] = {[OUTCOME_INVALID] = RPC_INVALID_ARGUMENT,
                                                     [OUTCOME_QUEUE_FULL] = RPC_RESOURCE_EXHAUSTED,
                                                     [OUTCOME_DRAINING] = RPC_UNAVAILABLE,
                                                     [OUTCOME_FAILED] = RPC_INTERNAL};
  rpc_call_finish(generation->call, CODES[outcome], "%s", why);
  generation->outcome = outcome;
  generation_abort(generation);
  generation->open_count = 0;
  return false;
}

static void fail_for_no_token(struct generation *generation, int token_count) {
  char *why = string_format("no token can follow the %d generated so far: the model's logits are "
                            "not finite, or logit_bias and min_tokens ban every token",
                            token_count);
  fail(generation, OUTCOME_FAILED, why);
  free(why);
}

// Returns whether the choice had anything new.
static bool send_part(struct generation *generation, size_t choice) {
  struct part part;
  if (!completion_next(generation->choices.items[choice], &part)) return false;
  if (part.end == REQUEST_CANCELLED) generation->outcome = OUTCOME_CANCELLED;
  bool has_failed = part.end == REQUEST_NO_TOKEN;
  if (has_failed) part.end = REQUEST_RUNNING;
  if (!part_is_empty(&part))
    generation->format->send(generation->context, generation->call, choice, &part);
  if (has_failed)
    fail_for_no_token(generation, part.completion_tokens);
  else if (part.end != REQUEST_RUNNING && --generation->open_count == 0)
    rpc_call_finish(generation->call, RPC_OK, "%s", "");
  return true;
}

// A format may keep a part back, and then no finished send calls this again.
static void on_ready(void *context, struct rpc_call *call) {
  struct generation *generation = context;
  for (bool has_moved = true; has_moved && !rpc_call_is_sending(call);) {
    has_moved = false;
    for (size_t i = 0; i < generation->choices.count && generation->open_count; i++)
      has_moved |= send_part(generation, i);
  }
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call, (void)code, (void)why;
  struct generation *generation = context;
  generation->service->outcomes[generation->open_count ? OUTCOME_CANCELLED : generation->outcome]++;
  generation->format->close(generation->context);
  for (size_t i = 0; i < generation->choices.count; i++)
    completion_free(generation->choices.items[i]);
  array_free(&generation->choices);
  free(generation);
}

struct generation *generation_open(struct service *service, struct rpc_call *call,
                                   const struct generation_format *format, void *context) {
  static const struct rpc_method STREAMING = {.on_ready = on_ready, .on_close = on_close};
  struct generation *generation = NEW(struct generation, 1);
  *generation =
      (struct generation){.service = service, .call = call, .format = format, .context = context};
  rpc_call_hand_over(call, &STREAMING, generation);
  return generation;
}

static void on_output(void *call) {
  rpc_call_wake(call);
}

bool generation_add(struct generation *generation, const Lockstep__V1__GenerateRequest *message,
                    enum text_kind text_kind) {
  struct service *service = generation->service;
  struct request *request = request_create(on_output, generation->call);
  struct error error;
  if (!fields_read_request(service, message, request, &error)) {
    request_release(request);
    return fail(generation, OUTCOME_INVALID, error.message);
  }
  array_push(&generation->choices, completion_create(service, request, message, text_kind));
  generation->open_count++;
  enum engine_verdict admission = engine_submit(service->engine, &request, 1);
  if (admission == ENGINE_QUEUE_FULL)
    return fail(generation, OUTCOME_QUEUE_FULL,
                "the queue is full; try again later, or raise --max-queue");
  return admission == ENGINE_ACCEPTED ||
         fail(generation, OUTCOME_DRAINING, "the group is draining");
}
