// A service with no transport and no model: an engine that the test plays by hand, and a sink that
// keeps what it is sent.
#pragma once

#include "tests/text/fixture.h"
#include "worker/serve/generation.h"

enum { CONTEXT = 64, MAX_REQUESTS = 4, PATIENCE_S = 120 };

// Something that one thread waits for and another brings about, any number of times.
struct bell {
  pthread_mutex_t lock;
  pthread_cond_t rung;
  int count; // Of rings that nobody has waited for yet.
};

#define BELL ((struct bell){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0})
void bell_ring(void *bell);
void bell_await(struct bell *bell);

struct engine {
  pthread_mutex_t lock;
  struct ARRAY_OF(struct request *) requests; // Held, in the order that they came.
  int submission_count;
  bool is_full;
  struct bell arrived;
};

// cmocka's set-up and tear-down. The state is a struct service with the SENTENCEPIECE tokenizer.
int harness_start(void **state);
int harness_stop(void **state);

// An intake job that keeps a thread until its gate is rung. `started` rings again when it is done.
struct blocker {
  struct bell started, gate, freed;
  size_t room_bytes, result_bytes;
  bool is_slow;
};

#define BLOCKER ((struct blocker){.started = BELL, .gate = BELL, .freed = BELL})
// Returns NULL if the job is refused.
struct intake_job *blocker_add(struct blocker *blocker, struct intake *intake, size_t bytes);

struct call {
  struct bell woken; // First, so that the call is its own bell.
  struct generation *generation;
  bool is_slow, is_busy; // A slow one is busy from each part until the test says otherwise.

  size_t part_count, token_count;
  struct bytes texts[MAX_REQUESTS];
  enum request_end ends[MAX_REQUESTS];
  bool is_finished;
  enum outcome outcome;
  char why[ERROR_MESSAGE_BYTES];
};

// A text prompt, for so many choices.
struct generate_params params_for(const struct service *service, const char *text, uint32_t n);

void call_open(struct call *call, struct service *service, struct generate_params params);
// Waits for a wake, and pumps.
void call_pump(struct call *call);
// Opens a call and pumps until it has been submitted or refused.
void call_start(struct call *call, struct service *service, struct generate_params params);
// All that was sent has left.
void call_read(struct call *call);
void call_close(struct call *call);

// For the engine's side.
void add_token(struct request *request, int32_t id, enum request_end end);
