#include "worker/model/config.h"

#include <math.h>
#include <string.h>

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/model/caveats.h"
#include "worker/model/family.h"
#include "worker/model/layers.h"
#include "worker/model/layout.h"
#include "worker/model/mixture.h"
#include "worker/model/rope.h"
#include "worker/model/settings.h"

static void refuse_unsupported(struct settings file) {
  if (!settings_flag(file, "is_causal", true))
    settings_refuse(file, "is_causal: false is not supported");
  if (json_object_size(settings_get(file, "per_layer_config")))
    settings_refuse(file, "per_layer_config is not supported");
  if (settings_get(file, "transformers_weights"))
    settings_refuse(file, "transformers_weights is not supported; give the weights their usual "
                          "file names and remove it");
}

static int read_size(struct settings file, const char *key, int fallback, int max) {
  return settings_integer(file, key, fallback, 1, max);
}

static void read_sizes(struct settings file, const struct family *family,
                       struct model_config *config) {
  config->layer_count = read_size(file, "num_hidden_layers", family->layer_count, MODEL_MAX_LAYERS);
  config->hidden_size = read_size(file, "hidden_size", family->hidden_size, MODEL_MAX_HIDDEN_SIZE);
  config->ffn_size = read_size(file, "intermediate_size", family->ffn_size, MODEL_MAX_FFN_SIZE);
  config->vocab_size = read_size(file, "vocab_size", family->vocab_size, MODEL_MAX_VOCAB_SIZE);
  config->max_context =
      read_size(file, "max_position_embeddings", family->max_context, MODEL_MAX_CONTEXT);
}

static void read_heads(struct settings file, const struct family *family,
                       struct model_config *config) {
  int heads = read_size(file, "num_attention_heads", family->head_count, MODEL_MAX_HEADS);
  int kv_heads = settings_omit(file, "num_key_value_heads") ? family->kv_head_count : 0;
  kv_heads = read_size(file, "num_key_value_heads", kv_heads ? kv_heads : heads, MODEL_MAX_HEADS);
  if (heads % kv_heads)
    settings_refuse(file, "num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)",
                    heads, kv_heads);

  int size = family->head_size ? family->head_size : config->hidden_size / heads;
  size = read_size(file, "head_dim", size, MODEL_MAX_HEAD_SIZE);
  if (size < 2 || size > MODEL_MAX_HEAD_SIZE || size % 2)
    settings_refuse(file, "head_dim is %d, but must be even and from 2 to %d", size,
                    MODEL_MAX_HEAD_SIZE);
  config->head_count = heads;
  config->kv_head_count = kv_heads;
  config->head_size = MIN(size, MODEL_MAX_HEAD_SIZE);
}

// A family ignores the switches that it does not have, as it does in transformers.
static void read_layer(struct settings file, const struct family *family,
                       struct model_config *config) {
  const char *activation = settings_text(file, "hidden_act", "silu");
  if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
    settings_refuse(file, "hidden_act \"%s\" is not supported, only silu", activation);
  settings_refuse_null(file, "rms_norm_eps");
  config->norm_epsilon = (float)settings_number(file, "rms_norm_eps", family->norm_epsilon, 0, 1);
  config->out_bias = family->reads_attention_bias && settings_flag(file, "attention_bias", false);
  config->qkv_bias = config->out_bias || family->has_qkv_bias;
  config->ffn_bias = family->reads_mlp_bias && settings_flag(file, "mlp_bias", false);
  config->qk_norm = family->has_qk_norm;
  config->has_fused_projections = family->has_fused_projections;
}

static double read_multiplier(struct settings file, const char *key) {
  settings_refuse_null(file, key);
  return settings_number(file, key, 1, 1e-6, 1e6);
}

// Granite's four multipliers, with no weight changed. A norm is blind to the size of its input but
// for its epsilon, so the hidden state is kept divided by the residual's multiplier, and the layers
// add to it as in any family. Queries and keys each take the root of attention's, as they turn.
static void read_multipliers(struct settings file, struct model_config *config) {
  double residual = read_multiplier(file, "residual_multiplier");
  config->embedding_scale = (float)(read_multiplier(file, "embedding_multiplier") / residual);
  config->norm_epsilon = (float)(config->norm_epsilon / (residual * residual));
  config->logit_scale = (float)(1 / read_multiplier(file, "logits_scaling"));
  double root = sqrt(read_multiplier(file, "attention_multiplier") * sqrt(config->head_size));
  config->rope_scale *= (float)root;
  config->long_rope.scale *= (float)root;
}

static const char *read_dtype_name(struct settings file, const char *fallback) {
  return settings_text(file, "dtype", settings_text(file, "torch_dtype", fallback));
}

static enum dtype read_dtype(struct settings file, struct settings text) {
  const char *name = read_dtype_name(file, read_dtype_name(text, "float32"));
  if (strcmp(name, "bfloat16") == 0) return DTYPE_BF16;
  return strcmp(name, "float16") == 0 ? DTYPE_F16 : DTYPE_F32;
}

// The family comes first, since no other remedy helps a model that is not of one of ours.
void model_config_read(struct settings file, const char *folder, struct model_config *config) {
  struct settings text;
  const struct family *family = family_read(file, &text);
  config->is_nested = text.object != file.object;
  refuse_unsupported(text);
  if (config->is_nested) refuse_unsupported(file);
  read_sizes(text, family, config);
  read_heads(text, family, config);
  read_layer(text, family, config);
  mixture_read(text, family, config);
  layers_read(text, family, config);
  rope_read(text, family, config);
  if (family->reads_multipliers) read_multipliers(text, config);
  caveats_read(text, family, config);
  config->dtype = read_dtype(file, text);
  quantization_read(settings_get(text, "quantization_config") ? text : file, config);
  const char *tie = "tie_word_embeddings";
  config->tied_embeddings =
      settings_flag(file, tie, settings_flag(text, tie, family->ties_embeddings));
  generation_read_config(text, folder, config->vocab_size, family->eos_id, &config->generation);
  if (config->is_nested)
    generation_read_config(file, folder, config->vocab_size, -1, &config->generation);
}

bool model_config_load(const char *folder, struct model_config *config, struct error *error) {
  if (!file_exists(folder, CONFIG_FILE))
    return error_input(error,
                       "%s has no %s; give the folder of a Hugging Face checkpoint with "
                       "safetensors weights (GGUF and Meta's own format are not read)",
                       folder, CONFIG_FILE);
  *config = (struct model_config){0};
  *error = (struct error){0};
  struct settings file = {.fault = error};

  if (!settings_open(folder, CONFIG_FILE, &file)) return false;
  model_config_read(file, folder, config);
  if (!settings_close(folder, CONFIG_FILE, file)) return false;

  return quantization_load(folder, config, error) &&
         generation_load(folder, config->vocab_size, &config->generation, error);
}

void model_config_fit_context(struct model_config *config, int context) {
  const struct long_rope *long_rope = &config->long_rope;
  if (!long_rope->short_context) return;
  if (context <= long_rope->short_context) {
    config->max_context = MIN(config->max_context, long_rope->short_context);
    return;
  }
  memcpy(config->rope_frequencies, long_rope->frequencies, sizeof config->rope_frequencies);
  config->rope_scale = long_rope->scale;
}
