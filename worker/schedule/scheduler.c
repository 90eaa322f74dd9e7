#include "worker/schedule/scheduler.h"

#include "worker/base/numbers.h"
#include "worker/schedule/speculation.h"

TAILQ_HEAD(sequences, sequence);

// Whom an output of a step in flight belongs to. It outlives its sequence's slot, so a preempted
// request keeps its token, and a slot's next owner never gets it.
struct claim {
  struct sequence *sequence;
  int position;
  int width; // If it is for all the outputs of a round, whose position only the result tells.
};

struct claims ARRAY_OF(struct claim);

struct scheduler {
  struct step_limits limits;
  int page_count;
  bool reuses_prefixes, has_stopped;
  struct kv_pool *pool;
  struct sequences running, waiting; // Oldest first.
  int waiting_count, deferred_count;
  struct ARRAY_OF(int) free_slots;
  uint64_t arrivals, planned_steps, accepted_steps, preemptions, prefilled_tokens;
  struct claims claims[STEPS_IN_FLIGHT];
  struct claims masked; // Whose the newest plan's masks are.
};

struct scheduler *scheduler_create(struct step_limits limits, int page_count,
                                   bool reuses_prefixes) {
  struct scheduler *scheduler = NEW(struct scheduler, 1);
  scheduler->limits = limits;
  scheduler->page_count = page_count;
  scheduler->reuses_prefixes = reuses_prefixes;
  scheduler->pool = kv_pool_create(page_count);
  TAILQ_INIT(&scheduler->running);
  TAILQ_INIT(&scheduler->waiting);
  for (int slot = limits.slot_count - 1; slot >= 0; slot--)
    array_push(&scheduler->free_slots, slot);
  return scheduler;
}

static int steps_in_flight(const struct scheduler *scheduler) {
  return (int)(scheduler->planned_steps - scheduler->accepted_steps);
}

static void insert_by_age(struct sequences *queue, struct sequence *sequence) {
  struct sequence *younger = TAILQ_FIRST(queue);
  while (younger && younger->arrival < sequence->arrival) younger = TAILQ_NEXT(younger, in_queue);
  if (younger)
    TAILQ_INSERT_BEFORE(younger, sequence, in_queue);
  else
    TAILQ_INSERT_TAIL(queue, sequence, in_queue);
}

// A step in flight may still write to the pages, but it runs before any step of their next owner.
static void dequeue(struct scheduler *scheduler, struct sequence *sequence) {
  if (sequence->state == SEQUENCE_RUNNING) {
    TAILQ_REMOVE(&scheduler->running, sequence, in_queue);
    sequence_release_pages(sequence, scheduler->pool);
    array_push(&scheduler->free_slots, sequence->slot);
  } else {
    TAILQ_REMOVE(&scheduler->waiting, sequence, in_queue);
    scheduler->waiting_count--;
  }
}

static void end(struct scheduler *scheduler, struct sequence *sequence,
                const struct token_result *token, enum request_end reason) {
  dequeue(scheduler, sequence);
  sequence->state = SEQUENCE_ENDED;
  request_advance(sequence->request, token, reason);
  if (sequence->outputs_in_flight == 0) sequence_free(sequence);
}

static void cancel(struct scheduler *scheduler, struct sequences *queue, bool all) {
  for (struct sequence *sequence = TAILQ_FIRST(queue), *next; sequence; sequence = next) {
    next = TAILQ_NEXT(sequence, in_queue);
    if (all || request_is_cancelled(sequence->request))
      end(scheduler, sequence, NULL, REQUEST_CANCELLED);
  }
}

void scheduler_free(struct scheduler *scheduler) {
  ASSERT(steps_in_flight(scheduler) == 0);
  cancel(scheduler, &scheduler->running, true);
  cancel(scheduler, &scheduler->waiting, true);
  for (int i = 0; i < STEPS_IN_FLIGHT; i++) array_free(&scheduler->claims[i]);
  array_free(&scheduler->masked);
  array_free(&scheduler->free_slots);
  kv_pool_free(scheduler->pool);
  free(scheduler);
}

void scheduler_add(struct scheduler *scheduler, struct request *request) {
  size_t max_pages = (size_t)MIN(scheduler->limits.pages_per_slot, scheduler->page_count);
  ASSERT(request->prompt.count > 0 && request->score_from > 0);
  ASSERT(request->prompt.count + (size_t)request->max_tokens <= max_pages * PAGE_TOKENS);
  struct sequence *sequence = sequence_create(request, scheduler->arrivals++);
  TAILQ_INSERT_TAIL(&scheduler->waiting, sequence, in_queue);
  scheduler->waiting_count++;
  if (!sequence_has_work(sequence)) end(scheduler, sequence, NULL, REQUEST_LENGTH);
}

