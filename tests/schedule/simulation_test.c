// Drives the scheduler as the engine does, with random traffic and a toy rank, under many seeded
// choices of limits. It judges only by what ranks and clients see: plans, output and load.
#include <limits.h>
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

enum {
  SEEDS = 250,
  SPECULATING_SEEDS = 200,
  TURNS_PER_SEED = 1500,
  TURNS_PER_BURST = 250,
  MAX_PAGES = 64
};

enum stage { QUEUED, PREFILLING, DECODING, PREEMPTED, LAST_STEP, STAGE_COUNT };

// One request in so many is cancelled in each turn. Short stages need better odds.
static const int cancel_odds[STAGE_COUNT] = {
    [QUEUED] = 1000, [PREFILLING] = 100, [DECODING] = 500, [PREEMPTED] = 60, [LAST_STEP] = 8};
enum { AWAITED_CANCEL_ODDS = 4 };

struct client {
  struct request *request;
  struct request_output expected, received;
  enum stage stage;
  bool cancelled, is_awaited;
  int cached_tokens;
  const struct step_row *row; // In the latest plan, if it has one.
  bool has_round;

  bool was_passed; // By a younger one, while it waited.

  // Since its last admission.
  bool runs, is_new;
  int slot, next_position;
  int proven_position; // What is before it was reused, or has led to a finite result.
  struct ARRAY_OF(int32_t) pages;
};

struct counts {
  int steps, mixed_steps, preemptions, prefix_hits, evictions, scored_only;
  int passes, passed_hits, paused_prompts, lost_writers, preempted_writers;
  int masked_steps, partly_masked_steps, constrained_preemptions, constrained_cancels, early_ends;
  int accepted_drafts, rejected_drafts, constrained_drafts, cut_rounds, draftless_steps;
  int backlogs, resumed_backlogs, skipped_backlogs;
  int cancels[STAGE_COUNT], ends[REQUEST_CANCELLED + 1];
};

struct simulation {
  struct traffic traffic;
  struct step_limits limits;
  int max_context;
  bool reuses_prefixes;
  int miss_odds; // One draft in so many is a guess at random.
  struct scheduler *scheduler;
  struct toy_rank *rank;
  struct step_plan plan;
  struct ARRAY_OF(struct client) clients; // Oldest first, until their requests end.
  bool page_was_reused[MAX_PAGES];
  int salt_of_page[MAX_PAGES];
  uint64_t preemptions;
  struct counts *counts;
};

#define FOR_CLIENTS(client, simulation)                                                            \
  for (struct client *client = (simulation)->clients.items;                                        \
       client < (simulation)->clients.items + (simulation)->clients.count; client++)

// One call, which may have several choices.
static void submit(struct simulation *simulation) {
  struct traffic *traffic = &simulation->traffic;
  int choice_count = traffic_one_in(traffic, 8) ? traffic_between(traffic, 2, 4) : 1;
  struct request *first = traffic_request(traffic, simulation->max_context);
  for (int i = 0; i < choice_count; i++) {
    struct request *request = i ? traffic_choice(traffic, first) : first;
    array_push(&simulation->clients,
               (struct client){.request = request, .expected = toy_run_alone(request)});
    scheduler_add(simulation->scheduler, request);
  }
}

static void cancel_some(struct simulation *simulation) {
  FOR_CLIENTS(client, simulation) {
    int odds = client->is_awaited ? AWAITED_CANCEL_ODDS : cancel_odds[client->stage];
    if (!traffic_one_in(&simulation->traffic, odds)) continue;
    request_hold(client->request); // To see how it ends.
    request_abandon(client->request);
    client->cancelled = true;
    simulation->counts->cancels[client->stage]++;
    simulation->counts->constrained_cancels += client->request->constraint && client->runs;
  }
}

static void check_results(const struct token_results *received,
                          const struct token_results *expected, bool cancelled) {
  assert_in_range(received->count, cancelled ? 0 : expected->count, expected->count);
  assert_memory_equal(received->items, expected->items, received->count * sizeof *received->items);
}

