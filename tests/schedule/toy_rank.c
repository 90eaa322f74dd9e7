#include "tests/schedule/toy_rank.h"

#include "tests/schedule/toy_model.h"
#include "worker/base/numbers.h"

struct slot {
  struct step_admission admission;
  int32_t *page_table;
  int page_count;
  int32_t sampled_id;
  struct penalty_state penalties[TOY_VOCAB_SIZE];
};

struct toy_rank {
  struct step_limits limits;
  int page_count;
  uint64_t *cells, *draft_cells;
  struct slot *slots;
  struct toy_drafter drafter;
  struct draft_state *states, *reports[STEPS_IN_FLIGHT]; // [slot]
  uint64_t launched_steps, finished_steps, collected_steps;
  struct token_results results[STEPS_IN_FLIGHT];
};

struct toy_rank *toy_rank_create(struct step_limits limits, int page_count) {
  struct toy_rank *rank = NEW(struct toy_rank, 1);
  *rank = (struct toy_rank){.limits = limits,
                            .page_count = page_count,
                            .cells = NEW(uint64_t, page_count * PAGE_TOKENS),
                            .draft_cells = NEW(uint64_t, page_count * PAGE_TOKENS),
                            .states = NEW(struct draft_state, limits.slot_count),
                            .slots = NEW(struct slot, limits.slot_count)};
  for (int i = 0; i < limits.slot_count; i++)
    rank->slots[i].page_table = NEW(int32_t, limits.pages_per_slot);
  for (int i = 0; i < STEPS_IN_FLIGHT; i++)
    rank->reports[i] = NEW(struct draft_state, limits.slot_count);
  return rank;
}

void toy_rank_set_drafter(struct toy_rank *rank, struct toy_drafter drafter) {
  rank->drafter = drafter;
}

void toy_rank_free(struct toy_rank *rank) {
  for (int i = 0; i < rank->limits.slot_count; i++) free(rank->slots[i].page_table);
  for (int i = 0; i < STEPS_IN_FLIGHT; i++) array_free(&rank->results[i]);
  for (int i = 0; i < STEPS_IN_FLIGHT; i++) free(rank->reports[i]);
  free(rank->states);
  free(rank->draft_cells);
  free(rank->slots);
  free(rank->cells);
  free(rank);
}

static struct slot *slot_at(struct toy_rank *rank, int slot) {
  ASSERT(slot >= 0 && slot < rank->limits.slot_count);
  return &rank->slots[slot];
}

static uint64_t *cell_at(struct toy_rank *rank, const struct slot *slot, int position) {
  ASSERT(position < slot->page_count * PAGE_TOKENS);
  int page = slot->page_table[position / PAGE_TOKENS];
  ASSERT(page >= 0 && page < rank->page_count);
  return &rank->cells[page * PAGE_TOKENS + position % PAGE_TOKENS];
}

static uint64_t read_context(struct toy_rank *rank, const struct slot *slot, int cell_count) {
  uint64_t context = 0;
  for (int i = 0; i < cell_count; i++) context = hash_step(context, *cell_at(rank, slot, i));
  return context;
}

static void add_penalty(struct slot *slot, struct penalty_fact fact) {
  ASSERT(fact.id >= 0 && fact.id < TOY_VOCAB_SIZE);
  struct penalty_state *penalty = &slot->penalties[fact.id];
  if (fact.kind == PENALTY_BIAS) penalty->bias = fact.bias;
  penalty->in_prompt |= fact.kind == PENALTY_IN_PROMPT;
  penalty->generated_count += fact.kind == PENALTY_GENERATED;
  penalty->stops |= fact.kind == PENALTY_STOPS;
}

static void admit(struct toy_rank *rank, const struct step_plan *plan) {
  size_t next_penalty = 0;
  for (size_t i = 0; i < plan->admissions.count; i++) {
    struct step_admission admission = plan->admissions.items[i];
    struct slot *slot = slot_at(rank, admission.slot);
    slot->admission = admission;
    if (admission.has_penalties) memset(slot->penalties, 0, sizeof slot->penalties);
    for (int m = 0; m < admission.penalty_count; m++)
      add_penalty(slot, plan->penalties.items[next_penalty++]);
  }
  ASSERT(next_penalty == plan->penalties.count);
}

const struct step_round *toy_round_of(const struct step_plan *plan, const struct step_row *row) {
  for (size_t i = 0; i < plan->rounds.count; i++)
    if (plan->outputs.items[plan->rounds.items[i].first_output].row == row - plan->rows.items)
      return &plan->rounds.items[i];
  return NULL;
}

// Writes the cells of the slot's last token and drafts.
static void write_round(struct toy_rank *rank, struct step_row row, struct step_round round) {
  struct slot *slot = slot_at(rank, row.slot);
  struct draft_state *state = &rank->states[row.slot];
  ASSERT(row.position <= state->position && state->position <= round.end);
  int count = MIN(MIN(row.token_count, 1 + state->draft_count), round.end - state->position);
  state->verified_count = MAX(count - 1, 0);
  uint64_t context = read_context(rank, slot, state->position);
  for (int t = 0; t < count; t++) {
    uint64_t cell = toy_cell(context, t ? state->drafts[t - 1] : slot->sampled_id);
    *cell_at(rank, slot, state->position + t) = cell;
    context = hash_step(context, cell);
  }
}

