#include "worker/rank/rank.h"

#include "worker/base/clock.h"
#include "worker/rank/buffers.h"
#include "worker/rank/footprint.h"
#include "worker/rank/graphs.h"
#include "worker/rank/speculator.h"
#include "worker/rank/tail.h"
#include "worker/rank/watchdog.h"

_Static_assert((int)STEPS_IN_FLIGHT <= (int)DEVICE_FENCES, "each step in flight needs a fence");

struct rank {
  struct rank_options options;
  struct footprint footprint;
  struct forward forward;
  struct feeder feeder;
  struct speculator *speculator; // NULL without speculation.
  struct watchdog *watchdog;
  struct graphs *graphs;     // NULL where none are captured.
  struct readback *readback; // On the device.
  struct {
    struct readback *readback; // Pinned.
    int output_count;
  } flights[STEPS_IN_FLIGHT];
  struct forward_step newest;
  bool awaits_masks; // The newest step has no tail yet.
  uint64_t launched_steps;
  struct rank_counters counters;
  struct logits_tap tap;
};

static struct footprint_basis basis_of(const struct device *device,
                                       const struct rank_options *options) {
  return (struct footprint_basis){.config = options->config,
                                  .draft_config = options->draft_config,
                                  .limits = options->limits,
                                  .kind = device->kind,
                                  .precision = precision_of(device),
                                  .captures_graphs = options->captures_graphs};
}

bool rank_check_fit(struct device *device, const struct rank_options *options,
                    struct error *error) {
  struct footprint_basis basis = basis_of(device, options);
  basis.program_bytes = cpu_resident_bytes();
  struct footprint footprint = footprint_of(&basis, &options->shard);
  int page_count = footprint_least_pages(&options->limits);
  // The context is already out of what is free.
  uint64_t needed =
      footprint_bytes(&footprint, page_count) - footprint.context_bytes + footprint.headroom_bytes;
  uint64_t free_bytes = device->free_bytes(device), share = free_bytes / options->device_sharers;
  uint64_t allowed = options->allowed_bytes / options->device_sharers;
  if (needed <= share)
    return needed + footprint.context_bytes <= allowed ||
           error_input(
               error,
               "the model needs %.1f GiB on each rank, and --gpu-memory-utilization allows %.1f",
               (double)(needed + footprint.context_bytes) / GIB, (double)allowed / GIB);
  uint64_t whole_bytes = free_bytes + options->device_sharers * footprint.context_bytes;
  int enough = footprint_smallest_group(&basis, whole_bytes, page_count);
  char *remedy =
      enough ? string_format("--tp %d would fit, with a device like it for each rank", enough)
             : string_format("no --tp would fit on devices like it");
  error_input(error, "the model needs %.1f GiB on each rank, and %s has %.1f GiB free for one; %s",
              (double)needed / GIB, device->name, (double)share / GIB, remedy);
  free(remedy);
  return false;
}

static bool allocate_buffers(struct rank *rank, struct error *error) {
  struct forward *f = &rank->forward;
  struct step_limits limits = rank->options.limits;
  struct allotter allotter = allotter_of(f->device);
  rank->readback = buffers_allot(&allotter, limits, f, &rank->feeder);
  for (int i = 0; i < STEPS_IN_FLIGHT; i++)
    rank->flights[i].readback = allot_pinned(&allotter, readback_bytes(limits.output_count));
  if (limits.drafts.per_step)
    rank->speculator = speculator_create(&allotter, &limits, rank->options.draft_config, &f->shard);
  if (allotter.is_short)
    return error_failure(error, "%s has too little memory; lower --max-batch", f->device->name);
  f->device->copy(f->device, f->rope_frequencies, f->config.rope_frequencies,
                  sizeof f->config.rope_frequencies);
  return true;
}

static struct draft_model *draft_model_of(const struct rank *rank) {
  return rank->speculator ? rank->speculator->model : NULL;
}

struct rank *rank_load(struct device *device, const struct rank_options *options,
                       const struct checkpoint *checkpoint, struct error *error) {
  struct rank *rank = NEW(struct rank, 1);
  struct forward *f = &rank->forward;
  *f = (struct forward){.device = device, .config = *options->config, .shard = options->shard};
  rank->options = *options;
  rank->options.config = &f->config;
  struct footprint_basis basis = basis_of(device, options);
  rank->footprint = footprint_of(&basis, &f->shard);
  struct kernel_limits limits = buffers_kernel_limits(options->limits, f, options->draft_config);
  limits.sharer_count = options->device_sharers;
  if (device->kernels->reserve(device, &limits, error) && allocate_buffers(rank, error) &&
      weights_load(&f->weights, &f->config, &f->shard, checkpoint, device, error) &&
      (!draft_model_of(rank) ||
       draft_model_load(draft_model_of(rank), options->draft_checkpoint, f, error)))
    return rank;
  rank_free(rank);
  return NULL;
}

