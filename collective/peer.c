// Small sums between the GPUs of one host through each other's memory, and all else through NCCL.
#include <stdatomic.h>

#include "collective/peer_kernel.h"
#include "worker/base/log.h"
#include "worker/base/memory.h"

// Until it is verified, lost writes must end in a wrong sum. After that, the watchdog aborts.
#define UNVERIFIED_PATIENCE_NS 10000000000ULL

struct peer_collective {
  struct collective collective;
  struct collective *wide;
  struct peer_links links;
  atomic_uint *aborted;
  bool has_fallen_back;
};

static struct peer_collective *peer_of(struct collective *collective) {
  return (struct peer_collective *)collective;
}

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  struct peer_collective *peer = peer_of(collective);
  struct device *device = collective->device;
  if (peer->has_fallen_back || count * dtype_bytes(device->activation_dtype) > PEER_MAX_BYTES) {
    peer->wide->reduce_into(peer->wide, residual, count);
    return;
  }
  peer->links.patience_ns = collective->is_verified ? UINT64_MAX : UNVERIFIED_PATIENCE_NS;
  peer_reduce_into(cuda_of(device), &peer->links, residual, collective->terms, count);
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  struct collective *wide = peer_of(collective)->wide;
  wide->all_gather(wide, parts, bytes);
}

static bool fall_back(struct collective *collective) {
  struct peer_collective *peer = peer_of(collective);
  bool could = !peer->has_fallen_back || peer->wide->fall_back(peer->wide);
  peer->has_fallen_back = true;
  collective->name = peer->wide->name;
  return could;
}

static const char *failure(struct collective *collective) {
  struct collective *wide = peer_of(collective)->wide;
  return wide->failure(wide);
}

static void abort_waits(struct collective *collective) {
  atomic_store(peer_of(collective)->aborted, 1);
}

// The rank's own inbox stays until the process exits, since a peer may still have it mapped.
static void unmap_peers(struct peer_links *links) {
  for (int rank = 0; rank < PEER_MAX_RANKS; rank++)
    if (rank != links->rank && links->inboxes[rank])
      CUDA_CHECK(cudaIpcCloseMemHandle(links->inboxes[rank]));
}

static void close_collective(struct collective *collective) {
  struct peer_collective *peer = peer_of(collective);
  unmap_peers(&peer->links);
  peer->wide->close(peer->wide);
  free(peer);
}

// Returns why this rank could not map every inbox, or NULL.
static const char *map_peers(struct peer_links *links, const struct transport *ranks) {
  if (ranks->rank_count > PEER_MAX_RANKS) return "there are more than 8 ranks";
  void **inboxes = (void **)links->inboxes;
  CUDA_CHECK(cudaMalloc(&inboxes[ranks->rank], sizeof(struct peer_inbox)));
  CUDA_CHECK(cudaMemset(inboxes[ranks->rank], 0xff, sizeof(struct peer_inbox)));
  CUDA_CHECK(cudaDeviceSynchronize());
  cudaIpcMemHandle_t own = {0}, all[PEER_MAX_RANKS] = {0};
  cudaError_t status = cudaIpcGetMemHandle(&own, inboxes[ranks->rank]);
  ranks->gather(ranks->context, &own, sizeof own, all);
  ranks->broadcast(ranks->context, all, sizeof all);
  for (int rank = 0; rank < ranks->rank_count && status == cudaSuccess; rank++)
    if (rank != ranks->rank)
      status = cudaIpcOpenMemHandle(&inboxes[rank], all[rank], cudaIpcMemLazyEnablePeerAccess);
  cudaGetLastError();
  return status == cudaSuccess ? NULL : cudaGetErrorString(status);
}

struct collective *peer_collective_open(struct collective *wide, bool shares_gpu) {
  struct peer_links links = {
      .rank = wide->ranks.rank, .rank_count = wide->ranks.rank_count, .shares_gpu = shares_gpu};
  atomic_uint *aborted = wide->device->allocate_pinned(wide->device, sizeof *aborted);
  if (!aborted) fatal("too little pinned host memory");
  const char *obstacle = map_peers(&links, &wide->ranks);
  if (obstacle) log_warning("--allreduce peer gives way to %s: %s", wide->name, obstacle);
  if (!transport_all(&wide->ranks, !obstacle)) {
    unmap_peers(&links);
    return wide;
  }
  atomic_init(aborted, 0);
  links.aborted = (const unsigned *)aborted;
  struct peer_collective *peer = NEW(struct peer_collective, 1);
  *peer = (struct peer_collective){.collective = {.device = wide->device,
                                                  .ranks = wide->ranks,
                                                  .name = PEER_NAME,
                                                  .terms = wide->terms,
                                                  .max_count = wide->max_count,
                                                  .reduce_into = reduce_into,
                                                  .all_gather = all_gather,
                                                  .close = close_collective,
                                                  .fall_back = fall_back,
                                                  .failure = failure,
                                                  .abort = abort_waits},
                                   .wide = wide,
                                   .links = links,
                                   .aborted = aborted};
  return &peer->collective;
}
