// NCCL takes its settings from the environment, where a cluster may have left some for other work.
#include <stdio.h>
#include <string.h>

#include "collective/nccl_library.h"
#include "collective/nccl_log.h"
#include "worker/base/environment.h"
#include "worker/base/log.h"

enum { FIRST_TO_SHARE_A_GPU = 23000 };

struct nccl_version_text nccl_version_text(int version) {
  struct nccl_version_text text;
  snprintf(text.text, sizeof text.text, "%d.%d.%d", version / 10000, version / 100 % 100,
           version % 100);
  return text;
}

// Setting a variable also keeps NCCL from reading it in nccl.conf.
static void require(const char *name, const char *value, const char *because) {
  const char *inherited = environment_text(name, value);
  if (strcmp(inherited, value) != 0)
    log_warning("%s is set to %s instead of %s, because %s", name, value, inherited, because);
  setenv(name, value, true);
}

static void prefer(const char *name, const char *value) {
  setenv(name, value, false);
}

static void allow_sharing(int rank) {
  if (nccl_version() >= FIRST_TO_SHARE_A_GPU) {
    require("NCCL_MULTI_RANK_GPU_ENABLE", "1", "of --share-gpu");
    require("NCCL_NVLS_ENABLE", "0", "of --share-gpu");
    // Kernels that wait for each other must all fit on the card at once.
    prefer("NCCL_MAX_CTAS", "4");
    prefer("NCCL_SYM_CTAS", "2");
    return;
  }
  // Older ones refuse two ranks on a GPU, unless they take them for separate hosts.
  char host_id[32];
  snprintf(host_id, sizeof host_id, "lockstep-rank-%d", rank);
  setenv("NCCL_HOSTID", host_id, true);
  setenv("NCCL_IB_DISABLE", "1", true);
  // Between hosts they would take trees too. Under MPS, the card then at times stops running some
  // rank's kernels for as long as no other process uses it.
  prefer("NCCL_ALGO", "Ring");
}

void nccl_set_environment(int rank, bool shares_gpu, bool is_on_loopback) {
  nccl_log_divert();
  require("NCCL_GRAPH_MIXING_SUPPORT", "1", "steps with and without graphs follow each other");
  require("NCCL_COMM_BLOCKING", "1", "a sum must be in the stream when its call returns");
  require("NCCL_SYM_NOWIN_ENABLE", "0", "symmetric kernels may run only where they are proved");
  // Connections that were made on first use might find that the KV cache has taken their memory.
  prefer("NCCL_RUNTIME_CONNECT", "0");
  // NCCL gathers by PAT where each host has one rank. It is meant for many more hosts than a group
  // has, and has hung ranks that shared a card.
  prefer("NCCL_PAT_ENABLE", "0");
  if (is_on_loopback) prefer("NCCL_SOCKET_IFNAME", "lo");
  if (shares_gpu) allow_sharing(rank);
}
