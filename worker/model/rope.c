// Each formula rounds to fp32 at the steps where transformers does: at position 100,000 the last
// bit of a frequency moves the angle by up to a hundredth of a radian.
#include "worker/model/rope.h"

#include <math.h>
#include <string.h>

static const double MIN_THETA = 1.001, MAX_THETA = 1e30;
static const double MIN_FACTOR = 1e-6, MAX_FACTOR = 1e6;

struct rope {
  struct settings file, parameters;
  const struct family *family;
  double theta;
  int size; // The channels of a head that turn.
};

static double optional_factor(const struct rope *rope, const char *key, double fallback) {
  return settings_number(rope->parameters, key, fallback, MIN_FACTOR, MAX_FACTOR);
}

static double required_factor(const struct rope *rope, const char *key) {
  if (!settings_get(rope->parameters, key))
    settings_refuse(rope->file, "the RoPE scaling lacks its %s", key);
  return optional_factor(rope, key, 1);
}

// For the settings in which transformers takes zero to mean unset.
static double nonzero_factor(const struct rope *rope, const char *key, double fallback) {
  const json_t *value = settings_get(rope->parameters, key);
  if (json_is_number(value) && json_number_value(value) == 0) return fallback;
  return optional_factor(rope, key, fallback);
}

static int trained_context(const struct rope *rope, const struct model_config *config) {
  const char *key = "original_max_position_embeddings";
  int usual = rope->family->trained_context ? rope->family->trained_context : config->max_context;
  int inner = settings_integer(rope->parameters, key, usual, 1, MODEL_MAX_CONTEXT);
  return settings_integer(rope->file, key, inner, 1, MODEL_MAX_CONTEXT);
}

static void stretch_context(struct model_config *config, double context) {
  config->max_context = (int)fmin(fmax(config->max_context, context), MODEL_MAX_CONTEXT);
}

static float positions_per_radian(const struct rope *rope, int pair) {
  return powf((float)rope->theta, (float)(2 * pair) / (float)rope->size);
}

static void scale_linear(const struct rope *rope, struct model_config *config) {
  double factor = required_factor(rope, "factor");
  for (int i = 0; i < rope->size / 2; i++) config->rope_frequencies[i] /= (float)factor;
  stretch_context(config, factor * trained_context(rope, config));
}

