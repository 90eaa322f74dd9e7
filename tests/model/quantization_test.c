// What a config's quantization_config is taken to mean, and what of it is refused.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/model/folder.h"
#include "worker/base/memory.h"
#include "worker/model/checkpoint.h"

#define COMPRESSED(format, weights)                                                                \
  "'quant_method':'compressed-tensors','format':'" format                                          \
  "','config_groups':{'a':{'weights':{" weights "}}}"
#define FP8_WEIGHTS "'type':'float','num_bits':8"

static bool load(const char *section, struct model_config *config, struct error *error) {
  char *text = string_format("{'model_type':'llama','quantization_config':{%s}}", section);
  folder_write_json("config.json", text);
  free(text);
  return model_config_load(folder_path(""), config, error);
}

static void what_is_not_supported_is_refused_by_its_key(void **state) {
  (void)state;
  static const char *const CASES[][2] = {
      {"'quant_method':'bitsandbytes'", "quantization_config: quant_method \"bitsandbytes\""},
      {"'load_in_8bit':true", "bitsandbytes"},
      {"'quant_method':'mxfp4'", "mxfp4"},
      {"'quant_method':'gptq','bits':8", "bits is 8"},
      {"'quant_method':'gptq','group_size':16", "group_size is 16"},
      {"'quant_method':'gptq','checkpoint_format':'marlin'", "checkpoint_format \"marlin\""},
      {"'quant_method':'awq','w_bit':3", "w_bit is 3"},
      {"'quant_method':'awq','version':'gemv'", "version \"gemv\""},
      {"'quant_method':'awq','backend':'llm-awq'", "llm-awq"},
      {"'quant_method':'fp8','fmt':'e5m2'", "e5m2"},
      {"'quant_method':'fp8','weight_block_size':[128]", "weight_block_size"},
      {"'quant_method':'fp8','weight_block_size':[128,48]", "weight_block_size is 48"},
      {"'quant_method':'fp8','ignored_layers':['re:(']", "ignored_layers must list"},
      {"'quant_method':'modelopt','quant_algo':'NVFP4'", "quant_algo \"NVFP4\""},
      {COMPRESSED("int-quantized", "'type':'int','num_bits':8"), "num_bits 8"},
      {COMPRESSED("nvfp4-pack-quantized", "'type':'float','num_bits':4,'group_size':16"), "nvfp4"},
      {COMPRESSED("float-quantized", FP8_WEIGHTS ",'symmetric':false"), "asymmetric"},
      {COMPRESSED("float-quantized", FP8_WEIGHTS) ",'sparsity_config':{'a':1}", "sparsity_config"},
      {COMPRESSED("float-quantized", FP8_WEIGHTS) ",'transform_config':{'a':1}",
       "transform_config"},
      {COMPRESSED("float-quantized", FP8_WEIGHTS "}},'b':{'weights':{" FP8_WEIGHTS
                                                 ",'strategy':'group','group_size':64"),
       "config_groups"},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    struct model_config config;
    struct error error;
    assert_false(load(CASES[i][0], &config, &error));
    assert_refusal(&error, CASES[i][1]);
  }
}

static void listed_modules_are_announced_as_plain(void **state) {
  (void)state;
  struct model_config config;
  struct error error;
  assert_true(load("'quant_method':'fp8','modules_to_not_convert':['lm_head','mlp.gate',"
                   "'model.layers.1','model.layers.3*','re:.*\\\\.2\\\\..*o_proj$','down_proj']",
                   &config, &error));
  static const struct {
    enum weight_role role;
    int layer;
    enum format_kind kind;
  } CASES[] = {
      {WEIGHT_GATE, 0, FORMAT_FP8},   {WEIGHT_DOWN, 0, FORMAT_PLAIN},
      {WEIGHT_KEY, 1, FORMAT_PLAIN},  {WEIGHT_KEY, 10, FORMAT_FP8},
      {WEIGHT_KEY, 31, FORMAT_PLAIN}, {WEIGHT_OUT, 2, FORMAT_PLAIN},
      {WEIGHT_OUT, 12, FORMAT_FP8},   {WEIGHT_UP, 2, FORMAT_FP8},
      {WEIGHT_HEAD, 0, FORMAT_PLAIN}, {WEIGHT_FFN_NORM, 0, FORMAT_PLAIN},
  };
  for (size_t i = 0; i < COUNT_OF(CASES); i++)
    assert_int_equal(checkpoint_announced_format(&config, CASES[i].role, CASES[i].layer).kind,
                     CASES[i].kind);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_FOLDER(what_is_not_supported_is_refused_by_its_key),
      IN_FOLDER(listed_modules_are_announced_as_plain),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
