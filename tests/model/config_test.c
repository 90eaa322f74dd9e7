// config.json and generation_config.json in the forms that people have them.
#include "worker/model/config.h"

#include <math.h>

#include "tests/model/folder.h"
#include "worker/base/memory.h"
#include "worker/base/numbers.h"

#define SMALL "'hidden_size':64,'num_attention_heads':4,'max_position_embeddings':256,"

static bool try_load(const char *model_type, const char *fields, struct model_config *config,
                     struct error *error) {
  char *text = string_format("{'model_type':'%s',%s}", model_type, fields);
  folder_write_json("config.json", text);
  free(text);
  return model_config_load(folder_path(""), config, error);
}

static struct model_config load(const char *model_type, const char *fields) {
  struct model_config config;
  struct error error;
  if (!try_load(model_type, fields, &config, &error)) fail_msg("%s", error.message);
  return config;
}

static void expect_refusal(const char *model_type, const char *fields, const char *words) {
  struct model_config config;
  struct error error;
  if (try_load(model_type, fields, &config, &error)) fail_msg("accepted %s", fields);
  assert_refusal(&error, words);
}

static void absent_fields_take_the_familys_defaults(void **state) {
  (void)state;
  static const struct {
    const char *model_type;
    int ffn_size, vocab_size, kv_head_count, head_size, max_context, sliding_window, eos_count;
  } CASES[] = {
      {"llama", 11008, 32000, 64, 64, 2048, 0, 1},
      {"mistral", 14336, 32000, 8, 64, 131072, 4096, 1},
      {"qwen2", 22016, 151936, 32, 64, 32768, 0, 0},
      {"qwen3", 22016, 151936, 32, 128, 32768, 0, 0},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    struct model_config config = load(CASES[i].model_type, "'num_attention_heads':64");
    assert_int_equal(config.layer_count, 32);
    assert_int_equal(config.hidden_size, 4096);
    assert_int_equal(config.ffn_size, CASES[i].ffn_size);
    assert_int_equal(config.vocab_size, CASES[i].vocab_size);
    assert_int_equal(config.kv_head_count, CASES[i].kv_head_count);
    assert_int_equal(config.head_size, CASES[i].head_size);
    assert_int_equal(config.max_context, CASES[i].max_context);
    assert_int_equal(config.windows[31], CASES[i].sliding_window);
    assert_int_equal(config.generation.eos_count, CASES[i].eos_count);
    assert_true(config.norm_epsilon == 1e-6F && !config.tied_embeddings);
  }
}

static void null_is_not_always_absent(void **state) {
  (void)state;
  struct model_config config =
      load("mistral", "'num_key_value_heads':null,'sliding_window':null,'head_dim':null,"
                      "'eos_token_id':null,'rope_scaling':null,'quantization_config':null");
  assert_int_equal(config.kv_head_count, 32);
  assert_int_equal(config.windows[0], 0);
  assert_int_equal(config.head_size, 128);
  assert_int_equal(config.generation.eos_count, 0);
  config = load("llama", "'head_dim':4,'rope_theta':null,'rope_parameters':{'rope_theta':16}");
  assert_true(config.rope_frequencies[1] == 0.25F);
}

static void harmless_differences_change_nothing(void **state) {
  (void)state;
  struct model_config plain = load("llama", SMALL "'vocab_size':10000,'dtype':'float16'"), odd;
  folder_write_json("config.json",
                    "\xef\xbb\xbf{'vocab_size':1e4,\r\n" SMALL "'torch_dtype':'float16',"
                    "'seed':1000000000000000000000000,'rope_theta':1e4,'hidden_act':'swish',"
                    "'architectures':['LLaMAForCausalLM'],'model_type':'llama'}\r\n");
  struct error error;
  assert_true(model_config_load(folder_path(""), &odd, &error));
  assert_int_equal(odd.vocab_size, 10000);
  assert_int_equal(plain.dtype, DTYPE_F16);
  assert_int_equal(odd.dtype, DTYPE_F16);
  assert_memory_equal(odd.rope_frequencies, plain.rope_frequencies, sizeof odd.rope_frequencies);
}