static void queue_step(const struct forward *forward, const struct forward_step *step) {
  forward_queue(forward, step);
  tail_queue(forward, step);
}

// What libraries take for the largest step, they must have taken before the KV cache is sized.
static void warm_up_full_step(struct rank *rank) {
  struct forward_step step = {
      .batch = feeder_upload_blank_step(&rank->feeder), .gathers_logits = true, .layer_count = 1};
  queue_step(&rank->forward, &step);
  device_synchronize(rank->forward.device);
}

static const struct forward *widest_model(const struct rank *rank) {
  const struct draft_model *draft = draft_model_of(rank);
  bool is_wider = draft && draft->forward.config.hidden_size > rank->forward.config.hidden_size;
  return is_wider ? &draft->forward : &rank->forward;
}

void *rank_scratch(const struct rank *rank) {
  return widest_model(rank)->hidden;
}

size_t rank_scratch_count(const struct rank *rank) {
  return (size_t)rank->options.limits.token_count * widest_model(rank)->config.hidden_size;
}

void rank_connect(struct rank *rank, struct collective *collective) {
  struct forward *f = &rank->forward;
  f->collective = collective;
  if (draft_model_of(rank)) draft_model_of(rank)->forward.collective = collective;
  rank->watchdog = watchdog_start(collective, rank->options.step_timeout_s);
  watchdog_feed(rank->watchdog, true);
  if (f->device->kind == DEVICE_CUDA) warm_up_full_step(rank);
  if (rank->options.captures_graphs)
    rank->graphs = graphs_capture(f, &rank->feeder, &rank->options);
  f->device->copy(f->device, rank->readback, &(struct readback){0}, readback_bytes(0));
  watchdog_feed(rank->watchdog, false);
}

void rank_disconnect(struct rank *rank) {
  struct device *device = rank->forward.device;
  if (rank->graphs) {
    device->adopt(device);
    device->drop_graphs(device);
    graphs_free(rank->graphs);
  }
  if (rank->watchdog) watchdog_stop(rank->watchdog);
  rank->graphs = NULL;
  rank->watchdog = NULL;
}

bool rank_check_refill(struct rank *rank, const struct checkpoint *checkpoint,
                       struct error *error) {
  struct forward *f = &rank->forward;
  f->device->adopt(f->device);
  return weights_check(&f->weights, checkpoint, error);
}

bool rank_refill(struct rank *rank, const struct checkpoint *checkpoint, struct error *error) {
  ASSERT(rank_steps_in_flight(rank) == 0);
  struct forward *f = &rank->forward;
  f->device->adopt(f->device);
  return weights_fill(&f->weights, checkpoint, error);
}

struct rank_sizes rank_sizes(const struct rank *rank) {
  const struct forward *f = &rank->forward;
  return (struct rank_sizes){.weight_bytes = f->weights.bytes,
                             .streamed_weight_bytes = f->weights.streamed_bytes,
                             .page_bytes = rank->footprint.page_bytes};
}

int64_t rank_pages_that_fit(const struct rank *rank) {
  struct device *device = rank->forward.device;
  uint64_t share = device->free_bytes(device) / rank->options.device_sharers;
  uint64_t allowed = rank->options.allowed_bytes / rank->options.device_sharers;
  uint64_t taken = footprint_bytes(&rank->footprint, 0);
  return footprint_pages_in(&rank->footprint, MIN(share, allowed - MIN(taken, allowed)));
}

bool rank_allocate_kv(struct rank *rank, int page_count, struct error *error) {
  struct device *device = rank->forward.device;
  uint64_t draft_page_bytes = rank->footprint.drafter_page_bytes;
  uint64_t bytes = page_count * rank->footprint.page_bytes;
  uint64_t own_bytes = bytes - page_count * draft_page_bytes;
  rank->feeder.kv_cache = device->allocate(device, own_bytes);
  rank->feeder.kv_layer_bytes = (int64_t)own_bytes / rank->forward.config.layer_count;
  return (rank->feeder.kv_cache &&
          (!rank->speculator ||
           speculator_allocate_pages(rank->speculator, page_count, draft_page_bytes))) ||
         error_failure(error, "%s has no room for %.1f GiB of KV cache; lower --kv-tokens",
                       device->name, (double)bytes / GIB);
}

