// The completions of one call, which share one tokenizing and one stop automaton.
#pragma once

#include "worker/serve/completion.h"
#include "worker/serve/params.h"

// A zeroed one is empty.
struct choices {
  struct completion **items; // NULL for one that has been dropped.
  size_t count, prompt_tokens;
  struct stop_automaton *stops;
};

// For an intake job: makes them from parameters that have passed params_check. The requests wake
// the sink once they are submitted.
enum outcome choices_make(struct choices *choices, const struct service *service,
                          struct generate_params *params, const struct sink *sink,
                          struct error *error);
// Likewise, before they are submitted: gives each a constraint of its own.
void choices_constrain(const struct choices *choices, const struct service *service,
                       const struct grammar *grammar);
void choices_free(struct choices *choices);

// Queues all of them, or returns false and queues none.
bool choices_submit(const struct choices *choices, const struct service *service);

// Has those that still run end soon, with REQUEST_CANCELLED.
void choices_cancel(const struct choices *choices);

// Frees one, and ends its request if that still runs.
void choices_drop(struct choices *choices, size_t index);