static void write_rows(struct toy_rank *rank, const struct step_plan *plan) {
  size_t next_page = 0, next_token = 0;
  for (size_t i = 0; i < plan->rows.count; i++) {
    struct step_row row = plan->rows.items[i];
    struct slot *slot = slot_at(rank, row.slot);
    ASSERT(row.token_count > 0 && row.first_page + row.page_count <= rank->limits.pages_per_slot);
    for (int p = 0; p < row.page_count; p++)
      slot->page_table[row.first_page + p] = plan->pages.items[next_page++];
    slot->page_count = row.first_page + row.page_count;
    const struct step_round *round = toy_round_of(plan, &plan->rows.items[i]);
    if (round) {
      ASSERT(row.token_count == plan->width);
      write_round(rank, row, *round);
      next_token += (size_t)row.token_count;
      continue;
    }
    uint64_t context = read_context(rank, slot, row.position);
    for (int t = 0; t < row.token_count; t++) {
      int32_t id = plan->tokens.items[next_token++];
      uint64_t cell = toy_cell(context, id == NO_TOKEN ? slot->sampled_id : id);
      *cell_at(rank, slot, row.position + t) = cell;
      context = hash_step(context, cell);
    }
  }
  ASSERT(next_page == plan->pages.count && next_token == plan->tokens.count);
}

static struct token_result run_output(struct toy_rank *rank, const struct step_plan *plan,
                                      struct step_output output, int position,
                                      const uint32_t *mask) {
  static const struct penalty_state no_penalties[TOY_VOCAB_SIZE];
  ASSERT((size_t)output.row < plan->rows.count);
  struct step_row row = plan->rows.items[output.row];
  struct slot *slot = slot_at(rank, row.slot);
  const struct sampling *sampling = &slot->admission.sampling;
  ASSERT(output.offset < row.token_count);

  uint64_t context = read_context(rank, slot, position);
  bool samples = output.scored_id == NO_TOKEN, has_penalties = slot->admission.has_penalties;
  struct token_result result =
      samples ? toy_sample(context, sampling, has_penalties ? slot->penalties : no_penalties,
                           output.bans_stops, mask)
              : toy_score(context, output.scored_id);
  if (toy_fails(sampling, position)) {
    // What overflowed is in the cache too, and spoils any request that reuses the page.
    *cell_at(rank, slot, position - 1) = 0;
    result.token.id = NO_TOKEN;
  }
  if (samples) {
    slot->sampled_id = MAX(result.token.id, 0);
    slot->penalties[slot->sampled_id].generated_count += has_penalties;
    rank->states[row.slot].position = position;
  }
  return result;
}

// A real rank samples all of a round's outputs at once. This one leaves those that follow a wrong
// draft as they are, failed, so that the host cannot use them unnoticed.
static void run_round(struct toy_rank *rank, const struct step_plan *plan, struct step_round round,
                      const uint32_t *masks, struct token_result *results) {
  const struct step_output *outputs = &plan->outputs.items[round.first_output];
  struct draft_state *state = &rank->states[plan->rows.items[outputs->row].slot];
  state->accepted_count = 0;
  for (int i = 0; state->position < round.end; state->accepted_count = ++i) {
    struct step_output output = outputs[i];
    output.bans_stops = state->position + 1 < round.first_stop;
    results[i] = run_output(rank, plan, output, state->position + 1,
                            masks ? masks + (size_t)i * TOY_MASK_WORDS : NULL);
    if (i == state->verified_count || results[i].token.id != state->drafts[i]) break;
  }
}

static uint64_t *draft_cell_at(struct toy_rank *rank, const struct slot *slot, int position) {
  return rank->draft_cells + (cell_at(rank, slot, position) - rank->cells);
}

// A draft model reads the backlog and the round's last token, and must then have read them all. A
// block drafter has read none of its drafts.
static void read_as_draft_model(struct toy_rank *rank, const struct slot *slot,
                                struct step_round round, const struct draft_state *state) {
  int position = state->position,
      unread_count = 1 + (rank->limits.drafts.block_tokens ? state->accepted_count : 0);
  for (int at = round.backlog_position; at < round.backlog_position + round.backlog_count; at++)
    *draft_cell_at(rank, slot, at) = *cell_at(rank, slot, at);
  if (!round.drafts) return;
  for (int at = position - unread_count; at < position; at++)
    *draft_cell_at(rank, slot, at) = *cell_at(rank, slot, at);
  for (int at = 0; at < position; at++)
    ASSERT(*draft_cell_at(rank, slot, at) == *cell_at(rank, slot, at));
}

