// One call to generate, on any transport: checks it, has the intake pool prepare it, submits its
// choices together, and streams their output to a sink as fast as the client takes it.
//
// The transport makes one call of a generation at a time, and none of them waits for long.
#pragma once

#include "worker/serve/params.h"
#include "worker/serve/sink.h"

struct generation;

// Takes over `params`. A call that can be refused at once is finished before this returns.
struct generation *generation_open(struct service *service, struct generate_params *params,
                                   struct sink sink);

// The same, for a call that its adapter refuses.
struct generation *generation_refuse(struct service *service, struct generate_params *params,
                                     struct sink sink, enum outcome cause, const char *why);

// Does what is due: after a wake, and whenever the sink has stopped being busy.
void generation_pump(struct generation *generation);

// When the call is over, finished or not. The sink is not used once this returns.
void generation_close(struct generation *generation);
