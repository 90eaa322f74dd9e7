#include "collective/policy.h"

#include <string.h>

#include "collective/nccl_library.h"
#include "collective/paths.h"
#include "worker/base/environment.h"

// From 2.28 until 2.30.7, NCCL lets a symmetric kernel start before the one ahead of it has ended,
// and it never waits. It then reads partial sums that are not yet written.
enum { FIRST_WITH_WINDOWS = 22700, FIRST_THAT_RACES = 22800, FIRST_MENDED = 23007 };

enum { SYS_LEVEL = 4 }; // NCCL_P2P_LEVEL=SYS, as a number.

// Owners turn P2P off where it loses writes. NCCL's own windows do not heed that.
static bool allows_p2p(struct policy policy, struct error *why_not) {
  const char *level = environment_text("NCCL_P2P_LEVEL", "SYS");
  if (strcmp(environment_text("NCCL_P2P_DISABLE", "0"), "0") != 0)
    return error_failure(why_not, "NCCL_P2P_DISABLE is set");
  // The levels between the first and the last tell PCIe links apart, which the topology does not.
  bool allows_none = strcmp(level, "LOC") == 0 || strcmp(level, "0") == 0;
  bool allows_all = strcmp(level, "SYS") == 0 || strtol(level, NULL, 10) >= SYS_LEVEL;
  if (allows_none || (!allows_all && policy.farthest > LINK_NVLINK))
    return error_failure(why_not, "NCCL_P2P_LEVEL is %s", level);
  return true;
}

static bool allows_window(struct policy policy, struct error *why_not) {
  int version = policy.nccl_version;
  if (policy.farthest > LINK_NVLINK) return error_failure(why_not, "it needs NVLink throughout");
  if (policy.farthest == LINK_SAME_GPU && policy.choice == ALL_REDUCE_AUTO)
    return error_failure(why_not, "the ranks share a GPU");
  if (version < FIRST_WITH_WINDOWS)
    return error_failure(why_not, "NCCL %s has no windows", nccl_version_text(version).text);
  if (version >= FIRST_THAT_RACES && version < FIRST_MENDED)
    return error_failure(why_not,
                         "NCCL %s reads partial sums too early there; %s and later are safe",
                         nccl_version_text(version).text, nccl_version_text(FIRST_MENDED).text);
  return allows_p2p(policy, why_not);
}

static bool allows_peer(struct policy policy, struct error *why_not) {
  if (policy.choice == ALL_REDUCE_NCCL) return error_failure(why_not, "--allreduce is nccl");
  if (policy.rank_count > PEER_MAX_RANKS)
    return error_failure(why_not, "there are more than %d ranks", PEER_MAX_RANKS);
  if (policy.choice == ALL_REDUCE_PEER) return true;
  // Over PCIe, more than two GPUs that each write to all the others would crowd the bus.
  if (policy.farthest > (policy.rank_count == 2 ? LINK_PCIE : LINK_NVLINK))
    return error_failure(why_not, "it needs NVLink throughout, or two GPUs with P2P");
  return allows_p2p(policy, why_not);
}

bool policy_allows(struct policy policy, enum path path, struct error *why_not) {
  if (policy.farthest == LINK_NETWORK)
    return error_failure(why_not, "the ranks are on several hosts");
  return (path == PATH_WINDOW ? allows_window : allows_peer)(policy, why_not);
}