static void each_family_has_its_own_switches(void **state) {
  (void)state;
  const char *on = "'attention_bias':true,'mlp_bias':true";
  struct model_config config = load("llama", on);
  assert_true(config.qkv_bias && config.out_bias && config.ffn_bias && !config.qk_norm);
  config = load("mistral", on);
  assert_false(config.qkv_bias || config.out_bias || config.ffn_bias || config.qk_norm);
  config = load("qwen2", "'attention_bias':false");
  assert_true(config.qkv_bias && !config.out_bias && !config.ffn_bias && !config.qk_norm);
  config = load("qwen3", on);
  assert_true(config.qkv_bias && config.out_bias && !config.ffn_bias && config.qk_norm);
  assert_int_equal(load("llama", SMALL "'head_dim':24").head_size, 24);
}

static void sliding_windows(void **state) {
  (void)state;
#define FOUR "'num_hidden_layers':4,"
#define MIXED                                                                                      \
  "'layer_types':['sliding_attention','full_attention','sliding_attention','full_attention']"
  static const struct {
    const char *model_type, *fields;
    int windows[4];
  } CASES[] = {
      {"llama", FOUR "'sliding_window':8", {0}},
      {"mistral", FOUR "'sliding_window':8,'max_window_layers':2", {8, 8, 8, 8}},
      {"qwen2", FOUR "'sliding_window':8,'use_sliding_window':false,'max_window_layers':0", {0}},
      {"qwen2",
       FOUR "'sliding_window':8,'use_sliding_window':true,'max_window_layers':2",
       {0, 0, 8, 8}},
      {"qwen2", FOUR "'sliding_window':8,'use_sliding_window':true,'max_window_layers':32", {0}},
      {"qwen3", FOUR "'use_sliding_window':true,'max_window_layers':0," MIXED, {4096, 0, 4096, 0}},
      {"mistral", "'num_hidden_layers':1,'layer_types':['full_attention']", {0}},
      {"mistral", FOUR "'sliding_window':8," MIXED, {8, 0, 8, 0}},
      {"ministral", FOUR "'architectures':['MistralForCausalLM']," MIXED, {4096, 0, 4096, 0}},
      {"mistral", FOUR "'interleaved_sliding_window':[null,8,6]", {0, 8, 6, 0}},
      {"llama", FOUR "'interleaved_sliding_window':8", {8, 8, 8, 8}},
      {"mistral", FOUR "'sliding_window':[null,8]", {0, 8, 0, 8}},
      {"phi3", FOUR "'sliding_window':8", {8, 8, 8, 8}},
      {"smollm3", FOUR "'sliding_window':8", {0}},
      {"smollm3", FOUR "'sliding_window':8,'use_sliding_window':true", {0, 0, 0, 8}},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++)
    assert_memory_equal(load(CASES[i].model_type, CASES[i].fields).windows, CASES[i].windows,
                        sizeof CASES[i].windows);
  struct model_config config = load("qwen3", "'use_sliding_window':true");
  assert_true(config.windows[27] == 0 && config.windows[28] == 4096);
  expect_refusal("mistral", FOUR "'layer_types':['sliding_attention','linear_attention']",
                 "at layer 1");
  expect_refusal("mistral", FOUR "'layer_types':['full_attention']", "at layer 1");
  expect_refusal("mistral", "'interleaved_sliding_window':[8,'8']", "interleaved_sliding_window");
  expect_refusal("qwen2", "'num_hidden_layers':1,'layer_types':['sliding_attention']", "is off");
}

