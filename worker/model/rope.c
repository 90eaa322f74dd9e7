// Each formula rounds to fp32 at the steps where transformers does: at position 100,000 the last
// bit of a frequency moves the angle by up to a hundredth of a radian.
#include "worker/model/rope.h"

#include <math.h>
#include <string.h>

static const double MIN_THETA = 1.001, MAX_THETA = 1e30;
static const double MIN_FACTOR = 1e-6, MAX_FACTOR = 1e6;

struct rope {
  struct settings file, parameters;
  double theta;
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
  int inner = settings_integer(rope->parameters, key, config->max_context, 1, MODEL_MAX_CONTEXT);
  return settings_integer(rope->file, key, inner, 1, MODEL_MAX_CONTEXT);
}

static void stretch_context(struct model_config *config, double context) {
  config->max_context = (int)fmin(fmax(config->max_context, context), MODEL_MAX_CONTEXT);
}

static float positions_per_radian(const struct rope *rope, int pair, int head_size) {
  return powf((float)rope->theta, (float)(2 * pair) / (float)head_size);
}

static void scale_linear(const struct rope *rope, struct model_config *config) {
  double factor = required_factor(rope, "factor");
  for (int i = 0; i < config->head_size / 2; i++) config->rope_frequencies[i] /= (float)factor;
  stretch_context(config, factor * trained_context(rope, config));
}

// Slows the long waves by the factor, keeps the short ones, and blends those between.
static void scale_llama3(const struct rope *rope, struct model_config *config) {
  float factor = (float)required_factor(rope, "factor");
  double low = required_factor(rope, "low_freq_factor");
  double high = required_factor(rope, "high_freq_factor");
  if (high < low) settings_refuse(rope->file, "high_freq_factor is below low_freq_factor");
  double context = trained_context(rope, config);
  for (int i = 0; i < config->head_size / 2; i++) {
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

static double yarn_attention_factor(const struct rope *rope, double factor) {
  double above = nonzero_factor(rope, "mscale", 0);
  double below = nonzero_factor(rope, "mscale_all_dim", 0);
  double suggested = above > 0 && below > 0
                         ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below)
                         : yarn_magnitude(factor, 1);
  return optional_factor(rope, "attention_factor", suggested);
}

// The pair of channels, not always whole, that turns `turns` times in `context` positions.
static double yarn_pair(const struct rope *rope, int head_size, double context, double turns) {
  return head_size * log(context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

// As llama3, but the blend is linear in the channel, and attention is sharpened.
static void scale_yarn(const struct rope *rope, struct model_config *config) {
  int head_size = config->head_size;
  double context = trained_context(rope, config);
  double factor = optional_factor(rope, "factor", config->max_context / context);
  double first = yarn_pair(rope, head_size, context, nonzero_factor(rope, "beta_fast", 32));
  double last = yarn_pair(rope, head_size, context, nonzero_factor(rope, "beta_slow", 1));
  if (settings_flag(rope->parameters, "truncate", settings_omit(rope->parameters, "truncate"))) {
    first = floor(first);
    last = ceil(last);
  }
  first = fmax(first, 0);
  last = fmin(last, head_size - 1);
  if (first == last) last += 0.001;

  for (int i = 0; i < head_size / 2; i++) {
    float kept = 1 - fminf(fmaxf(((float)i - (float)first) / (float)(last - first), 0), 1);
    float slowed = 1 / ((float)factor * positions_per_radian(rope, i, head_size));
    config->rope_frequencies[i] = slowed * (1 - kept) + config->rope_frequencies[i] * kept;
  }
  config->rope_scale = (float)yarn_attention_factor(rope, factor);
  stretch_context(config, factor * context);
}

static double read_theta(struct settings settings, double fallback) {
  return settings_number(settings, "rope_theta", fallback, MIN_THETA, MAX_THETA);
}

// transformers 4 writes rope_scaling with the theta beside it; 5 writes rope_parameters around it.
static struct rope find_parameters(struct settings file, const struct family *family) {
  struct settings older = settings_section(file, "rope_scaling");
  struct settings newer = settings_section(file, "rope_parameters");
  struct rope rope = {.file = file, .parameters = json_object_size(older.object) ? older : newer};
  rope.theta = read_theta(rope.parameters, read_theta(file, family->rope_theta));
  settings_refuse_null(settings_omit(rope.parameters, "rope_theta") ? file : rope.parameters,
                       "rope_theta");
  if (read_theta(newer, rope.theta) != rope.theta)
    settings_refuse(file, "rope_scaling hides the rope_theta in rope_parameters; move its settings "
                          "into rope_parameters");
  return rope;
}

static void refuse_unsupported(const struct rope *rope) {
  const char *key = "partial_rotary_factor";
  double share = optional_factor(rope, key, settings_number(rope->file, key, 1, 0, 1));
  if (share != 1) settings_refuse(rope->file, "%s %g is not supported, only 1", key, share);
  json_t *value;
  json_object_foreach(rope->parameters.object, key, value) {
    if (json_is_object(value))
      settings_refuse(rope->file, "RoPE parameters by layer type (%s) are not supported", key);
  }
}

void rope_read(struct settings file, const struct family *family, struct model_config *config) {
  struct rope rope = find_parameters(file, family);
  refuse_unsupported(&rope);
  for (int i = 0; i < config->head_size / 2; i++)
    config->rope_frequencies[i] = 1 / positions_per_radian(&rope, i, config->head_size);
  config->rope_scale = 1;

  settings_refuse_null(rope.parameters, "rope_type");
  const char *kind = settings_text(rope.parameters, "type", "default");
  kind = settings_text(rope.parameters, "rope_type", kind);
  if (strcmp(kind, "linear") == 0)
    scale_linear(&rope, config);
  else if (strcmp(kind, "llama3") == 0)
    scale_llama3(&rope, config);
  else if (strcmp(kind, "yarn") == 0)
    scale_yarn(&rope, config);
  else if (strcmp(kind, "default") != 0)
    settings_refuse(
        file, "rope_type \"%s\" is not supported, only default, linear, llama3 and yarn", kind);
}