static void plan_row(struct scheduler *scheduler, struct step_plan *plan, struct sequence *sequence,
                     int max_tokens) {
  size_t first_output = plan->outputs.count;
  int position = sequence->planned;
  sequence_plan_row(sequence, plan, max_tokens, scheduler->limits.output_count - (int)first_output);
  struct claims *claims = &scheduler->claims[plan->number % STEPS_IN_FLIGHT];
  for (size_t i = first_output; i < plan->outputs.count; i++) {
    struct claim claim = {sequence, position + plan->outputs.items[i].offset + 1, 0};
    array_push(claims, claim);
    if (plan->outputs.items[i].has_mask) array_push(&scheduler->masked, claim);
  }
}

static void plan_round(struct scheduler *scheduler, struct step_plan *plan,
                       struct sequence *sequence) {
  speculation_plan_round(&scheduler->limits, sequence, scheduler->pool, plan);
  struct claim claim = {.sequence = sequence, .width = plan->width};
  array_push(&scheduler->claims[plan->number % STEPS_IN_FLIGHT], claim);
  for (; (int)scheduler->masked.count < plan->mask_count; claim.sequence = NULL)
    array_push(&scheduler->masked, claim);
}

// Preempts the youngest until `sequence` has its pages. False if that was the sequence itself.
static bool make_room(struct scheduler *scheduler, struct sequence *sequence) {
  while (sequence_missing_pages(sequence) > kv_pool_available(scheduler->pool)) {
    struct sequence *youngest = TAILQ_LAST(&scheduler->running, sequences);
    dequeue(scheduler, youngest);
    youngest->state = SEQUENCE_WAITING;
    insert_by_age(&scheduler->waiting, youngest);
    scheduler->waiting_count++;
    scheduler->preemptions++;
    if (youngest == sequence) return false;
  }
  sequence_take_pages(sequence, scheduler->pool);
  return true;
}

static bool must_defer(const struct scheduler *scheduler, const struct sequence *sequence) {
  const struct sequence *older = TAILQ_FIRST(&scheduler->running);
  for (; older && older->arrival < sequence->arrival; older = TAILQ_NEXT(older, in_queue))
    if (sequence_would_reuse(sequence, older)) return true;
  return false;
}

static bool has_pages_for(const struct scheduler *scheduler, const struct step_plan *plan,
                          const struct sequence *sequence) {
  int missing = sequence_missing_pages(sequence);
  // Leaves each running sequence its next page, or this one would soon be preempted.
  int spare = kv_pool_available(scheduler->pool) - scheduler_load(scheduler).running_count;
  int plan_pages = (int)(plan->pages.count + sequence->pages.count) + missing;
  return missing <= spare && plan_pages <= scheduler->limits.page_count;
}

// Starts a waiting sequence, with pages for all its known tokens, or defers it. False if there is
// no room for it, and so for none behind it.
static bool admit(struct scheduler *scheduler, struct step_plan *plan, struct sequence *sequence) {
  if ((int)scheduler->free_slots.count == scheduler->deferred_count) return false;
  if (sequence->outputs_in_flight || plan->penalties.count >= SCHEDULER_ENOUGH_PENALTIES)
    return false;
  sequence_reuse_pages(sequence, scheduler->pool);
  bool is_deferred = scheduler->reuses_prefixes && must_defer(scheduler, sequence);
  if (is_deferred || !has_pages_for(scheduler, plan, sequence)) {
    sequence_release_pages(sequence, scheduler->pool);
    scheduler->deferred_count += is_deferred;
    return is_deferred;
  }
  sequence_take_pages(sequence, scheduler->pool);
  if (!sequence->has_run) request_set_cached_tokens(sequence->request, sequence->planned);

  dequeue(scheduler, sequence);
  sequence->state = SEQUENCE_RUNNING;
  sequence->has_run = true;
  sequence->slot = scheduler->free_slots.items[--scheduler->free_slots.count];
  insert_by_age(&scheduler->running, sequence);
  sequence_plan_admission(sequence, plan);
  return true;
}

