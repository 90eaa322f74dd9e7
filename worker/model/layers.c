#include "worker/model/layers.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "worker/base/numbers.h"

enum { DEFAULT_FIRST_WINDOW_LAYER = 28, DEFAULT_CHUNK = 8192, DEFAULT_GROWTH_STEP = 8192 };
static const double DEFAULT_QUERY_GROWTH = 0.1;

// Despite its name, no_rope_layers has a 1 for each layer that does have RoPE.
static void read_rope_gaps(struct settings file, const struct family *family,
                           struct model_config *config) {
  const json_t *list = settings_get(file, "no_rope_layers");
  if (family->has_llama4_attention && json_is_array(list) && !json_array_size(list)) list = NULL;
  int interval =
      settings_integer(file, "no_rope_layer_interval", family->no_rope_interval, 1, INT_MAX);
  for (int layer = 0; layer < config->layer_count; layer++) {
    const json_t *entry = json_array_get(list, (size_t)layer);
    if (list && !json_is_number(entry))
      settings_refuse(file, "no_rope_layers must have a 0 or a 1 for each of %d layers",
                      config->layer_count);
    config->lacks_rope[layer] = list ? json_number_value(entry) == 0 : (layer + 1) % interval == 0;
  }
}

// vLLM's form: one window, or a list of windows and nulls that repeats through the layers.
static void read_pattern(struct settings file, const char *key, struct model_config *config) {
  const json_t *pattern = settings_get(file, key);
  size_t period = json_array_size(pattern);
  for (int layer = 0; layer < config->layer_count; layer++) {
    const json_t *entry = period ? json_array_get(pattern, (size_t)layer % period) : pattern;
    double window = json_number_value(entry);
    if (window >= 1 && window == floor(window))
      config->windows[layer] = (int)fmin(window, MODEL_MAX_CONTEXT);
    else if (!json_is_null(entry))
      settings_refuse(file, "%s must be a whole number above 0, or a list of those and nulls", key);
  }
}

// 0 if the window is off.
static int read_window(struct settings file, const struct family *family) {
  if (family->window_rule != WINDOW_IN_ALL_LAYERS &&
      !settings_flag(file, "use_sliding_window", false))
    return 0;
  int fallback = settings_omit(file, "sliding_window") ? family->window : 0;
  return MIN(settings_integer(file, "sliding_window", fallback, 1, INT_MAX), MODEL_MAX_CONTEXT);
}

// Whether layer_types gives a layer the family's `limited_type`, rather than full attention.
static bool is_limited(struct settings file, const char *limited_type, int layer, int layer_count) {
  const char *type = plain_string(json_array_get(settings_get(file, "layer_types"), (size_t)layer));
  if (type && strcmp(type, "full_attention") == 0) return false;
  if (!type || strcmp(type, limited_type) != 0)
    settings_refuse(file,
                    "layer_types is not supported at layer %d: it must have full_attention or %s "
                    "for each of %d layers",
                    layer, limited_type, layer_count);
  return true;
}

static void read_layer_types(struct settings file, int window, struct model_config *config) {
  for (int layer = 0; layer < config->layer_count; layer++) {
    if (!is_limited(file, "sliding_attention", layer, config->layer_count)) continue;
    if (!window)
      settings_refuse(file, "layer_types has sliding_attention, but the sliding window is off");
    config->windows[layer] = window;
  }
}

static void apply_rule(struct settings file, enum window_rule rule, int window,
                       struct model_config *config) {
  int first = 0;
  if (window && rule == WINDOW_IN_LATER_LAYERS)
    first = settings_integer(file, "max_window_layers", DEFAULT_FIRST_WINDOW_LAYER, 0, INT_MAX);
  for (int layer = first; layer < config->layer_count; layer++)
    if (rule != WINDOW_IN_LAYERS_WITHOUT_ROPE || config->lacks_rope[layer])
      config->windows[layer] = window;
}

static void read_llama4_attention(struct settings file, struct model_config *config) {
  int chunk = settings_omit(file, "attention_chunk_size") ? DEFAULT_CHUNK : 0;
  chunk = settings_integer(file, "attention_chunk_size", chunk, 1, INT_MAX);
  for (int layer = 0; layer < config->layer_count; layer++)
    if (settings_get(file, "layer_types")
            ? is_limited(file, "chunked_attention", layer, config->layer_count)
            : !config->lacks_rope[layer])
      config->chunks[layer] = chunk;
  config->rotates_neighbours = true;
  config->norms_rotated = settings_flag(file, "use_qk_norm", true);

  const char *key = "attn_temperature_tuning"; // The first checkpoints have a number here.
  const json_t *tuning = settings_get(file, key);
  if (json_is_number(tuning) ? json_number_value(tuning) == 0 : !settings_flag(file, key, true))
    return;
  config->query_growth = (float)settings_number(file, "attn_scale", DEFAULT_QUERY_GROWTH, 0, 1e3);
  config->query_growth_step =
      settings_integer(file, "floor_scale", DEFAULT_GROWTH_STEP, 1, INT_MAX);
}

void layers_read(struct settings file, const struct family *family, struct model_config *config) {
  if (family->no_rope_interval) read_rope_gaps(file, family, config);
  if (family->has_llama4_attention) read_llama4_attention(file, config);
  bool has_rule = family->window_rule != WINDOW_NEVER;
  if (has_rule && json_is_array(settings_get(file, "sliding_window")))
    read_pattern(file, "sliding_window", config);
  else if (has_rule && settings_get(file, "layer_types"))
    read_layer_types(file, read_window(file, family), config);
  else if (settings_get(file, "interleaved_sliding_window"))
    read_pattern(file, "interleaved_sliding_window", config);
  else if (has_rule)
    apply_rule(file, family->window_rule, read_window(file, family), config);
}
