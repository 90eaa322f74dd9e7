// Small sums and gathers between the GPUs of one host, through each other's memory.
#include "collective/peer_kernel.h"
#include "worker/base/memory.h"

// Until the path is proved, lost writes must end a wait. After that, the watchdog does.
#define UNPROVED_PATIENCE_NS 5000000000ULL

// On a shared GPU, all ranks' waiting blocks must leave whole SMs to the rank that they wait for.
enum { MAX_BLOCKS_OF_ALL_SHARERS = 64 };

struct peer {
  struct collective collective;
  struct peer_links links;
};

static struct peer_links *links_of(struct collective *collective) {
  return &((struct peer *)collective)->links;
}

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  peer_reduce_into(cuda_of(collective->device), links_of(collective), residual,
                   collective->partial_sums, count);
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  peer_all_gather(cuda_of(collective->device), links_of(collective), parts, bytes);
}

static const char *failure(struct collective *collective) {
  return links_of(collective)->patience->has_run_out ? "a peer's writes have not arrived" : NULL;
}

static void abort_waits(struct collective *collective) {
  links_of(collective)->patience->has_run_out = true;
}

static void trust(struct collective *collective) {
  links_of(collective)->patience->limit_ns = UINT64_MAX;
}

// The rank's own inbox stays until the process exits, since a peer may still have it mapped.
static void close_peer(struct collective *collective) {
  struct peer_links *links = links_of(collective);
  for (int rank = 0; rank < links->rank_count; rank++)
    if (rank != links->rank && links->inboxes[rank])
      CUDA_CHECK(cudaIpcCloseMemHandle(links->inboxes[rank]));
  free(collective);
}

static bool map_inboxes(struct peer_links *links, const struct bootstrap *ranks,
                        struct error *why_not) {
  void **inboxes = (void **)links->inboxes;
  CUDA_CHECK(cudaMalloc(&inboxes[ranks->rank], sizeof(struct peer_inbox)));
  CUDA_CHECK(cudaMemset(inboxes[ranks->rank], 0xff, sizeof(struct peer_inbox)));
  CUDA_CHECK(cudaDeviceSynchronize());
  cudaIpcMemHandle_t own = {0};
  cudaError_t status = cudaIpcGetMemHandle(&own, inboxes[ranks->rank]);
  cudaIpcMemHandle_t *all = bootstrap_share(ranks, &own, sizeof own);
  for (int rank = 0; rank < ranks->rank_count && status == cudaSuccess; rank++)
    if (rank != ranks->rank)
      status = cudaIpcOpenMemHandle(&inboxes[rank], all[rank], cudaIpcMemLazyEnablePeerAccess);
  free(all);
  cudaGetLastError();
  return status == cudaSuccess || error_failure(why_not, "rank %d cannot map its peers' memory: %s",
                                                ranks->rank, cudaGetErrorString(status));
}

struct collective *peer_open(struct collective *beneath, bool shares_gpus, struct error *why_not) {
  const struct bootstrap *ranks = &beneath->ranks;
  ASSERT(ranks->rank_count <= PEER_MAX_RANKS);
  struct peer_patience *patience =
      beneath->device->allocate_pinned(beneath->device, sizeof *patience);
  if (!patience) fatal("too little pinned host memory");
  *patience = (struct peer_patience){.limit_ns = UNPROVED_PATIENCE_NS};
  size_t sender_bytes = (size_t)((PEER_BYTES_OF_ALL_RANKS >> 10) / ranks->rank_count) << 10;

  struct peer *peer = NEW(struct peer, 1);
  peer->links = (struct peer_links){
      .rank = ranks->rank,
      .rank_count = ranks->rank_count,
      .sender_cells = (int)(sender_bytes / sizeof(uint64_t)),
      .max_blocks = shares_gpus ? MAX_BLOCKS_OF_ALL_SHARERS / ranks->rank_count : PEER_MAX_BLOCKS,
      .shares_gpus = shares_gpus,
      .patience = patience};
  struct collective *collective = &peer->collective;
  *collective = collective_over(beneath, PATH_PEER);
  collective->max_sum_bytes = sender_bytes;
  collective->max_part_bytes = sender_bytes / 2;
  collective->reduce_into = reduce_into;
  collective->all_gather = all_gather;
  collective->close = close_peer;
  collective->failure = failure;
  collective->abort = abort_waits;
  collective->trust = trust;
  if (bootstrap_agree(ranks, map_inboxes(&peer->links, ranks, why_not), why_not)) return collective;
  close_peer(collective);
  return NULL;
}