static void layers_without_rope(void **state) {
  (void)state;
  assert_memory_equal(load("smollm3", FOUR "'no_rope_layer_interval':2").lacks_rope,
                      ((bool[]){0, 1, 0, 1}), 4);
  assert_memory_equal(load("smollm3", FOUR "'no_rope_layers':[0,1,1,1]").lacks_rope,
                      ((bool[]){1, 0, 0, 0}), 4);
  expect_refusal("smollm3", FOUR "'no_rope_layers':[0,1]", "no_rope_layers");
}

static void assert_close(float value, float expected) {
  if (!(fabsf(value - expected) <= 2e-7F * expected)) fail_msg("%.9g is not %.9g", value, expected);
}

// The expected values are from transformers' LlamaRotaryEmbedding.
static void rope_matches_transformers(void **state) {
  (void)state;
  static const struct {
    const char *fields;
    float frequencies[8], scale;
    int max_context;
  } CASES[] = {
      {SMALL "'rope_scaling':{}",
       {1, 0.316227764F, 0.1F, 0.0316227786F, 0.01F, 0.00316227786F, 0.001F, 0.000316227786F},
       1,
       256},
      {SMALL "'rope_scaling':{'type':'linear','factor':3}",
       {0.333333343F, 0.105409257F, 0.0333333351F, 0.0105409259F, 0.00333333318F, 0.00105409266F,
        0.000333333359F, 0.000105409265F},
       1,
       768},
      {SMALL "'rope_scaling':{'rope_type':'llama3','factor':8,'low_freq_factor':1,"
             "'high_freq_factor':4,'original_max_position_embeddings':100}",
       {1, 0.316227764F, 0.0297535248F, 0.00395284733F, 0.00125F, 0.000395284733F, 0.000125F,
        3.95284733e-05F},
       1,
       256},
      {SMALL "'rope_scaling':{'type':'yarn','factor':4,'original_max_position_embeddings':1024}",
       {1, 0.316227764F, 0.08125F, 0.0197642371F, 0.004375F, 0.000790569466F, 0.00025F,
        7.90569466e-05F},
       1.13862944F,
       4096},
      {SMALL "'rope_parameters':{'rope_type':'yarn','factor':4,'truncate':false,'beta_fast':16,"
             "'beta_slow':2,'mscale':2,'mscale_all_dim':1,'original_max_position_embeddings':1024}",
       {1, 0.316227764F, 0.1F, 0.0187018048F, 0.0025F, 0.000790569466F, 0.00025F, 7.90569466e-05F},
       1.12175114F,
       4096},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    struct model_config config = load("llama", CASES[i].fields);
    for (int j = 0; j < 8; j++) assert_close(config.rope_frequencies[j], CASES[i].frequencies[j]);
    assert_close(config.rope_scale, CASES[i].scale);
    assert_int_equal(config.max_context, CASES[i].max_context);
  }
}

#define YARN                                                                                       \
  SMALL "'rope_scaling':{'type':'yarn','factor':4,'original_max_position_embeddings':128,"

// The expected values follow from the formulas of vLLM's YaRNScalingRotaryEmbedding.
static void yarn_has_the_settings_of_vllm(void **state) {
  (void)state;
  assert_close(load("llama", YARN "'attn_factor':0.87825}").rope_scale, 1.0000013F);
  assert_close(load("llama", YARN "'attn_factor':2,'apply_yarn_scaling':false}").rope_scale, 2);
  assert_close(load("llama", YARN "'attn_factor':2,'attention_factor':3}").rope_scale, 3);
  assert_close(load("llama", YARN "'extrapolation_factor':0.5}").rope_frequencies[0], 0.625F);
}

#define PHI "'head_dim':8,'partial_rotary_factor':0.5,'max_position_embeddings':16384,"
#define FACTORS "'short_factor':[1,2],'long_factor':[4,5]"

