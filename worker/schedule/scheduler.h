// Turns requests into orders and step plans, and step results into the requests' output. It does no
// I/O and knows neither the time nor the device.
//
// Requests run in order of arrival. Every running one decodes in every step, and prompts get what
// is left, in chunks. When pages run out the youngest is preempted, to be recomputed later, so the
// oldest always advances. A plan is made while the step before it is still in flight.
//
// A page is offered for reuse only once a result has shown it to be finite. A request that could
// reuse a page which an older one has in flight is deferred: it stays in the queue, with a slot
// kept for it, and younger ones pass it. That is decided anew for each plan, so it needs no news of
// the other's fate, and lasts no longer than the steps in flight.
#pragma once

#include "worker/request/request.h"
#include "worker/step/step.h"

// A plan with so many penalties admits nobody else, or a crowd with long lists of biases could make
// one that is too large to send.
enum { SCHEDULER_ENOUGH_PENALTIES = 1 << 20 };

struct scheduler_load {
  int running_count, waiting_count;
  int deferred_count; // Those of the waiting for which a slot is kept.
  int held_pages;
  uint64_t preemptions, prefilled_tokens; // So far.
};

struct scheduler;

struct scheduler *scheduler_create(struct step_limits limits, int page_count, bool reuses_prefixes);

// No step may be in flight. Requests that have not ended are cancelled.
void scheduler_free(struct scheduler *scheduler);

// Holds `request` until it ends. Its prompt and tokens must fit a slot, and the pool.
void scheduler_add(struct scheduler *scheduler, struct request *request);

// Says what the ranks do next, and for a launch fills in the plan, all but its graph size and
// masks. With nothing to do, no request is left to run. The result of an order to collect must be
// accepted before the next call, and then a plan with masks must get them.
struct step_order scheduler_decide(struct scheduler *scheduler, struct step_plan *plan);

// Writes one of the newest plan's masks, when no other step is in flight. Several threads may each
// write one at once. A round's masks lie in a row, and are all written with its first.
void scheduler_fill_mask(const struct scheduler *scheduler, int index, uint32_t *mask,
                         int word_count);

// Offers no page so far for reuse, since the weights have changed. No request may be left.
void scheduler_forget_prefixes(struct scheduler *scheduler);

// Has later orders only collect what is in flight.
void scheduler_stop(struct scheduler *scheduler);

// Takes the result of the oldest step in flight.
void scheduler_accept(struct scheduler *scheduler, const struct step_result *result);

struct scheduler_load scheduler_load(const struct scheduler *scheduler);

// Asserts that every page is held by exactly the sequences that list it. Slow: for tests.
void scheduler_audit(const struct scheduler *scheduler);
