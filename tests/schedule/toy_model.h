// A model made of hashes. A KV cell is a hash of its token and of all cells before it, and a result
// is a hash of all cells and of the sampler's state, so one wrong cell or penalty changes the
// output.
#pragma once

#include "worker/request/request.h"

enum { TOY_VOCAB_SIZE = 48 };

// A `context` is the cells so far, folded by hash_step from 0.
uint64_t toy_cell(uint64_t context, int32_t id);

// Whether the logits for `position` are not finite. That befalls one request, not all that share
// its tokens.
bool toy_fails(const struct sampling *sampling, int position);

struct token_result toy_score(uint64_t context, int32_t id);
struct token_result toy_sample(uint64_t context, const struct sampling *sampling,
                               const struct penalty_state penalties[TOY_VOCAB_SIZE],
                               bool bans_stops);

// What `request` gets with no scheduler, pages or other requests.
struct request_output toy_run_alone(const struct request *request);
