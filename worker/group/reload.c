#include "worker/group/reload.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/deadline.h"
#include "worker/base/file.h"
#include "worker/base/log.h"
#include "worker/group/model.h"
#include "worker/group/reload_files.h"
#include "worker/group/reload_text.h"
#include "worker/model/adapter.h"
#include "worker/model/fingerprint.h"
#include "worker/model/layout.h"
#include "worker/model/successor.h"

static const double CANCEL_POLL_S = 0.05;

// The next checkpoint, as one rank has it open.
struct successor {
  struct reload_files files;
  const char *base; // The files' folder, unless they are an adapter.
  struct model_config config;
  struct checkpoint *checkpoint;
  uint64_t fingerprint;
};

// The answers must be those of a group that is started on it. A GPU rounds fp32 to bf16.
static bool check_dtype(const struct group *group, const struct successor *next,
                        struct error *error) {
  enum dtype ours = checkpoint_dtype(group->checkpoint), its = checkpoint_dtype(next->checkpoint);
  bool are_bf16 = group->team.device_kind == DEVICE_CUDA && ours != DTYPE_F16 && its != DTYPE_F16;
  return ours == its || are_bf16 ||
         error_input(error, "its weights are %s, and the group's are %s", dtype_name(its),
                     dtype_name(ours));
}

static bool check_alike(const struct group *group, const struct successor *next,
                        struct error *error) {
  if (successor_check_model(&group->config, &next->config, error) &&
      check_dtype(group, next, error) &&
      (group->team.rank != 0 ||
       reload_text_check(group, next->files.folder, next->base, &next->config, error)))
    return true;
  struct error cause = *error;
  return error_input(error, "%s: %s; only a restart can change that", next->files.folder,
                     cause.message);
}

static bool find_files(const struct group *group, const char *path, struct successor *next,
                       struct error *error) {
  const char *root = group->reload_root;
  if (!root) return error_input(error, "it was started without --reload-root");
  if (!reload_files_open(root, path, &next->files, error)) return false;
  next->base = next->files.folder;
  if (!next->files.is_adapter) return true;
  next->base = group->reloaded_base ? group->reloaded_base : group->sources.base;
  return reload_files_add_base(group->reloaded_base ? root : NULL, next->base, &next->files,
                               error) ||
         error_prefix(error, "the adapter's base");
}

static bool open_checkpoint(const struct group_options *options, struct successor *next,
                            struct error *error) {
  struct model_config *config = &next->config;
  if (!model_config_load(next->base, config, error) || !group_fit_config(options, config, error))
    return false;
  next->checkpoint = checkpoint_open(next->base, config, error);
  return next->checkpoint && (!next->files.is_adapter ||
                              adapter_merge(next->files.folder, next->checkpoint, config, error));
}

static bool open_successor(const struct group *group, const char *path, struct successor *next,
                           struct error *error) {
  return find_files(group, path, next, error) &&
         open_checkpoint(&group->team.options, next, error) &&
         reload_files_check_names(&next->files, error) && check_alike(group, next, error) &&
         (successor_check_finite(&next->config, next->checkpoint, error) ||
          error_prefix(error, "%s", next->files.folder)) &&
         fingerprint_weights(&next->config, next->checkpoint, &next->fingerprint, error);
}

static void close_successor(struct successor *next) {
  checkpoint_close(next->checkpoint);
  reload_files_close(&next->files);
}

// A host may have a stale copy of the folder.
static bool all_accept(struct group *group, const struct successor *next, bool is_open,
                       struct error *error) {
  struct trait trait = {.name = "the fingerprint of the checkpoint's weights"};
  snprintf(trait.value, TRAIT_BYTES, "%016" PRIx64, next->fingerprint);
  bool accepts = is_open && rank_check_refill(group->rank, next->checkpoint, error);
  return group_agree(group, accepts, error) &&
         control_compare(group->team.control, &trait, 1, error) &&
         group_agree(group, reload_files_check_contents(&next->files, error), error);
}