static void the_context_chooses_between_the_tables_of_longrope(void **state) {
  (void)state;
  static const char *const FORMS[] = {PHI "'rope_scaling':{'type':'longrope'," FACTORS "}",
                                      PHI "'rope_scaling':{'type':'su'," FACTORS "}",
                                      PHI "'rope_scaling':{'type':'yarn'," FACTORS "}"};
  static const int CONTEXTS[] = {0, 4096, 4097};
  for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
    for (size_t j = 0; j < COUNT_OF(CONTEXTS); j++) {
      struct model_config config = load("phi3", FORMS[i]);
      model_config_fit_context(&config, CONTEXTS[j]);
      bool is_long = CONTEXTS[j] > 4096;
      assert_int_equal(config.unrotated_size, 4);
      assert_int_equal(config.max_context, is_long ? 16384 : 4096);
      assert_close(config.rope_frequencies[1], is_long ? 0.002F : 0.005F);
      assert_close(config.rope_scale, sqrtf(1 + 2.0F / 12));
    }
  }
  expect_refusal("phi3", PHI "'rope_scaling':{'type':'su','short_factor':[1]}",
                 "short_factor must be a list of 2");
  expect_refusal("phi3", "'head_dim':8,'partial_rotary_factor':0.75", "multiple of 4");
}

static void the_context_ends_where_queries_would_grow(void **state) {
  (void)state;
  assert_int_equal(
      load("ministral3", "'num_key_value_heads':4," YARN "'llama_4_scaling_beta':0.1}").max_context,
      128);
  assert_int_equal(
      load("ministral3", "'num_key_value_heads':4," YARN "'llama_4_scaling_beta':0}").max_context,
      512);
  expect_refusal("ministral3", "'head_dim':8", "llama_4_scaling_beta");
}

static void theta_is_found_in_every_place(void **state) {
  (void)state;
  static const char *const FORMS[] = {
      SMALL "'rope_theta':256",
      SMALL "'rope_theta':256,'rope_parameters':{'rope_type':'default'}",
      SMALL "'rope_theta':9,'rope_parameters':{'rope_theta':256}",
      SMALL "'rope_scaling':{'type':'dynamic','rope_type':'default','rope_theta':256}",
      SMALL "'rope_scaling':null,'rope_parameters':{'rope_theta':256,'partial_rotary_factor':1}",
  };
  for (size_t i = 0; i < COUNT_OF(FORMS); i++)
    assert_close(load("llama", FORMS[i]).rope_frequencies[3], 0.125F);
}

static void unsupported_and_invalid_settings_are_refused_by_name(void **state) {
  (void)state;
  static const char *const CASES[][2] = {
      {"'quantization_config':{'quant_method':'hqq'}", "quantization_config: quant_method"},
      {"'quantization':{'bits':4}", "quantization"},
      {"'num_local_experts':8", "mixture of experts"},
      {"'hidden_act':'gelu'", "gelu"},
      {"'hidden_act':'silu\\u0000x'", "hidden_act"},
      {"'architectures':['LlamaForSequenceClassification']", "SequenceClassification"},
      {"'is_causal':false", "is_causal"},
      {"'partial_rotary_factor':0.5", "partial_rotary_factor"},
      {"'rope_parameters':{'partial_rotary_factor':0.5}", "partial_rotary_factor"},
      {"'rope_scaling':{'type':'dynamic','factor':2}", "dynamic"},
      {"'rope_scaling':{'type':'linear'}", "factor"},
      {"'rope_scaling':{'type':'llama3','factor':8}", "low_freq_factor"},
      {"'rope_scaling':'yarn'", "rope_scaling"},
      {"'rope_parameters':{'full_attention':{'rope_theta':5}}", "full_attention"},
      {"'rope_parameters':{'rope_theta':5},'rope_scaling':{'type':'yarn','factor':2}", "hides"},
      {"'rope_theta':0", "rope_theta"},
      {"'rope_theta':NaN", "rope_theta must be a number"},
      {"'rope_theta':null", "rope_theta is null"},
      {"'rope_parameters':{'rope_theta':null}", "rope_theta is null"},
      {"'rope_scaling':{'rope_type':null,'factor':8}", "rope_type is null"},
      {"'rms_norm_eps':null", "rms_norm_eps is null"},
      {"'num_attention_heads':0", "num_attention_heads"},
      {"'num_key_value_heads':5", "not a multiple"},
      {"'num_hidden_layers':1e30", "num_hidden_layers"},
      {"'hidden_size':64.5", "whole number"},
      {"'hidden_size':16384", "head_dim is 512"},
      {"'head_dim':7", "even"},
      {"'vocab_size':'32000'", "vocab_size"},
      {"'tie_word_embeddings':'false'", "tie_word_embeddings"},
      {"'eos_token_id':['</s>']", "eos_token_id"},
      {"'eos_token_id':[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,"
       "28,29,30,31,32]",
       "limit of 32"},
      {"'cut':", "config.json: invalid JSON"},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++) expect_refusal("llama", CASES[i][0], CASES[i][1]);
  expect_refusal("gemma", "'head_dim':256", "gemma");
  folder_write_json("hf_quant_config.json", "{'quantization':{'quant_algo':'NVFP4'}}");
  expect_refusal("llama", "'head_dim':64", "hf_quant_config.json: quant_algo \"NVFP4\"");
}

