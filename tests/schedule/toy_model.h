// A model made of hashes. A KV cell is a hash of its token and of all cells before it, and a result
// is a hash of all cells and of the sampler's state, so one wrong cell or penalty changes the
// output.
#pragma once

#include "worker/request/request.h"

enum { TOY_VOCAB_SIZE = 48, TOY_MASK_WORDS = 2 };

// A `context` is the cells so far, folded by hash_step from 0.
uint64_t toy_cell(uint64_t context, int32_t id);

// Whether the logits for `position` are not finite. That befalls one request, not all that share
// its tokens.
bool toy_fails(const struct sampling *sampling, int position);

struct token_result toy_score(uint64_t context, int32_t id);
struct token_result toy_sample(uint64_t context, const struct sampling *sampling,
                               const struct penalty_state penalties[TOY_VOCAB_SIZE],
                               bool bans_stops, const uint32_t *mask);

// Allows a few ids, by a hash of all that it has accepted, and after `length` of them only
// TOY_END_ID. So a token that it gets twice, late or never changes the output.
enum { TOY_END_ID = 40 };
struct constraint *toy_constraint(uint64_t seed, int length);

// What `request` gets with no scheduler, pages or other requests.
struct request_output toy_run_alone(const struct request *request);