// All ranks do this together, with no step in flight. `next` is left with the old checkpoint.
static bool swap(struct group *group, struct successor *next, bool is_open, struct error *error) {
  if (!all_accept(group, next, is_open, error)) return false;
  if (!rank_refill(group->rank, next->checkpoint, error) ||
      !reload_files_check_contents(&next->files, error))
    fatal("a reload has failed half-way, so the weights are of no one checkpoint: %s",
          error->message);
  struct checkpoint *old = group->checkpoint;
  group->checkpoint = next->checkpoint;
  next->checkpoint = old;
  if (!next->files.is_adapter) {
    free(group->reloaded_base);
    group->reloaded_base = string_format("%s", next->base);
  }
  return group_agree(group, true, error);
}

void reload_follow(void *context) {
  struct group *group = context;
  char path[PATH_MAX];
  control_broadcast(group->team.control, path, sizeof path);
  struct successor next = {0};
  struct error error; // The leader hears of it.
  swap(group, &next, open_successor(group, path, &next, &error), &error);
  close_successor(&next);
}

static bool lead_swap(struct group *group, struct successor *next, struct error *error) {
  struct deadline *deadline = deadline_start(group->team.options.step_timeout_s, "a reload",
                                             "raise --step-timeout if it is merely slow");
  char path[PATH_MAX] = {0};
  snprintf(path, sizeof path, "%s", next->files.below_root);
  control_send_order(group->team.control, (struct step_order){.reloads = true},
                     &(struct step_plan){0});
  control_broadcast(group->team.control, path, sizeof path);
  bool has_swapped = swap(group, next, true, error);
  deadline_meet(deadline);
  return has_swapped;
}

static bool await_old_requests(struct engine *engine, const atomic_bool *is_cancelled,
                               struct error *error) {
  while (!engine_await_idle_until(engine, clock_now_s() + CANCEL_POLL_S) && !*is_cancelled)
    continue;
  return !*is_cancelled || error_failure(error, "its call has ended");
}

static bool pause_and_swap(struct group *group, struct successor *next,
                           const atomic_bool *is_cancelled, struct reload_report *report,
                           struct error *error) {
  struct engine *engine = group->service.engine;
  double held_s = clock_now_s();
  engine_hold(engine);
  log_info("reloading %s; new requests wait", next->files.folder);
  bool is_idle = await_old_requests(engine, is_cancelled, error);
  double idle_s = clock_now_s();
  bool has_swapped = is_idle && lead_swap(group, next, error);
  engine_resume(engine, has_swapped ? next->files.folder : NULL);
  *report = (struct reload_report){.wait_s = idle_s - held_s, .load_s = clock_now_s() - idle_s};
  return has_swapped;
}

static void warn_of_adapters(const struct group *group, const char *whole_checkpoint) {
  if (file_exists(whole_checkpoint, ADAPTER_CONFIG_FILE))
    log_warning(
        "the adapter beside its weights is not merged; reload that from a folder of its own");
  else if (group->team.options.adapter)
    log_warning("it serves as it is, without --adapter %s", group->team.options.adapter);
}

bool reload_lead(void *context, const char *path, const atomic_bool *is_cancelled,
                 struct reload_report *report, struct error *error) {
  struct group *group = context;
  struct successor next = {0};
  bool has_swapped = open_successor(group, path, &next, error) &&
                     pause_and_swap(group, &next, is_cancelled, report, error);
  if (has_swapped)
    log_info("%s serves, after %.2f s for the running requests and %.2f s to load",
             next.files.folder, report->wait_s, report->load_s);
  else
    log_warning("no reload, and the old weights serve on: %s", error->message);
  if (has_swapped && !next.files.is_adapter) warn_of_adapters(group, next.base);
  close_successor(&next);
  return has_swapped;
}
