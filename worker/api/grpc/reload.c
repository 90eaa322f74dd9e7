#include "worker/api/grpc/reload.h"

#include <stdio.h>

#include "proto/inference.pb-c.h"
#include "worker/api/grpc/port.h"
#include "worker/base/thread.h"
#include "worker/engine/engine.h"

struct reloads {
  struct service *service;
  struct reloader reloader;
  atomic_bool is_cancelled;

  pthread_mutex_t lock;  // Guards the rest.
  struct rpc_call *call; // Held. NULL unless a reload runs.
  char path[PATH_MAX];
  pthread_t thread;
  bool has_thread; // One that has not been joined.
};

static void answer(struct rpc_call *call, const char *checkpoint, struct reload_report report) {
  Lockstep__V1__ReloadResponse reply = LOCKSTEP__V1__RELOAD_RESPONSE__INIT;
  reply.checkpoint = rpc_text(checkpoint);
  reply.wait_s = report.wait_s;
  reply.load_s = report.load_s;
  rpc_call_answer(call, &reply);
}

static void *run(void *context) {
  struct reloads *reloads = context;
  struct reload_report report;
  struct error error;
  bool has_reloaded = reloads->reloader.run(reloads->reloader.context, reloads->path,
                                            &reloads->is_cancelled, &report, &error);
  struct engine_weights weights = engine_weights(reloads->service->engine);
  // Before the answer, so that a client which has it may ask again.
  pthread_mutex_lock(&reloads->lock);
  struct rpc_call *call = reloads->call;
  reloads->call = NULL;
  pthread_mutex_unlock(&reloads->lock);
  if (has_reloaded)
    answer(call, weights.checkpoint, report);
  else
    rpc_call_finish(call, error.kind == ERROR_INPUT ? RPC_INVALID_ARGUMENT : RPC_INTERNAL, "%s",
                    error.message);
  rpc_call_release(call);
  return NULL;
}

// False if one runs already.
static bool start(struct reloads *reloads, struct rpc_call *call, ProtobufCBinaryData path) {
  pthread_mutex_lock(&reloads->lock);
  bool is_free = !reloads->call;
  bool had_thread = is_free && reloads->has_thread;
  pthread_t previous = reloads->thread;
  if (is_free) {
    rpc_call_hold(call);
    reloads->call = call;
    snprintf(reloads->path, sizeof reloads->path, "%.*s", RPC_TEXT_ARGUMENTS(path));
    reloads->is_cancelled = false;
    reloads->thread = thread_start(run, reloads);
    reloads->has_thread = true;
  }
  pthread_mutex_unlock(&reloads->lock);
  if (had_thread) pthread_join(previous, NULL);
  return is_free;
}

static void on_message(void *context, struct rpc_call *call, void *message) {
  struct reloads *reloads = context;
  ProtobufCBinaryData path = ((Lockstep__V1__ReloadRequest *)message)->model;
  if (!reloads->reloader.run)
    rpc_call_finish(call, RPC_FAILED_PRECONDITION,
                    "the group takes no reloads; start it with --reload-root");
  else if (path.len == 0 || path.len >= PATH_MAX || memchr(path.data, 0, path.len))
    rpc_call_finish(call, RPC_INVALID_ARGUMENT,
                    "model: it must be a folder's path, of 1 to %d bytes and with no NUL",
                    PATH_MAX - 1);
  else if (roster_is_draining(reloads->service->roster))
    rpc_call_finish(call, RPC_UNAVAILABLE, "the group is draining");
  else if (!start(reloads, call, path))
    rpc_call_finish(call, RPC_FAILED_PRECONDITION, "another reload is under way");
  rpc_message_free(message);
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)code, (void)why;
  struct reloads *reloads = context;
  pthread_mutex_lock(&reloads->lock);
  if (reloads->call == call) reloads->is_cancelled = true;
  pthread_mutex_unlock(&reloads->lock);
}

static void free_reloads(void *context) {
  struct reloads *reloads = context;
  if (reloads->has_thread) pthread_join(reloads->thread, NULL);
  free(reloads);
}

void reload_add(struct service *service, struct reloader reloader, struct rpc_server *server) {
  static const struct rpc_method METHOD = {.path = INFERENCE_PATH("Reload"),
                                           .incoming = &lockstep__v1__reload_request__descriptor,
                                           .on_message = on_message,
                                           .on_close = on_close};
  struct reloads *reloads = NEW(struct reloads, 1);
  *reloads =
      (struct reloads){.service = service, .reloader = reloader, .lock = PTHREAD_MUTEX_INITIALIZER};
  rpc_server_add(server, (struct rpc_service){.methods = &METHOD,
                                              .method_count = 1,
                                              .context = reloads,
                                              .free_context = free_reloads});
}
