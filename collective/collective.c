#include "collective/collective.h"

#include "collective/paths.h"
#include "worker/base/clock.h"
#include "worker/base/deadline.h"
#include "worker/base/memory.h"

const char *path_name(enum path path) {
  static const char *const NAMES[PATH_COUNT] = {[PATH_HOST] = "gRPC",
                                                [PATH_NCCL] = "NCCL",
                                                [PATH_WINDOW] = "NCCL in a symmetric window",
                                                [PATH_PEER] = "peer memory"};
  return NAMES[path];
}

const char *path_likely_fault(enum path path) {
  switch (path) {
  case PATH_HOST: return "check the network between the ranks, and their memory";
  case PATH_NCCL:
    return "PCIe ACS or an IOMMU may be losing writes between GPUs, or a firewall blocking NCCL; "
           "try NCCL_P2P_DISABLE=1, or NCCL_SOCKET_IFNAME";
  case PATH_WINDOW:
    return "this NCCL, the fabric manager, PCIe ACS or an IOMMU may be at fault; NCCL_WIN_ENABLE=0 "
           "avoids this path";
  default:
    return "PCIe ACS or an IOMMU may be losing writes between GPUs; --allreduce nccl avoids this "
           "path";
  }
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

void collective_await_better_cause(void) {
  static const double PATIENCE_S = 2;
  clock_sleep_s(PATIENCE_S);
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
  static const double TIMEOUT_S = 20;
  struct collective *beneath = collective->beneath;
  struct deadline *deadline =
      deadline_start(TIMEOUT_S, "disconnecting from the other ranks", "one of them may be stuck");
  collective->close(collective);
  deadline_meet(deadline);
  return beneath;
}
