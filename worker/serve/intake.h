// The threads for work whose size a client chooses, such as tokenizing, so that it holds up neither
// a network thread nor the engine. Jobs go to a lane by their size, and a small one never waits
// for a large one, nor any for a slow one. Each lane has a limit on the bytes that its open jobs
// hold.
#pragma once

#include <stddef.h>

#include "worker/base/error.h"

struct intake_work {
  size_t bytes; // Of its input.
  bool is_slow; // It may take seconds whatever its size, as compiling a grammar does.
  void *data;
  // On a thread of the pool. Returns the bytes that its result holds, at most `room_bytes`, which
  // count in place of the input's until the job is closed.
  size_t (*run)(void *data, size_t room_bytes);
  // On any thread, once the job is closed and does not run. It may never have run.
  void (*free)(void *data);

  // Optional. Tells that the job is done, unless it has been closed. It must be quick, and must not
  // call into the pool.
  void (*wake)(void *context);
  void *context;
};

struct intake;
struct intake_job;

struct intake *intake_create(void);
// Waits for the jobs that still run. All have been closed.
void intake_free(struct intake *intake);

// Takes over the work's data. Returns NULL, with the data freed, if the job's lane is full.
struct intake_job *intake_add(struct intake *intake, struct intake_work work, struct error *error);

// Once it is, its data is the caller's to read until the job is closed.
bool intake_job_is_done(const struct intake_job *job);

// Gives up a job in any state, and never waits for it.
void intake_job_close(struct intake_job *job);
