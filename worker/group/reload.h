// Puts another checkpoint's weights under a running group's graphs.
//
// Rank 0 first checks the checkpoint while the group serves on. Then new requests are held back,
// and once the others have ended, every rank checks it. Only if all agree does any replace a byte.
// From there no way leads back, so a failure ends the group.
#pragma once

#include "worker/api/grpc/reload.h"
#include "worker/group/group.h"

// The leader's part, as struct reloader has it. `context` is a struct group with a reload root.
bool reload_lead(void *context, const char *path, const atomic_bool *is_cancelled,
                 struct reload_report *report, struct error *error);

// A follower's part, once the leader has ordered a reload.
void reload_follow(void *context);
