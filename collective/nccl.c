// Collectives through NCCL, which can be captured in a graph.
#include <nccl.h>
#include <stdio.h>

#include "collective/collective.h"
#include "collective/nccl_log.h"
#include "kernels/cuda/cuda.h"
#include "worker/base/memory.h"

#define NCCL_CHECK(call) nccl_check(call, #call)

// Older libraries have this type too, but their header shows it to C++ alone.
#if NCCL_VERSION_CODE < NCCL_VERSION(2, 24, 0)
#define ncclBfloat16 ((ncclDataType_t)9)
#endif

struct nccl_collective {
  struct collective collective;
  ncclComm_t communicator;
  void *window; // Of the terms, or NULL.
};

static void nccl_check(ncclResult_t status, const char *call) {
  if (status != ncclSuccess)
    fatal("NCCL error: %s (%s), in %s", ncclGetErrorString(status), ncclGetLastError(NULL), call);
}

static struct nccl_collective *nccl_of(struct collective *collective) {
  return (struct nccl_collective *)collective;
}

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  struct device *device = collective->device;
  ncclDataType_t type = device->activation_dtype == DTYPE_F16 ? ncclHalf : ncclBfloat16;
  NCCL_CHECK(ncclAllReduce(collective->terms, collective->terms, count, type, ncclSum,
                           nccl_of(collective)->communicator, cuda_lend_stream(device)));
  device->kernels->add(device, residual, collective->terms, count);
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  NCCL_CHECK(ncclAllGather((char *)parts + collective->ranks.rank * bytes, parts, bytes, ncclChar,
                           nccl_of(collective)->communicator,
                           cuda_lend_stream(collective->device)));
}

static const char *failure(struct collective *collective) {
  ncclResult_t status;
  NCCL_CHECK(ncclCommGetAsyncError(nccl_of(collective)->communicator, &status));
  return status == ncclSuccess || status == ncclInProgress ? NULL : ncclGetErrorString(status);
}

// In a symmetric window, NCCL's kernels read and write their peers' buffers directly.
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
static bool drop_window(struct collective *collective) {
  struct nccl_collective *nccl = nccl_of(collective);
  if (!nccl->window) return false;
  NCCL_CHECK(ncclCommWindowDeregister(nccl->communicator, nccl->window));
  nccl->window = NULL;
  collective->name = "NCCL";
  return true;
}

// Where windows are not offered, NCCL reports success and gives none.
static void open_window(struct nccl_collective *nccl, size_t bytes) {
  ncclWindow_t window = NULL;
  if (ncclCommWindowRegister(nccl->communicator, nccl->collective.terms, bytes, &window,
                             NCCL_WIN_COLL_SYMMETRIC) == ncclSuccess)
    nccl->window = window;
  if (transport_all(&nccl->collective.ranks, nccl->window != NULL))
    nccl->collective.name = "NCCL in a symmetric window";
  else
    drop_window(&nccl->collective);
}
#else
static bool drop_window(struct collective *collective) {
  (void)collective;
  return false;
}

static void open_window(struct nccl_collective *nccl, size_t bytes) {
  (void)nccl, (void)bytes;
}
#endif

static void close_collective(struct collective *collective) {
  drop_window(collective);
  NCCL_CHECK(ncclCommDestroy(nccl_of(collective)->communicator));
  NCCL_CHECK(ncclMemFree(collective->terms));
  free(collective);
}

void nccl_set_environment(int rank, bool shares_gpu, bool is_on_loopback) {
  nccl_log_divert();
  if (is_on_loopback) setenv("NCCL_SOCKET_IFNAME", "lo", false);
  if (!shares_gpu) return;
  char host_id[32];
  snprintf(host_id, sizeof host_id, "lockstep-rank-%d", rank);
  setenv("NCCL_HOSTID", host_id, true);
  setenv("NCCL_IB_DISABLE", "1", true);
}

struct collective *nccl_collective_open(struct device *device, struct transport ranks,
                                        size_t max_count) {
  nccl_log_follow();
  ncclUniqueId id;
  if (ranks.rank == 0) NCCL_CHECK(ncclGetUniqueId(&id));
  ranks.broadcast(ranks.context, &id, sizeof id);

  struct nccl_collective *nccl = NEW(struct nccl_collective, 1);
  nccl->collective = (struct collective){.device = device,
                                         .ranks = ranks,
                                         .name = "NCCL",
                                         .max_count = max_count,
                                         .reduce_into = reduce_into,
                                         .all_gather = all_gather,
                                         .close = close_collective,
                                         .fall_back = drop_window,
                                         .failure = failure};
  size_t bytes = ROUND_UP(max_count * dtype_bytes(device->activation_dtype), 2 * MIB);
  NCCL_CHECK(ncclCommInitRank(&nccl->communicator, ranks.rank_count, id, ranks.rank));
  NCCL_CHECK(ncclMemAlloc(&nccl->collective.terms, bytes));
  open_window(nccl, bytes);
  return &nccl->collective;
}
