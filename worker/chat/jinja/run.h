// One parse or one render: its memory, what it has spent of the limits, and its way out.
//
// Nearly every operation on a value can fail, so a failure jumps straight back to run_try. That
// leaks nothing, because the run owns all memory, and frees none before its end.
#pragma once

#include <setjmp.h>

#include "worker/chat/jinja/jinja.h"

struct run {
  time_t now;
  size_t max_steps;

  // The rest starts zeroed.
  int line; // Of the source, for errors; 0 for none.
  struct allocation *allocations;
  size_t bytes, steps;
  int depth;
  struct error *error;
  jmp_buf way_out;
};

// Calls `work`, and says whether it came to its end.
bool run_try(struct run *run, void (*work)(struct run *run, void *context), void *context,
             struct error *error);
void run_free(struct run *run);

// For what fails in jinja2 too, or passes a limit.
__attribute__((noreturn)) void run_fail(struct run *run, const char *format, ...) PRINTF_LIKE(2);
// For what jinja2 can do and we cannot. The format names the construct.
#define run_refuse(run, format, ...) run_fail(run, format " is not supported", ##__VA_ARGS__)

// `count` zeroed items.
#define RUN_NEW(run, type, count) ((type *)run_allocate(run, count, sizeof(type)))
void *run_allocate(struct run *run, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));

// A step is about the work of evaluating one node. Every loop that allocates nothing spends some.
static inline void run_spend(struct run *run, size_t steps) {
  run->steps += steps;
  if (run->steps > run->max_steps) run_fail(run, "it takes more than %zu steps", run->max_steps);
}

// For a quick pass over so many bytes.
static inline void run_scan(struct run *run, size_t bytes) {
  run_spend(run, 1 + bytes / 16);
}

// These two go around every recursion.
static inline void run_descend(struct run *run) {
  run_spend(run, 1);
  if (++run->depth > JINJA_MAX_DEPTH) run_fail(run, "it goes more than %d deep", JINJA_MAX_DEPTH);
}

static inline void run_ascend(struct run *run) {
  run->depth--;
}

// Bytes that only grow at their end. What was read from it stays valid, even after it has moved.
struct buffer {
  char *start;
  size_t size, capacity;
};

void buffer_append(struct run *run, struct buffer *buffer, const void *bytes, size_t size);
