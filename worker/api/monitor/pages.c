#include "worker/api/monitor/pages.h"

#include <event2/http.h>

#include "worker/api/monitor/metrics.h"

// Writes the page's body, and returns its status.
static int write_page(const struct http_call *call, bool is_ready, const struct service *service,
                      FILE *body) {
  const char *path = http_call_path(call);
  if (strcmp(http_call_method(call), "GET") != 0) {
    fputs("try GET\n", body);
    return HTTP_NOTIMPLEMENTED;
  }
  if (strcmp(path, "/metrics") == 0) {
    metrics_write(body, is_ready, service);
    return HTTP_OK;
  }
  if (strcmp(path, "/health") == 0) {
    fputs("alive\n", body);
    return HTTP_OK;
  }
  if (strcmp(path, "/ready") == 0) {
    fputs(is_ready ? "ready\n" : "loading or draining\n", body);
    return is_ready ? HTTP_OK : HTTP_SERVUNAVAIL;
  }
  fputs("try /metrics, /health or /ready\n", body);
  return HTTP_NOTFOUND;
}

void pages_answer(struct http_call *call, bool is_ready, const struct service *service) {
  struct bytes page = {0};
  FILE *body = open_memstream(&page.items, &page.count);
  if (!body) fatal("out of host memory for a page of metrics");
  int status = write_page(call, is_ready, service, body);
  fclose(body);
  http_call_add_header(call, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  http_call_answer(call, status, &page);
}
