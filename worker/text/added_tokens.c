#include "worker/text/added_tokens.h"

#include <utf8proc.h>

#include "worker/base/log.h"
#include "worker/base/numbers.h"
#include "worker/text/tokenizer_config.h"

struct reader {
  struct added_tokens *tokens;
  const struct normalizer *normalizer;
  struct vocabulary *vocabulary;
  struct added_token_set seen; // By content as written, to give a repeated token the same id.
  struct bytes normal_form;
  size_t total_bytes;
  int32_t next_id;
};

// The entry for `text`, which is created if it is missing.
static struct added_token *enter(struct added_token_set *set, struct span text) {
  uint32_t node = TRIE_ROOT;
  for (size_t i = 0; i < text.size; i++) node = trie_extend(&set->trie, node, text.start[i]);
  while (set->by_node.count <= node)
    array_push(&set->by_node, (struct added_token){.id = NO_TOKEN});
  return &set->by_node.items[node];
}

static void free_set(struct added_token_set *set) {
  array_free(&set->trie);
  array_free(&set->by_node);
}

// The library disregards the "id" in the file: a token that the model lacks gets the next free one.
static int32_t choose_id(struct reader *reader, struct span content) {
  struct added_token *seen = enter(&reader->seen, content);
  if (seen->id == NO_TOKEN) seen->id = vocabulary_find(reader->vocabulary, content);
  if (seen->id == NO_TOKEN) seen->id = reader->next_id++;
  return seen->id;
}

static bool read_token(struct reader *reader, const json_t *json, struct error *error) {
  const json_t *value = json_object_get(json, "content");
  struct span content = component_text(value), text = content;
  if (!json_is_string(value) || content.size > TOKENIZER_MAX_ADDED_TOKEN_BYTES)
    return error_input(error, "\"content\" must be a string of at most %d bytes",
                       TOKENIZER_MAX_ADDED_TOKEN_BYTES);
  if (content.size == 0) return true;
  reader->total_bytes += content.size;
  if (reader->total_bytes > TOKENIZER_MAX_ADDED_BYTES)
    return error_input(error, "more than the limit of %d bytes in all", TOKENIZER_MAX_ADDED_BYTES);

  bool special = component_flag(json, "special", false);
  bool normalized = component_flag(json, "normalized", !special);
  if (normalized) {
    if (!normalizer_apply(reader->normalizer, content, &reader->normal_form, error)) return false;
    text = span_of(&reader->normal_form);
  }
  struct added_token token = {.id = choose_id(reader, content),
                              .single_word = component_flag(json, "single_word", false),
                              .lstrip = component_flag(json, "lstrip", false),
                              .rstrip = component_flag(json, "rstrip", false)};
  *enter(normalized ? &reader->tokens->normalized : &reader->tokens->raw, text) = token;
  // An ordinary token decodes to what it matched, which may begin with a space's mark.
  vocabulary_set_text(reader->vocabulary, token.id, special ? content : text, special);
  return true;
}

static bool read_listed(struct reader *reader, const json_t *root, struct error *error) {
  const json_t *list = json_object_get(root, "added_tokens");
  if (list && !json_is_array(list)) return error_input(error, "\"added_tokens\" must be a list");
  for (size_t i = 0; i < json_array_size(list); i++)
    if (!read_token(reader, json_array_get(list, i), error))
      return error_prefix(error, "added_tokens[%zu]", i);
  return true;
}

// The id of an added token that has been read, or NO_TOKEN.
static int32_t known_id(struct reader *reader, const json_t *json) {
  struct span content = tokenizer_config_token_text(json);
  if (content.size > TOKENIZER_MAX_ADDED_TOKEN_BYTES) return NO_TOKEN;
  return enter(&reader->seen, content)->id;
}

static bool read_if_new(struct reader *reader, const json_t *json, struct error *error) {
  return known_id(reader, json) != NO_TOKEN || read_token(reader, json, error);
}

