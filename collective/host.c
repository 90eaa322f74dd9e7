// Collectives in host memory. Rank 0 sums in rank order, so that a value's sum does not depend on
// the message that it travels in.
#include "collective/collective.h"
#include "worker/base/array.h"

struct host_collective {
  struct collective collective;
  struct transport transport;
  struct ARRAY_OF(float) gathered;
};

static void all_reduce(struct collective *collective, void *values, size_t count) {
  struct host_collective *host = (struct host_collective *)collective;
  struct device *device = collective->device;
  if (collective->rank == 0) array_reserve(&host->gathered, count * collective->rank_count);
  host->transport.gather(host->transport.context, values, count * sizeof(float),
                         host->gathered.items);
  if (collective->rank == 0)
    for (int rank = 1; rank < collective->rank_count; rank++)
      device->kernels->add(device, values, host->gathered.items + rank * count, count);
  host->transport.broadcast(host->transport.context, values, count * sizeof(float));
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  if (collective->rank_count == 1) return;
  const struct transport *transport = &((struct host_collective *)collective)->transport;
  transport->gather(transport->context, (char *)parts + collective->rank * bytes, bytes, parts);
  transport->broadcast(transport->context, parts, collective->rank_count * bytes);
}

// The transport watches its own peers.
static const char *failure(struct collective *collective) {
  (void)collective;
  return NULL;
}

static void close_collective(struct collective *collective) {
  array_free(&((struct host_collective *)collective)->gathered);
  free(collective);
}

struct collective *host_collective_open(struct device *device, struct transport transport) {
  ASSERT(transport.rank_count == 1 || device->activation_dtype == DTYPE_F32);
  struct host_collective *host = NEW(struct host_collective, 1);
  host->transport = transport;
  host->collective = (struct collective){.device = device,
                                         .rank = transport.rank,
                                         .rank_count = transport.rank_count,
                                         .all_reduce = all_reduce,
                                         .all_gather = all_gather,
                                         .failure = failure,
                                         .close = close_collective};
  return &host->collective;
}
