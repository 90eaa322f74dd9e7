#include "worker/rank/graphs.h"

#include "worker/rank/tail.h"

struct capture {
  const struct forward *forward;
  struct forward_step step;
};

static void queue_body(void *context) {
  const struct capture *capture = context;
  forward_queue(capture->forward, &capture->step);
}

static void queue_whole(void *context) {
  const struct capture *capture = context;
  forward_queue(capture->forward, &capture->step);
  tail_queue(capture->forward, &capture->step);
}

static struct bucket_graphs capture_bucket(const struct forward *forward, struct feeder *feeder,
                                           const struct rank_options *options, int size) {
  struct device *device = forward->device;
  struct step_plan padding = {.graph_size = size};
  struct capture capture = {forward, {.batch = feeder_upload(feeder, &padding)}};
  struct bucket_graphs graphs;
  for (int tail = 0; tail < 2; tail++) {
    // Libraries load kernels and open connections on first use, which a capture would not allow.
    // One layer has all the shapes.
    capture.step.gathers_logits = tail;
    capture.step.layer_count = 1;
    device->tunes_kernels = options->tunes_kernels;
    queue_whole(&capture);
    device->tunes_kernels = false;
    capture.step.layer_count = forward->config.layer_count;
    const char *dot_path = size == 1 && !tail ? options->graph_dot_path : NULL;
    graphs.by_tail[tail] = device->capture(device, queue_whole, &capture, dot_path);
  }
  graphs.body = device->capture(device, queue_body, &capture, NULL);
  device_synchronize(device);
  return graphs;
}

struct bucket_graphs *graphs_capture(const struct forward *forward, struct feeder *feeder,
                                     const struct rank_options *options) {
  const struct step_limits *limits = &options->limits;
  struct bucket_graphs *graphs = NEW(struct bucket_graphs, limits->slot_count + 1);
  for (int size = 1; size <= limits->slot_count; size++)
    if (step_bucket(limits, size) == size)
      graphs[size] = capture_bucket(forward, feeder, options, size);
  return graphs;
}