// Mostly right, and now and then with no draft at all, as n-grams are.
static int32_t guess(void *context, uint64_t seed, int position) {
  struct simulation *simulation = context;
  struct traffic *traffic = &simulation->traffic;
  FOR_CLIENTS(client, simulation) {
    size_t index = (size_t)position - client->request->prompt.count;
    if (client->request->sampling.seed == seed && index < client->expected.generated.count &&
        !traffic_one_in(traffic, simulation->miss_odds))
      return client->expected.generated.items[index].token.id;
  }
  return traffic_one_in(traffic, 8) ? NO_TOKEN : traffic_between(traffic, 0, TOY_VOCAB_SIZE - 1);
}

static void count_drafts(struct counts *counts, const struct client *client) {
  const struct request_output *received = &client->received;
  struct draft_totals given = request_output_drafts(received, (int)received->generated.count);
  counts->accepted_drafts += (int)given.accepted_tokens;
  counts->rejected_drafts += (int)(given.drafted_tokens - given.accepted_tokens);
  counts->constrained_drafts += client->request->constraint ? (int)given.accepted_tokens : 0;
  counts->cut_rounds +=
      request_output_drafts(received, INT_MAX).accepted_tokens > given.accepted_tokens;
}

static void finish(struct simulation *simulation, struct client *client) {
  struct request_output *received = &client->received, *expected = &client->expected;
  assert_int_equal(received->end, client->cancelled ? REQUEST_CANCELLED : expected->end);
  assert_int_equal(received->cached_tokens, client->cached_tokens);
  check_results(&received->prompt_scores, &expected->prompt_scores, client->cancelled);
  check_results(&received->generated, &expected->generated, client->cancelled);
  count_drafts(simulation->counts, client);
  simulation->counts->ends[received->end]++;
  simulation->counts->early_ends += received->end == REQUEST_END_OF_SEQUENCE &&
                                    (int)received->generated.count < client->request->min_tokens;
  simulation->counts->lost_writers +=
      client->is_awaited && (client->cancelled || received->end == REQUEST_NO_TOKEN);
  simulation->counts->scored_only += received->prompt_scores.count && !client->request->max_tokens;
  if (traffic_one_in(&simulation->traffic, 10))
    traffic_remember(&simulation->traffic, &client->request->prompt, &received->generated);
  request_output_free(received);
  request_output_free(expected);
  array_free(&client->pages);
  request_release(client->request);
}

static void move_on(struct client *client, int position_count) {
  client->next_position += position_count;
  int prompt_count = (int)client->request->prompt.count;
  if (client->next_position == prompt_count + client->request->max_tokens - 1)
    client->stage = LAST_STEP;
  else if (client->next_position >= prompt_count + (int)client->received.generated.count)
    client->stage = DECODING;
}

// A cancelled request must be over by the next plan, and so must its hold on pages.
static void take_output(struct simulation *simulation) {
  size_t kept = 0;
  FOR_CLIENTS(client, simulation) {
    const struct request *request = client->request;
    struct request_output *received = &client->received;
    size_t scores = received->prompt_scores.count, tokens = received->generated.count;
    request_take_output(client->request, received);
    // A round was planned as one token.
    if (client->runs && received->generated.count > tokens + 1)
      move_on(client, (int)(received->generated.count - tokens) - 1);
    if (received->generated.count > tokens)
      client->proven_position = (int)(request->prompt.count + received->generated.count) - 1;
    else if (received->prompt_scores.count > scores)
      client->proven_position = request->score_from + (int)received->prompt_scores.count - 1;
    if (client->received.end != REQUEST_RUNNING || client->cancelled)
      finish(simulation, client);
    else
      simulation->clients.items[kept++] = *client;
  }
  simulation->clients.count = kept;
}

// The youngest that run are the ones to be preempted.
static void follow_preemptions(struct simulation *simulation) {
  uint64_t preemptions = scheduler_load(simulation->scheduler).preemptions;
  for (size_t i = simulation->clients.count; simulation->preemptions < preemptions;) {
    assert_true(i > 0);
    struct client *client = &simulation->clients.items[--i];
    if (!client->runs) continue;
    simulation->preemptions++;
    simulation->counts->preempted_writers += client->is_awaited;
    client->runs = false;
    if (client->stage != LAST_STEP) client->stage = PREEMPTED;
  }
}

