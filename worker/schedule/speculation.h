// The scheduler's part in speculation: how many drafts a step makes and verifies, and what the host
// knows of a sequence whose position the device owns.
//
// Once a sequence has sampled in its slot, each of its rows is a round: its last token, and the
// drafts that the step before has made. A round is planned as the one token that it is sure to
// give, with pages for all that it could, and is settled when its result comes.
#pragma once

#include "worker/schedule/sequence.h"

// Sets the plan's width and draft count, and the lookahead of each sequence that will have a round.
// `running` is the first of those that run. With no speculation or no round, the width stays 0.
void speculation_choose(const struct draft_limits *limits, struct sequence *running,
                        struct step_plan *plan);

// Adds its round to `plan`.
void speculation_plan_round(const struct step_limits *limits, struct sequence *sequence,
                            struct kv_pool *pool, struct step_plan *plan);

// Writes the masks of its `width` outputs in flight, each for after the drafts before it.
void speculation_fill_masks(const struct sequence *sequence, uint32_t *masks, int width,
                            int word_count);

// Takes the result of its oldest round in flight. Each accepted draft becomes one more output in
// flight, for the caller to accept.
void speculation_settle(const struct draft_limits *limits, struct sequence *sequence, int width,
                        const struct draft_state *state, const struct token_result *outputs);
