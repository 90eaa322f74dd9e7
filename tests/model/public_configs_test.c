// The config files of real models, from $LOCKSTEP_TEST_DATA/configs.
#include <math.h>
#include <stdio.h>

#include "tests/model/folder.h"
#include "worker/base/memory.h"
#include "worker/base/numbers.h"
#include "worker/model/config.h"

enum { SKIPPED_STATUS = 77 };

static bool load(const char *name, struct model_config *config, struct error *error) {
  char *folder = string_format("%s/configs/%s", getenv("LOCKSTEP_TEST_DATA"), name);
  bool ok = model_config_load(folder, config, error);
  free(folder);
  return ok;
}

static void supported_models_are_read(void **state) {
  (void)state;
  static const struct {
    const char *name;
    int layer_count, head_count, kv_head_count, head_size, sliding_window;
    double theta, slowdown; // The latter of the longest wave.
  } MODELS[] = {
      {"codellama-34b-instruct", 48, 64, 8, 128, 0, 1e6, 1},
      {"llama-2-70b", 80, 64, 8, 128, 0, 1e4, 1},
      {"llama-2-7b", 32, 32, 32, 128, 0, 1e4, 1},
      {"llama-3-8b", 32, 32, 8, 128, 0, 5e5, 1},
      {"llama-3.1-405b", 126, 128, 8, 128, 0, 5e5, 8},
      {"llama-3.1-70b-instruct", 80, 64, 8, 128, 0, 5e5, 8},
      {"llama-3.1-8b", 32, 32, 8, 128, 0, 5e5, 8},
      {"llama-3.2-1b", 16, 32, 8, 64, 0, 5e5, 32},
      {"mistral-7b-v0.1", 32, 32, 8, 128, 4096, 1e4, 1},
      {"mistral-nemo-instruct-2407", 40, 32, 8, 128, 0, 1e6, 1},
      {"qwen2.5-1.5b-instruct", 28, 12, 2, 128, 0, 1e6, 1},
      {"qwen2.5-7b-instruct", 28, 28, 4, 128, 0, 1e6, 1},
      {"qwen3-0.6b", 28, 16, 8, 128, 0, 1e6, 1},
      {"qwen3-32b", 64, 64, 8, 128, 0, 1e6, 1},
      {"qwen3-8b", 36, 32, 8, 128, 0, 1e6, 1},
      {"smollm2-135m-v5", 30, 9, 3, 64, 0, 1e5, 1},
      {"tinyllama-v4", 22, 32, 4, 64, 0, 1e4, 1},
      {"tinyllama-v5", 22, 32, 4, 64, 0, 1e4, 1},
      {"yi-34b", 60, 56, 8, 128, 0, 5e6, 1},
  };
  for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
    struct model_config config;
    struct error error;
    if (!load(MODELS[i].name, &config, &error)) fail_msg("%s", error.message);
    assert_int_equal(config.layer_count, MODELS[i].layer_count);
    assert_int_equal(config.head_count, MODELS[i].head_count);
    assert_int_equal(config.kv_head_count, MODELS[i].kv_head_count);
    assert_int_equal(config.head_size, MODELS[i].head_size);
    assert_int_equal(config.windows[0], MODELS[i].sliding_window);
    double slowest = pow(MODELS[i].theta, 2.0 / config.head_size - 1) / MODELS[i].slowdown;
    assert_true(fabs(config.rope_frequencies[config.head_size / 2 - 1] / slowest - 1) < 1e-6);
  }
}

static void fp8_models_have_their_scales_groups(void **state) {
  (void)state;
  static const struct {
    const char *name;
    int block;
  } MODELS[] = {{"fp8-block-qwen3-32b", 128},
                {"fp8-ct-granite-3.3-8b", 0},
                {"fp8-modelopt-llama-3.1-70b", 0}};
  for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
    struct model_config config;
    struct error error;
    assert_true(load(MODELS[i].name, &config, &error));
    assert_int_equal(config.quantization.format.kind, FORMAT_FP8);
    assert_int_equal(config.quantization.format.group_columns, MODELS[i].block);
    assert_int_equal(config.quantization.block_rows, MODELS[i].block);
  }
}

int main(void) {
  if (!getenv("LOCKSTEP_TEST_DATA")) {
    puts("skipped: LOCKSTEP_TEST_DATA does not name the folder of public test data");
    return SKIPPED_STATUS;
  }
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(supported_models_are_read),
      cmocka_unit_test(fp8_models_have_their_scales_groups),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
