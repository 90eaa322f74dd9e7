// Lets library_test.py drive the tokenizer in the folder given as the argument. It answers each
// line of JSON on standard input with one on standard output:
//   {"text": "...", "special": BOOL}                 -> {"ids": [...], "cpu_s": NUMBER}
//   {"prompt": [...], "ids": [...], "special": BOOL} -> {"pieces": [each id's, the flush's]}
#include <stdio.h>
#include <time.h>

#include "worker/base/json_file.h"
#include "worker/text/detokenizer.h"

static json_t *encode(const struct tokenizer *tokenizer, const json_t *text, bool special) {
  struct token_ids ids = {0};
  struct error error;
  clock_t start = clock();
  if (!tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), special, &ids,
                        &error))
    fatal("%s", error.message);
  double cpu_s = (double)(clock() - start) / CLOCKS_PER_SEC;
  json_t *list = json_array();
  for (size_t i = 0; i < ids.count; i++) json_array_append_new(list, json_integer(ids.items[i]));
  array_free(&ids);
  return json_pack("{so sf}", "ids", list, "cpu_s", cpu_s);
}

static struct token_ids read_ids(const json_t *list) {
  struct token_ids ids = {0};
  for (size_t i = 0; i < json_array_size(list); i++)
    array_push(&ids, (int32_t)json_number_value(json_array_get(list, i)));
  return ids;
}

static json_t *decode(const struct tokenizer *tokenizer, const json_t *request, bool special) {
  struct token_ids prompt = read_ids(json_object_get(request, "prompt"));
  struct token_ids ids = read_ids(json_object_get(request, "ids"));
  struct detokenizer *detokenizer =
      detokenizer_create(tokenizer, prompt.items, prompt.count, special);
  json_t *pieces = json_array();
  for (size_t i = 0; i <= ids.count; i++) {
    struct bytes text = {0};
    if (i < ids.count)
      detokenizer_push(detokenizer, ids.items[i], &text);
    else
      detokenizer_flush(detokenizer, &text);
    json_t *piece = json_stringn(text.count ? text.items : "", text.count);
    if (!piece) fatal("piece %zu is not valid UTF-8", i);
    json_array_append_new(pieces, piece);
    array_free(&text);
  }
  detokenizer_free(detokenizer);
  array_free(&prompt);
  array_free(&ids);
  return json_pack("{so}", "pieces", pieces);
}

int main(int argc, char **argv) {
  if (argc != 2) fatal("usage: tokenizer_driver FOLDER");
  struct error error;
  struct tokenizer *tokenizer = tokenizer_load(argv[1], &error);
  if (!tokenizer) fatal("%s", error.message);
  char *line = NULL;
  size_t capacity = 0;
  for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
    json_t *request = json_file_parse(line, (size_t)size, &error);
    if (!request) fatal("%s", error.message);
    const json_t *text = json_object_get(request, "text");
    bool special = json_is_true(json_object_get(request, "special"));
    json_t *answer = text ? encode(tokenizer, text, special) : decode(tokenizer, request, special);
    json_dumpf(answer, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(answer);
    json_decref(request);
  }
  free(line);
  tokenizer_free(tokenizer);
  return 0;
}
