// Collectives in host memory. Rank 0 sums in rank order, so that a value's sum does not depend on
// the message that it travels in.
#include "collective/paths.h"
#include "worker/base/array.h"

struct host_collective {
  struct collective collective;
  struct ARRAY_OF(float) gathered;
};

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  struct host_collective *host = (struct host_collective *)collective;
  const struct bootstrap *ranks = &collective->ranks;
  struct device *device = collective->device;
  if (ranks->rank == 0) array_reserve(&host->gathered, count * ranks->rank_count);
  ranks->gather(ranks->context, collective->partial_sums, count * sizeof(float),
                host->gathered.items);
  if (ranks->rank == 0)
    for (int rank = 1; rank < ranks->rank_count; rank++)
      device->kernels->add(device, collective->partial_sums, host->gathered.items + rank * count,
                           count);
  ranks->broadcast(ranks->context, collective->partial_sums, count * sizeof(float));
  device->kernels->add(device, residual, collective->partial_sums, count);
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  const struct bootstrap *ranks = &collective->ranks;
  if (ranks->rank_count == 1) return;
  ranks->gather(ranks->context, (char *)parts + ranks->rank * bytes, bytes, parts);
  ranks->broadcast(ranks->context, parts, ranks->rank_count * bytes);
}

static void close_collective(struct collective *collective) {
  array_free(&((struct host_collective *)collective)->gathered);
  free(collective);
}

struct collective *host_open(struct device *device, struct bootstrap ranks, size_t max_count) {
  ASSERT(ranks.rank_count == 1 || device->activation_dtype == DTYPE_F32);
  void *partial_sums = device->allocate(device, max_count * dtype_bytes(device->activation_dtype));
  if (!partial_sums) fatal("%s has no memory left for sums", device->name);
  struct host_collective *host = NEW(struct host_collective, 1);
  host->collective = (struct collective){.device = device,
                                         .ranks = ranks,
                                         .partial_sums = partial_sums,
                                         .max_count = max_count,
                                         .path = PATH_HOST,
                                         .max_sum_bytes = SIZE_MAX,
                                         .max_part_bytes = SIZE_MAX,
                                         .reduce_into = reduce_into,
                                         .all_gather = all_gather,
                                         .close = close_collective};
  return &host->collective;
}
