// A route reads a request's JSON into a query, and its dialect writes the reply.
#pragma once

#include "worker/api/openai/reply.h"

enum status {
  STATUS_OK = 200,
  STATUS_BAD_REQUEST = 400,
  STATUS_UNAUTHORIZED = 401,
  STATUS_NOT_FOUND = 404,
  STATUS_BAD_METHOD = 405,
  STATUS_TOO_LARGE = 413,
  STATUS_TOO_MANY = 429,
  STATUS_FAILED = 500,
  STATUS_UNAVAILABLE = 503,
};

struct failure {
  enum status status;
  const char *code;    // OpenAI's name for its cause, or NULL.
  const char *message; // Where one field is at fault, it starts with "FIELD: " or "FIELD must".
};

// Each appends to `out`, on any thread. None changes more of the reply than its `event_count`.
struct dialect {
  const char *id_prefix;
  void (*write_whole)(struct reply *reply, struct bytes *out);
  void (*write_error)(const struct failure *failure, struct bytes *out);

  // These write any number of server-sent events. A stream has its start just before its first
  // news, and then its end or an error that the dialect's SDK raises.
  void (*stream_start)(struct reply *reply, struct bytes *out); // May be NULL.
  void (*stream_news)(struct reply *reply, const struct news *news, struct bytes *out);
  void (*stream_end)(struct reply *reply, struct bytes *out);
  void (*stream_error)(struct reply *reply, const struct failure *failure, struct bytes *out);
};

// It has one of the two functions. They run on the intake pool, and may change `body`: an object,
// whose `model` has been checked, and which is empty for a GET.
struct route {
  const char *method, *path;
  const struct dialect *dialect;
  // Fills in a query that has its defaults.
  enum outcome (*read)(const struct service *service, json_t *body, struct query *query,
                       struct error *error);
  // Writes the reply of a route that generates nothing.
  enum outcome (*answer)(const struct service *service, json_t *body, struct bytes *out,
                         struct error *error);
};
