// Drives the scheduler as the engine does, with random traffic and a toy rank, under many seeded
// choices of limits. It judges only by what ranks and clients see: plans, output and load.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/schedule/toy_model.h"
#include "tests/schedule/toy_rank.h"
#include "tests/schedule/traffic.h"
#include "worker/base/numbers.h"
#include "worker/schedule/scheduler.h"

enum { SEEDS = 250, TURNS_PER_SEED = 1500, TURNS_PER_BURST = 250, MAX_PAGES = 64 };

enum stage { QUEUED, PREFILLING, DECODING, PREEMPTED, LAST_STEP, STAGE_COUNT };

// One request in so many is cancelled in each turn. Short stages need better odds.
static const int cancel_odds[STAGE_COUNT] = {
    [QUEUED] = 1000, [PREFILLING] = 100, [DECODING] = 500, [PREEMPTED] = 60, [LAST_STEP] = 8};

struct client {
  struct request *request;
  struct request_output expected, received;
  enum stage stage;
  bool cancelled;
  int cached_tokens;
  const struct step_row *row; // In the latest plan, if it has one.

  // Since its last admission.
  int slot, next_position;
  struct ARRAY_OF(int32_t) pages;
};

struct counts {
  int steps, mixed_steps, preemptions, prefix_hits, evictions, scored_only;
  int cancels[STAGE_COUNT], ends[REQUEST_CANCELLED + 1];
};

struct simulation {
  struct traffic traffic;
  struct step_limits limits;
  int max_context;
  struct scheduler *scheduler;
  struct toy_rank *rank;
  struct step_plan plan;
  struct ARRAY_OF(struct client) clients; // Oldest first, until their requests end.
  bool page_was_reused[MAX_PAGES];
  int turns_without_oldest;
  struct counts *counts;
};

#define FOR_CLIENTS(client, simulation)                                                            \
  for (struct client *client = (simulation)->clients.items;                                        \
       client < (simulation)->clients.items + (simulation)->clients.count; client++)

static void submit(struct simulation *simulation) {
  struct request *request = traffic_request(&simulation->traffic, simulation->max_context);
  array_push(&simulation->clients,
             (struct client){.request = request, .expected = toy_run_alone(request)});
  scheduler_add(simulation->scheduler, request);
}

static void cancel_some(struct simulation *simulation) {
  FOR_CLIENTS(client, simulation) {
    if (!traffic_one_in(&simulation->traffic, cancel_odds[client->stage])) continue;
    request_hold(client->request); // To see how it ends.
    request_abandon(client->request);
    client->cancelled = true;
    simulation->counts->cancels[client->stage]++;
  }
}

static void check_results(const struct token_results *received,
                          const struct token_results *expected, bool cancelled) {
  assert_in_range(received->count, cancelled ? 0 : expected->count, expected->count);
  assert_memory_equal(received->items, expected->items, received->count * sizeof *received->items);
}

static void finish(struct simulation *simulation, struct client *client) {
  struct request_output *received = &client->received, *expected = &client->expected;
  assert_int_equal(received->end, client->cancelled ? REQUEST_CANCELLED : expected->end);
  assert_int_equal(received->cached_tokens, client->cached_tokens);
  check_results(&received->prompt_scores, &expected->prompt_scores, client->cancelled);
  check_results(&received->generated, &expected->generated, client->cancelled);
  simulation->counts->ends[received->end]++;
  simulation->counts->scored_only += received->prompt_scores.count && !client->request->max_tokens;
  if (traffic_one_in(&simulation->traffic, 10))
    traffic_remember(&simulation->traffic, &client->request->prompt, &received->generated);
  request_output_free(received);
  request_output_free(expected);
  array_free(&client->pages);
  request_release(client->request);
}

// A cancelled request must be over by the next plan, and so must its hold on pages.
static void take_output(struct simulation *simulation) {
  size_t kept = 0;
  FOR_CLIENTS(client, simulation) {
    request_take_output(client->request, &client->received);
    if (client->received.end != REQUEST_RUNNING || client->cancelled)
      finish(simulation, client);
    else
      simulation->clients.items[kept++] = *client;
  }
  simulation->clients.count = kept;
}

// The seed tells whose an admission is.
static void follow_admission(struct simulation *simulation, struct client *client) {
  const struct step_plan *plan = &simulation->plan;
  for (size_t i = 0; i < plan->admissions.count; i++) {
    if (plan->admissions.items[i].sampling.seed != client->request->sampling.seed) continue;
    assert_int_not_equal(client->stage, LAST_STEP);
    int slot = plan->admissions.items[i].slot, position = 0;
    for (size_t r = 0; r < plan->rows.count; r++)
      if (plan->rows.items[r].slot == slot) position = plan->rows.items[r].position;
    if (client->stage == QUEUED) client->cached_tokens = position;
    simulation->counts->preemptions += client->stage != QUEUED;
    simulation->counts->prefix_hits += client->stage == QUEUED && position > 0;
    client->stage = PREFILLING;
    client->slot = slot;
    client->next_position = position;
    client->pages.count = 0;
  }
}

