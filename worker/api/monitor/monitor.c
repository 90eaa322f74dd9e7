#include "worker/api/monitor/monitor.h"

#include "worker/api/monitor/pages.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"

enum { MAX_CONNECTIONS = 128 };

struct monitor {
  struct http_server *server;

  pthread_mutex_t lock; // Guards the rest.
  bool is_ready;
  const struct service *service;
};

static void on_call(void *context, struct http_call *call) {
  struct monitor *monitor = context;
  pthread_mutex_lock(&monitor->lock);
  pages_answer(call, monitor->is_ready, monitor->service);
  pthread_mutex_unlock(&monitor->lock);
}

struct monitor *monitor_open(const char *address, struct error *error) {
  struct monitor *monitor = NEW(struct monitor, 1);
  *monitor = (struct monitor){.lock = PTHREAD_MUTEX_INITIALIZER};
  struct http_options options = {.max_connections = MAX_CONNECTIONS,
                                 .max_transit_bytes = 4 * MIB,
                                 .on_call = on_call,
                                 .context = monitor};
  monitor->server = http_server_open(address, options, error);
  if (!monitor->server) {
    free(monitor);
    return NULL;
  }
  log_info("metrics are at http://%s/metrics", http_server_address(monitor->server));
  return monitor;
}

void monitor_close(struct monitor *monitor) {
  if (!monitor) return;
  http_server_close(monitor->server);
  free(monitor);
}

void monitor_report(struct monitor *monitor, bool is_ready, const struct service *service) {
  if (!monitor) return;
  pthread_mutex_lock(&monitor->lock);
  monitor->is_ready = is_ready;
  monitor->service = service;
  pthread_mutex_unlock(&monitor->lock);
}
