#include "worker/api/openai/errand.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "worker/api/openai/body.h"
#include "worker/base/numbers.h"
#include "worker/base/random.h"

enum { SHOWN_NAME_BYTES = 128 };

struct errand *errand_create(const struct service *service, const struct route *route,
                             struct bytes *body) {
  struct errand *errand = NEW(struct errand, 1);
  *errand = (struct errand){
      .holders = 1,
      .route = route,
      .body = *body,
      .reply = {.service = service, .query = query_defaults(service), .created_s = time(NULL)}};
  *body = (struct bytes){0};
  if (!route->read) return errand;
  struct reply *reply = &errand->reply;
  snprintf(reply->id, sizeof reply->id, "%s%016" PRIx64 "%016" PRIx64, route->dialect->id_prefix,
           random_fresh(), random_fresh());
  array_append(&reply->query.params.id, reply->id, strlen(reply->id));
  return errand;
}

void errand_release(void *errand) {
  struct errand *own = errand;
  if (--own->holders > 0) return;
  array_free(&own->body);
  array_free(&own->out);
  reply_free(&own->reply);
  free(own);
}

static void fail(struct errand *errand, enum outcome outcome) {
  static const struct failure FAILURES[OUTCOME_COUNT] = {
      [OUTCOME_FAILED] = {.status = STATUS_FAILED},
      [OUTCOME_CUT_OFF] = {.status = STATUS_UNAVAILABLE},
      [OUTCOME_INVALID] = {.status = STATUS_BAD_REQUEST},
      [OUTCOME_TOO_LONG] = {.status = STATUS_BAD_REQUEST, .code = "context_length_exceeded"},
      [OUTCOME_UNSUPPORTED] = {.status = STATUS_BAD_REQUEST, .code = "unsupported_parameter"},
      [OUTCOME_QUEUE_FULL] = {.status = STATUS_TOO_MANY, .code = "rate_limit_exceeded"},
      [OUTCOME_INTAKE_FULL] = {.status = STATUS_TOO_MANY, .code = "rate_limit_exceeded"},
      [OUTCOME_DRAINING] = {.status = STATUS_UNAVAILABLE},
  };
  // The shared checks name these fields as gRPC nests them.
  const char *message = errand->error.message, *nesting = "sampling.";
  if (strncmp(message, nesting, strlen(nesting)) == 0) message += strlen(nesting);
  errand->outcome = outcome;
  errand->failure = FAILURES[outcome];
  errand->failure.message = message;
  array_free(&errand->out);
}

void errand_fail(struct errand *errand, enum outcome outcome, const char *why) {
  error_failure(&errand->error, "%s", why);
  fail(errand, outcome);
}

static bool check_model(struct errand *errand, const json_t *body) {
  const char *served = errand->reply.service->model_name;
  const json_t *model = json_object_get(body, "model");
  const char *name = json_string_value(model);
  size_t size = json_string_length(model);
  if (name ? size == 0 || (size == strlen(served) && memcmp(name, served, size) == 0)
           : !model || json_is_null(model))
    return true;
  if (!name) {
    errand_fail(errand, OUTCOME_INVALID, "model: it must be a string");
    return false;
  }
  error_input(&errand->error, "model: '%.*s' does not exist; this group serves '%s'",
              (int)MIN(size, SHOWN_NAME_BYTES), name, served);
  fail(errand, OUTCOME_INVALID);
  errand->failure.status = STATUS_NOT_FOUND;
  errand->failure.code = "model_not_found";
  return false;
}

static void follow_route(struct errand *errand, json_t *body) {
  const struct route *route = errand->route;
  struct reply *reply = &errand->reply;
  struct error *error = &errand->error;
  enum outcome outcome = route->read ? route->read(reply->service, body, &reply->query, error)
                                     : route->answer(reply->service, body, &errand->out, error);
  if (route->read && outcome == OUTCOME_OK)
    outcome = query_prepare(reply->service, &reply->query, error);
  if (outcome != OUTCOME_OK) fail(errand, outcome);
}

static size_t held_bytes(const struct errand *errand, size_t parsed_bytes) {
  const struct query *query = &errand->reply.query;
  size_t bytes = errand->out.count + params_bytes(&query->params);
  for (size_t i = 0; i < query->prompts.count; i++) {
    const struct prompt *prompt = &query->prompts.items[i];
    bytes += prompt->text.count + prompt->ids.count * sizeof *prompt->ids.items;
  }
  return bytes + (query->tools || query->kept ? parsed_bytes : 0);
}

static size_t hold(struct errand *errand, size_t bytes, size_t room_bytes) {
  if (errand->outcome == OUTCOME_OK && bytes > room_bytes)
    errand_fail(errand, OUTCOME_INTAKE_FULL,
                "too many requests of this size are open, or wait for their clients to read; try "
                "again later");
  return errand->outcome == OUTCOME_OK ? bytes : 0;
}

size_t errand_read(void *data, size_t room_bytes) {
  struct errand *errand = data;
  size_t parsed_bytes = 0;
  json_t *body = strcmp(errand->route->method, "GET") == 0
                     ? json_object()
                     : body_parse(&errand->body, &parsed_bytes, &errand->error);
  array_free(&errand->body);
  if (!body)
    fail(errand, OUTCOME_INVALID);
  else if (check_model(errand, body))
    follow_route(errand, body);
  json_decref(body);
  size_t bytes = hold(errand, held_bytes(errand, parsed_bytes), room_bytes);
  if (errand->outcome == OUTCOME_OK && errand->route->read) {
    reply_begin(&errand->reply);
  } else {
    query_free(&errand->reply.query);
    errand->reply.query = (struct query){0};
  }
  return bytes;
}

size_t errand_write(void *data, size_t room_bytes) {
  struct errand *errand = data;
  errand->route->dialect->write_whole(&errand->reply, &errand->out);
  return hold(errand, errand->out.count, room_bytes);
}
