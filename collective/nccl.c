// Collectives through NCCL's ordinary kernels, which start once the kernel before them has ended.
#include <string.h>

#include "collective/nccl_library.h"
#include "collective/nccl_log.h"
#include "collective/nccl_path.h"
#include "kernels/cuda/cuda.h"
#include "worker/base/memory.h"

// Older libraries have this type too, but their header shows it to C++ alone.
#if NCCL_VERSION_CODE < NCCL_VERSION(2, 24, 0)
#define ncclBfloat16 ((ncclDataType_t)9)
#endif

static const char *remedy_for(const char *message) {
  if (strstr(message, "invalid device ordinal"))
    return "; a rank cannot see its peers' GPUs, so show each all of its host's (in Slurm, ask for "
           "--gpus-per-node, not --gpus-per-task)";
  if (strstr(message, "NVLS") || strstr(message, "nvls"))
    return "; the NVSwitches have refused multicast, so restart the fabric manager, or set "
           "NCCL_NVLS_ENABLE=0";
  return "";
}

void nccl_check(ncclResult_t status, const char *call) {
  if (status == ncclSuccess) return;
  if (status == ncclRemoteError) collective_await_better_cause();
  const char *message = ncclGetLastError(NULL);
  fatal("NCCL error: %s (%.300s), in %s%s", ncclGetErrorString(status), message, call,
        remedy_for(message));
}

int nccl_version(void) {
  int version;
  NCCL_CHECK(ncclGetVersion(&version));
  return version;
}

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  struct device *device = collective->device;
  ncclDataType_t type = device->activation_dtype == DTYPE_F16 ? ncclHalf : ncclBfloat16;
  NCCL_CHECK(ncclAllReduce(collective->partial_sums, collective->partial_sums, count, type, ncclSum,
                           nccl_communicator(collective), cuda_lend_stream(device)));
  device->kernels->add(device, residual, collective->partial_sums, count);
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  NCCL_CHECK(ncclAllGather((char *)parts + collective->ranks.rank * bytes, parts, bytes, ncclChar,
                           nccl_communicator(collective), cuda_lend_stream(collective->device)));
}

static const char *failure(struct collective *collective) {
  ncclResult_t status;
  NCCL_CHECK(ncclCommGetAsyncError(nccl_communicator(collective), &status));
  return status == ncclSuccess || status == ncclInProgress ? NULL : ncclGetErrorString(status);
}

static void close_collective(struct collective *collective) {
  NCCL_CHECK(ncclCommDestroy(nccl_communicator(collective)));
  NCCL_CHECK(ncclMemFree(collective->partial_sums));
  free(collective);
}

struct collective *nccl_open(struct device *device, struct bootstrap ranks, size_t max_count) {
  nccl_log_follow();
  ncclUniqueId id;
  if (ranks.rank == 0) NCCL_CHECK(ncclGetUniqueId(&id));
  ranks.broadcast(ranks.context, &id, sizeof id);

  struct nccl_collective *nccl = NEW(struct nccl_collective, 1);
  nccl->collective = (struct collective){.device = device,
                                         .ranks = ranks,
                                         .max_count = max_count,
                                         .path = PATH_NCCL,
                                         .max_sum_bytes = SIZE_MAX,
                                         .max_part_bytes = SIZE_MAX,
                                         .reduce_into = reduce_into,
                                         .all_gather = all_gather,
                                         .close = close_collective,
                                         .failure = failure};
  NCCL_CHECK(ncclCommInitRank(&nccl->communicator, ranks.rank_count, id, ranks.rank));
  NCCL_CHECK(ncclMemAlloc(&nccl->collective.partial_sums, nccl_buffer_bytes(&nccl->collective)));
  return &nccl->collective;
}