static void the_family_is_named_before_the_quantization(void **state) {
  (void)state;
  folder_write_json("hf_quant_config.json", "{'quantization':{'quant_algo':'NVFP4'}}");
  expect_refusal("gemma", "'quantization_config':{'quant_method':'hqq'}", "model_type \"gemma\"");
}

static void a_class_that_fsdp_renamed_is_the_same(void **state) {
  (void)state;
  assert_int_equal(load("llama", SMALL "'architectures':['FSDPLlamaForCausalLM']").head_size, 16);
  expect_refusal("llama", "'architectures':['FSDPLlamaModel']", "LlamaModel is not supported");
}

static void a_text_model_is_found_within_a_multimodal_one(void **state) {
  (void)state;
  struct model_config config =
      load("mistral3", "'torch_dtype':'bfloat16','hidden_size':8,'eos_token_id':7,"
                       "'text_config':{'head_dim':24,'tie_word_embeddings':true}");
  assert_true(config.is_nested && config.tied_embeddings && config.dtype == DTYPE_BF16);
  assert_true(config.hidden_size == 4096 && config.head_size == 24 && config.kv_head_count == 8);
  assert_memory_equal(config.generation.eos_ids, ((int32_t[]){2, 7}), 2 * sizeof(int32_t));
  assert_true(load("llava", "'text_config':{'model_type':'qwen2'}").qkv_bias);
  expect_refusal("llava", "'text_config':{'model_type':'gemma'}", "gemma");
  expect_refusal("llava", "'vision_config':{}", "text_config is missing");
}

static void a_folder_without_a_config_is_refused(void **state) {
  (void)state;
  struct model_config config;
  struct error error;
  assert_false(model_config_load(folder_path(""), &config, &error));
  assert_refusal(&error, "has no config.json");
}

static void eos_ids_are_the_union_of_both_files(void **state) {
  (void)state;
  folder_write_json("generation_config.json", "{'eos_token_id':[7,0,32000]}");
  struct model_config config = load("llama", "'eos_token_id':[0,5]");
  assert_int_equal(config.generation.eos_count, 3);
  assert_memory_equal(config.generation.eos_ids, ((int32_t[]){0, 5, 7}), 3 * sizeof(int32_t));
  config = load("llama", "'bos_token_id':1");
  assert_int_equal(config.generation.eos_count, 2);
  assert_memory_equal(config.generation.eos_ids, ((int32_t[]){7, 0}), 2 * sizeof(int32_t));
}

