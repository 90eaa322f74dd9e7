#include "worker/rank/feature_tap.h"

struct feature_tap feature_tap_create(struct allotter *allotter, int token_count,
                                      const struct forward *head, const struct speculation *op) {
  const struct draft_head *config = &head->config.draft_head;
  int size = head->config.hidden_size;
  struct feature_tap tap = {
      .head = head, .op = op, .features = allot_activations(allotter, token_count, size)};
  for (int i = 0; config->norms_each_feature && i < config->feature_count; i++)
    tap.norms[i] = allot_activations(allotter, 1, size);
  return tap;
}

bool feature_tap_load(const struct feature_tap *tap, const struct checkpoint *checkpoint,
                      struct error *error) {
  struct device *device = tap->head->device;
  size_t size = (size_t)tap->head->config.hidden_size,
         bytes = size * dtype_bytes(device->activation_dtype);
  float *values = NEW(float, size);
  char *converted = NEW(char, bytes);
  bool ok = true;
  for (int i = 0; ok && i < DRAFT_HEAD_MAX_FEATURES && tap->norms[i]; i++) {
    ok = checkpoint_feature_norm(checkpoint, i, values, error);
    dtype_convert(converted, device->activation_dtype, values, DTYPE_F32, size);
    device->upload(device, tap->norms[i], converted, bytes);
  }
  free(converted);
  free(values);
  return ok;
}

// A projection of several layers' states is a sum over those layers, so none has to be copied.
void feature_tap_queue(const struct feature_tap *tap, const struct batch *batch, const void *hidden,
                       int layer) {
  const struct forward *head = tap->head;
  const struct draft_head *config = &head->config.draft_head;
  struct device *device = head->device;
  int done_count = 0;
  for (int i = 0; i < config->feature_count; i++) done_count += config->feature_layers[i] < layer;
  for (int i = 0; i < config->feature_count; i++) {
    if (config->feature_layers[i] != layer) continue;
    struct projection op = {.in = hidden,
                            .token_count = batch->token_count,
                            .norm = tap->norms[i],
                            .norm_epsilon = head->config.norm_epsilon,
                            .weight = head->weights.draft_head.features[i],
                            .finish = done_count ? PROJECT_ADD : PROJECT_STORE,
                            .out = tap->features};
    device->kernels->project(device, &op);
    if (++done_count == config->feature_count)
      device->kernels->keep_features(device, batch, tap->op, tap->features);
  }
}
