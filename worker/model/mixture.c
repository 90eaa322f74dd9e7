#include "worker/model/mixture.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "worker/base/numbers.h"

enum { QWEN_EXPERT_SIZE = 768, LLAMA4_DENSE_SIZE = 16384 }; // Where the file is silent.

static void refuse_experts(struct settings file, const struct family *family) {
  static const char *const KEYS[] = {"num_local_experts", "num_experts", "n_routed_experts"};
  for (size_t i = 0; i < COUNT_OF(KEYS); i++)
    if (json_number_value(settings_get(file, KEYS[i])) > 1)
      settings_refuse(file, "a mixture of experts (%s) is not supported for %s", KEYS[i],
                      family->model_type);
}

static void read_counts(struct settings file, const struct family *family,
                        struct mixture *mixture) {
  int count = settings_integer(file, "num_experts", family->expert_count, 1, MODEL_MAX_EXPERTS);
  mixture->expert_count = settings_integer(file, "num_local_experts", count, 1, MODEL_MAX_EXPERTS);
  if (settings_get(file, "num_experts") && mixture->expert_count != count)
    settings_refuse(file, "num_experts and num_local_experts differ; remove one");
  mixture->choice_count =
      settings_integer(file, "num_experts_per_tok", family->choice_count, 1, MODEL_MAX_CHOICES);
  if (mixture->choice_count > mixture->expert_count)
    settings_refuse(file, "num_experts_per_tok is %d, but there are only %d experts",
                    mixture->choice_count, mixture->expert_count);
}

static void mark_every(struct settings file, const char *key, struct model_config *config) {
  int step = settings_integer(file, key, 1, 1, INT_MAX);
  for (int layer = 0; layer < config->layer_count; layer++)
    config->mixture.in_layer[layer] = (layer + 1) % step == 0;
}

// A model that was cut short may list layers that it no longer has.
static void mark_listed(struct settings file, const char *key, bool has_experts,
                        struct model_config *config) {
  const json_t *list = settings_get(file, key);
  bool is_sound = !list || json_is_array(list);
  for (size_t i = 0; is_sound && i < json_array_size(list); i++) {
    double layer = json_number_value(json_array_get(list, i));
    is_sound = json_is_number(json_array_get(list, i)) && layer >= 0 && layer == floor(layer);
    if (is_sound && layer < config->layer_count) config->mixture.in_layer[(int)layer] = has_experts;
  }
  if (!is_sound) settings_refuse(file, "%s must be a list of layers' numbers", key);
}

static void read_mixtral(struct model_config *config) {
  config->ffn_naming = NAMING_MIXTRAL;
  config->mixture.ffn_size = config->ffn_size;
  config->mixture.renormalises = true;
  for (int layer = 0; layer < config->layer_count; layer++) config->mixture.in_layer[layer] = true;
}

static void read_qwen(struct settings file, struct model_config *config) {
  config->mixture.ffn_size =
      settings_integer(file, "moe_intermediate_size", QWEN_EXPERT_SIZE, 1, MODEL_MAX_FFN_SIZE);
  config->mixture.renormalises = settings_flag(file, "norm_topk_prob", false);
  mark_every(file, "decoder_sparse_step", config);
  mark_listed(file, "mlp_only_layers", false, config);
}

static void read_llama4(struct settings file, struct model_config *config) {
  config->ffn_naming = NAMING_LLAMA4;
  config->mixture.ffn_size = config->ffn_size;
  config->ffn_size =
      settings_integer(file, "intermediate_size_mlp", LLAMA4_DENSE_SIZE, 1, MODEL_MAX_FFN_SIZE);
  config->mixture.has_shared_expert = config->mixture.uses_sigmoid = true;
  if (settings_get(file, "moe_layers"))
    mark_listed(file, "moe_layers", true, config);
  else
    mark_every(file, "interleave_moe_layer_step", config);
}

void mixture_read(struct settings file, const struct family *family, struct model_config *config) {
  switch (family->mixture_kind) {
  case MIXTURE_NONE: refuse_experts(file, family); return;
  case MIXTURE_MIXTRAL: read_mixtral(config); break;
  case MIXTURE_QWEN: read_qwen(file, config); break;
  case MIXTURE_LLAMA4: read_llama4(file, config); break;
  }
  read_counts(file, family, &config->mixture);
  if (!memchr(config->mixture.in_layer, false, (size_t)config->layer_count)) config->ffn_size = 0;
}
