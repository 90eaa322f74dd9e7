// tokenizer.json decides, but its "truncation" and "padding" are not applied. tokenizer_config.json
// can only add tokens: as in transformers 5, its "add_bos_token" and "add_eos_token" are ignored.
#include "worker/text/tokenizer.h"

#include "worker/base/file.h"
#include "worker/base/json_file.h"
#include "worker/base/utf8.h"
#include "worker/text/config_warnings.h"
#include "worker/text/tokenizer_config.h"
#include "worker/text/tokenizer_parts.h"

#define CONVERT_COMMAND                                                                            \
  "python3 -c \"from transformers import AutoTokenizer; "                                          \
  "AutoTokenizer.from_pretrained('.').backend_tokenizer.save('tokenizer.json')\""

static json_t *read_file(const char *folder, struct error *error) {
  if (file_exists(folder, "tokenizer.json"))
    return json_file_read(folder, "tokenizer.json", TOKENIZER_MAX_FILE_BYTES, error);
  if (file_exists(folder, "tokenizer.model"))
    error_input(error,
                "%s has tokenizer.model but no tokenizer.json; with transformers, sentencepiece "
                "and protobuf installed, run this in that folder: " CONVERT_COMMAND,
                folder);
  else
    error_input(error, "%s has no tokenizer.json; copy it from the model's repository", folder);
  return NULL;
}

static bool read_parts(struct tokenizer *tokenizer, const json_t *root, const json_t *config,
                       struct error *error) {
  return bpe_read(&tokenizer->model, root, error) &&
         normalizer_read(&tokenizer->normalizer, root, error) &&
         added_tokens_read(&tokenizer->added_tokens, root, config, &tokenizer->normalizer,
                           &tokenizer->model.vocabulary, error) &&
         pre_tokenizer_read(&tokenizer->pre_tokenizer, root, error) &&
         post_processor_read(&tokenizer->post_processor, root, error) &&
         decoder_read(&tokenizer->decoder, root, error);
}

struct tokenizer *tokenizer_load(const char *folder, struct error *error) {
  json_t *root = read_file(folder, error);
  json_t *config = root ? tokenizer_config_read(folder, error) : NULL;
  struct tokenizer *tokenizer = NEW(struct tokenizer, 1);
  bool ok = config && (read_parts(tokenizer, root, config, error) ||
                       error_prefix(error, "%s/tokenizer.json", folder));
  if (ok) config_warnings_log(tokenizer, root, config);
  json_decref(root);
  json_decref(config);
  if (ok) return tokenizer;
  tokenizer_free(tokenizer);
  return NULL;
}

void tokenizer_free(struct tokenizer *tokenizer) {
  if (!tokenizer) return;
  added_tokens_free(&tokenizer->added_tokens);
  pre_tokenizer_free(&tokenizer->pre_tokenizer);
  bpe_free(&tokenizer->model);
  post_processor_free(&tokenizer->post_processor);
  free(tokenizer);
}

// The state of one call of tokenizer_encode.
struct encoding {
  const struct tokenizer *tokenizer;
  struct error *error;
  struct bytes normal_form;
  struct words words;
  struct bpe_scratch scratch;
  struct token_ids ids;
  size_t max_count;
  bool opens_text; // Nothing has been encoded yet.
};

static bool has_room(const struct encoding *encoding) {
  return encoding->ids.count <= encoding->max_count;
}

// Passes the added tokens of `set` to the result, and the text between them to `encode_plain`.
static bool encode_around(struct encoding *encoding, const struct added_token_set *set,
                          struct span text, bool (*encode_plain)(struct encoding *, struct span)) {
  struct added_token_scan scan = {.set = set, .text = text};
  struct span plain;
  int32_t id;
  while (has_room(encoding) && added_tokens_next(&scan, &plain, &id)) {
    if (plain.size > 0 && !encode_plain(encoding, plain)) return false;
    if (id != NO_TOKEN) array_push(&encoding->ids, id);
    encoding->opens_text = false;
  }
  return true;
}

static bool encode_words(struct encoding *encoding, struct span text) {
  const struct tokenizer *tokenizer = encoding->tokenizer;
  bool ok = pre_tokenizer_apply(&tokenizer->pre_tokenizer, text, encoding->opens_text,
                                &encoding->words, encoding->error);
  for (size_t i = 0; ok && has_room(encoding) && i < encoding->words.ends.count; i++)
    ok = bpe_encode(&tokenizer->model, words_at(&encoding->words, i), encoding->max_count,
                    &encoding->scratch, &encoding->ids, encoding->error);
  return ok;
}

static bool encode_normal_form(struct encoding *encoding, struct span text) {
  const struct tokenizer *tokenizer = encoding->tokenizer;
  return normalizer_apply(&tokenizer->normalizer, text, &encoding->normal_form, encoding->error) &&
         encode_around(encoding, &tokenizer->added_tokens.normalized,
                       span_of(&encoding->normal_form), encode_words);
}

bool tokenizer_encode_up_to(const struct tokenizer *tokenizer, const char *text, size_t size,
                            bool add_special_tokens, size_t max_count, struct token_ids *ids,
                            struct error *error) {
  if (size > TOKENIZER_MAX_TEXT_BYTES)
    return error_input(error, "the text is longer than the limit of %d bytes",
                       TOKENIZER_MAX_TEXT_BYTES);
  size_t valid = utf8_valid_bytes(text, size);
  if (valid < size) return error_input(error, "the text is not valid UTF-8 at byte %zu", valid);

  struct encoding encoding = {
      .tokenizer = tokenizer, .error = error, .max_count = max_count, .opens_text = true};
  bool ok = encode_around(&encoding, &tokenizer->added_tokens.raw,
                          (struct span){size ? text : "", size}, encode_normal_form);
  if (ok && add_special_tokens)
    post_processor_apply(&tokenizer->post_processor, &encoding.ids, ids);
  else if (ok)
    array_append(ids, encoding.ids.items, encoding.ids.count);
  array_free(&encoding.normal_form);
  words_free(&encoding.words);
  bpe_scratch_free(&encoding.scratch);
  array_free(&encoding.ids);
  return ok;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                      bool add_special_tokens, struct token_ids *ids, struct error *error) {
  return tokenizer_encode_up_to(tokenizer, text, size, add_special_tokens, SIZE_MAX, ids, error);
}

int32_t tokenizer_eos_id(const struct tokenizer *tokenizer) {
  return tokenizer->added_tokens.eos_id;
}

size_t tokenizer_longest_token_bytes(const struct tokenizer *tokenizer) {
  return tokenizer->model.vocabulary.longest_bytes;
}
