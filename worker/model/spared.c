#include "worker/model/spared.h"

#include <fnmatch.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "worker/base/array.h"
#include "worker/model/module.h"

_Static_assert((int)MODEL_MAX_LAYERS <= (int)QUANTIZATION_MAX_LAYERS, "a word for each layer");
_Static_assert(WEIGHT_ROLE_COUNT <= 32, "a bit for each role");

// Real lists have a few hundred names, or a few expressions.
enum { MAX_ENTRY_BYTES = 256, MAX_NAMES = 4096, MAX_EXPRESSIONS = 64, MAX_MATCH_STEPS = 2000 };

static const char EXPRESSION_MARK[] = "re:";

struct entries {
  struct ARRAY_OF(char *) globs;
  struct ARRAY_OF(pcre2_code *) expressions;
  pcre2_match_data *match;
  pcre2_match_context *limits;
};

// An entry is a regular expression, or whole parts of a module's path, in which * is anything.
static bool add_entry(struct entries *entries, const char *entry) {
  if (!entry || strlen(entry) > MAX_ENTRY_BYTES) return false;
  if (strncmp(entry, EXPRESSION_MARK, strlen(EXPRESSION_MARK)) != 0) {
    array_push(&entries->globs, string_format("*.%s.*", entry));
    return entries->globs.count <= MAX_NAMES;
  }
  int status;
  size_t at;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)entry + strlen(EXPRESSION_MARK),
                                   PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &status, &at, NULL);
  if (code) array_push(&entries->expressions, code);
  return code && entries->expressions.count <= MAX_EXPRESSIONS;
}

static bool is_listed(const struct entries *entries, const char *tensor_name) {
  char *dotted = string_format(".%s", tensor_name);
  size_t path_bytes = (size_t)(strrchr(tensor_name, '.') - tensor_name);
  bool found = false;
  for (size_t i = 0; !found && i < entries->globs.count; i++)
    found = fnmatch(entries->globs.items[i], dotted, 0) == 0;
  for (size_t i = 0; !found && i < entries->expressions.count; i++)
    found = pcre2_match(entries->expressions.items[i], (PCRE2_SPTR)tensor_name, path_bytes, 0, 0,
                        entries->match, entries->limits) >= 0;
  free(dotted);
  return found;
}

static void mark_listed(const struct entries *entries, struct model_config *config) {
  for (enum weight_role role = 0; role < WEIGHT_ROLE_COUNT; role++) {
    if (!weight_is_projection(role)) continue;
    for (int layer = 0; layer < config->layer_count; layer++) {
      if (!weight_count(config, role, layer)) continue;
      char *name = module_tensor_name(config, role, layer, 0);
      config->quantization.spared[layer] |= (uint32_t)is_listed(entries, name) << role;
      free(name);
    }
  }
}

void spared_read(struct settings section, struct model_config *config) {
  static const char *const KEYS[] = {"ignore", "ignored_layers", "modules_to_not_convert",
                                     "exclude_modules"};
  struct entries entries = {.match = pcre2_match_data_create(1, NULL),
                            .limits = pcre2_match_context_create(NULL)};
  pcre2_set_match_limit(entries.limits, MAX_MATCH_STEPS);
  for (size_t key = 0; key < COUNT_OF(KEYS); key++) {
    const json_t *list = settings_get(section, KEYS[key]);
    for (size_t i = 0; i < json_array_size(list) && section.fault->kind == ERROR_NONE; i++)
      if (!add_entry(&entries, plain_string(json_array_get(list, i))))
        settings_refuse(section,
                        "%s must list at most %d names and %d regular expressions, of at most %d "
                        "bytes each; see its item %zu",
                        KEYS[key], MAX_NAMES, MAX_EXPRESSIONS, MAX_ENTRY_BYTES, i);
  }
  if (section.fault->kind == ERROR_NONE) mark_listed(&entries, config);
  for (size_t i = 0; i < entries.globs.count; i++) free(entries.globs.items[i]);
  for (size_t i = 0; i < entries.expressions.count; i++)
    pcre2_code_free(entries.expressions.items[i]);
  array_free(&entries.globs);
  array_free(&entries.expressions);
  pcre2_match_data_free(entries.match);
  pcre2_match_context_free(entries.limits);
}