void rank_free(struct rank *rank) {
  rank_disconnect(rank);
  weights_free(&rank->forward.weights);
  feeder_free(&rank->feeder);
  if (rank->speculator) speculator_free(rank->speculator);
  free(rank);
}

int rank_steps_in_flight(const struct rank *rank) {
  return (int)(rank->launched_steps - rank->counters.steps);
}

struct rank_counters rank_counters(const struct rank *rank) {
  return rank->counters;
}

// Queues what follows the newest step's tail.
static void close_step(struct rank *rank, const struct step_plan *plan) {
  struct device *device = rank->forward.device;
  if (rank->speculator)
    speculator_close(rank->speculator, plan, &rank->newest,
                     plan->graph_size ? &rank->graphs->of_rounds : NULL);
  int turn = (int)(plan->number % STEPS_IN_FLIGHT), outputs = (int)plan->outputs.count;
  rank->flights[turn].output_count = outputs;
  device->copy(device, rank->flights[turn].readback, rank->readback, readback_bytes(outputs));
  device->signal(device, turn);
}

void rank_launch(struct rank *rank, const struct step_plan *plan) {
  ASSERT(plan->number == rank->launched_steps && rank_steps_in_flight(rank) < STEPS_IN_FLIGHT);
  ASSERT(!rank->awaits_masks);
  struct device *device = rank->forward.device;
  device->adopt(device);
  watchdog_feed(rank->watchdog, true);
  rank->launched_steps++;
  rank->awaits_masks = plan->mask_count > 0;
  rank->newest = (struct forward_step){.batch = feeder_upload(&rank->feeder, plan),
                                       .gathers_logits = plan->gathers_logits,
                                       .selects_outputs = !step_plan_only_decodes(plan),
                                       .layer_count = rank->forward.config.layer_count};
  if (rank->speculator) speculator_open(rank->speculator, plan, &rank->feeder, &rank->newest);
  if (plan->graph_size) {
    ASSERT(rank->graphs && !rank->newest.selects_outputs);
    rank->counters.graph_replays += graphs_queue(rank->graphs, &rank->forward, plan, &rank->newest);
  } else if (rank->awaits_masks) {
    forward_queue(&rank->forward, &rank->newest);
  } else {
    queue_step(&rank->forward, &rank->newest);
  }
  if (rank->awaits_masks) return;
  if (rank->tap.take && plan->gathers_logits)
    logits_tap_run(rank->tap, &rank->forward, rank->newest.batch.output_count);
  close_step(rank, plan);
}

void rank_tap_logits(struct rank *rank, struct logits_tap tap) {
  rank->tap = tap;
}

void rank_finish(struct rank *rank, const struct step_plan *plan) {
  ASSERT(rank->awaits_masks && rank_steps_in_flight(rank) == 1);
  rank->awaits_masks = false;
  feeder_upload_masks(&rank->feeder, plan);
  tail_queue(&rank->forward, &rank->newest);
  close_step(rank, plan);
}

struct step_result rank_collect(struct rank *rank) {
  ASSERT(rank_steps_in_flight(rank) > (rank->awaits_masks ? 1 : 0));
  struct device *device = rank->forward.device;
  int turn = (int)(rank->counters.steps % STEPS_IN_FLIGHT);
  device->wait(device, turn);
  const struct readback *readback = rank->flights[turn].readback;
  rank->counters.expert_read_bytes = readback->expert_read_bytes;
  struct step_result result = {.number = rank->counters.steps++,
                               .checksum = readback->checksum,
                               .outputs = readback->results,
                               .output_count = rank->flights[turn].output_count};
  if (rank->speculator) result.drafts = rank->speculator->reports[turn];
  for (int i = 0; i < result.output_count; i++)
    result.checksum = hash_step(result.checksum, (uint64_t)result.outputs[i].token.id);
  watchdog_feed(rank->watchdog, rank_steps_in_flight(rank) > 0);
  return result;
}

double rank_measure_read_bandwidth(struct rank *rank) {
  enum { ROUNDS = 5, PASSES = 4 };
  const struct forward *f = &rank->forward;
  struct device *device = f->device;
  device->adopt(device);
  double best = 0;
  for (int round = 0; round < ROUNDS; round++) {
    double started_s = clock_now_s();
    // The sum goes to a buffer that is idle between steps.
    for (int pass = 0; pass < PASSES; pass++)
      device->kernels->checksum(device, f->hidden, f->weights.memory, f->weights.bytes);
    device_synchronize(device);
    double rate = PASSES * (double)f->weights.bytes / (clock_now_s() - started_s);
    best = MAX(best, rate);
  }
  return best;
}
