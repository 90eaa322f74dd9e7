#include "worker/serve/service.h"

#include <time.h>

void service_start(struct service *service) {
  service->started_s = time(NULL);
  service->intake = intake_create();
  service->roster = roster_create(service->max_requests);
}

void service_stop(struct service *service) {
  intake_free(service->intake);
  roster_free(service->roster);
}