static void generation_defaults(void **state) {
  (void)state;
  static const struct {
    const char *file;
    struct generation_defaults expected;
  } CASES[] = {
      {"{}", {1, 0, 1, 0, 1}},
      {"{'temperature':0.6,'top_k':-1,'top_p':null}", {0.6F, 0, 1, 0, 1}},
      {"{'do_sample':false,'temperature':0.6,'repetition_penalty':1.1}", {0, 0, 1, 0, 1.1F}},
      {"{'do_sample':true,'top_k':20,'top_p':0.8,'min_p':0.1}", {1, 20, 0.8F, 0.1F, 1}},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    folder_write_json("generation_config.json", CASES[i].file);
    struct model_config config = load("llama", "'bos_token_id':1");
    assert_memory_equal(&config.generation.defaults, &CASES[i].expected,
                        sizeof config.generation.defaults);
  }
  folder_write_json("generation_config.json", "{'top_p':2}");
  expect_refusal("llama", "'bos_token_id':1", "generation_config.json: top_p is 2");
}

static void experts_are_in_the_layers_that_each_family_names(void **state) {
  (void)state;
  static const struct {
    const char *model_type, *fields;
    bool in_layer[4];
  } CASES[] = {
      {"mixtral", "'mlp_only_layers':[0]", {1, 1, 1, 1}},
      {"qwen3_moe", "'decoder_sparse_step':2,'mlp_only_layers':[3,5000]", {0, 1, 0, 0}},
      {"llama4_text", "'interleave_moe_layer_step':3", {0, 0, 1, 0}},
      {"llama4_text", "'interleave_moe_layer_step':3,'moe_layers':[0]", {1, 0, 0, 0}},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++)
    assert_memory_equal(load(CASES[i].model_type, CASES[i].fields).mixture.in_layer,
                        CASES[i].in_layer, sizeof CASES[i].in_layer);
  expect_refusal("mixtral", "'num_experts_per_tok':9", "only 8 experts");
  expect_refusal("mixtral", "'num_local_experts':513", "num_local_experts");
  expect_refusal("qwen3_moe", "'num_experts':8,'num_local_experts':16", "differ");
  expect_refusal("qwen3_moe", "'mlp_only_layers':[-1]", "mlp_only_layers");
}

static void llama4_is_read_as_it_was_first_published(void **state) {
  (void)state;
  struct model_config config =
      load("llama4_text", "'no_rope_layers':[],'attn_temperature_tuning':4");
  assert_true(config.chunks[2] == 8192 && !config.lacks_rope[2]);
  assert_true(config.chunks[3] == 0 && config.lacks_rope[3]);
  assert_int_equal(config.query_growth_step, 8192);
  assert_int_equal(load("llama4_text", "'attn_temperature_tuning':false").query_growth_step, 0);
  assert_int_equal(load("llama4_text", "'attention_chunk_size':null").chunks[0], 0);
  expect_refusal("llama4_text", "'layer_types':['sliding_attention']", "chunked_attention");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_FOLDER(absent_fields_take_the_familys_defaults),
      IN_FOLDER(null_is_not_always_absent),
      IN_FOLDER(harmless_differences_change_nothing),
      IN_FOLDER(each_family_has_its_own_switches),
      IN_FOLDER(sliding_windows),
      IN_FOLDER(layers_without_rope),
      IN_FOLDER(experts_are_in_the_layers_that_each_family_names),
      IN_FOLDER(llama4_is_read_as_it_was_first_published),
      IN_FOLDER(rope_matches_transformers),
      IN_FOLDER(yarn_has_the_settings_of_vllm),
      IN_FOLDER(the_context_chooses_between_the_tables_of_longrope),
      IN_FOLDER(the_context_ends_where_queries_would_grow),
      IN_FOLDER(theta_is_found_in_every_place),
      IN_FOLDER(unsupported_and_invalid_settings_are_refused_by_name),
      IN_FOLDER(the_family_is_named_before_the_quantization),
      IN_FOLDER(a_class_that_fsdp_renamed_is_the_same),
      IN_FOLDER(a_text_model_is_found_within_a_multimodal_one),
      IN_FOLDER(a_folder_without_a_config_is_refused),
      IN_FOLDER(eos_ids_are_the_union_of_both_files),
      IN_FOLDER(generation_defaults),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
