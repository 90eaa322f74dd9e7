// An EAGLE-3 head reads each token beside the features of the position before it. Beyond the text,
// its own last hidden state stands in for those.
//
// Its keys and values lie at the token's position, not the features', and the first position goes
// unseen. So no page depends on a later token, and any prefix can be shared.
#include "worker/rank/draft_method.h"

static void queue_pass(const struct draft_model *model, struct forward_step pass,
                       const void *first_norm) {
  const struct forward *f = &model->forward;
  struct feature_join join = {.hidden = f->hidden,
                              .features = model->tap.features,
                              .size = f->config.hidden_size,
                              .first_norm = first_norm,
                              .embedding_norm = f->weights.draft_head.embedding_norm,
                              .feature_norm = f->weights.draft_head.feature_norm,
                              .norm_epsilon = f->config.norm_epsilon,
                              .norms_residual = f->config.draft_head.norms_residual,
                              .out = model->joined};
  pass.join = &join;
  forward_queue(f, &pass);
}

static void read_text(const struct draft_model *model, const struct forward_step *pass) {
  struct device *device = model->forward.device;
  device->kernels->fetch_features(device, &pass->batch, model->op, 1, model->tap.features);
  queue_pass(model, *pass, NULL);
}

static void predict(const struct draft_model *model, const struct draft_passes *passes, int index) {
  if (index == 0) return; // The recent pass has.
  const struct forward *f = &model->forward;
  struct device *device = f->device;
  int size = f->config.hidden_size;
  if (index == 1)
    device->kernels->select_outputs(device, &passes->recent.batch, model->tap.features, f->hidden,
                                    size);
  else
    device->copy(device, model->tap.features, f->hidden,
                 (size_t)model->op->round_count * size * dtype_bytes(device->activation_dtype));
  queue_pass(model, passes->single,
             f->config.draft_head.norms_output ? f->weights.head.norm : NULL);
}

const struct draft_method EAGLE_METHOD = {read_text, predict};
