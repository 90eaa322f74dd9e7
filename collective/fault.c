#include "collective/fault.h"

#include <stdio.h>
#include <string.h>

#include "worker/base/environment.h"
#include "worker/base/log.h"

static bool is_asked_for(const char *kind, enum path path) {
  static const char *const WORDS[PATH_COUNT] = {
      [PATH_HOST] = "grpc", [PATH_NCCL] = "nccl", [PATH_WINDOW] = "window", [PATH_PEER] = "peer"};
  char fault[32];
  snprintf(fault, sizeof fault, "%s:%s", kind, WORDS[path]);
  if (strcmp(environment_text("LOCKSTEP_FAULT", ""), fault) != 0) return false;
  log_warning("LOCKSTEP_FAULT=%s breaks this rank on purpose", fault);
  return true;
}

static void (*reduce_rightly)(struct collective *collective, void *residual, size_t count);

static void reduce_wrongly(struct collective *collective, void *residual, size_t count) {
  collective->device->kernels->add(collective->device, collective->partial_sums,
                                   collective->partial_sums, count);
  reduce_rightly(collective, residual, count);
}

static void take_no_part(struct collective *collective, void *memory, size_t size) {
  (void)collective, (void)memory, (void)size;
}

void fault_inject(struct collective *collective, bool is_proved) {
  if (collective->ranks.rank != collective->ranks.rank_count - 1) return;
  if (is_asked_for(is_proved ? "later" : "wrong", collective->path)) {
    reduce_rightly = collective->reduce_into;
    collective->reduce_into = reduce_wrongly;
  } else if (!is_proved && is_asked_for("lost", collective->path)) {
    collective->reduce_into = collective->all_gather = take_no_part;
  }
}

bool fault_skips_policy(enum path path) {
  return is_asked_for("allowed", path);
}

bool fault_skips_proof(enum path path) {
  return is_asked_for("unchecked", path);
}