// Plans every sequence that has one token to go.
static void plan_decodes(struct scheduler *scheduler, struct step_plan *plan) {
  struct sequence *sequence = TAILQ_FIRST(&scheduler->running);
  speculation_choose(&scheduler->limits.drafts, sequence, plan);
  for (; sequence; sequence = TAILQ_NEXT(sequence, in_queue)) {
    if (sequence_unplanned(sequence) != 1) continue;
    if (!make_room(scheduler, sequence)) break;
    if (plan->width && sequence->has_sampled)
      plan_round(scheduler, plan, sequence);
    else
      plan_row(scheduler, plan, sequence, 1);
  }
}

// The first running sequence from `sequence` on that has a prompt to finish, if any.
static struct sequence *first_unfinished(struct sequence *sequence) {
  while (sequence && sequence_unplanned(sequence) <= 1) sequence = TAILQ_NEXT(sequence, in_queue);
  return sequence;
}

// A GPU multiplies tokens in tiles, and one that is begun costs nearly as much as one that is full.
enum { TILE_TOKENS = 256 };

static size_t count_step_tokens(size_t decode_tokens, size_t prefill_tokens) {
  size_t most = decode_tokens + prefill_tokens, beyond_tiles = most % TILE_TOKENS;
  return decode_tokens && beyond_tiles <= prefill_tokens / 4 ? most - beyond_tiles : most;
}

// The last prompt ends a step at a whole tile, if that leaves half of it at most. The rest rides in
// the next step, which the decodes need anyway.
static size_t end_at_a_tile(size_t planned_tokens, size_t prompt_tokens) {
  size_t all = planned_tokens + prompt_tokens, beyond_tiles = all % TILE_TOKENS;
  return beyond_tiles <= prompt_tokens / 2 ? all - beyond_tiles : all;
}

// Gives what is left of the step to the oldest prompts, whether they have started or not.
static void plan_prefills(struct scheduler *scheduler, struct step_plan *plan) {
  const struct step_limits *limits = &scheduler->limits;
  int prefill_tokens = plan->rows.count ? limits->mixed_prefill_tokens : limits->prefill_tokens;
  size_t decode_tokens = plan->tokens.count;
  size_t max_tokens = count_step_tokens(decode_tokens, (size_t)prefill_tokens);
  struct sequence *unfinished = first_unfinished(TAILQ_FIRST(&scheduler->running));
  struct sequence *queued = TAILQ_FIRST(&scheduler->waiting);
  scheduler->deferred_count = 0;
  while (plan->tokens.count < max_tokens && plan->outputs.count < (size_t)limits->output_count) {
    struct sequence *sequence =
        !queued || (unfinished && unfinished->arrival < queued->arrival) ? unfinished : queued;
    if (!sequence) break;
    struct sequence *next = TAILQ_NEXT(sequence, in_queue);
    if (sequence == unfinished)
      unfinished = first_unfinished(next);
    else
      queued = admit(scheduler, plan, sequence) ? next : NULL;
    if (sequence->state != SEQUENCE_RUNNING) continue;
    size_t wanted = (size_t)sequence_unplanned(sequence);
    if (decode_tokens && !queued && !unfinished && plan->tokens.count + wanted < max_tokens)
      max_tokens = end_at_a_tile(plan->tokens.count, wanted);
    plan_row(scheduler, plan, sequence, (int)(max_tokens - plan->tokens.count));
  }
  scheduler->prefilled_tokens += plan->tokens.count - decode_tokens;
}

struct step_order scheduler_decide(struct scheduler *scheduler, struct step_plan *plan) {
  ASSERT(steps_in_flight(scheduler) < STEPS_IN_FLIGHT);
  cancel(scheduler, &scheduler->running, false);
  cancel(scheduler, &scheduler->waiting, false);
  step_plan_clear(plan);
  scheduler->masked.count = 0;
  plan->number = scheduler->planned_steps;
  if (!scheduler->has_stopped) {
    plan_decodes(scheduler, plan);
    plan_prefills(scheduler, plan);
  }
  bool launches = plan->rows.count > 0;
  scheduler->planned_steps += launches;
  // The device must have work while the host plans, so a result is awaited only with the most steps
  // in flight, or when nothing more can be planned without it.
  int in_flight = steps_in_flight(scheduler);
  return (struct step_order){.launches = launches,
                             .collects = launches ? in_flight == STEPS_IN_FLIGHT : in_flight > 0};
}

