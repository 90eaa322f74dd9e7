// Speculation's decisions: what a round holds, which drafts it accepts, and what is drafted next.
#include "kernels/cpu/cpu.h"
#include "kernels/speculation.h"

static const struct batch_token NO_INPUT = {.slot = NO_SLOT};
static const struct batch_output NO_OUTPUT = {.slot = NO_SLOT, .scored_id = NO_TOKEN};

// To all other operations, these are only input.
static struct batch_token *tokens_of(const struct batch *batch) {
  return (struct batch_token *)batch->tokens;
}

static struct batch_chunk *chunks_of(const struct batch *batch) {
  return (struct batch_chunk *)batch->chunks;
}

static struct batch_output *outputs_of(const struct batch *batch) {
  return (struct batch_output *)batch->outputs;
}

static int32_t *output_tokens_of(const struct batch *batch) {
  return (int32_t *)batch->output_tokens;
}

static int32_t *page_id(const struct batch *batch, const struct speculation *op, int slot,
                        int position) {
  return &op->header->page_ids[page_cell(batch, slot, position)];
}

// The last one that was sampled is in no page yet.
static int32_t id_at(const struct batch *batch, const struct speculation *op, int slot,
                     int position) {
  return position == op->states[slot].position ? batch->sampled_ids[slot]
                                               : *page_id(batch, op, slot, position);
}

static struct penalty_state *penalties_of(const struct batch *batch, int slot) {
  return batch->penalties + (size_t)slot * batch->vocab_size;
}

static void aim_output(struct batch_output *output, struct batch_round round, int position) {
  output->position = position;
  output->bans_stops = position < round.first_stop;
}

// Moves an output to a spare slot, which takes on the penalties of `slot`.
static void move_output(const struct batch *batch, struct batch_output *output, int slot,
                        int spare_slot) {
  output->slot = spare_slot;
  if (output->has_penalties)
    memcpy(penalties_of(batch, spare_slot), penalties_of(batch, slot),
           batch->vocab_size * sizeof *batch->penalties);
}

void cpu_place_drafts(struct device *device, const struct batch *batch,
                      const struct speculation *op) {
  (void)device;
  for (int r = 0; r < op->round_count; r++) {
    struct batch_round round = op->rounds[r];
    struct draft_state *state = &op->states[round.slot];
    struct batch_token *tokens = tokens_of(batch) + round.first_token;
    struct batch_output *outputs = outputs_of(batch) + round.first_output;
    int count = MIN(MIN(op->width, 1 + state->draft_count), round.end - state->position);
    state->verified_count = MAX(count - 1, 0);
    for (int i = 0; i < count; i++) {
      int32_t id = i ? state->drafts[i - 1] : batch->sampled_ids[round.slot];
      tokens[i] = (struct batch_token){id, round.slot, state->position + i};
      aim_output(&outputs[i], round, state->position + i + 1);
      if (i == 0) continue;
      int spare_slot = op->first_spare_slot + r * (op->width - 1) + i - 1;
      move_output(batch, &outputs[i], outputs[i - 1].slot, spare_slot);
      if (outputs[i].has_penalties) penalties_of(batch, spare_slot)[id].generated_count++;
    }
    for (int i = count; i < op->width; i++) tokens[i] = NO_INPUT, outputs[i] = NO_OUTPUT;
  }
}

// The sampler has given the slot the round's first token. Each right draft earns it the next.
static void accept_drafts(const struct batch *batch, struct batch_round round,
                          struct draft_state *state) {
  int count = 0;
  while (count < state->verified_count &&
         batch->results[round.first_output + count].token.id == state->drafts[count]) {
    const struct batch_output *next = &batch->outputs[round.first_output + ++count];
    int32_t id = batch->sampled_ids[round.slot] = batch->sampled_ids[next->slot];
    if (next->has_penalties) penalties_of(batch, round.slot)[id].generated_count++;
  }
  state->accepted_count = count;
  state->position += count;
}

void cpu_verify_drafts(struct device *device, const struct batch *batch,
                       const struct speculation *op) {
  (void)device;
  for (int t = 0; t < batch->token_count; t++) {
    struct batch_token token = batch->tokens[t];
    if (token.slot != NO_SLOT) *page_id(batch, op, token.slot, token.position) = token.id;
  }
  for (int i = 0; i < batch->output_count; i++) {
    const struct batch_output *output = &batch->outputs[i];
    if (output->slot == NO_SLOT || output->slot >= op->first_spare_slot) continue;
    if (output->scored_id != NO_TOKEN) continue;
    op->states[output->slot].position = output->position;
    op->states[output->slot].draft_count = 0;
  }
  for (int r = 0; r < op->round_count; r++)
    accept_drafts(batch, op->rounds[r], &op->states[op->rounds[r].slot]);
}

