#include "worker/model/caveats.h"

#include "worker/base/log.h"
#include "worker/model/layout.h"

enum caveat {
  WINDOW,
  LOGIT_SCALE,
  DUAL_CHUNKS,
  CHUNKS,
  QUERY_SCALE,
  FAR_QUERIES,
  OWN_CODE,
  CAVEAT_COUNT
};

static const struct {
  const char *key, *consequence;
} CAVEATS[CAVEAT_COUNT] = {
    [WINDOW] = {"sliding_window", "this family has no window; if the model was trained with one, "
                                  "make its model_type mistral"},
    [LOGIT_SCALE] = {"logit_scale", "vLLM would multiply the logits by it"},
    [DUAL_CHUNKS] = {"dual_chunk_attention_config", "contexts beyond its chunk_size will suffer"},
    [CHUNKS] = {"attention_chunk_size", "attention reaches across chunks"},
    [QUERY_SCALE] = {"llama_4_scaling", "vLLM would scale the queries of long contexts"},
    [FAR_QUERIES] = {"llama_4_scaling_beta",
                     "the context ends at the trained length, before it would have any effect"},
    [OWN_CODE] = {"auto_map", "the checkpoint's own Python code is never run"},
};

static bool would_matter(struct settings file, enum caveat caveat, const struct family *family,
                         const struct model_config *config) {
  if (caveat == FAR_QUERIES) return family->scales_far_queries;
  const json_t *value = settings_get(file, CAVEATS[caveat].key);
  if (!value) return false;
  switch (caveat) {
  case WINDOW:
    return family->window_rule == WINDOW_NEVER && json_number_value(value) < config->max_context &&
           !json_is_false(settings_get(file, "use_sliding_window"));
  case CHUNKS: return !family->has_llama4_attention;
  case LOGIT_SCALE: return json_number_value(value) != 1;
  case OWN_CODE: return json_object_get(value, "AutoModelForCausalLM") != NULL;
  default: return true;
  }
}

void caveats_read(struct settings file, const struct family *family, struct model_config *config) {
  for (enum caveat caveat = 0; caveat < CAVEAT_COUNT; caveat++)
    if (would_matter(file, caveat, family, config)) config->caveats |= 1U << caveat;
}

void model_config_log_caveats(const struct model_config *config) {
  for (enum caveat caveat = 0; caveat < CAVEAT_COUNT; caveat++)
    if (config->caveats & 1U << caveat)
      log_warning("%s in " CONFIG_FILE " is not applied: %s", CAVEATS[caveat].key,
                  CAVEATS[caveat].consequence);
}
