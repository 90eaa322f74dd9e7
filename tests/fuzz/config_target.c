// The parts of an input: config.json, generation_config.json and hf_quant_config.json.
// A config that is accepted must be within the limits that the rest of the program relies on.
#include <math.h>

#include "tests/fuzz/fuzzer.h"
#include "worker/base/log.h"
#include "worker/model/config.h"

static bool is_size(int size, int max) {
  return size >= 1 && size <= max;
}

static void check_mixture(const struct mixture *mixture) {
  ASSERT(is_size(mixture->expert_count, MODEL_MAX_EXPERTS));
  ASSERT(is_size(mixture->choice_count, MODEL_MAX_CHOICES) &&
         mixture->choice_count <= mixture->expert_count);
  ASSERT(is_size(mixture->ffn_size, MODEL_MAX_FFN_SIZE));
}

static void check_shape(const struct model_config *config) {
  ASSERT(is_size(config->layer_count, MODEL_MAX_LAYERS));
  ASSERT(is_size(config->hidden_size, MODEL_MAX_HIDDEN_SIZE));
  ASSERT(is_size(config->vocab_size, MODEL_MAX_VOCAB_SIZE));
  ASSERT(is_size(config->max_context, MODEL_MAX_CONTEXT));
  ASSERT(is_size(config->head_count, MODEL_MAX_HEADS));
  ASSERT(config->kv_head_count > 0 && config->head_count % config->kv_head_count == 0);
  ASSERT(is_size(config->head_size, MODEL_MAX_HEAD_SIZE) && config->head_size % 2 == 0);
  for (int i = 0; i < config->layer_count; i++) {
    ASSERT(config->windows[i] >= 0 && config->windows[i] <= MODEL_MAX_CONTEXT);
    ASSERT(config->chunks[i] >= 0);
    if (config->mixture.in_layer[i])
      check_mixture(&config->mixture);
    else
      ASSERT(is_size(config->ffn_size, MODEL_MAX_FFN_SIZE));
  }
  ASSERT(config->unrotated_size >= 0 && config->unrotated_size < config->head_size);
  ASSERT(!config->unrotated_size || (config->head_size - config->unrotated_size) % 4 == 0);
}

static void check_numbers(const struct model_config *config) {
  ASSERT(isfinite(config->norm_epsilon) && config->norm_epsilon >= 0);
  ASSERT(isfinite(config->query_growth) && config->query_growth_step >= 0);
  ASSERT(isfinite(config->rope_scale) && config->rope_scale > 0);
  ASSERT(isfinite(config->embedding_scale) && isfinite(config->logit_scale));
  for (int i = 0; i < config->head_size / 2; i++)
    ASSERT(isfinite(config->rope_frequencies[i]) && config->rope_frequencies[i] >= 0);
}

static void check_generation(const struct model_config *config) {
  ASSERT(config->generation.eos_count >= 0 && config->generation.eos_count <= MODEL_MAX_EOS_IDS);
  for (int i = 0; i < config->generation.eos_count; i++)
    ASSERT(config->generation.eos_ids[i] >= 0 &&
           config->generation.eos_ids[i] < config->vocab_size);
  for (int i = 0; i < config->generation.banned_count; i++)
    ASSERT(is_size(config->generation.banned_ids[i] + 1, config->vocab_size));
  for (int i = 0; i < config->generation.stop_count; i++)
    ASSERT(is_size((int)strlen(config->generation.stops[i]), MODEL_MAX_STOP_BYTES));
  const struct generation_defaults *defaults = &config->generation.defaults;
  ASSERT(isfinite(defaults->temperature) && defaults->temperature >= 0);
  ASSERT(isfinite(defaults->repetition_penalty) && defaults->repetition_penalty > 0);
  ASSERT(defaults->top_k >= 0 && defaults->top_p > 0 && defaults->top_p <= 1);
  ASSERT(defaults->min_p >= 0 && defaults->min_p <= 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  log_set_level(LOG_ERROR);
  struct input rest = {(const char *)data, size};
  scratch_write("config.json", input_take_part(&rest));
  scratch_write("generation_config.json", input_take_part(&rest));
  scratch_write("hf_quant_config.json", rest);

  struct model_config config;
  struct error error;
  if (!model_config_load(scratch_folder(), &config, &error)) {
    check_refusal(&error);
    return 0;
  }
  check_shape(&config);
  check_numbers(&config);
  model_config_fit_context(&config, MODEL_MAX_CONTEXT);
  check_numbers(&config);
  generation_add_rules(scratch_folder(), 1, &config);
  check_generation(&config);
  return 0;
}