// Where the best match of the tokens up to `last` ends, or -1.
static int find_ngram(const struct batch *batch, const struct speculation *op, int slot, int last) {
  int best = -1, best_count = NGRAM_LEAST_TOKENS - 1;
  for (int at = last - 1; at >= 0 && best_count < NGRAM_MOST_TOKENS; at--) {
    int count = 0;
    while (count < MIN(NGRAM_MOST_TOKENS, at + 1) &&
           id_at(batch, op, slot, at - count) == id_at(batch, op, slot, last - count))
      count++;
    if (count > best_count) best = at, best_count = count;
  }
  return best;
}

void cpu_look_up_drafts(struct device *device, const struct batch *batch,
                        const struct speculation *op) {
  (void)device;
  for (int r = 0; r < op->round_count; r++) {
    struct batch_round round = op->rounds[r];
    struct draft_state *state = &op->states[round.slot];
    int match = round.drafts ? find_ngram(batch, op, round.slot, state->position) : -1;
    if (match < 0) continue;
    int period = state->position - match; // A text that runs into its own copy goes round again.
    for (int i = 0; i < op->draft_count; i++)
      state->drafts[i] = id_at(batch, op, round.slot, match + 1 + i % period);
    state->draft_count = op->draft_count;
  }
}

static struct batch_token token_at(const struct batch *batch, const struct speculation *op,
                                   int slot, int position) {
  return (struct batch_token){id_at(batch, op, slot, position), slot, position};
}

void cpu_place_backlog(struct device *device, const struct batch *pass,
                       const struct speculation *op) {
  (void)device;
  for (int r = 0, chunk = 0, token = 0; r < op->round_count; r++) {
    struct batch_round round = op->rounds[r];
    if (round.backlog_count == 0) continue;
    chunks_of(pass)[chunk++] = (struct batch_chunk){token, round.backlog_count};
    for (int i = 0; i < round.backlog_count; i++)
      tokens_of(pass)[token++] = token_at(pass, op, round.slot, round.backlog_position + i);
  }
}

// Has `output` give the slot's next draft, unless no round could verify that.
static void ask_for_draft(struct batch_output *output, struct batch_round round,
                          const struct draft_state *state) {
  aim_output(output, round, state->position + state->draft_count + 1);
  if (output->position >= round.end) *output = NO_OUTPUT;
}

// The round has no pages from its end on.
static struct batch_token draft_input(struct batch_round round, int32_t id, int position) {
  return position < round.end ? (struct batch_token){id, round.slot, position} : NO_INPUT;
}

void cpu_begin_drafts(struct device *device, const struct batch *pass, const struct speculation *op,
                      const struct batch *batch) {
  (void)device;
  int width = pass->longest_chunk;
  for (int r = 0; r < op->round_count; r++) {
    struct batch_round round = op->rounds[r];
    const struct draft_state *state = &op->states[round.slot];
    struct batch_output *output = &outputs_of(pass)[r];
    *output = round.drafts ? batch->outputs[round.first_output] : NO_OUTPUT;
    int count = output->slot == NO_SLOT ? 0 : MIN(width, state->accepted_count + 2);
    for (int i = 0, at = state->position + 1 - count; i < width; i++, at++)
      tokens_of(pass)[r * width + i] =
          i < count ? draft_input(round, id_at(pass, op, round.slot, at), at) : NO_INPUT;
    chunks_of(pass)[r] = (struct batch_chunk){r * width, width};
    output_tokens_of(pass)[r] = r * width + MAX(count - 1, 0);
    if (count == 0) continue;
    output->mask = NULL;
    output->sampling.alternative_count = 0;
    move_output(batch, output, round.slot, op->first_spare_slot + r);
    ask_for_draft(output, round, state);
  }
}

void cpu_extend_drafts(struct device *device, const struct batch *pass,
                       const struct speculation *op) {
  (void)device;
  for (int r = 0; r < op->round_count; r++) {
    struct batch_round round = op->rounds[r];
    struct draft_state *state = &op->states[round.slot];
    struct batch_token *token = &tokens_of(pass)[r];
    struct batch_output *output = &outputs_of(pass)[r];
    int32_t id = pass->results[r].token.id;
    if (output->slot == NO_SLOT || id == NO_TOKEN) {
      *token = NO_INPUT, *output = NO_OUTPUT;
      continue;
    }
    state->drafts[state->draft_count++] = id;
    *token = draft_input(round, id, output->position);
    ask_for_draft(output, round, state);
  }
}

void cpu_place_blocks(struct device *device, const struct batch *pass, const struct speculation *op,
                      int32_t mask_id, int first_row) {
  (void)device;
  int width = pass->longest_chunk;
  for (int r = 0; r < op->round_count; r++) {
    struct batch_round round = op->rounds[r];
    int position = op->states[round.slot].position;
    bool drafts = pass->outputs[r].slot != NO_SLOT;
    for (int i = 0; i < width; i++) {
      int32_t id = i ? mask_id : pass->sampled_ids[round.slot];
      tokens_of(pass)[r * width + i] = drafts ? draft_input(round, id, position + i) : NO_INPUT;
    }
    chunks_of(pass)[r] = (struct batch_chunk){r * width, width};
    for (int i = 0; i < op->draft_count; i++)
      output_tokens_of(pass)[i * op->round_count + r] = r * width + first_row + i;
  }
}
