// Seeded random requests for the toy model, whose prompts start with one of a few shared documents.
#pragma once

#include "worker/request/request.h"

enum { TRAFFIC_DOCUMENTS = 3, TRAFFIC_MAX_CONTEXT = 200 };

struct traffic {
  uint64_t random;
  int32_t documents[TRAFFIC_DOCUMENTS][TRAFFIC_MAX_CONTEXT];
};

struct traffic traffic_start(uint64_t seed);

// Both bounds are included.
int traffic_between(struct traffic *traffic, int low, int high);
bool traffic_one_in(struct traffic *traffic, int count);

// A request of up to `max_context` tokens in all. No two have the same sampling seed.
struct request *traffic_request(struct traffic *traffic, int max_context);

// Another choice of the call that `first` belongs to.
struct request *traffic_choice(struct traffic *traffic, const struct request *first);

// A number that stands for the request's salt.
int traffic_salt(const struct request *request);

// Makes a prompt and its answer the start of a document, for later requests to continue.
void traffic_remember(struct traffic *traffic, const struct token_ids *prompt,
                      const struct token_results *answer);
