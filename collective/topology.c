#include "collective/topology.h"

#include <dlfcn.h>
#include <string.h>

#include "worker/base/memory.h"
#include "worker/base/numbers.h"

// NVML comes with the driver, so it is loaded as the program runs. It ignores CUDA_VISIBLE_DEVICES.
// Its calls return 0 on success, and a status of 0 says that a capability is there.
struct nvml {
  int (*find)(const char *bus_id, void **gpu);
  int (*p2p_status)(void *from, void *to, int capability, int *status);
};
enum { NVML_P2P_WRITE = 1, NVML_P2P_NVLINK = 2 };

// It stays loaded, since NCCL is about to use it too.
static struct nvml nvml_load(void) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  int (*init)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;
  if (!init || init() != 0) return (struct nvml){0};
  return (struct nvml){dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"),
                       dlsym(library, "nvmlDeviceGetP2PStatus")};
}

static bool has_capability(struct nvml nvml, void *from, void *to, int capability) {
  int status;
  return nvml.p2p_status(from, to, capability, &status) == 0 && status == 0;
}

static enum link link_between(struct nvml nvml, const struct seat *own, const struct seat *other) {
  if (strcmp(own->host, other->host) != 0) return LINK_NETWORK;
  if (!*own->bus_id) return LINK_HOST;
  if (strcmp(own->bus_id, other->bus_id) == 0) return LINK_SAME_GPU;
  void *from, *to;
  if (!nvml.find || nvml.find(own->bus_id, &from) != 0) return LINK_UNKNOWN;
  if (nvml.find(other->bus_id, &to) != 0) return LINK_HIDDEN;
  if (!has_capability(nvml, from, to, NVML_P2P_WRITE)) return LINK_HOST;
  return has_capability(nvml, from, to, NVML_P2P_NVLINK) ? LINK_NVLINK : LINK_PCIE;
}

struct topology topology_survey(const struct bootstrap *ranks, const struct seat *own) {
  int count = ranks->rank_count;
  struct nvml nvml = *own->bus_id && count > 1 ? nvml_load() : (struct nvml){0};
  struct seat *seats = bootstrap_share(ranks, own, sizeof *own);
  uint8_t *own_links = NEW(uint8_t, count);
  for (int to = 0; to < count; to++) own_links[to] = link_between(nvml, own, &seats[to]);
  struct topology topology = {.rank_count = count,
                              .links = bootstrap_share(ranks, own_links, (size_t)count)};
  free(own_links);
  free(seats);
  for (int at = 0; at < count * count; at++) {
    enum link link = topology.links[at];
    topology.farthest = MAX(topology.farthest, link);
    topology.shares_gpus |= link == LINK_SAME_GPU && at / count != at % count;
    topology.hides_gpus |= link == LINK_HIDDEN;
  }
  return topology;
}

void topology_free(struct topology *topology) {
  free(topology->links);
}

const char *link_name(enum link link) {
  static const char *const NAMES[] = {
      [LINK_SAME_GPU] = "same GPU", [LINK_NVLINK] = "NVLink",   [LINK_PCIE] = "PCIe",
      [LINK_HOST] = "host",         [LINK_UNKNOWN] = "unknown", [LINK_HIDDEN] = "hidden",
      [LINK_NETWORK] = "network"};
  return NAMES[link];
}
