#include "worker/model/adapter_config.h"

#include <math.h>
#include <strings.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/model/layout.h"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8, MAX_MATCH_STEPS = 10000 };
static const double MAX_ALPHA = 1e9;

// A value for the modules whose paths end in a match.
struct exception {
  pcre2_code *pattern;
  double value;
};

struct setting {
  double usual;
  struct ARRAY_OF(struct exception) exceptions;
};

struct adapter_config {
  json_t *file;
  struct setting rank, alpha;
  bool is_rank_stabilized, is_dora;
  const char *base, *revision;
};

static bool is_set(const json_t *value) {
  return json_is_true(value) || json_array_size(value) || json_object_size(value);
}

// The other ways to start also rewrite the base, which is then not the one that we read.
static void check_start(struct settings file) {
  static const char *const HARMLESS[] = {"gaussian", "eva", "orthogonal", "mica", "nora"};
  const char *start = json_string_value(settings_get(file, "init_lora_weights"));
  if (!start) return;
  for (size_t i = 0; i < COUNT_OF(HARMLESS); i++)
    if (strcasecmp(start, HARMLESS[i]) == 0) return;
  settings_refuse(file,
                  "init_lora_weights \"%s\" changes the base, and is not supported; "
                  "merge the adapter with PEFT, and serve the result",
                  start);
}

static void refuse_unsupported(struct settings file) {
  static const char *const OPTIONS[] = {"alora_invocation_tokens",
                                        "arrow_config",
                                        "kasa_config",
                                        "layer_replication",
                                        "lora_bias",
                                        "monteclora_config",
                                        "target_parameters",
                                        "trainable_token_indices",
                                        "use_bdlora",
                                        "use_qalora"};
  const char *kind = settings_text(file, "peft_type", NULL);
  if (!kind)
    settings_refuse(file, "peft_type is missing; is this an adapter that PEFT saved?");
  else if (strcmp(kind, "LORA") != 0)
    settings_refuse(file, "peft_type %s is not supported, only LORA", kind);
  for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
    if (is_set(settings_get(file, OPTIONS[i])))
      settings_refuse(file, "%s is not supported", OPTIONS[i]);
  check_start(file);
}

static void read_exceptions(struct settings file, const char *key, double min, double max,
                            struct setting *setting) {
  struct settings section = settings_section(file, key);
  if (json_object_size(section.object) > ADAPTER_MAX_PATTERNS) {
    settings_refuse(file, "%s has more than the limit of %d entries", key, ADAPTER_MAX_PATTERNS);
    return;
  }
  const char *ending;
  json_t *value;
  json_object_foreach(section.object, ending, value) {
    char *source = string_format("(.*\\.)?(%s)$", ending);
    int cause;
    size_t at;
    struct exception exception = {
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &cause, &at, NULL),
        settings_number(section, ending, setting->usual, min, max)};
    free(source);
    if (exception.pattern)
      array_push(&setting->exceptions, exception);
    else
      settings_refuse(file, "%s has \"%s\", which is no regular expression", key, ending);
  }
}

static void read_settings(struct settings file, struct adapter_config *config) {
  refuse_unsupported(file);
  config->file = json_incref(file.object);
  config->rank.usual = settings_integer(file, "r", DEFAULT_RANK, 1, ADAPTER_MAX_RANK);
  config->alpha.usual = settings_number(file, "lora_alpha", DEFAULT_ALPHA, -MAX_ALPHA, MAX_ALPHA);
  read_exceptions(file, "rank_pattern", 1, ADAPTER_MAX_RANK, &config->rank);
  read_exceptions(file, "alpha_pattern", -MAX_ALPHA, MAX_ALPHA, &config->alpha);
  config->is_rank_stabilized = settings_flag(file, "use_rslora", false);
  config->is_dora = settings_flag(file, "use_dora", false);
  config->base = settings_text(file, "base_model_name_or_path", "");
  config->revision = settings_text(file, "revision", "");
}

struct adapter_config *adapter_config_read(const char *folder, struct error *error) {
  if (!file_exists(folder, ADAPTER_CONFIG_FILE)) {
    error_input(error, "%s has no %s; give the folder that PEFT saved the adapter in", folder,
                ADAPTER_CONFIG_FILE);
    return NULL;
  }
  *error = (struct error){0};
  struct settings file = {.fault = error};
  if (!settings_open(folder, ADAPTER_CONFIG_FILE, &file)) return NULL;
  struct adapter_config *config = NEW(struct adapter_config, 1);
  read_settings(file, config);
  if (settings_close(folder, ADAPTER_CONFIG_FILE, file)) return config;
  adapter_config_free(config);
  return NULL;
}

static void free_setting(struct setting *setting) {
  for (size_t i = 0; i < setting->exceptions.count; i++)
    pcre2_code_free(setting->exceptions.items[i].pattern);
  array_free(&setting->exceptions);
}

void adapter_config_free(struct adapter_config *config) {
  if (!config) return;
  free_setting(&config->rank);
  free_setting(&config->alpha);
  json_decref(config->file);
  free(config);
}

// The first pattern that matches decides, as in PEFT.
static bool look_up(const struct setting *setting, const char *path, double *value) {
  pcre2_match_data *match = pcre2_match_data_create(1, NULL);
  pcre2_match_context *limits = pcre2_match_context_create(NULL);
  ASSERT(match && limits);
  pcre2_set_match_limit(limits, MAX_MATCH_STEPS);
  int result = PCRE2_ERROR_NOMATCH;
  *value = setting->usual;
  for (size_t i = 0; result == PCRE2_ERROR_NOMATCH && i < setting->exceptions.count; i++) {
    struct exception exception = setting->exceptions.items[i];
    result = pcre2_match(exception.pattern, (PCRE2_SPTR)path, strlen(path), 0, 0, match, limits);
    if (result >= 0) *value = exception.value;
  }
  pcre2_match_context_free(limits);
  pcre2_match_data_free(match);
  return result >= 0 || result == PCRE2_ERROR_NOMATCH;
}

bool adapter_config_lora(const struct adapter_config *config, const char *path,
                         struct lora_settings *lora, struct error *error) {
  double rank, alpha;
  if (!look_up(&config->rank, path, &rank) || !look_up(&config->alpha, path, &alpha))
    return error_input(error, "rank_pattern or alpha_pattern takes more than %d steps on %s",
                       MAX_MATCH_STEPS, path);
  double scale = alpha / (config->is_rank_stabilized ? sqrt(rank) : rank);
  *lora = (struct lora_settings){(int)rank, (float)scale, config->is_dora};
  return true;
}

bool adapter_config_copies(const struct adapter_config *config, const char *path) {
  const json_t *names = json_object_get(config->file, "modules_to_save");
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = plain_string(json_array_get(names, i));
    if (name && strlen(name) <= strlen(path) &&
        strcmp(path + strlen(path) - strlen(name), name) == 0)
      return true;
  }
  return false;
}

char *adapter_config_base(const struct adapter_config *config) {
  if (!*config->base) return NULL;
  if (!*config->revision || file_exists(config->base, CONFIG_FILE))
    return string_format("%s", config->base);
  return string_format("%s@%s", config->base, config->revision);
}
