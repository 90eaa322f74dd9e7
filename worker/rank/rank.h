// One rank of a group: a shard of the model on a device, which executes step plans and decides
// nothing. It is loaded, then connected, then given its KV cache.
#pragma once

#include "collective/collective.h"
#include "worker/model/shard.h"
#include "worker/rank/logits_tap.h"
#include "worker/step/step.h"

struct rank_options {
  const struct model_config *config;
  const struct model_config *draft_config; // If the limits call for a draft model.
  const struct checkpoint *draft_checkpoint;
  struct shard shard;
  struct step_limits limits;
  int device_sharers;     // Ranks that draw on the same memory, this one included.
  uint64_t allowed_bytes; // The most that they may take together.
  bool captures_graphs;
  bool tunes_kernels;         // By timing them, for the graphs.
  const char *graph_dot_path; // Where to draw the graph of one sequence, or NULL.
  double step_timeout_s;
};

struct rank_counters {
  uint64_t steps, graph_replays;
  uint64_t expert_read_bytes; // Of the experts that those steps chose.
};

struct rank_sizes {
  uint64_t weight_bytes;
  uint64_t streamed_weight_bytes; // What every step reads, beside its experts.
  uint64_t page_bytes;            // Of one KV page, over all layers.
};

struct rank;

// Refuses a model that the device cannot run. Refuses a shard that it has no room for, and names a
// group size that would fit.
bool rank_check_fit(struct device *device, const struct rank_options *options, struct error *error);

// The device's memory stays taken until it is closed. Returns NULL on error.
struct rank *rank_load(struct device *device, const struct rank_options *options,
                       const struct checkpoint *checkpoint, struct error *error);

// Device memory with room for the hidden states of a full step, free for any use between steps,
// and how many values those are.
void *rank_scratch(const struct rank *rank);
size_t rank_scratch_count(const struct rank *rank);

// Warms up and captures the graphs, over a `collective` that has as much room. All ranks do this
// together. After a disconnect, with no step in flight, they may connect to another.
void rank_connect(struct rank *rank, struct collective *collective);
void rank_disconnect(struct rank *rank);

// Whether `checkpoint`, of the same config, can replace the weights; and doing that, in place. No
// step may be in flight. After a failed refill the weights are of no use.
bool rank_check_refill(struct rank *rank, const struct checkpoint *checkpoint, struct error *error);
bool rank_refill(struct rank *rank, const struct checkpoint *checkpoint, struct error *error);

// The KV pages that fit in this rank's share of the memory that is free now, and allowed.
int64_t rank_pages_that_fit(const struct rank *rank);
bool rank_allocate_kv(struct rank *rank, int page_count, struct error *error);

void rank_free(struct rank *rank);

// Queues a step. Fewer than STEPS_IN_FLIGHT may be in flight. One thread at a time may use these.
void rank_launch(struct rank *rank, const struct step_plan *plan);
// A step with masks is queued only as far as its logits. This queues the rest, before any other
// launch, once the plan has its masks and the step before has been collected.
void rank_finish(struct rank *rank, const struct step_plan *plan);
// Waits for the oldest step in flight. The result is good until the next launch.
struct step_result rank_collect(struct rank *rank);
int rank_steps_in_flight(const struct rank *rank);
struct rank_counters rank_counters(const struct rank *rank);

struct rank_sizes rank_sizes(const struct rank *rank);

// From now on, a step with no masks that gathers the logits hands them to `tap`, if that has a
// function. No step may be in flight.
void rank_tap_logits(struct rank *rank, struct logits_tap tap);

// Times plain reads of the weights, in bytes a second. No step may be in flight.
double rank_measure_read_bandwidth(struct rank *rank);
