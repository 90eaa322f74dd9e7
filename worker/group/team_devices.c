// Which device each rank of a team gets, and how the devices reach each other.
#include <stdio.h>

#include "collective/nccl_library.h"
#include "worker/base/log.h"
#include "worker/base/thread_pool.h"
#include "worker/group/team.h"

static bool look_for_gpus(struct team *team, struct placement_view *view, struct error *error) {
  memcpy(view->host, control_member(team->control, team->rank)->host, sizeof view->host);
  if (team->options.device == CHOOSE_CPU) return true;
  int count = cuda_device_count(error);
  view->gpu_count = MIN(count, PLACEMENT_MAX_GPUS);
  for (int gpu = 0; gpu < view->gpu_count; gpu++) view->gpu_ids[gpu] = cuda_device_identity(gpu);
  if (count > 0) return true;
  if (team->options.device == CHOOSE_CUDA) return error_prefix(error, "--device cuda");
  team->why_no_gpu = *error;
  if (team->rank == 0) log_info("running on the CPU: %s", error->message);
  return true;
}

bool team_place(struct team *team, struct error *error) {
  struct placement_view own = {0};
  if (!control_agree(team->control, look_for_gpus(team, &own, error), error)) return false;
  int rank_count = team->options.rank_count;
  struct placement_view *views = NEW(struct placement_view, rank_count);
  struct placement *placements = NEW(struct placement, rank_count);
  control_gather(team->control, &own, sizeof own, views);
  control_broadcast(team->control, views, rank_count * sizeof *views);
  bool placed = placement_assign(views, rank_count, team->options.shares_gpu, placements, error);
  team->placement = placements[team->rank];
  team->device_kind = own.gpu_count ? DEVICE_CUDA : DEVICE_CPU;
  free(views);
  free(placements);
  if (placed && team->placement.idle_gpu_count && team->placement.gpu == 0)
    log_warning("%d of the %d GPUs on %s are left idle; a larger --tp would use them",
                team->placement.idle_gpu_count, own.gpu_count, own.host);
  return placed;
}

bool team_open_device(struct team *team, enum dtype checkpoint_dtype, struct error *error) {
  int thread_count = MAX(thread_pool_core_count() / team->placement.sharer_count, 1);
  team->device = team->device_kind == DEVICE_CUDA
                     ? cuda_device_open(checkpoint_dtype, team->placement.gpu, error)
                     : cpu_device_open(checkpoint_dtype, thread_count);
  if (team->device) group_options_apply(&team->options, team->device);
  return team->device;
}

struct bootstrap team_bootstrap(const struct team *team) {
  return (struct bootstrap){team->control, team->rank, team->options.rank_count, control_gather,
                            control_broadcast};
}

bool team_open_collective(struct team *team, size_t max_count, void *scratch, struct error *error) {
  const struct group_options *options = &team->options;
  struct bootstrap ranks = team_bootstrap(team);
  struct seat seat = {0};
  snprintf(seat.host, sizeof seat.host, "%s", control_member(team->control, team->rank)->host);
  snprintf(seat.bus_id, sizeof seat.bus_id, "%s", team->device->bus_id);
  team->topology = topology_survey(&ranks, &seat);
  struct connect_options connect = {.choice = options->all_reduce,
                                    .topology = &team->topology,
                                    .max_count = max_count,
                                    .scratch = scratch,
                                    .uses_graphs = !options->no_graph,
                                    .timeout_s = options->connect_timeout_s
                                                     ? options->connect_timeout_s
                                                     : options->join_timeout_s};
  team->collective = collective_connect(team->device, ranks, &connect, team->paths, error);
  return team->collective != NULL;
}

void team_close_path(struct team *team) {
  struct collective *top = team->collective;
  team->collective = top->beneath; // First, since a fatal error may look at it meanwhile.
  collective_close_top(top);
}

void team_log_rank(const struct team *team) {
  const struct member *self = control_member(team->control, team->rank);
  char transports[ERROR_MESSAGE_BYTES] = "gRPC";
  if (team->device_kind == DEVICE_CUDA) nccl_describe_transports(transports, sizeof transports);
  log_info("on %s (pid %d), %s; transport: %s", self->host, self->pid, team->device->name,
           transports);
  if (team->topology.farthest == LINK_NETWORK && strstr(transports, "NET/Socket"))
    log_warning("NCCL reaches the other hosts over TCP, which is slow; for RDMA, a container needs "
                "the adapter's device and the IPC_LOCK capability");
}
