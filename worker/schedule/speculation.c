#include "worker/schedule/speculation.h"

#include <math.h>

#include "worker/base/numbers.h"

// A draft that is less likely than this to be reached and accepted is not worth its token.
static const float LEAST_CHANCE = 0.25F;
static const float FIRST_CHANCE = 0.7F;
// How far a sequence's chance moves with each draft, and with each step that a draft model sits
// out, so that it gets another try.
static const float LEARNING_RATE = 1.0F / 8, FORGIVING_RATE = 1.0F / 256;

static bool has_round(const struct sequence *sequence) {
  return sequence->has_sampled && sequence_unplanned(sequence) == 1;
}

// Whether the rounds should each have a `depth`-th draft. The fuller it makes the step, the surer
// it must be, so that a full batch has none.
static bool is_worth_drafting(const struct draft_limits *limits, const struct sequence *running,
                              int round_count, int depth) {
  float chances = 0;
  for (; running; running = TAILQ_NEXT(running, in_queue))
    if (has_round(running)) chances += powf(running->drafting.chance, (float)depth);
  int cost = MAX(depth, CEIL_DIV(limits->block_tokens, DRAFT_PASS_FACTOR));
  float fullness = (float)(round_count * cost) / (float)limits->per_step;
  return fullness <= 1 && chances / (float)round_count >= MAX(LEAST_CHANCE, fullness);
}

void speculation_choose(const struct draft_limits *limits, struct sequence *running,
                        struct step_plan *plan) {
  if (limits->per_step == 0) return;
  int round_count = 0, most_ordered = 0, depth = 0;
  for (struct sequence *each = running; each; each = TAILQ_NEXT(each, in_queue)) {
    if (!has_round(each)) continue;
    if (!each->drafting.has_begun)
      each->drafting = (struct drafting){.chance = FIRST_CHANCE, .has_begun = true};
    round_count++;
    most_ordered = MAX(most_ordered, each->drafting.ordered_count);
  }
  if (round_count == 0) return;
  while (depth < limits->per_round && is_worth_drafting(limits, running, round_count, depth + 1))
    depth++;
  plan->width = 1 + MIN(depth, most_ordered);
  // N-grams cost so little that they are looked up even if none is verified: the next token still
  // shows whether the first was right.
  bool looks_up = !limits->has_model && round_count <= limits->per_step;
  plan->draft_count = looks_up ? limits->per_round : depth;

  int reach = plan->width - 1;
  if (limits->has_model && plan->draft_count) reach += MAX(plan->draft_count, limits->block_tokens);
  for (struct sequence *each = running; each; each = TAILQ_NEXT(each, in_queue))
    if (has_round(each)) each->drafting.lookahead = each->drafting.unsettled_count + reach;
}

// Gives a draft model what it has yet to read before `position`, as far as the step has room: the
// prompt, and the tokens of steps that it sat out. It drafts only once it has read them all.
static void plan_backlog(struct sequence *sequence, int position, int max_tokens,
                         struct kv_pool *pool, struct step_round *round) {
  struct drafting *drafting = &sequence->drafting;
  const int32_t *pages = sequence->pages.items;
  while (drafting->read_pages < position / PAGE_TOKENS &&
         kv_pool_has_draft_kv(pool, pages[drafting->read_pages]))
    drafting->read_pages++;
  round->backlog_position = MAX(drafting->read_count, drafting->read_pages * PAGE_TOKENS);
  round->backlog_count = MIN(position - round->backlog_position, max_tokens);
  int end = round->backlog_position + round->backlog_count;
  while (drafting->read_pages < end / PAGE_TOKENS)
    kv_pool_note_draft_kv(pool, pages[drafting->read_pages++]);
  round->drafts = end == position;
  drafting->read_count = end + round->drafts; // As it drafts, it reads the round's own tokens.
}

static int backlog_count(const struct step_plan *plan) {
  int count = 0;
  for (size_t i = 0; i < plan->rounds.count; i++) count += plan->rounds.items[i].backlog_count;
  return count;
}