void scheduler_fill_mask(const struct scheduler *scheduler, int index, uint32_t *mask,
                         int word_count) {
  ASSERT(steps_in_flight(scheduler) == 1 && (size_t)index < scheduler->masked.count);
  struct claim claim = scheduler->masked.items[index];
  if (!claim.sequence) return; // It comes with its round's first.
  int count = MAX(claim.width, 1);
  if (claim.sequence->state == SEQUENCE_ENDED) // With the step before. Its output is discarded.
    memset(mask, 0xff, (size_t)count * word_count * sizeof *mask);
  else
    speculation_fill_masks(claim.sequence, mask, count, word_count);
}

void scheduler_forget_prefixes(struct scheduler *scheduler) {
  ASSERT(TAILQ_EMPTY(&scheduler->running) && TAILQ_EMPTY(&scheduler->waiting));
  kv_pool_free(scheduler->pool);
  scheduler->pool = kv_pool_create(scheduler->page_count);
}

void scheduler_stop(struct scheduler *scheduler) {
  scheduler->has_stopped = true;
}

static void accept_output(struct scheduler *scheduler, struct claim claim,
                          const struct token_result *result) {
  struct sequence *sequence = claim.sequence;
  sequence->outputs_in_flight--;
  if (sequence->state == SEQUENCE_ENDED) {
    if (sequence->outputs_in_flight == 0) sequence_free(sequence);
    return;
  }
  enum request_end reason = sequence_accept(sequence, claim.position, result);
  bool healthy = reason != REQUEST_NO_TOKEN;
  if (healthy && sequence->state == SEQUENCE_RUNNING && scheduler->reuses_prefixes)
    sequence_offer_pages(sequence, scheduler->pool, claim.position);
  bool generated = healthy && claim.position >= (int)sequence->request->prompt.count;
  if (reason != REQUEST_RUNNING)
    end(scheduler, sequence, generated ? result : NULL, reason);
  else if (generated)
    request_advance(sequence->request, result, reason);
}

static void accept_round(struct scheduler *scheduler, struct claim claim,
                         const struct draft_state *state, const struct token_result *outputs) {
  claim.position = (int)claim.sequence->tokens.count;
  speculation_settle(&scheduler->limits.drafts, claim.sequence, claim.width, state, outputs);
  for (int i = 0; i <= state->accepted_count; i++, claim.position++)
    accept_output(scheduler, claim, &outputs[i]);
}

void scheduler_accept(struct scheduler *scheduler, const struct step_result *result) {
  struct claims *claims = &scheduler->claims[result->number % STEPS_IN_FLIGHT];
  ASSERT(result->number == scheduler->accepted_steps);
  int output = 0;
  for (size_t i = 0; i < claims->count; i++) {
    struct claim claim = claims->items[i];
    if (claim.width)
      accept_round(scheduler, claim, &result->drafts[claim.sequence->slot],
                   &result->outputs[output]);
    else
      accept_output(scheduler, claim, &result->outputs[output]);
    output += MAX(claim.width, 1);
  }
  ASSERT(output == result->output_count);
  claims->count = 0;
  scheduler->accepted_steps++;
}

struct scheduler_load scheduler_load(const struct scheduler *scheduler) {
  return (struct scheduler_load){
      .running_count = scheduler->limits.slot_count - (int)scheduler->free_slots.count,
      .waiting_count = scheduler->waiting_count,
      .deferred_count = scheduler->deferred_count,
      .held_pages = scheduler->page_count - kv_pool_available(scheduler->pool),
      .preemptions = scheduler->preemptions,
      .prefilled_tokens = scheduler->prefilled_tokens,
  };
}

void scheduler_audit(const struct scheduler *scheduler) {
  int *holders = NEW(int, scheduler->page_count), held_pages = 0, running_count = 0;
  const struct sequence *sequence = TAILQ_FIRST(&scheduler->running);
  for (; sequence; sequence = TAILQ_NEXT(sequence, in_queue), running_count++)
    for (int i = 0; i < (int)sequence->pages.count; i++) {
      int page = sequence->pages.items[i];
      held_pages += holders[page]++ == 0;
      ASSERT(i < sequence->offered_pages || kv_pool_holders(scheduler->pool, page) == 1);
    }
  for (int page = 0; page < scheduler->page_count; page++)
    ASSERT(holders[page] == kv_pool_holders(scheduler->pool, page));
  struct scheduler_load load = scheduler_load(scheduler);
  ASSERT(load.held_pages == held_pages && load.running_count == running_count);
  free(holders);
}
