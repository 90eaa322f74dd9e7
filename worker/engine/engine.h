// The leader's loop: plans steps, has every rank execute them, and hands out the results.
#pragma once

#include <limits.h>

#include "worker/control/control.h"
#include "worker/rank/rank.h"
#include "worker/request/request.h"

struct engine_options {
  struct step_limits limits;
  int rank_count, page_count, vocab_size;
  int max_queue;
  bool replays_graphs;
  bool no_prefix_reuse;
  const char *checkpoint; // The name of the first weights, or NULL.
};

struct engine_load {
  int running_requests, waiting_requests, max_running_requests, max_waiting_requests;
  uint64_t kv_tokens_total, kv_tokens_used;
  uint64_t steps, preemptions, prefilled_tokens, generated_tokens; // So far.
  struct draft_totals drafts;
};

struct engine_weights {
  char checkpoint[PATH_MAX]; // Valid UTF-8.
  uint64_t reloads;
};

// What one rank has done in all steps so far.
struct rank_work {
  uint64_t graph_replays;
  double time_s;
};

struct engine;

// Starts the loop on a thread of its own, which uses `rank` and `control` until it is stopped.
struct engine *engine_start(struct rank *rank, struct control *control,
                            struct engine_options options);

// From now on, logs the load every ten seconds while there is any. Call it at most once.
void engine_log_load(struct engine *engine);

// Finishes the steps in flight, cancels all requests, and frees the engine.
void engine_stop(struct engine *engine);

// Any thread may call the rest.

// Accepts all of one call's requests or none, and holds each that it accepts until it ends. More
// than may run and wait together always find the queue full.
bool engine_submit(struct engine *engine, struct request *const *requests, size_t count);

// Waits until no request is left, but those held back, and no step is in flight.
void engine_await_idle(struct engine *engine);
// The same, but false if the deadline passes first.
bool engine_await_idle_until(struct engine *engine, double deadline_s);

// Holds back the requests that are submitted from now on. Once the engine is then idle, its rank
// and control are the caller's, until it resumes. It must resume before it stops.
void engine_hold(struct engine *engine);
// Lets them run. `checkpoint` names the weights if the caller has replaced them, or else is NULL.
void engine_resume(struct engine *engine, const char *checkpoint);

// Whether later steps replay graphs, which the ranks must have captured.
void engine_set_replays_graphs(struct engine *engine, bool replays);

struct engine_load engine_load(struct engine *engine);
struct engine_weights engine_weights(struct engine *engine);
struct request_meter engine_meter(struct engine *engine);
struct rank_work engine_rank_work(struct engine *engine, int rank);
