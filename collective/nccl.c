// Collectives through NCCL, which can be captured in a graph.
#include <nccl.h>
#include <stdio.h>

#include "collective/collective.h"
#include "kernels/cuda/cuda.h"
#include "worker/base/memory.h"

#define NCCL_CHECK(call) nccl_check(call, #call)

struct nccl_collective {
  struct collective collective;
  ncclComm_t communicator;
};

static void nccl_check(ncclResult_t status, const char *call) {
  if (status != ncclSuccess)
    fatal("NCCL error: %s (%s), in %s", ncclGetErrorString(status), ncclGetLastError(NULL), call);
}

static ncclComm_t communicator_of(struct collective *collective) {
  return ((struct nccl_collective *)collective)->communicator;
}

static void all_reduce(struct collective *collective, void *values, size_t count) {
  ncclDataType_t type = collective->device->activation_dtype == DTYPE_F16 ? ncclHalf : ncclBfloat16;
  NCCL_CHECK(ncclAllReduce(values, values, count, type, ncclSum, communicator_of(collective),
                           cuda_lend_stream(collective->device)));
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  NCCL_CHECK(ncclAllGather((char *)parts + collective->rank * bytes, parts, bytes, ncclChar,
                           communicator_of(collective), cuda_lend_stream(collective->device)));
}

static const char *failure(struct collective *collective) {
  ncclResult_t status;
  NCCL_CHECK(ncclCommGetAsyncError(communicator_of(collective), &status));
  return status == ncclSuccess || status == ncclInProgress ? NULL : ncclGetErrorString(status);
}

static void close_collective(struct collective *collective) {
  NCCL_CHECK(ncclCommDestroy(communicator_of(collective)));
  free(collective);
}

void nccl_set_environment(int rank, bool shares_gpu) {
  setenv("NCCL_SOCKET_IFNAME", "lo", false);
  if (!shares_gpu) return;
  char host_id[32];
  snprintf(host_id, sizeof host_id, "lockstep-rank-%d", rank);
  setenv("NCCL_HOSTID", host_id, true);
  setenv("NCCL_IB_DISABLE", "1", true);
}

struct collective *nccl_collective_open(struct device *device, struct transport transport) {
  ncclUniqueId id;
  if (transport.rank == 0) NCCL_CHECK(ncclGetUniqueId(&id));
  transport.broadcast(transport.context, &id, sizeof id);

  struct nccl_collective *nccl = NEW(struct nccl_collective, 1);
  NCCL_CHECK(ncclCommInitRank(&nccl->communicator, transport.rank_count, id, transport.rank));
  nccl->collective = (struct collective){.device = device,
                                         .rank = transport.rank,
                                         .rank_count = transport.rank_count,
                                         .all_reduce = all_reduce,
                                         .all_gather = all_gather,
                                         .failure = failure,
                                         .close = close_collective};
  return &nccl->collective;
}
