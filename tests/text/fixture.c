#include "tests/text/fixture.h"

#include <dirent.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

const char SENTENCEPIECE[] =
    "{'model': {'type': 'BPE', 'unk_token': '<unk>', 'fuse_unk': true, 'byte_fallback': true,"
    "  'vocab': {'<unk>': 0, '<s>': 1, '</s>': 2, '▁': 3, 'a': 4, 'b': 5, 'c': 6, 'ab': 7, 'bc': 8,"
    "   '▁ab': 9, 'abc': 10, '<0x0A>': 11, '<0xE2>': 12, '<0x82>': 13, '<0xAC>': 14},"
    "  'merges': ['b c', 'a b', '▁ ab']},"
    " 'added_tokens': [{'content': '<s>', 'special': true}, {'content': '</s>', 'special': true}],"
    " 'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
    "  {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
    " 'post_processor': {'type': 'TemplateProcessing',"
    "  'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}],"
    "  'special_tokens': {'<s>': {'ids': [1]}, '</s>': {'ids': [2]}}},"
    " 'decoder': {'type': 'Sequence', 'decoders': ["
    "  {'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '}, {'type': 'ByteFallback'},"
    "  {'type': 'Fuse'}, {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]}}";

const char BYTE_LEVEL[] =
    "{'model': {'type': 'BPE',"
    "  'vocab': {'â': 0, 'Ĥ': 1, '¬': 2, 'Ġ': 3, 'a': 4, 'b': 5, '1': 6, 'ab': 7, 'âĤ': 8, '¬a': 9,"
    "   'ĠĠ': 10},"
    "  'merges': [['a', 'b'], ['â', 'Ĥ'], ['¬', 'a'], ['Ġ', 'Ġ']]},"
    " 'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false},"
    " 'post_processor': {'type': 'ByteLevel'}, 'decoder': {'type': 'ByteLevel'}}";

void fixture_add_file(const char *folder, const char *name, const char *contents) {
  char *path = string_format("%s/%s", folder, name);
  FILE *stream = fopen(path, "we");
  assert_non_null(stream);
  fputs(contents, stream);
  assert_int_equal(fclose(stream), 0);
  free(path);
}

char *fixture_folder(const char *name, const char *contents) {
  const char *root = getenv("TEST_TMPDIR");
  char *folder = string_format("%s/tokenizer é XXXXXX", root ? root : "/tmp");
  assert_non_null(mkdtemp(folder));
  fixture_add_file(folder, name, contents);
  return folder;
}

void fixture_remove(char *folder) {
  DIR *listing = opendir(folder);
  ASSERT(listing);
  for (struct dirent *entry; (entry = readdir(listing));)
    if (entry->d_name[0] != '.') unlinkat(dirfd(listing), entry->d_name, 0);
  closedir(listing);
  assert_int_equal(rmdir(folder), 0);
  free(folder);
}

static json_t *parse(const char *text) {
  char *quoted = string_format("%s", text);
  for (char *quote = quoted; (quote = strchr(quote, '\''));) *quote = '"';
  json_error_t why;
  json_t *json = json_loads(quoted, JSON_ALLOW_NUL, &why);
  if (!json) fail_msg("%s in %s", why.text, quoted);
  free(quoted);
  return json;
}

char *fixture_json(const char *base, const char *changes) {
  json_t *root = parse(base), *update = parse(changes);
  assert_int_equal(json_object_update_recursive(root, update), 0);
  char *text = json_dumps(root, 0);
  json_decref(root);
  json_decref(update);
  return text;
}

struct tokenizer *fixture_try_load(const char *base, const char *changes, struct error *error) {
  char *json = fixture_json(base, changes), *folder = fixture_folder("tokenizer.json", json);
  struct tokenizer *tokenizer = tokenizer_load(folder, error);
  fixture_remove(folder);
  free(json);
  return tokenizer;
}

struct tokenizer *fixture_load(const char *base, const char *changes) {
  struct error error;
  struct tokenizer *tokenizer = fixture_try_load(base, changes, &error);
  if (!tokenizer) fail_msg("%s", error.message);
  return tokenizer;
}

void assert_text(const struct bytes *text, const char *expected) {
  if (text->count != strlen(expected) ||
      (text->count && memcmp(text->items, expected, text->count) != 0))
    fail_msg("\"%.*s\" is not \"%s\"", (int)text->count, text->count ? text->items : "", expected);
}

void assert_input_error(const struct error *error, const char *expected_part) {
  assert_int_equal(error->kind, ERROR_INPUT);
  if (!strstr(error->message, expected_part))
    fail_msg("\"%s\" does not say \"%s\"", error->message, expected_part);
}
