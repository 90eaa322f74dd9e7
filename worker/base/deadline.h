// A time limit on a call that has none of its own, and that may wait for a peer for ever.
#pragma once

struct deadline;

// Unless it is met within `timeout_s`, the process ends with "<task> has taken more than ...;
// <advice>". Both texts must last until then.
struct deadline *deadline_start(double timeout_s, const char *task, const char *advice);
void deadline_meet(struct deadline *deadline);