// The seed tells whose an admission is.
static bool is_admitted(const struct step_plan *plan, const struct client *client, int *slot) {
  for (size_t i = 0; i < plan->admissions.count; i++) {
    if (plan->admissions.items[i].sampling.seed != client->request->sampling.seed) continue;
    *slot = plan->admissions.items[i].slot;
    return true;
  }
  return false;
}

static void follow_admission(struct simulation *simulation, struct client *client) {
  const struct step_plan *plan = &simulation->plan;
  client->is_new = is_admitted(plan, client, &client->slot);
  if (!client->is_new) return;
  assert_true(client->stage == QUEUED || client->stage == PREEMPTED);
  int position = 0;
  for (size_t i = 0; i < plan->rows.count; i++)
    if (plan->rows.items[i].slot == client->slot) position = plan->rows.items[i].position;
  assert_true(simulation->reuses_prefixes || position == 0);
  if (client->stage == QUEUED) client->cached_tokens = position;
  simulation->counts->preemptions += client->stage != QUEUED;
  simulation->counts->constrained_preemptions +=
      client->request->constraint && client->received.generated.count;
  simulation->counts->prefix_hits += client->stage == QUEUED && position > 0;
  simulation->counts->passed_hits += client->was_passed && position > 0;
  client->stage = PREFILLING;
  client->runs = true;
  client->was_passed = false;
  client->next_position = client->proven_position = position;
  client->pages.count = 0;
}

static void follow_row(struct client *client, const struct step_row *row, const int32_t *pages) {
  assert_null(client->row);
  assert_int_not_equal(client->stage, LAST_STEP);
  assert_int_equal(row->position, client->next_position);
  assert_int_equal(row->first_page, client->pages.count);
  client->row = row;
  array_append(&client->pages, pages, (size_t)row->page_count);
  move_on(client, client->has_round ? 1 : row->token_count);
}

static void follow_round(struct counts *counts, struct client *client,
                         const struct step_round *round) {
  client->has_round = round != NULL;
  if (!round || !round->backlog_count) return;
  bool is_in_prompt = round->backlog_position < (int)client->request->prompt.count;
  counts->backlogs++;
  counts->resumed_backlogs += !is_in_prompt;
  counts->skipped_backlogs +=
      round->backlog_position > 0 && round->backlog_position == client->cached_tokens;
}

static void follow_plan(struct simulation *simulation) {
  const struct step_plan *plan = &simulation->plan;
  follow_preemptions(simulation);
  FOR_CLIENTS(client, simulation) {
    client->row = NULL;
    follow_admission(simulation, client);
  }
  const int32_t *pages = plan->pages.items;
  for (size_t i = 0; i < plan->rows.count; i++) {
    const struct step_row *row = &plan->rows.items[i];
    int owner_count = 0;
    FOR_CLIENTS(client, simulation) {
      if (!client->runs || client->slot != row->slot) continue;
      follow_round(simulation->counts, client, toy_round_of(plan, row));
      follow_row(client, row, pages);
      owner_count++;
    }
    assert_int_equal(owner_count, 1);
    pages += row->page_count;
  }
}

// NO_TOKEN if the client does not know it yet.
static int32_t token_at(const struct client *client, size_t position) {
  const struct token_ids *prompt = &client->request->prompt;
  const struct token_results *generated = &client->received.generated;
  if (position < prompt->count) return prompt->items[position];
  position -= prompt->count;
  return position < generated->count ? generated->items[position].token.id : NO_TOKEN;
}

// Whether `writer` has a page in flight that `client` needs too.
static bool is_worth_awaiting(const struct client *client, const struct client *writer) {
  int end = (writer->proven_position / PAGE_TOKENS + 1) * PAGE_TOKENS;
  if (!writer->runs || writer->next_position < end) return false;
  for (size_t i = 0; i < (size_t)end; i++)
    if (token_at(client, i) == NO_TOKEN || token_at(client, i) != token_at(writer, i)) return false;
  return traffic_salt(client->request) == traffic_salt(writer->request);
}

