#include "worker/control/placement.h"

#include "worker/control/rank_list.h"

struct seating {
  const struct placement_view *views;
  const struct placement *placements;
  int seated_count;
};

static bool on_same_host(const struct placement_view *one, const struct placement_view *other) {
  return strcmp(one->host, other->host) == 0;
}

// The seated ranks that use the device which `view` knows as `gpu`.
static int count_users(struct seating seating, const struct placement_view *view, int gpu) {
  int count = 0;
  for (int rank = 0; rank < seating.seated_count; rank++) {
    const struct placement_view *other = &seating.views[rank];
    count += gpu == PLACEMENT_ON_CPU
                 ? on_same_host(view, other)
                 : view->gpu_ids[gpu] == other->gpu_ids[seating.placements[rank].gpu];
  }
  return count;
}

static int least_used_gpu(struct seating seating, const struct placement_view *view) {
  int best = view->gpu_count ? 0 : PLACEMENT_ON_CPU;
  for (int gpu = 1; gpu < view->gpu_count; gpu++)
    if (count_users(seating, view, gpu) < count_users(seating, view, best)) best = gpu;
  return best;
}

static bool check_one_kind(const struct placement_view *views, int rank_count,
                           struct error *error) {
  bool has_none[CONTROL_MAX_RANKS];
  int count = 0, first = 0;
  for (int rank = rank_count - 1; rank >= 0; rank--) {
    has_none[rank] = views[rank].gpu_count == 0;
    if (has_none[rank]) count++, first = rank;
  }
  return count == 0 || count == rank_count ||
         error_input(error, "the other ranks have GPUs, but there is none for %s (%d is on %s)",
                     rank_list_of(has_none, rank_count).text, first, views[first].host);
}

bool placement_assign(const struct placement_view *views, int rank_count, bool may_share_gpus,
                      struct placement *placements, struct error *error) {
  if (!check_one_kind(views, rank_count, error)) return false;
  struct seating seating = {views, placements, 0};
  bool shares_devices = false;
  for (int rank = 0; rank < rank_count; rank++, seating.seated_count++) {
    const struct placement_view *view = &views[rank];
    placements[rank] = (struct placement){.gpu = least_used_gpu(seating, view)};
    shares_devices |= count_users(seating, view, placements[rank].gpu) > 0;
    if (shares_devices && view->gpu_count && !may_share_gpus)
      return error_input(error,
                         "--tp %d needs a GPU for each rank, and the %d that rank %d on %s can see "
                         "%s taken; for a test, add --share-gpu",
                         rank_count, view->gpu_count, rank, view->host,
                         view->gpu_count == 1 ? "is" : "are");
  }
  for (int rank = 0; rank < rank_count; rank++) {
    struct placement *placement = &placements[rank];
    placement->sharer_count = count_users(seating, &views[rank], placement->gpu);
    for (int gpu = 0; gpu < views[rank].gpu_count; gpu++)
      placement->idle_gpu_count += count_users(seating, &views[rank], gpu) == 0;
    placement->group_shares_devices = shares_devices;
  }
  return true;
}