static void draft(struct toy_rank *rank, const struct step_plan *plan, struct step_round round) {
  int index = plan->rows.items[plan->outputs.items[round.first_output].row].slot;
  struct slot *slot = slot_at(rank, index);
  struct draft_state *state = &rank->states[index];
  bool has_model = rank->limits.drafts.has_model;
  if (has_model) read_as_draft_model(rank, slot, round, state);
  uint64_t context = read_context(rank, slot, state->position);
  int32_t id = slot->sampled_id;
  int end = round.drafts ? MIN(state->position + plan->draft_count, round.end - 1) : 0;
  for (int at = state->position; at < end; at++) {
    uint64_t cell = toy_cell(context, id);
    if (has_model) *draft_cell_at(rank, slot, at) = cell;
    context = hash_step(context, cell);
    id = rank->drafter.guess(rank->drafter.context, slot->admission.sampling.seed, at + 1);
    if (id == NO_TOKEN) break;
    state->drafts[state->draft_count++] = id;
  }
  // A block needs pages for all its tokens, and leaves nothing of use in them.
  int block_end =
      round.drafts ? MIN(state->position + rank->limits.drafts.block_tokens, round.end) : 0;
  for (int at = state->position; at < block_end; at++) *draft_cell_at(rank, slot, at) = 0;
}

static bool needs_all_logits(struct toy_rank *rank, const struct step_plan *plan) {
  for (size_t i = 0; i < plan->outputs.count; i++) {
    struct step_output output = plan->outputs.items[i];
    struct sampling sampling = slot_at(rank, plan->rows.items[output.row].slot)->admission.sampling;
    if (output.scored_id != NO_TOKEN) sampling.temperature = 0; // As a real rank has it.
    if (sampling_needs_all_logits(&sampling)) return true;
  }
  return false;
}

void toy_rank_finish(struct toy_rank *rank, const struct step_plan *plan) {
  ASSERT(plan->number == rank->finished_steps);
  int turn = (int)(rank->finished_steps++ % STEPS_IN_FLIGHT);
  struct token_results *results = &rank->results[turn];
  for (results->count = 0; results->count < plan->outputs.count;)
    array_push(results, (struct token_result){.token.id = NO_TOKEN});
  size_t mask_count = 0;
  for (size_t i = 0; i < plan->outputs.count; i++) {
    struct step_output output = plan->outputs.items[i];
    const uint32_t *mask =
        output.has_mask ? &plan->masks.items[mask_count++ * TOY_MASK_WORDS] : NULL;
    const struct step_row *row = &plan->rows.items[output.row];
    const struct step_round *round = toy_round_of(plan, row);
    if (!round)
      results->items[i] = run_output(rank, plan, output, row->position + output.offset + 1, mask);
    else if (output.offset == 0)
      run_round(rank, plan, *round, mask, &results->items[i]);
    rank->states[row->slot].draft_count = 0;
  }
  for (size_t i = 0; i < plan->rounds.count; i++) draft(rank, plan, plan->rounds.items[i]);
  memcpy(rank->reports[turn], rank->states, rank->limits.slot_count * sizeof *rank->states);
  ASSERT(plan->mask_count == (int)mask_count);
  ASSERT(plan->mask_count <= rank->limits.slot_count + rank->limits.drafts.per_step);
  ASSERT(plan->gathers_logits == needs_all_logits(rank, plan));
}

// Steps run in order, so running one at once is the same as queueing it.
void toy_rank_launch(struct toy_rank *rank, const struct step_plan *plan) {
  const struct step_limits *limits = &rank->limits;
  ASSERT(plan->number == rank->launched_steps && plan->number == rank->finished_steps);
  ASSERT(rank->launched_steps - rank->collected_steps < STEPS_IN_FLIGHT);
  ASSERT(plan->rows.count > 0 && (int)plan->rows.count <= limits->slot_count);
  ASSERT((int)plan->tokens.count <= limits->token_count);
  ASSERT((int)plan->outputs.count <= limits->output_count);
  ASSERT((int)plan->pages.count <= limits->page_count);
  int depth = MAX(plan->width - 1, limits->drafts.has_model ? plan->draft_count : 0);
  ASSERT((int)plan->rounds.count * depth <= limits->drafts.per_step);
  ASSERT(!plan->draft_count || (int)plan->rounds.count * limits->drafts.block_tokens <=
                                   DRAFT_PASS_FACTOR * limits->drafts.per_step);
  ASSERT(MAX(plan->width - 1, plan->draft_count) <= limits->drafts.per_round);
  admit(rank, plan);
  write_rows(rank, plan);
  rank->launched_steps++;
  if (!plan->mask_count) toy_rank_finish(rank, plan);
}

struct step_result toy_rank_collect(struct toy_rank *rank) {
  ASSERT(rank->collected_steps < rank->finished_steps);
  uint64_t number = rank->collected_steps++;
  const struct token_results *results = &rank->results[number % STEPS_IN_FLIGHT];
  return (struct step_result){.number = number,
                              .outputs = results->items,
                              .output_count = (int)results->count,
                              .drafts = rank->reports[number % STEPS_IN_FLIGHT]};
}