// Only one that waits for an older one's page is deferred, only those are passed, and a slot is
// kept for each.
static void check_deferred(struct simulation *simulation) {
  struct scheduler_load load = scheduler_load(simulation->scheduler);
  assert_true(load.running_count + load.deferred_count <= simulation->limits.slot_count);
  const struct client *last_new = simulation->clients.items;
  FOR_CLIENTS(client, simulation) {
    client->is_awaited = false;
    if (client->is_new) last_new = client;
  }
  int waiting_count = 0;
  FOR_CLIENTS(client, simulation) {
    if (client->runs) continue;
    bool is_deferred = waiting_count++ < load.deferred_count, is_passed = client < last_new;
    assert_true(is_deferred || !is_passed);
    if (!is_deferred) continue;
    struct client *writer = simulation->clients.items;
    while (writer < client && !is_worth_awaiting(client, writer)) writer++;
    assert_true(writer < client && simulation->reuses_prefixes);
    writer->is_awaited = true;
    client->was_passed |= is_passed;
    simulation->counts->passes += is_passed;
  }
}

// Whatever runs advances, but for a prompt that an older one has left no room.
static void check_progress(struct simulation *simulation) {
  bool older_has_prompt = false, older_is_paused = false;
  FOR_CLIENTS(client, simulation) {
    if (!client->runs) continue;
    assert_false(older_is_paused && client->is_new);
    if (client->row) {
      bool has_chunk = client->row->token_count > 1 && !client->has_round;
      older_has_prompt |= client->is_new || has_chunk || client->stage == PREFILLING;
    } else if (client->stage != LAST_STEP) {
      assert_true(client->stage == PREFILLING && older_has_prompt);
      older_is_paused = true;
      simulation->counts->paused_prompts++;
    }
  }
}

// Prompts may hold up running streams by no more than their share of a step.
static void check_prefill_share(struct simulation *simulation) {
  const struct step_plan *plan = &simulation->plan;
  int decodes = (int)plan->rounds.count, chunk_tokens = 0;
  for (size_t i = 0; i < plan->tokens.count; i++) decodes += plan->tokens.items[i] == NO_TOKEN;
  for (const struct step_row *row = plan->rows.items; row < plan->rows.items + plan->rows.count;
       row++)
    if (row->token_count > 1 && !toy_round_of(plan, row)) chunk_tokens += row->token_count;
  const struct step_limits *limits = &simulation->limits;
  assert_in_range(chunk_tokens, 0, decodes ? limits->mixed_prefill_tokens : limits->prefill_tokens);
  simulation->counts->mixed_steps += decodes && chunk_tokens;
}

// Counts the page tables that list each page. Returns how many pages are listed.
static int count_readers(const struct simulation *simulation, int readers[MAX_PAGES]) {
  int page_count = 0;
  FOR_CLIENTS(client, simulation) {
    for (size_t i = 0; client->runs && i < client->pages.count; i++)
      page_count += readers[client->pages.items[i]]++ == 0;
  }
  return page_count;
}

static void check_pages(struct simulation *simulation) {
  int readers[MAX_PAGES] = {0};
  assert_int_equal(scheduler_load(simulation->scheduler).held_pages,
                   count_readers(simulation, readers));
  FOR_CLIENTS(client, simulation) {
    if (!client->row) continue;
    int first_written = client->row->position / PAGE_TOKENS, salt = traffic_salt(client->request);
    assert_true(client->next_position <= (int)client->pages.count * PAGE_TOKENS);
    for (int i = client->row->first_page; i < first_written; i++) {
      int page = client->pages.items[i];
      assert_int_equal(simulation->salt_of_page[page], salt);
      simulation->page_was_reused[page] = true;
    }
    for (int i = first_written; i < (int)client->pages.count; i++) {
      int page = client->pages.items[i];
      assert_int_equal(readers[page], 1);
      simulation->counts->evictions += simulation->page_was_reused[page];
      simulation->page_was_reused[page] = false;
      simulation->salt_of_page[page] = salt;
    }
  }
}

