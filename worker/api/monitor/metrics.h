// A process's metrics, in Prometheus's text format.
#pragma once

#include <stdio.h>

#include "worker/serve/service.h"

// `service` is NULL while the group loads, and on every rank but 0.
void metrics_write(FILE *out, bool is_ready, const struct service *service);
