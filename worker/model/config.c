#include "worker/model/config.h"

#include <limits.h>
#include <strings.h>

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/model/layout.h"
#include "worker/model/rope.h"
#include "worker/model/settings.h"

// What transformers assumes where config.json is silent: first for all families, then for each.
enum {
  DEFAULT_LAYERS = 32,
  DEFAULT_HIDDEN_SIZE = 4096,
  DEFAULT_HEADS = 32,
  DEFAULT_WINDOW = 4096,
  DEFAULT_FIRST_WINDOW_LAYER = 28,
  LLAMA_EOS_ID = 2,
};

enum family { LLAMA, MISTRAL, QWEN2, QWEN3 };

static const struct {
  const char *model_type, *architecture;
  int vocab_size, ffn_size, max_context;
  int kv_head_count, head_size; // 0: follows from the number of heads.
} FAMILIES[] = {
    [LLAMA] = {"llama", "LlamaForCausalLM", 32000, 11008, 2048, 0, 0},
    [MISTRAL] = {"mistral", "MistralForCausalLM", 32000, 14336, 131072, 8, 0},
    [QWEN2] = {"qwen2", "Qwen2ForCausalLM", 151936, 22016, 32768, 32, 0},
    [QWEN3] = {"qwen3", "Qwen3ForCausalLM", 151936, 22016, 32768, 32, 128},
};

static void refuse_quantization(struct settings file, const char *key, const char *method_key) {
  if (!settings_get(file, key)) return;
  settings_refuse(file, "%s (%s) is not supported; use the model's bf16 or fp16 checkpoint", key,
                  settings_text(settings_section(file, key), method_key, "quantized weights"));
}

static void refuse_unsupported(struct settings file) {
  refuse_quantization(file, "quantization_config", "quant_method");
  refuse_quantization(file, "compression_config", "quant_method");
  refuse_quantization(file, "quantization", "mode");

  static const char *const EXPERTS[] = {"num_local_experts", "num_experts", "n_routed_experts"};
  for (size_t i = 0; i < COUNT_OF(EXPERTS); i++)
    if (json_number_value(settings_get(file, EXPERTS[i])) > 1)
      settings_refuse(file, "a mixture of experts (%s) is not supported", EXPERTS[i]);

  if (!settings_flag(file, "is_causal", true))
    settings_refuse(file, "is_causal: false is not supported");
  if (json_object_size(settings_get(file, "per_layer_config")))
    settings_refuse(file, "per_layer_config is not supported");
  if (settings_get(file, "transformers_weights"))
    settings_refuse(file, "transformers_weights is not supported; give the weights their usual "
                          "file names and remove it");
}

// A classifier or an encoder has its family's model_type too, but does not predict tokens.
static void check_architecture(struct settings file, const char *expected) {
  const json_t *names = settings_get(file, "architectures");
  const char *name = NULL;
  for (size_t i = 0; i < json_array_size(names); i++) {
    name = plain_string(json_array_get(names, i));
    if (name && strcasecmp(name, expected) == 0) return;
  }
  if (name) settings_refuse(file, "architecture %s is not supported, only %s", name, expected);
}

static enum family read_family(struct settings file) {
  const char *model_type = settings_text(file, "model_type", NULL);
  if (!model_type) {
    settings_refuse(file, "model_type is missing; is this a Hugging Face checkpoint?");
    return LLAMA;
  }
  for (enum family family = LLAMA; family < COUNT_OF(FAMILIES); family++) {
    if (strcmp(model_type, FAMILIES[family].model_type) != 0) continue;
    check_architecture(file, FAMILIES[family].architecture);
    return family;
  }
  settings_refuse(file, "model_type \"%s\" is not supported, only llama, mistral, qwen2 and qwen3",
                  model_type);
  return LLAMA;
}

static int read_size(struct settings file, const char *key, int fallback, int max) {
  return settings_integer(file, key, fallback, 1, max);
}

static void read_sizes(struct settings file, enum family family, struct model_config *config) {
  config->layer_count = read_size(file, "num_hidden_layers", DEFAULT_LAYERS, MODEL_MAX_LAYERS);
  config->hidden_size = read_size(file, "hidden_size", DEFAULT_HIDDEN_SIZE, MODEL_MAX_HIDDEN_SIZE);
  config->ffn_size =
      read_size(file, "intermediate_size", FAMILIES[family].ffn_size, MODEL_MAX_FFN_SIZE);
  config->vocab_size =
      read_size(file, "vocab_size", FAMILIES[family].vocab_size, MODEL_MAX_VOCAB_SIZE);
  config->max_context =
      read_size(file, "max_position_embeddings", FAMILIES[family].max_context, MODEL_MAX_CONTEXT);
}