static void check_load(const struct simulation *simulation) {
  int running_count = 0;
  FOR_CLIENTS(client, simulation) running_count += client->runs;
  struct scheduler_load load = scheduler_load(simulation->scheduler);
  assert_int_equal(load.running_count, running_count);
  assert_int_equal(load.running_count + load.waiting_count, simulation->clients.count);
}

static void collect(struct simulation *simulation) {
  struct step_result result = toy_rank_collect(simulation->rank);
  scheduler_accept(simulation->scheduler, &result);
  scheduler_audit(simulation->scheduler);
  take_output(simulation);
}

static void finish_under_masks(struct simulation *simulation) {
  struct step_plan *plan = &simulation->plan;
  for (int i = 0; i < plan->mask_count * TOY_MASK_WORDS; i++) array_push(&plan->masks, 0);
  for (size_t i = 0; i < (size_t)plan->mask_count; i++)
    scheduler_fill_mask(simulation->scheduler, (int)i, &plan->masks.items[i * TOY_MASK_WORDS],
                        TOY_MASK_WORDS);
  toy_rank_finish(simulation->rank, plan);
  simulation->counts->masked_steps++;
  simulation->counts->partly_masked_steps += plan->mask_count < (int)plan->outputs.count;
}

// Once round the engine's loop.
static void turn(struct simulation *simulation) {
  take_output(simulation);
  cancel_some(simulation);
  struct step_order order = scheduler_decide(simulation->scheduler, &simulation->plan);
  scheduler_audit(simulation->scheduler);
  take_output(simulation);
  follow_plan(simulation);
  check_deferred(simulation);
  check_progress(simulation);
  check_prefill_share(simulation);
  check_pages(simulation);
  check_load(simulation);
  assert_true(order.launches || order.collects || !simulation->clients.count);
  if (order.launches) toy_rank_launch(simulation->rank, &simulation->plan);
  if (order.collects) collect(simulation);
  if (simulation->plan.mask_count) finish_under_masks(simulation);
  simulation->counts->steps += order.launches;
  simulation->counts->draftless_steps += simulation->plan.width == 1;
}

static void add_drafts(struct simulation *simulation) {
  struct traffic *traffic = &simulation->traffic;
  struct draft_limits drafts = {.has_model = traffic_one_in(traffic, 2)};
  drafts.per_round = traffic_between(traffic, 1, MAX_DRAFTS);
  drafts.per_step = traffic_between(traffic, 1, 64);
  if (drafts.has_model && traffic_one_in(traffic, 3))
    drafts.block_tokens = drafts.per_round + traffic_between(traffic, 0, 1);
  step_limits_add_drafts(&simulation->limits, drafts);
  simulation->miss_odds = 1 << traffic_between(traffic, 0, 6);
}

static struct simulation start(uint64_t seed, bool speculates, struct counts *counts) {
  struct simulation simulation = {.traffic = traffic_start(seed), .counts = counts};
  struct traffic *traffic = &simulation.traffic;
  int slot_count = traffic_between(traffic, 1, 12);
  int prefill_tokens = traffic_between(traffic, 1, traffic_one_in(traffic, 3) ? 8 : 128);
  simulation.max_context = traffic_between(traffic, 2 * PAGE_TOKENS, TRAFFIC_MAX_CONTEXT);
  struct step_limits limits = step_limits_for(slot_count, simulation.max_context, prefill_tokens);
  // Toy prompts are too short to reach the real limits on outputs and pages.
  limits.output_count = slot_count + traffic_between(traffic, 1, 16);
  if (traffic_one_in(traffic, 2)) limits.page_count = slot_count + limits.pages_per_slot;
  int max_pages = traffic_one_in(traffic, 4) ? MAX_PAGES : 2 * limits.pages_per_slot;
  int page_count = traffic_between(traffic, limits.pages_per_slot, max_pages);
  simulation.limits = limits;
  if (speculates) add_drafts(&simulation);
  simulation.reuses_prefixes = !traffic_one_in(traffic, 10);
  simulation.scheduler =
      scheduler_create(simulation.limits, page_count, simulation.reuses_prefixes);
  simulation.rank = toy_rank_create(simulation.limits, page_count);
  array_reserve(&simulation.clients, 1);
  return simulation;
}