// Adds the rest of the plan's width to its last row.
static void widen_row(struct step_plan *plan) {
  struct step_row *row = &plan->rows.items[plan->rows.count - 1];
  struct step_output output = plan->outputs.items[plan->outputs.count - 1];
  while (row->token_count < plan->width) {
    output.offset = row->token_count++;
    array_push(&plan->tokens, NO_TOKEN);
    array_push(&plan->outputs, output);
    plan->mask_count += output.has_mask;
  }
}

void speculation_plan_round(const struct step_limits *limits, struct sequence *sequence,
                            struct kv_pool *pool, struct step_plan *plan) {
  const struct request *request = sequence->request;
  // Where there is a mask, that bans the stops.
  int first_stop = request->constraint ? 0 : (int)request->prompt.count + request->min_tokens;
  struct step_round round = {.first_output = (int32_t)plan->outputs.count,
                             .end = sequence_last_position(sequence),
                             .first_stop = first_stop,
                             .drafts = plan->draft_count > 0};
  // More than the rounds add in a step, so that the draft model catches up.
  int backlog_room = limits->prefill_tokens + limits->drafts.per_step - backlog_count(plan);
  if (round.drafts && limits->drafts.has_model)
    plan_backlog(sequence, sequence->planned, backlog_room, pool, &round);
  array_push(&plan->rounds, round);
  sequence_plan_row(sequence, plan, 1, 1);
  widen_row(plan);
  sequence->drafting.unsettled_count += plan->width - 1;
  sequence->drafting.ordered_count = round.drafts ? plan->draft_count : 0;
}

void speculation_fill_masks(const struct sequence *sequence, uint32_t *masks, int width,
                            int word_count) {
  const struct draft_state *state = &sequence->drafting.state;
  struct constraint *constraint = sequence->request->constraint;
  sequence_fill_mask(sequence, 0, masks, word_count);
  // What follows a draft that cannot be drawn, or that ends the text, is discarded.
  memset(masks + word_count, 0xff, (size_t)(width - 1) * word_count * sizeof *masks);
  int taken = 0;
  while (taken < MIN(width - 1, state->draft_count)) {
    int32_t id = state->drafts[taken];
    if (!(masks[id / 32] >> id % 32 & 1) || !constraint->accept(constraint, id)) break;
    taken++;
    if (constraint->has_ended(constraint)) break;
    masks += word_count;
    sequence_fill_mask(sequence, taken, masks, word_count);
  }
  for (; taken > 0; taken--) constraint->undo(constraint);
}

static void learn(struct drafting *drafting, float outcome, float rate) {
  drafting->chance += (outcome - drafting->chance) * rate;
}

void speculation_settle(const struct draft_limits *limits, struct sequence *sequence, int width,
                        const struct draft_state *state, const struct token_result *outputs) {
  sequence->outputs_in_flight += state->accepted_count;
  sequence->samples_in_flight += state->accepted_count;
  if (state->verified_count && sequence->state != SEQUENCE_ENDED) {
    int first_token = (int)(sequence->tokens.count - sequence->request->prompt.count);
    request_add_round(sequence->request, (struct request_round){first_token, state->verified_count,
                                                                state->accepted_count});
  }
  if (sequence->state != SEQUENCE_RUNNING) return;
  struct drafting *drafting = &sequence->drafting;
  sequence->planned += state->accepted_count;
  drafting->read_count += state->accepted_count;
  drafting->unsettled_count -= width - 1;

  const struct draft_state *before = &drafting->state;
  if (before->draft_count == 0 && limits->has_model)
    learn(drafting, FIRST_CHANCE, FORGIVING_RATE);
  else if (before->draft_count == 0)
    learn(drafting, 0, LEARNING_RATE);
  for (int i = 0; i < MIN(before->draft_count, state->accepted_count + 1); i++)
    learn(drafting, before->drafts[i] == outputs[i].token.id ? 1 : 0, LEARNING_RATE);
  drafting->state = *state;
}
