#include "worker/serve/service.h"

#include <time.h>

void service_start(struct service *service) {
  service->started_s = time(NULL);
  service->intake = intake_create();
  service->grammars = grammar_compiler_create(service->tokenizer, service->config->vocab_size,
                                              service->reply_syntax, GRAMMAR_CACHE_BYTES);
  service->roster = roster_create(service->max_requests);
}

void service_stop(struct service *service) {
  intake_free(service->intake);
  grammar_compiler_free(service->grammars);
  roster_free(service->roster);
}
