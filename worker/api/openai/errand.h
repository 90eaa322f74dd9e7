// The work of an exchange whose size its client chooses: reading the request, and writing a whole
// reply. It is shared with the intake jobs that do it, which may outlive the exchange.
#pragma once

#include "worker/api/openai/route.h"

struct errand {
  atomic_int holders;
  const struct route *route;
  struct bytes body, out;
  struct reply reply;

  enum outcome outcome;
  struct failure failure; // Unless the outcome is OUTCOME_OK.
  struct error error;     // Holds its message.
};

// Takes over `body`. The caller is its one holder.
struct errand *errand_create(const struct service *service, const struct route *route,
                             struct bytes *body);
void errand_release(void *errand);

void errand_fail(struct errand *errand, enum outcome outcome, const char *why);

// These are an intake job's `run`. The first leaves a reply that has begun, or else an answer in
// `out`, where the second leaves the whole reply.
size_t errand_read(void *data, size_t room_bytes);
size_t errand_write(void *data, size_t room_bytes);
