#include "worker/engine/engine.h"

#include "worker/base/thread_pool.h"
#include "worker/schedule/scheduler.h"

struct engine {
  struct rank *rank;
  struct control *control;
  pthread_t thread;

  // The loop's own.
  struct scheduler *scheduler;
  struct step_plan plan;

  pthread_mutex_t lock; // Guards the rest.
  pthread_cond_t changed;
  struct engine_options options;
  struct ARRAY_OF(struct request *) arrivals;
  struct scheduler_load load;
  uint64_t steps;
  uint64_t *graph_replays; // By rank.
  bool idle, draining, stopping;
};

static void check_follower(struct engine *engine, int rank, const struct step_result *result) {
  struct acknowledgement theirs = control_await_acknowledgement(engine->control, rank);
  ASSERT(theirs.number == result->number);
  if (theirs.checksum != result->checksum)
    fatal("rank %d on %s has diverged from rank 0 at step %llu", rank,
          control_member(engine->control, rank)->host, (unsigned long long)result->number);
  pthread_mutex_lock(&engine->lock);
  engine->graph_replays[rank] = theirs.graph_replays;
  pthread_mutex_unlock(&engine->lock);
}

// No token leaves until every rank has agreed with it.
static void collect(struct engine *engine) {
  struct step_result result = rank_collect(engine->rank);
  for (int rank = 1; rank < engine->options.rank_count; rank++)
    check_follower(engine, rank, &result);
  pthread_mutex_lock(&engine->lock);
  engine->steps++;
  engine->graph_replays[0] = rank_counters(engine->rank).graph_replays;
  pthread_mutex_unlock(&engine->lock);
  scheduler_accept(engine->scheduler, &result);
}

// Takes in new requests, and makes the next plan if there is anything to run.
static bool plan_next(struct engine *engine) {
  pthread_mutex_lock(&engine->lock);
  for (size_t i = 0; i < engine->arrivals.count; i++) {
    scheduler_add(engine->scheduler, engine->arrivals.items[i]);
    request_release(engine->arrivals.items[i]);
  }
  engine->arrivals.count = 0;
  struct step_plan *plan = &engine->plan;
  bool planned = !engine->stopping && scheduler_plan(engine->scheduler, plan);
  if (planned && engine->options.replays_graphs && step_plan_only_decodes(plan))
    plan->graph_size = step_bucket(&engine->options.limits, (int)plan->rows.count);
  engine->load = scheduler_load(engine->scheduler);
  pthread_mutex_unlock(&engine->lock);
  return planned;
}

// Sleeps until a request arrives, or returns false when it is time to stop.
static bool await_arrival(struct engine *engine) {
  pthread_mutex_lock(&engine->lock);
  engine->idle = true;
  pthread_cond_broadcast(&engine->changed);
  while (!engine->arrivals.count && !engine->stopping)
    pthread_cond_wait(&engine->changed, &engine->lock);
  engine->idle = false;
  bool arrived = engine->arrivals.count > 0;
  pthread_mutex_unlock(&engine->lock);
  return arrived;
}

// follower_run mirrors this loop.
static void *run(void *argument) {
  struct engine *engine = argument;
  for (;;) {
    if (plan_next(engine)) {
      control_order_launch(engine->control, &engine->plan);
      rank_launch(engine->rank, &engine->plan);
      if (rank_steps_in_flight(engine->rank) == STEPS_IN_FLIGHT) collect(engine);
    } else if (rank_steps_in_flight(engine->rank) > 0) {
      control_order_collect(engine->control);
      collect(engine);
    } else if (!await_arrival(engine)) {
      return NULL;
    }
  }
}

struct engine *engine_start(struct rank *rank, struct control *control,
                            struct engine_options options) {
  struct engine *engine = NEW(struct engine, 1);
  *engine = (struct engine){.rank = rank,
                            .control = control,
                            .scheduler = scheduler_create(options.limits, options.page_count),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .options = options,
                            .graph_replays = NEW(uint64_t, options.rank_count)};
  engine->thread = thread_start(run, engine);
  return engine;
}

void engine_stop(struct engine *engine) {
  pthread_mutex_lock(&engine->lock);
  engine->draining = engine->stopping = true;
  pthread_cond_broadcast(&engine->changed);
  pthread_mutex_unlock(&engine->lock);
  pthread_join(engine->thread, NULL);
  scheduler_free(engine->scheduler);
  step_plan_free(&engine->plan);
  array_free(&engine->arrivals);
  free(engine->graph_replays);
  free(engine);
}

// Arrivals that will get a slot at once do not count against the queue.
static bool queue_is_full(const struct engine *engine) {
  struct scheduler_load load = engine->load;
  int free_slots = load.waiting_count ? 0 : engine->options.limits.slot_count - load.running_count;
  return load.waiting_count + (int)engine->arrivals.count >= engine->options.max_queue + free_slots;
}

enum engine_admission engine_submit(struct engine *engine, struct request *request) {
  pthread_mutex_lock(&engine->lock);
  enum engine_admission admission = engine->draining        ? ENGINE_DRAINING
                                    : queue_is_full(engine) ? ENGINE_QUEUE_FULL
                                                            : ENGINE_ACCEPTED;
  if (admission == ENGINE_ACCEPTED) {
    request_hold(request);
    array_push(&engine->arrivals, request);
    pthread_cond_broadcast(&engine->changed);
  }
  pthread_mutex_unlock(&engine->lock);
  return admission;
}

void engine_drain(struct engine *engine) {
  pthread_mutex_lock(&engine->lock);
  engine->draining = true;
  pthread_mutex_unlock(&engine->lock);
}

void engine_await_idle(struct engine *engine) {
  pthread_mutex_lock(&engine->lock);
  while (!engine->idle || engine->arrivals.count)
    pthread_cond_wait(&engine->changed, &engine->lock);
  pthread_mutex_unlock(&engine->lock);
}

void engine_set_replays_graphs(struct engine *engine, bool replays) {
  pthread_mutex_lock(&engine->lock);
  engine->options.replays_graphs = replays;
  pthread_mutex_unlock(&engine->lock);
}

struct engine_load engine_load(struct engine *engine) {
  pthread_mutex_lock(&engine->lock);
  struct engine_load load = {.is_draining = engine->draining,
                             .running_requests = engine->load.running_count,
                             .max_running_requests = engine->options.limits.slot_count,
                             .waiting_requests =
                                 engine->load.waiting_count + (int)engine->arrivals.count,
                             .kv_tokens_total = (uint64_t)engine->options.page_count * PAGE_TOKENS,
                             .kv_tokens_used = (uint64_t)engine->load.held_pages * PAGE_TOKENS,
                             .steps = engine->steps,
                             .preemptions = engine->load.preemptions};
  pthread_mutex_unlock(&engine->lock);
  return load;
}

uint64_t engine_graph_replays(struct engine *engine, int rank) {
  pthread_mutex_lock(&engine->lock);
  uint64_t replays = engine->graph_replays[rank];
  pthread_mutex_unlock(&engine->lock);
  return replays;
}
