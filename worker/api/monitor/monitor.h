// The HTTP port for probes and Prometheus: /health, /ready and /metrics, on a thread of its own.
#pragma once

#include "worker/serve/service.h"

struct monitor;

// Answers at once, as not ready. Returns NULL on error.
struct monitor *monitor_open(const char *address, struct error *error);

// The rest do nothing with a NULL monitor.
void monitor_close(struct monitor *monitor);

// Says what to report from now on. An earlier `service` is not used once this returns.
void monitor_report(struct monitor *monitor, bool is_ready, const struct service *service);