// Rows come oldest first, so a client's row is the next one, or it has none. One that misses a step
// counts as preempted, and gets no row until it is admitted again.
static void follow_plan(struct simulation *simulation) {
  const struct step_plan *plan = &simulation->plan;
  size_t next_row = 0, next_page = 0;
  FOR_CLIENTS(client, simulation) {
    follow_admission(simulation, client);
    client->row = NULL;
    if (client->stage != PREFILLING && client->stage != DECODING) continue;
    if (next_row == plan->rows.count) {
      client->stage = PREEMPTED;
      continue;
    }
    const struct step_row *row = client->row = &plan->rows.items[next_row++];
    assert_int_equal(row->slot, client->slot);
    assert_int_equal(row->position, client->next_position);
    assert_int_equal(row->first_page, client->pages.count);
    array_append(&client->pages, plan->pages.items + next_page, (size_t)row->page_count);
    next_page += (size_t)row->page_count;
    client->next_position += row->token_count;

    int prompt_count = (int)client->request->prompt.count;
    if (client->next_position == prompt_count + client->request->max_tokens - 1)
      client->stage = LAST_STEP;
    else if (client->next_position >= prompt_count + (int)client->received.generated.count)
      client->stage = DECODING;
  }
  assert_int_equal(next_row, plan->rows.count);
}

// Nobody overtakes, and the oldest waits only for a result. So every request gets its turn.
static void check_fairness(struct simulation *simulation) {
  bool older_waits = false;
  FOR_CLIENTS(client, simulation) {
    assert_false(older_waits && client->row);
    older_waits |= client->stage == QUEUED || client->stage == PREEMPTED;
  }
  if (!simulation->clients.count) return;
  const struct client *oldest = simulation->clients.items;
  assert_true(oldest->row || toy_rank_steps_in_flight(simulation->rank) > 0);
  if (oldest->row) simulation->turns_without_oldest = 0;
  if (oldest->stage != LAST_STEP && !oldest->row) simulation->turns_without_oldest++;
  assert_in_range(simulation->turns_without_oldest, 0, 1);
}

// Prompts may hold up running streams by no more than their share of a step.
static void check_prompt_share(struct simulation *simulation) {
  const struct step_plan *plan = &simulation->plan;
  int decodes = 0, single_rows = 0;
  for (size_t i = 0; i < plan->tokens.count; i++) decodes += plan->tokens.items[i] == NO_TOKEN;
  for (size_t i = 0; i < plan->rows.count; i++) single_rows += plan->rows.items[i].token_count == 1;
  int chunk_tokens = (int)plan->tokens.count - single_rows;
  const struct step_limits *limits = &simulation->limits;
  assert_in_range(chunk_tokens, 0, decodes ? limits->mixed_prompt_tokens : limits->prompt_tokens);
  simulation->counts->mixed_steps += decodes && chunk_tokens;
}

// Counts the page tables that list each page: of clients with a row, and of those whose last step
// is in flight if asked. Returns how many pages are listed.
static int count_readers(const struct simulation *simulation, bool with_last_steps, int *readers) {
  int page_count = 0;
  memset(readers, 0, MAX_PAGES * sizeof *readers);
  FOR_CLIENTS(client, simulation) {
    if (!client->row && !(with_last_steps && client->stage == LAST_STEP)) continue;
    for (size_t i = 0; i < client->pages.count; i++)
      page_count += readers[client->pages.items[i]]++ == 0;
  }
  return page_count;
}

static void check_pages(struct simulation *simulation) {
  int readers[MAX_PAGES];
  int most = count_readers(simulation, true, readers);
  int least = count_readers(simulation, false, readers);
  assert_in_range(scheduler_load(simulation->scheduler).held_pages, least, most);
  FOR_CLIENTS(client, simulation) {
    if (!client->row) continue;
    int first_written = client->row->position / PAGE_TOKENS;
    assert_true(client->next_position <= (int)client->pages.count * PAGE_TOKENS);
    for (int i = client->row->first_page; i < first_written; i++)
      simulation->page_was_reused[client->pages.items[i]] = true;
    for (int i = first_written; i < (int)client->pages.count; i++) {
      int page = client->pages.items[i];
      assert_int_equal(readers[page], 1);
      simulation->counts->evictions += simulation->page_was_reused[page];
      simulation->page_was_reused[page] = false;
    }
  }
}

// Whatever runs is in the plan, unless its last step is in flight.
static void check_load(const struct simulation *simulation) {
  int row_count = (int)simulation->plan.rows.count, finishing = 0;
  FOR_CLIENTS(client, simulation) finishing += client->stage == LAST_STEP && !client->row;
  struct scheduler_load load = scheduler_load(simulation->scheduler);
  assert_in_range(load.running_count, row_count, row_count + finishing);
  assert_int_equal(load.running_count + load.waiting_count, simulation->clients.count);
}

static void collect(struct simulation *simulation) {
  struct step_result result = toy_rank_collect(simulation->rank);
  scheduler_accept(simulation->scheduler, &result);
  scheduler_audit(simulation->scheduler);
  take_output(simulation);
}

