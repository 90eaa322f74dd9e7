#include "collective/collective.h"

#include "collective/paths.h"
#include "worker/base/memory.h"

const char *path_name(enum path path) {
  static const char *const NAMES[PATH_COUNT] = {[PATH_HOST] = "gRPC",
                                                [PATH_NCCL] = "NCCL",
                                                [PATH_WINDOW] = "NCCL in a symmetric window",
                                                [PATH_PEER] = "peer memory"};
  return NAMES[path];
}

struct collective collective_over(struct collective *beneath, enum path path) {
  return (struct collective){.device = beneath->device,
                             .ranks = beneath->ranks,
                             .partial_sums = beneath->partial_sums,
                             .max_count = beneath->max_count,
                             .path = path,
                             .beneath = beneath};
}

void collective_reduce_into(struct collective *collective, void *residual, size_t count) {
  size_t bytes = count * dtype_bytes(collective->device->activation_dtype);
  while (bytes > collective->max_sum_bytes) collective = collective->beneath;
  collective->reduce_into(collective, residual, count);
}

void collective_all_gather(struct collective *collective, void *parts, size_t bytes) {
  while (bytes > collective->max_part_bytes) collective = collective->beneath;
  collective->all_gather(collective, parts, bytes);
}

const char *collective_failure(struct collective *collective) {
  const char *failure = NULL;
  for (; collective && !failure; collective = collective->beneath)
    if (collective->failure) failure = collective->failure(collective);
  return failure;
}

void collective_abort(struct collective *collective) {
  for (; collective; collective = collective->beneath)
    if (collective->abort) collective->abort(collective);
}

char *collective_describe(const struct collective *collective) {
  const char *name = path_name(collective->path);
  if (collective->max_sum_bytes == SIZE_MAX) return string_format("%s", name);
  return string_format("%s up to %zu KiB, and above that %s", name, collective->max_sum_bytes >> 10,
                       path_name(collective->beneath->path));
}

struct collective *collective_close_top(struct collective *collective) {
  struct collective *beneath = collective->beneath;
  collective->close(collective);
  return beneath;
}
