// The pages for probes and Prometheus, on whichever port has them.
#pragma once

#include "worker/http/server.h"
#include "worker/serve/service.h"

// Answers /health, /ready and /metrics, and refuses all else. See metrics_write for `service`.
void pages_answer(struct http_call *call, bool is_ready, const struct service *service);
