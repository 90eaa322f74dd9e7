// The Reload call. One runs at a time, on a thread of its own, since it waits for other calls.
#pragma once

#include <stdatomic.h>

#include "worker/rpc/rpc.h"
#include "worker/serve/service.h"

struct reload_report {
  double wait_s, load_s; // See ReloadResponse.
};

struct reloader {
  // Returns once the weights at `path` serve, or false with the old ones serving. It gives up if
  // `*is_cancelled` is set in time. NULL refuses all reloads.
  bool (*run)(void *context, const char *path, const atomic_bool *is_cancelled,
              struct reload_report *report, struct error *error);
  void *context;
};

// Freeing the server waits for a reload that runs.
void reload_add(struct service *service, struct reloader reloader, struct rpc_server *server);
