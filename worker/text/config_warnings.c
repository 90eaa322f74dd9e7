#include "worker/text/config_warnings.h"

#include "worker/base/log.h"
#include "worker/base/numbers.h"
#include "worker/text/detokenizer.h"
#include "worker/text/tokenizer_config.h"
#include "worker/text/tokenizer_parts.h"

static const char *const UNAPPLIED_FLAGS[] = {
    "split_special_tokens", "fix_mistral_regex",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"};
static const char *const TOKEN_FLAGS[] = {"special", "normalized", "lstrip", "rstrip",
                                          "single_word"};

static void warn(const char *key) {
  log_warning(TOKENIZER_CONFIG_FILE ": %s is not applied; tokenizer.json decides", key);
}

static bool contradicts(const json_t *object, const char *key, bool fact) {
  const json_t *flag = json_object_get(object, key);
  return json_is_boolean(flag) && json_is_true(flag) != fact;
}

static void check_flag(const json_t *config, const char *key, bool fact) {
  if (contradicts(config, key, fact)) warn(key);
}

// Whether a word that follows `special`, a token's text or none, has a space put before it.
static bool inserts_space(const struct tokenizer *tokenizer, struct span special) {
  struct bytes text = {0}, spelled = {0};
  span_append(&text, special);
  span_append(&text, SPAN("a"));
  struct token_ids ids = {0};
  struct error ignored;
  tokenizer_encode(tokenizer, text.items, text.count, false, &ids, &ignored);
  for (size_t i = 0; i < ids.count; i++)
    detokenizer_spell(tokenizer, ids.items[i], false, &spelled);
  bool has_space = spelled.count > 0 && memchr(spelled.items, ' ', spelled.count);
  array_free(&text);
  array_free(&spelled);
  array_free(&ids);
  return has_space;
}

// A model's own class in transformers builds the pre-tokenizer anew, from these keys.
static void check_spaces(const struct tokenizer *tokenizer, const json_t *config) {
  if (component_has(config, "tokenizer_class", "PreTrainedTokenizerFast") ||
      component_has(config, "tokenizer_class", "TokenizersBackend"))
    return;
  bool prefixes_text = inserts_space(tokenizer, SPAN(""));
  check_flag(config, "add_prefix_space", prefixes_text);
  struct span eos = tokenizer_config_token_text(json_object_get(config, "eos_token"));
  if (prefixes_text && eos.size > 0) check_flag(config, "legacy", inserts_space(tokenizer, eos));
}

static bool flags_differ(const json_t *listed, const json_t *configured) {
  for (size_t i = 0; i < COUNT_OF(TOKEN_FLAGS); i++) {
    const json_t *flag = json_object_get(listed, TOKEN_FLAGS[i]);
    if (flag && contradicts(configured, TOKEN_FLAGS[i], json_is_true(flag))) return true;
  }
  return false;
}

static void check_token_flags(const json_t *root, const json_t *config) {
  const json_t *list = json_object_get(root, "added_tokens");
  const json_t *by_id = json_object_get(config, "added_tokens_decoder");
  bool differ = false;
  for (size_t i = 0; !differ && i < json_array_size(list); i++) {
    const json_t *listed = json_array_get(list, i);
    char *id = string_format("%.0f", json_number_value(json_object_get(listed, "id")));
    differ = flags_differ(listed, json_object_get(by_id, id));
    if (differ)
      log_warning(TOKENIZER_CONFIG_FILE ": added_tokens_decoder gives token %s other flags than "
                                        "tokenizer.json, which decides",
                  id);
    free(id);
  }
}

void config_warnings_log(const struct tokenizer *tokenizer, const json_t *root,
                         const json_t *config) {
  for (size_t i = 0; i < COUNT_OF(UNAPPLIED_FLAGS); i++)
    check_flag(config, UNAPPLIED_FLAGS[i], false);
  check_flag(config, "add_bos_token", tokenizer->post_processor.before.count > 0);
  check_flag(config, "add_eos_token", tokenizer->post_processor.after.count > 0);
  check_spaces(tokenizer, config);
  check_token_flags(root, config);
  const json_t *code = json_object_get(config, "auto_map");
  if (json_is_array(code) || json_object_get(code, "AutoTokenizer")) warn("auto_map");
  if (json_array_size(json_object_get(config, "fast_tokenizer_files")))
    warn("fast_tokenizer_files");
}
