#include "worker/model/family.h"

#include <strings.h>

#include "worker/base/array.h"
#include "worker/base/numbers.h"

// clang-format off
static const struct family FAMILIES[] = {
    {"llama", "LlamaForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 11008, .vocab_size = 32000,
     .max_context = 2048, .head_count = 32, .eos_id = 2, .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .reads_attention_bias = true, .reads_mlp_bias = true},
    {"mistral", "MistralForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 14336, .vocab_size = 32000,
     .max_context = 131072, .head_count = 32, .kv_head_count = 8, .window = 4096, .eos_id = 2,
     .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_ALL_LAYERS},
    {"qwen2", "Qwen2ForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 22016, .vocab_size = 151936,
     .max_context = 32768, .head_count = 32, .kv_head_count = 32, .window = 4096, .eos_id = -1,
     .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_LATER_LAYERS, .has_qkv_bias = true},
    {"qwen3", "Qwen3ForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 22016, .vocab_size = 151936,
     .max_context = 32768, .head_count = 32, .kv_head_count = 32, .head_size = 128, .window = 4096,
     .eos_id = -1, .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_LATER_LAYERS, .reads_attention_bias = true, .has_qk_norm = true},
    {"ministral", "MinistralForCausalLM", "MistralForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 14336, .vocab_size = 32000,
     .max_context = 131072, .head_count = 32, .kv_head_count = 8, .window = 4096, .eos_id = 2,
     .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_ALL_LAYERS},
    {"ministral3", "Ministral3ForCausalLM",
     .layer_count = 34, .hidden_size = 4096, .ffn_size = 14336, .vocab_size = 131072,
     .max_context = 262144, .head_count = 32, .kv_head_count = 8, .head_size = 128, .eos_id = 2,
     .norm_epsilon = 1e-5, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_ALL_LAYERS, .scales_far_queries = true},
    {"phi3", "Phi3ForCausalLM",
     .layer_count = 32, .hidden_size = 3072, .ffn_size = 8192, .vocab_size = 32064,
     .max_context = 4096, .trained_context = 4096, .head_count = 32, .eos_id = 32000,
     .norm_epsilon = 1e-5, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_ALL_LAYERS, .reads_partial_rotary = true,
     .has_fused_projections = true, .calls_longrope_yarn = true},
    {"granite", "GraniteForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 11008, .vocab_size = 32000,
     .max_context = 2048, .head_count = 32, .eos_id = 2, .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .reads_attention_bias = true, .reads_mlp_bias = true, .reads_multipliers = true},
    {"smollm3", "SmolLM3ForCausalLM",
     .layer_count = 36, .hidden_size = 2048, .ffn_size = 11008, .vocab_size = 128256,
     .max_context = 32768, .head_count = 16, .kv_head_count = 4, .eos_id = 128001,
     .no_rope_interval = 4, .norm_epsilon = 1e-6, .rope_theta = 2e6, .ties_embeddings = true,
     .window_rule = WINDOW_IN_LAYERS_WITHOUT_ROPE, .reads_attention_bias = true,
     .reads_mlp_bias = true},
    {"mixtral", "MixtralForCausalLM",
     .layer_count = 32, .hidden_size = 4096, .ffn_size = 14336, .vocab_size = 32000,
     .max_context = 131072, .head_count = 32, .kv_head_count = 8, .eos_id = 2,
     .expert_count = 8, .choice_count = 2, .norm_epsilon = 1e-5, .rope_theta = 1e6,
     .window_rule = WINDOW_IN_ALL_LAYERS, .mixture_kind = MIXTURE_MIXTRAL},
    {"qwen3_moe", "Qwen3MoeForCausalLM",
     .layer_count = 24, .hidden_size = 2048, .ffn_size = 6144, .vocab_size = 151936,
     .max_context = 32768, .head_count = 32, .kv_head_count = 4, .window = 4096, .eos_id = -1,
     .expert_count = 128, .choice_count = 8, .norm_epsilon = 1e-6, .rope_theta = 1e4,
     .window_rule = WINDOW_IN_ALL_LAYERS_IF_USED, .mixture_kind = MIXTURE_QWEN,
     .reads_attention_bias = true, .has_qk_norm = true},
    {"llama4_text", "Llama4ForCausalLM",
     .layer_count = 48, .hidden_size = 5120, .ffn_size = 8192, .vocab_size = 202048,
     .max_context = 131072, .head_count = 40, .kv_head_count = 8, .head_size = 128, .eos_id = 2,
     .no_rope_interval = 4, .expert_count = 16, .choice_count = 1, .norm_epsilon = 1e-5,
     .rope_theta = 5e5,
     .mixture_kind = MIXTURE_LLAMA4, .reads_attention_bias = true, .has_llama4_attention = true},
};
// clang-format on

// Multimodal models that, given text alone, run nothing but the model in their text_config.
static const struct {
  const char *model_type, *architecture, *usual_text_type;
} NESTS[] = {
    {"mistral3", "Mistral3ForConditionalGeneration", "mistral"},
    {"llava", "LlavaForConditionalGeneration", "llama"},
    {"llama4", "Llama4ForConditionalGeneration", "llama4_text"},
};

// A classifier or an encoder has its family's model_type too, but does not predict tokens.
static void check_architecture(struct settings file, const char *expected, const char *older) {
  static const char WRAPPER[] = "FSDP"; // FSDP renames the class of the model that it shards.
  const json_t *names = settings_get(file, "architectures");
  const char *name = NULL;
  for (size_t i = 0; i < json_array_size(names); i++) {
    name = plain_string(json_array_get(names, i));
    if (name && strncmp(name, WRAPPER, strlen(WRAPPER)) == 0) name += strlen(WRAPPER);
    if (name && strcasecmp(name, expected) == 0) return;
    if (name && older && strcasecmp(name, older) == 0) return;
  }
  if (name) settings_refuse(file, "architecture %s is not supported, only %s", name, expected);
}

static const struct family *find_family(struct settings file, const char *model_type) {
  struct bytes known = {0};
  const struct family *found = NULL;
  for (const struct family *family = FAMILIES; family < FAMILIES + COUNT_OF(FAMILIES); family++) {
    if (strcmp(model_type, family->model_type) == 0) found = family;
    if (known.count) array_append(&known, ", ", 2);
    array_append(&known, family->model_type, strlen(family->model_type));
  }
  if (!found)
    settings_refuse(file, "model_type \"%s\" is not supported, only %.*s", model_type,
                    (int)known.count, known.items);
  array_free(&known);
  return found ? found : FAMILIES;
}

const struct family *family_read(struct settings file, struct settings *text) {
  *text = file;
  const char *model_type = settings_text(file, "model_type", NULL);
  if (!model_type) {
    settings_refuse(file, "model_type is missing; is this a Hugging Face checkpoint?");
    return FAMILIES;
  }
  for (size_t i = 0; i < COUNT_OF(NESTS); i++) {
    if (strcmp(model_type, NESTS[i].model_type) != 0) continue;
    check_architecture(file, NESTS[i].architecture, NULL);
    *text = settings_section(file, "text_config");
    if (!text->object) settings_refuse(file, "text_config is missing");
    return find_family(file, settings_text(*text, "model_type", NESTS[i].usual_text_type));
  }
  const struct family *family = find_family(file, model_type);
  check_architecture(file, family->architecture, family->older_architecture);
  return family;
}
