// What operators learn of one call to generate: its place in the counts, and a line at debug level.
// It holds none of the call's text.
#pragma once

#include "worker/serve/choices.h"

struct account {
  struct service *service;
  uint64_t number;
  struct bytes id;
  uint32_t choice_count;
  size_t prompt_tokens, cached_tokens, completion_tokens;
  unsigned ends; // A bit for each enum request_end that a choice has had.
  double opened_s, submitted_s, first_token_s; // 0 until then.
};

struct account account_open(struct service *service, const struct generate_params *params);
void account_add_submission(struct account *account, const struct choices *choices);
void account_add_part(struct account *account, const struct part *part);
void account_close(struct account *account, enum outcome outcome);
