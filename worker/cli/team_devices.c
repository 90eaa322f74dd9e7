// Which device each rank of a team gets, and how the devices reach each other.
#include "worker/base/deadline.h"
#include "worker/base/log.h"
#include "worker/base/thread_pool.h"
#include "worker/cli/team.h"

static bool look_for_gpus(const struct team *team, struct placement_view *view,
                          struct error *error) {
  memcpy(view->host, control_member(team->control, team->rank)->host, sizeof view->host);
  if (team->options.device == CHOOSE_CPU) return true;
  int count = cuda_device_count(error);
  view->gpu_count = MIN(count, PLACEMENT_MAX_GPUS);
  for (int gpu = 0; gpu < view->gpu_count; gpu++) view->gpu_ids[gpu] = cuda_device_identity(gpu);
  if (count > 0) return true;
  if (team->options.device == CHOOSE_CUDA) return error_prefix(error, "--device cuda");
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
  return team->device != NULL;
}

void team_open_collective(struct team *team, size_t max_count) {
  struct transport ranks = {team->control, team->rank, team->options.rank_count, control_gather,
                            control_broadcast};
  if (team->device_kind == DEVICE_CPU || ranks.rank_count == 1) {
    team->collective = host_collective_open(team->device, ranks, max_count);
    return;
  }
  struct deadline *deadline =
      deadline_start(team->options.join_timeout_s, "connecting the GPUs (see --join-timeout)");
  team->collective = nccl_collective_open(team->device, ranks, max_count);
  bool wants_peer = team->options.all_reduce == ALL_REDUCE_PEER;
  if (wants_peer && !team->placement.group_spans_hosts)
    team->collective = peer_collective_open(team->collective, team->placement.sharer_count > 1);
  else if (wants_peer && team->rank == 0)
    log_warning("--allreduce peer gives way to NCCL: the ranks are on several hosts");
  deadline_meet(deadline);
}

void team_log_rank(const struct team *team) {
  const struct member *self = control_member(team->control, team->rank);
  char transports[ERROR_MESSAGE_BYTES] = "gRPC";
  if (team->device_kind == DEVICE_CUDA) nccl_describe_transports(transports, sizeof transports);
  log_info("on %s (pid %d), %s; transport: %s", self->host, self->pid, team->device->name,
           transports);
}