// Once round the engine's loop.
static void turn(struct simulation *simulation) {
  take_output(simulation);
  cancel_some(simulation);
  bool planned = scheduler_plan(simulation->scheduler, &simulation->plan);
  scheduler_audit(simulation->scheduler);
  take_output(simulation);
  follow_plan(simulation);
  check_fairness(simulation);
  check_prompt_share(simulation);
  check_pages(simulation);
  check_load(simulation);
  if (planned) toy_rank_launch(simulation->rank, &simulation->plan);
  simulation->counts->steps += planned;
  int in_flight = toy_rank_steps_in_flight(simulation->rank);
  if (in_flight == STEPS_IN_FLIGHT || (in_flight > 0 && !planned)) collect(simulation);
}

static struct simulation start(uint64_t seed, struct counts *counts) {
  struct simulation simulation = {.traffic = traffic_start(seed), .counts = counts};
  struct traffic *traffic = &simulation.traffic;
  int slot_count = traffic_between(traffic, 1, 12);
  int prompt_tokens = traffic_between(traffic, 1, traffic_one_in(traffic, 3) ? 8 : 128);
  simulation.max_context = traffic_between(traffic, 2 * PAGE_TOKENS, TRAFFIC_MAX_CONTEXT);
  struct step_limits limits = step_limits_for(slot_count, simulation.max_context, prompt_tokens);
  // Toy prompts are too short to reach the real limits on outputs and pages.
  limits.output_count = slot_count + traffic_between(traffic, 1, 16);
  if (traffic_one_in(traffic, 2)) limits.page_count = slot_count + limits.pages_per_slot;
  int max_pages = traffic_one_in(traffic, 4) ? MAX_PAGES : 2 * limits.pages_per_slot;
  int page_count = traffic_between(traffic, limits.pages_per_slot, max_pages);
  simulation.limits = limits;
  simulation.scheduler = scheduler_create(limits, page_count);
  simulation.rank = toy_rank_create(limits, page_count);
  array_reserve(&simulation.clients, 1);
  return simulation;
}

// As the engine stops: steps in flight are collected, and what is left is cancelled.
static void stop(struct simulation *simulation) {
  while (toy_rank_steps_in_flight(simulation->rank) > 0) collect(simulation);
  take_output(simulation);
  scheduler_free(simulation->scheduler);
  FOR_CLIENTS(client, simulation) client->cancelled = true;
  take_output(simulation);
  toy_rank_free(simulation->rank);
  step_plan_free(&simulation->plan);
  array_free(&simulation->clients);
}

static void simulate(uint64_t seed, struct counts *counts) {
  struct simulation simulation = start(seed, counts);
  struct traffic *traffic = &simulation.traffic;
  for (int burst = 0; burst < TURNS_PER_SEED / TURNS_PER_BURST; burst++) {
    size_t max_clients = (size_t)traffic_between(traffic, 1, 2 * simulation.limits.slot_count + 2);
    for (int i = 0; i < TURNS_PER_BURST; i++) {
      while (simulation.clients.count < max_clients && traffic_one_in(traffic, 2))
        submit(&simulation);
      turn(&simulation);
    }
    if (traffic_one_in(traffic, 2)) continue;
    while (simulation.clients.count) turn(&simulation);
    assert_int_equal(scheduler_load(simulation.scheduler).held_pages, 0);
  }
  stop(&simulation);
}

// A run in which little happened would prove little.
static void expect_plenty(const char *what, int count, int least) {
  print_message("%8d %s\n", count, what);
  assert_true(count >= least);
}

static void every_request_gets_what_it_would_alone(void **state) {
  (void)state;
  struct counts counts = {0};
  for (uint64_t seed = 1; seed <= SEEDS; seed++) simulate(seed, &counts);
  expect_plenty("steps", counts.steps, 100000);
  expect_plenty("steps with both decodes and prompt chunks", counts.mixed_steps, 10000);
  expect_plenty("preemptions that were resumed", counts.preemptions, 1000);
  expect_plenty("prefix hits", counts.prefix_hits, 1000);
  expect_plenty("evictions of a page that had been reused", counts.evictions, 1000);
  expect_plenty("requests that only scored", counts.scored_only, 1000);
  expect_plenty("ended by length", counts.ends[REQUEST_LENGTH], 1000);
  expect_plenty("ended by EOS", counts.ends[REQUEST_END_OF_SEQUENCE], 200);
  expect_plenty("ended by a stop id", counts.ends[REQUEST_STOP_TOKEN], 200);
  expect_plenty("ended by non-finite logits", counts.ends[REQUEST_NO_TOKEN], 200);
  expect_plenty("cancelled while queued", counts.cancels[QUEUED], 200);
  expect_plenty("cancelled while prefilling", counts.cancels[PREFILLING], 200);
  expect_plenty("cancelled while decoding", counts.cancels[DECODING], 200);
  expect_plenty("cancelled while preempted", counts.cancels[PREEMPTED], 200);
  expect_plenty("cancelled on the last step", counts.cancels[LAST_STEP], 200);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_request_gets_what_it_would_alone)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
