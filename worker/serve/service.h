// What a group serves, whatever the transport: the model's limits, its engine, the intake pool and
// the list of live generations.
#pragma once

#include "worker/chat/calls/syntax.h"
#include "worker/chat/template.h"
#include "worker/grammar/compiler.h"
#include "worker/model/config.h"
#include "worker/request/request.h"
#include "worker/serve/intake.h"
#include "worker/serve/roster.h"
#include "worker/text/tokenizer.h"

struct engine; // It knows the other ranks, and so gRPC. This package only passes it to `submit`.

struct served_rank {
  char *host, *device;
  int pid;
  uint64_t weight_bytes;
};

struct service {
  // Set by the group, and constant from then on.
  const char *model_name, *folder;
  const struct model_config *config;
  const struct tokenizer *tokenizer;         // NULL: token prompts only, and no text.
  const struct chat_template *chat_template; // It may be NULL where the tokenizer is.
  struct reply_syntax reply_syntax;
  int max_context;
  size_t max_requests; // That run and wait together.
  const struct served_rank *ranks;
  int rank_count;
  struct engine *engine;
  // Queues all of the requests, or returns false and queues none.
  bool (*submit)(struct engine *engine, struct request *const *requests, size_t count);

  // Set by service_start.
  struct intake *intake;
  struct grammar_compiler *grammars;
  struct roster *roster;
  int64_t started_s; // Since 1970.

  // Counts so far. They start at zero.
  _Atomic uint64_t arrivals;                // Calls to generate.
  _Atomic uint64_t outcomes[OUTCOME_COUNT]; // Those of them that have ended.
  _Atomic uint64_t refusals[OUTCOME_COUNT]; // Calls of any kind.
};

void service_start(struct service *service);

// Every generation and intake job has been closed by now.
void service_stop(struct service *service);
