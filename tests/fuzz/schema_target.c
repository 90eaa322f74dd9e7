// An input is the JSON of a request. If it is admitted, its grammar must compile, have no dead end,
// and where it asks for JSON give only that.
#include <stdio.h>

#include "tests/fuzz/fuzzer.h"
#include "worker/base/numbers.h"
#include "worker/base/tokens.h"
#include "worker/grammar/compiler.h"

// A token for each byte, and then the end.
enum { END_ID = 256, VOCAB_SIZE = 257, MAX_STEPS = 300 };

// Larger ones take the library too long for a fuzzer.
enum { MAX_COMPILED_BYTES = 32 << 10 };

static struct grammar_compiler *shared_compiler(void) {
  static struct grammar_compiler *compiler;
  if (compiler) return compiler;
  json_t *ids = json_object();
  for (int byte = 0; byte < END_ID; byte++) {
    char name[sizeof "<0x00>"];
    snprintf(name, sizeof name, "<0x%02X>", byte);
    json_object_set_new(ids, name, json_integer(byte));
  }
  json_t *file = json_pack("{s{ss sb s[] so} s{ss}}", "model", "type", "BPE", "byte_fallback", true,
                           "merges", "vocab", ids, "decoder", "type", "ByteFallback");
  char *text = json_dumps(file, 0);
  scratch_write("tokenizer.json", (struct input){text, strlen(text)});
  free(text);
  json_decref(file);
  struct error error;
  struct tokenizer *tokenizer = tokenizer_load(scratch_folder(), &error);
  if (!tokenizer) fatal("%s", error.message);
  return compiler = grammar_compiler_create(tokenizer, VOCAB_SIZE, (struct reply_syntax){0}, MIB);
}

static int32_t draw(struct constraint *constraint, uint64_t random) {
  uint32_t mask[CEIL_DIV(VOCAB_SIZE, 32)];
  constraint->fill_mask(constraint, mask);
  int32_t first = random % 4 ? (int32_t)(random / 4 % VOCAB_SIZE) : '"';
  for (int32_t i = 0; i < VOCAB_SIZE; i++) {
    int32_t id = (first + i) % VOCAB_SIZE;
    if (mask[id / 32] >> id % 32 & 1) return id;
  }
  return NO_TOKEN;
}

static void walk(const struct grammar_source *source, bool is_json) {
  struct error error;
  struct grammar *grammar = grammar_compile(shared_compiler(), source, &error);
  ASSERT(grammar);
  struct constraint *constraint =
      grammar_start(grammar, &(struct token_ids){.items = &(int32_t){END_ID}, .count = 1});
  char text[MAX_STEPS];
  size_t size = 0;
  for (; size < MAX_STEPS && !constraint->has_ended(constraint); size++) {
    int32_t id = draw(constraint, hash_step(source->ebnf.count, size));
    ASSERT(id != NO_TOKEN && constraint->accept(constraint, id));
    text[size] = (char)id;
  }
  if (is_json && constraint->has_ended(constraint)) {
    json_error_t why;
    json_t *value = json_loadb(text, size - 1,
                               JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &why);
    ASSERT(value || json_error_code(&why) == json_error_null_byte_in_key);
    json_decref(value);
  }
  constraint->free(constraint);
  grammar_free(grammar);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  json_t *request = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
  struct reply_syntax syntax = {.calls = size % (CALLS_QWEN_CODER + 1),
                                .reasoning = size % 3 ? REASONING_NONE : REASONING_THINK};
  struct grammar_source source = {0};
  struct error error;
  const json_t *schema = json_object_get(json_object_get(request, "structured_outputs"), "json");
  if (!grammar_source_read(&source, request, syntax, &error))
    check_refusal(&error);
  else if (source.ebnf.count && source.ebnf.count <= MAX_COMPILED_BYTES)
    walk(&source, schema && !json_is_null(schema) && !source.has_markers);
  array_free(&source.ebnf);
  json_decref(request);
  return 0;
}
