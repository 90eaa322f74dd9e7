// One request of a route, from its body to its reply, with no socket. The body is parsed, rendered
// and tokenized on the intake pool, and each of its prompts is a generation.
//
// Its owner makes one call of an exchange at a time, and none of them waits for long.
#pragma once

#include "worker/api/openai/route.h"

struct outlet {
  // Has exchange_pump called soon. It runs on any thread, with locks held, so it does no more.
  void (*wake)(void *context);

  // The rest run within the owner's own calls of the exchange, and take over the bytes.

  // Whether events have yet to leave. The owner pumps when all of them have.
  bool (*is_busy)(void *context);
  // Server-sent events. NULL refuses a request that asks for a stream.
  void (*stream)(void *context, struct bytes *events, bool are_last);
  // Where there are no events: a whole reply or an error, as JSON on one line.
  void (*answer)(void *context, enum status status, struct bytes *body);

  void *context;
};

struct exchange;

// Takes over `body`. A request that can be refused at once is finished before this returns.
struct exchange *exchange_open(struct service *service, const struct route *route,
                               struct bytes *body, struct outlet outlet);

// Does what is due: after a wake, and whenever the outlet has stopped being busy.
void exchange_pump(struct exchange *exchange);

// When the request is over, finished or not. The outlet is not used once this returns.
void exchange_close(struct exchange *exchange);
