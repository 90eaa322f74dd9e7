// A line of throughput, queue and KV use for each period in which an engine had work. It has a
// thread of its own, so a slow reader of the log holds up no step.
#pragma once

#include "worker/engine/engine.h"

struct load_log;

// Calls `read` at the start, and then once a period.
struct load_log *load_log_start(struct engine_load (*read)(void *context), void *context,
                                double period_s);
void load_log_stop(struct load_log *log);