static void read_heads(struct settings file, enum family family, struct model_config *config) {
  int heads = read_size(file, "num_attention_heads", DEFAULT_HEADS, MODEL_MAX_HEADS);
  int kv_heads = settings_omit(file, "num_key_value_heads") ? FAMILIES[family].kv_head_count : 0;
  kv_heads = read_size(file, "num_key_value_heads", kv_heads ? kv_heads : heads, MODEL_MAX_HEADS);
  if (heads % kv_heads)
    settings_refuse(file, "num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)",
                    heads, kv_heads);

  int size = FAMILIES[family].head_size ? FAMILIES[family].head_size : config->hidden_size / heads;
  size = read_size(file, "head_dim", size, MODEL_MAX_HEAD_SIZE);
  if (size < 2 || size > MODEL_MAX_HEAD_SIZE || size % 2)
    settings_refuse(file, "head_dim is %d, but must be even and from 2 to %d", size,
                    MODEL_MAX_HEAD_SIZE);
  config->head_count = heads;
  config->kv_head_count = kv_heads;
  config->head_size = MIN(size, MODEL_MAX_HEAD_SIZE);
}

// A family ignores the switches that it does not have, as it does in transformers.
static void read_layer(struct settings file, enum family family, struct model_config *config) {
  const char *activation = settings_text(file, "hidden_act", "silu");
  if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
    settings_refuse(file, "hidden_act \"%s\" is not supported, only silu", activation);
  settings_refuse_null(file, "rms_norm_eps");
  config->norm_epsilon = (float)settings_number(file, "rms_norm_eps", 1e-6, 0, 1);
  config->out_bias =
      (family == LLAMA || family == QWEN3) && settings_flag(file, "attention_bias", false);
  config->qkv_bias = config->out_bias || family == QWEN2;
  config->ffn_bias = family == LLAMA && settings_flag(file, "mlp_bias", false);
  config->qk_norm = family == QWEN3;
}

static bool layer_is(const json_t *layer_types, int layer, const char *type) {
  const char *found = plain_string(json_array_get(layer_types, (size_t)layer));
  return found && strcmp(found, type) == 0;
}

static int first_sliding_layer(struct settings file, const json_t *layer_types, int layer_count) {
  int first = 0;
  while (first < layer_count && layer_is(layer_types, first, "full_attention")) first++;
  int end = first;
  while (end < layer_count && layer_is(layer_types, end, "sliding_attention")) end++;
  if (end < layer_count)
    settings_refuse(file,
                    "layer_types is not supported at layer %d: it must list all %d layers, "
                    "full_attention first and sliding_attention after",
                    end, layer_count);
  return first;
}

static void read_window(struct settings file, enum family family, struct model_config *config) {
  if (family == LLAMA) return;
  int window = 0, first_layer = 0;
  if (family == MISTRAL || settings_flag(file, "use_sliding_window", false)) {
    int fallback = settings_omit(file, "sliding_window") ? DEFAULT_WINDOW : 0;
    window = read_size(file, "sliding_window", fallback, INT_MAX);
  }
  const json_t *layer_types = settings_get(file, "layer_types");
  if (layer_types) {
    first_layer = first_sliding_layer(file, layer_types, config->layer_count);
    if (first_layer < config->layer_count && !window)
      settings_refuse(file, "layer_types has sliding_attention, but the sliding window is off");
  } else if (window && family != MISTRAL) {
    first_layer =
        settings_integer(file, "max_window_layers", DEFAULT_FIRST_WINDOW_LAYER, 0, INT_MAX);
  }
  if (!window || first_layer >= config->layer_count) return;
  config->sliding_window = MIN(window, MODEL_MAX_CONTEXT);
  config->first_window_layer = first_layer;
}

static enum dtype read_dtype(struct settings file) {
  const char *name = settings_text(file, "dtype", settings_text(file, "torch_dtype", "float32"));
  if (strcmp(name, "bfloat16") == 0) return DTYPE_BF16;
  return strcmp(name, "float16") == 0 ? DTYPE_F16 : DTYPE_F32;
}

static enum family read_model(struct settings file, struct model_config *config) {
  refuse_unsupported(file);
  enum family family = read_family(file);
  read_sizes(file, family, config);
  read_heads(file, family, config);
  read_layer(file, family, config);
  read_window(file, family, config);
  rope_read(file, config);
  config->dtype = read_dtype(file);
  config->tied_embeddings = settings_flag(file, "tie_word_embeddings", false);
  return family;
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

  if (!settings_open(folder, QUANTIZATION_FILE, &file)) return false;
  refuse_quantization(file, "quantization", "quant_algo");
  if (!settings_close(folder, QUANTIZATION_FILE, file)) return false;

  if (!settings_open(folder, CONFIG_FILE, &file)) return false;
  enum family family = read_model(file, config);
  int usual_eos_id = family == LLAMA || family == MISTRAL ? LLAMA_EOS_ID : -1;
  generation_read_config(file, folder, config->vocab_size, usual_eos_id, &config->generation);
  return settings_close(folder, CONFIG_FILE, file) &&
         generation_load(folder, config->vocab_size, &config->generation, error);
}