// As the engine stops: steps in flight are collected, and what is left is cancelled.
static void stop(struct simulation *simulation) {
  scheduler_stop(simulation->scheduler);
  while (scheduler_decide(simulation->scheduler, &simulation->plan).collects) collect(simulation);
  take_output(simulation);
  scheduler_free(simulation->scheduler);
  FOR_CLIENTS(client, simulation) client->cancelled = true;
  take_output(simulation);
  toy_rank_free(simulation->rank);
  step_plan_free(&simulation->plan);
  array_free(&simulation->clients);
}

static void simulate(uint64_t seed, bool speculates, struct counts *counts) {
  struct simulation simulation = start(seed, speculates, counts);
  toy_rank_set_drafter(simulation.rank, (struct toy_drafter){guess, &simulation});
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
  for (uint64_t seed = 1; seed <= SEEDS; seed++) simulate(seed, false, &counts);
  expect_plenty("steps", counts.steps, 100000);
  expect_plenty("steps with both decodes and prompt chunks", counts.mixed_steps, 10000);
  expect_plenty("preemptions that were resumed", counts.preemptions, 1000);
  expect_plenty("prefix hits", counts.prefix_hits, 1000);
  expect_plenty("times that a deferred request was passed", counts.passes, 200);
  expect_plenty("prefix hits of those", counts.passed_hits, 200);
  expect_plenty("prompts that made way for one", counts.paused_prompts, 100);
  expect_plenty("cancelled or failed while one waited for them", counts.lost_writers, 100);
  expect_plenty("preempted while one waited for them", counts.preempted_writers, 1);
  expect_plenty("evictions of a page that had been reused", counts.evictions, 1000);
  expect_plenty("requests that only scored", counts.scored_only, 1000);
  expect_plenty("steps with masks", counts.masked_steps, 10000);
  expect_plenty("of those, with other outputs too", counts.partly_masked_steps, 10000);
  expect_plenty("constrained answers that were resumed", counts.constrained_preemptions, 100);
  expect_plenty("constrained requests cancelled as they ran", counts.constrained_cancels, 100);
  expect_plenty("ended by a constraint before min_tokens", counts.early_ends, 100);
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

static void drafts_change_no_answer(void **state) {
  (void)state;
  struct counts counts = {0};
  for (uint64_t seed = 1; seed <= SPECULATING_SEEDS; seed++) simulate(seed, true, &counts);
  expect_plenty("drafts accepted", counts.accepted_drafts, 100000);
  expect_plenty("of those, under a constraint", counts.constrained_drafts, 10000);
  expect_plenty("drafts rejected", counts.rejected_drafts, 50000);
  expect_plenty("answers that ended before their accepted drafts did", counts.cut_rounds, 20);
  expect_plenty("steps that verified none", counts.draftless_steps, 10000);
  expect_plenty("backlogs of a draft model", counts.backlogs, 10000);
  expect_plenty("of those, after steps that it sat out", counts.resumed_backlogs, 1000);
  expect_plenty("of those, after pages that it reused", counts.skipped_backlogs, 1000);
  expect_plenty("preemptions that were resumed", counts.preemptions, 1000);
  expect_plenty("constrained answers that were resumed", counts.constrained_preemptions, 100);
  expect_plenty("ended by length", counts.ends[REQUEST_LENGTH], 1000);
  expect_plenty("ended by a stop id", counts.ends[REQUEST_STOP_TOKEN], 200);
  expect_plenty("ended by non-finite logits", counts.ends[REQUEST_NO_TOKEN], 200);
  expect_plenty("cancelled while decoding", counts.cancels[DECODING], 200);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_request_gets_what_it_would_alone),
                                     cmocka_unit_test(drafts_change_no_answer)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
