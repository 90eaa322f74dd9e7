#include "worker/serve/service.h"

void service_start(struct service *service) {
  service->intake = intake_create();
  service->roster = roster_create(service->max_requests);
}

void service_stop(struct service *service) {
  intake_free(service->intake);
  roster_free(service->roster);
}