// Slows the long waves by the factor, keeps the short ones, and blends those between.
static void scale_llama3(const struct rope *rope, struct model_config *config) {
  float factor = (float)required_factor(rope, "factor");
  double low = required_factor(rope, "low_freq_factor");
  double high = required_factor(rope, "high_freq_factor");
  if (high < low) settings_refuse(rope->file, "high_freq_factor is below low_freq_factor");
  double context = trained_context(rope, config);
  for (int i = 0; i < rope->size / 2; i++) {
    float frequency = config->rope_frequencies[i];
    float wavelength = 1 / frequency * (float)(2 * M_PI);
    if (wavelength > (float)(context / low)) {
      config->rope_frequencies[i] = frequency / factor;
    } else if (wavelength >= (float)(context / high) && high > low) {
      float kept = (1 / wavelength * (float)context - (float)low) / (float)(high - low);
      config->rope_frequencies[i] = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

static double yarn_magnitude(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

// attention_factor is transformers' name for the whole scale. vLLM's attn_factor is a part of it.
static double yarn_attention_factor(const struct rope *rope, double factor) {
  double above = nonzero_factor(rope, "mscale", 0);
  double below = nonzero_factor(rope, "mscale_all_dim", 0);
  double suggested = above > 0 && below > 0
                         ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below)
                         : yarn_magnitude(factor, 1);
  if (!settings_flag(rope->parameters, "apply_yarn_scaling", true)) suggested = 1;
  return optional_factor(rope, "attention_factor",
                         suggested * optional_factor(rope, "attn_factor", 1));
}

// The pair of channels, not always whole, that turns `turns` times in `context` positions.
static double yarn_pair(const struct rope *rope, double context, double turns) {
  return rope->size * log(context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

// As llama3, but the blend is linear in the channel, and attention is sharpened.
static void scale_yarn(const struct rope *rope, struct model_config *config) {
  double context = trained_context(rope, config);
  double factor = optional_factor(rope, "factor", config->max_context / context);
  double first = yarn_pair(rope, context, nonzero_factor(rope, "beta_fast", 32));
  double last = yarn_pair(rope, context, nonzero_factor(rope, "beta_slow", 1));
  if (settings_flag(rope->parameters, "truncate", settings_omit(rope->parameters, "truncate"))) {
    first = floor(first);
    last = ceil(last);
  }
  first = fmax(first, 0);
  last = fmin(last, rope->size - 1);
  if (first == last) last += 0.001;
  float most_kept = (float)settings_number(rope->parameters, "extrapolation_factor", 1, 0, 1);

  for (int i = 0; i < rope->size / 2; i++) {
    float ramp = fminf(fmaxf(((float)i - (float)first) / (float)(last - first), 0), 1);
    float kept = (1 - ramp) * most_kept;
    float slowed = 1 / ((float)factor * positions_per_radian(rope, i));
    config->rope_frequencies[i] = slowed * (1 - kept) + config->rope_frequencies[i] * kept;
  }
  config->rope_scale = (float)yarn_attention_factor(rope, factor);
  stretch_context(config, factor * context);
}

static void slow_each_pair(const struct rope *rope, const char *key, float *frequencies) {
  const json_t *factors = settings_get(rope->parameters, key);
  for (int i = 0; i < rope->size / 2; i++) {
    double factor = json_number_value(json_array_get(factors, (size_t)i));
    if (json_array_size(factors) != (size_t)rope->size / 2 || factor < MIN_FACTOR ||
        factor > MAX_FACTOR)
      settings_refuse(rope->file, "%s must be a list of %d numbers from %g to %g", key,
                      rope->size / 2, MIN_FACTOR, MAX_FACTOR);
    else
      frequencies[i] = 1 / ((float)factor * positions_per_radian(rope, i));
  }
}

// Each pair has a factor of its own for the trained length, and another for what lies beyond.
static void scale_longrope(const struct rope *rope, struct model_config *config) {
  double context = trained_context(rope, config);
  double factor = optional_factor(rope, "factor", config->max_context / context);
  double scale = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(fmax(context, 2)));
  scale = optional_factor(rope, "attention_factor", scale);
  slow_each_pair(rope, "short_factor", config->rope_frequencies);
  slow_each_pair(rope, "long_factor", config->long_rope.frequencies);
  config->rope_scale = (float)optional_factor(rope, "short_mscale", scale);
  config->long_rope.scale = (float)optional_factor(rope, "long_mscale", scale);
  config->long_rope.short_context = (int)context;
}

static double read_theta(struct settings settings, double fallback) {
  return settings_number(settings, "rope_theta", fallback, MIN_THETA, MAX_THETA);
}

// transformers 4 writes rope_scaling with the theta beside it; 5 writes rope_parameters around it.
static struct rope find_parameters(struct settings file, const struct family *family) {
  struct settings older = settings_section(file, "rope_scaling");
  struct settings newer = settings_section(file, "rope_parameters");
  struct rope rope = {
      .file = file, .parameters = json_object_size(older.object) ? older : newer, .family = family};
  rope.theta = read_theta(rope.parameters, read_theta(file, family->rope_theta));
  settings_refuse_null(settings_omit(rope.parameters, "rope_theta") ? file : rope.parameters,
                       "rope_theta");
  if (read_theta(newer, rope.theta) != rope.theta)
    settings_refuse(file, "rope_scaling hides the rope_theta in rope_parameters; move its settings "
                          "into rope_parameters");
  return rope;
}

static void refuse_parameters_by_layer(const struct rope *rope) {
  const char *key;
  json_t *value;
  json_object_foreach(rope->parameters.object, key, value) {
    if (json_is_object(value))
      settings_refuse(rope->file, "RoPE parameters by layer type (%s) are not supported", key);
  }
}

static int read_rotary_size(const struct rope *rope, int head_size) {
  const char *key = "partial_rotary_factor";
  double share = settings_number(rope->file, key, 1, 0, 1);
  share = settings_number(rope->parameters, key, share, 0, 1);
  int size = (int)(head_size * share);
  if (share == 1) return size;
  if (!rope->family->reads_partial_rotary)
    settings_refuse(rope->file, "%s %g is not supported for %s, only 1", key, share,
                    rope->family->model_type);
  if (size == 0 || size % 4)
    settings_refuse(rope->file, "%s %g turns %d channels, which must be a multiple of 4 above 0",
                    key, share, size);
  return size;
}

static void apply_scaling(const struct rope *rope, struct model_config *config) {
  settings_refuse_null(rope->parameters, "rope_type");
  const char *kind = settings_text(rope->parameters, "type", "default");
  kind = settings_text(rope->parameters, "rope_type", kind);
  bool says_yarn = strcmp(kind, "yarn") == 0;
  if (strcmp(kind, "longrope") == 0 || strcmp(kind, "su") == 0 ||
      (says_yarn && rope->family->calls_longrope_yarn))
    scale_longrope(rope, config);
  else if (says_yarn)
    scale_yarn(rope, config);
  else if (strcmp(kind, "linear") == 0)
    scale_linear(rope, config);
  else if (strcmp(kind, "llama3") == 0)
    scale_llama3(rope, config);
  else if (strcmp(kind, "default") != 0)
    settings_refuse(rope->file,
                    "rope_type \"%s\" is not supported, only default, linear, llama3, yarn and "
                    "longrope",
                    kind);
}

// Queries grow with the logarithm of 1 + position / trained length, rounded down: not at all at
// first.
static void stop_before_queries_grow(const struct rope *rope, struct model_config *config) {
  const char *key = "llama_4_scaling_beta";
  if (!settings_get(rope->parameters, key))
    settings_refuse(rope->file, "the RoPE parameters lack their %s", key);
  if (nonzero_factor(rope, key, 0) > 0)
    config->max_context = (int)fmin(config->max_context, trained_context(rope, config));
}

void rope_read(struct settings file, const struct family *family, struct model_config *config) {
  struct rope rope = find_parameters(file, family);
  refuse_parameters_by_layer(&rope);
  rope.size = read_rotary_size(&rope, config->head_size);
  config->unrotated_size = config->head_size - rope.size;
  for (int i = 0; i < rope.size / 2; i++)
    config->rope_frequencies[i] = 1 / positions_per_radian(&rope, i);
  config->rope_scale = 1;
  apply_scaling(&rope, config);
  if (family->scales_far_queries) stop_before_queries_grow(&rope, config);
}