// Numbers in decimal.
static int compare_keys(const void *left, const void *right) {
  return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

// As in transformers, the keys give only the order in which the tokens get their ids.
static bool read_configured(struct reader *reader, const json_t *config, struct error *error) {
  json_t *by_id = json_object_get(config, "added_tokens_decoder"), *json;
  struct ARRAY_OF(const char *) keys = {0};
  const char *key;
  json_object_foreach(by_id, key, json) array_push(&keys, key);
  if (keys.items) qsort(keys.items, keys.count, sizeof *keys.items, compare_keys);
  bool ok = true;
  for (size_t i = 0; ok && i < keys.count; i++) {
    json = json_object_get(by_id, keys.items[i]);
    ok = read_if_new(reader, json, error) ||
         error_prefix(error, "added token %.16s of " TOKENIZER_CONFIG_FILE, keys.items[i]);
  }
  array_free(&keys);
  return ok;
}

static void read_named(struct reader *reader, const json_t *config) {
  json_t *list = tokenizer_config_special_tokens(config);
  struct error error;
  bool ok = true;
  for (size_t i = 0; ok && i < json_array_size(list); i++)
    ok = read_if_new(reader, json_array_get(list, i), &error);
  if (!ok)
    log_warning(TOKENIZER_CONFIG_FILE ": not all special tokens are applied: %s", error.message);
  json_decref(list);
  reader->tokens->eos_id = known_id(reader, json_object_get(config, "eos_token"));
}

bool added_tokens_read(struct added_tokens *tokens, const json_t *root, const json_t *config,
                       const struct normalizer *normalizer, struct vocabulary *vocabulary,
                       struct error *error) {
  struct reader reader = {.tokens = tokens,
                          .normalizer = normalizer,
                          .vocabulary = vocabulary,
                          .next_id = (int32_t)vocabulary->model_token_count};
  bool ok = read_listed(&reader, root, error) && read_configured(&reader, config, error);
  if (ok) read_named(&reader, config);
  free_set(&reader.seen);
  array_free(&reader.normal_form);
  return ok;
}

void added_tokens_free(struct added_tokens *tokens) {
  free_set(&tokens->raw);
  free_set(&tokens->normalized);
}

static bool is_space_at(struct span text, size_t at) {
  int32_t point = span_code_point(text, at);
  utf8proc_category_t category = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Unicode's \w: letters, marks, digits and connectors, the two joiners, and enclosed letters.
static bool is_word_at(struct span text, size_t at) {
  static const int32_t others[][2] = {{0x200c, 0x200d},
                                      {0x24b6, 0x24e9},
                                      {0x1f130, 0x1f149},
                                      {0x1f150, 0x1f169},
                                      {0x1f170, 0x1f189}};
  int32_t point = span_code_point(text, at);
  for (size_t i = 0; i < COUNT_OF(others); i++)
    if (point >= others[i][0] && point <= others[i][1]) return true;
  utf8proc_category_t category = utf8proc_category(point);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

static bool touches_word(struct span text, size_t start, size_t end) {
  return (start > 0 && is_word_at(text, span_step_back(text, start))) ||
         (end < text.size && is_word_at(text, end));
}

// The longest token that begins at `start`, or NULL.
static const struct added_token *token_at(const struct added_token_scan *scan, size_t start,
                                          size_t *end) {
  const struct added_token *longest = NULL;
  uint32_t node = TRIE_ROOT;
  for (size_t at = start; at < scan->text.size; at++) {
    node = trie_child(&scan->set->trie, node, scan->text.start[at]);
    if (node == TRIE_ROOT) break;
    if (scan->set->by_node.items[node].id == NO_TOKEN) continue;
    longest = &scan->set->by_node.items[node];
    *end = at + 1;
  }
  return longest;
}

// Finds the next token, and leaves `searched` at its end.
static const struct added_token *find_token(struct added_token_scan *scan, size_t *start) {
  while (scan->searched < scan->text.size) {
    *start = scan->searched++;
    const struct added_token *token = token_at(scan, *start, &scan->searched);
    if (token && !(token->single_word && touches_word(scan->text, *start, scan->searched)))
      return token;
  }
  return NULL;
}

bool added_tokens_next(struct added_token_scan *scan, struct span *plain, int32_t *id) {
  struct span text = scan->text;
  size_t start = 0;
  const struct added_token *token = find_token(scan, &start);
  if (!token) {
    *plain = span_after(text, scan->consumed);
    *id = NO_TOKEN;
    scan->consumed = text.size;
    return plain->size > 0;
  }
  while (token->lstrip && start > scan->consumed && is_space_at(text, span_step_back(text, start)))
    start = span_step_back(text, start);
  *plain = span_between(text, scan->consumed, MAX(start, scan->consumed));
  *id = token->id;
  scan->consumed = scan->searched;
  if (token->rstrip) {
    size_t end = MAX(scan->searched, scan->space_end);
    while (end < text.size && is_space_at(text, end)) end += span_character_bytes(text.start[end]);
    scan->consumed = scan->space_end = end;
  }
  return true;
}
