// Compiles grammars for the tokenizer in a folder, and walks their masks. It answers each line of
// JSON on standard input with one on standard output.
//
//   "request"   a chat's fields
//   "syntax"    [call format, reasoning format, whether the prompt has opened reasoning]
//   "texts"     -> "accepted": for each, whether the masks allow its tokens and then the end
//   "walks"     -> "replies": so many random texts, in hex, as far as they end within "steps"
//
// It also gives "error", or "write_s", "compile_s" and each mask's "mask_s", in CPU time.
#include <stdio.h>
#include <time.h>

#include "worker/base/numbers.h"
#include "worker/base/tokens.h"
#include "worker/grammar/compiler.h"
#include "worker/text/detokenizer.h"

enum { DETOUR_TOKENS = 3, STEPS_PER_DETOUR = 32 };

struct driver {
  struct tokenizer *tokenizer;
  int vocab_size;
  struct token_ids end_ids, closers;
  uint32_t *mask;
  json_t *mask_times;
};

static double cpu_s(void) {
  return (double)clock() / CLOCKS_PER_SEC;
}

static bool allows(const struct driver *driver, int32_t id) {
  return driver->mask[id / 32] >> id % 32 & 1;
}

static void fill(struct driver *driver, struct constraint *constraint) {
  double start_s = cpu_s();
  constraint->fill_mask(constraint, driver->mask);
  json_array_append_new(driver->mask_times, json_real(cpu_s() - start_s));
}

static bool accepts(struct driver *driver, const struct grammar *grammar, const json_t *text) {
  struct token_ids ids = {0};
  ASSERT(tokenizer_encode(driver->tokenizer, json_string_value(text), json_string_length(text),
                          false, &ids, &(struct error){0}));
  array_push(&ids, driver->end_ids.items[0]);
  struct constraint *constraint = grammar_start(grammar, &driver->end_ids);
  bool is_allowed = true;
  for (size_t i = 0; is_allowed && i < ids.count; i++) {
    fill(driver, constraint);
    is_allowed = allows(driver, ids.items[i]);
    ASSERT(!is_allowed || constraint->accept(constraint, ids.items[i]));
  }
  ASSERT(constraint->has_ended(constraint) == is_allowed);
  constraint->free(constraint);
  array_free(&ids);
  return is_allowed;
}

// Every third draw favours the tokens that close something, or few walks would end.
static int32_t draw(const struct driver *driver, uint64_t random) {
  int32_t chosen = NO_TOKEN;
  uint64_t count = 0;
  for (size_t i = 0; random % 3 == 0 && i < driver->closers.count; i++)
    if (allows(driver, driver->closers.items[i]) && hash_step(random, i) % ++count == 0)
      chosen = driver->closers.items[i];
  if (chosen != NO_TOKEN) return chosen;
  for (int word = 0; word < mask_words(driver->vocab_size); word++)
    count += (uint64_t)__builtin_popcount(driver->mask[word]);
  ASSERT(count > 0); // No grammar has a dead end.
  uint64_t skipped = mix_bits(random) % count;
  while (!allows(driver, ++chosen) || skipped--) continue;
  return chosen;
}

// Takes a few tokens and takes them back, as drafts are. That must leave the mask as it was.
static void make_detour(struct driver *driver, struct constraint *constraint, uint64_t seed) {
  size_t mask_bytes = mask_words(driver->vocab_size) * sizeof *driver->mask;
  uint32_t *before = memcpy(NEW(char, mask_bytes), driver->mask, mask_bytes);
  int count = 0;
  for (; count < DETOUR_TOKENS && !constraint->has_ended(constraint); count++) {
    if (count) constraint->fill_mask(constraint, driver->mask);
    ASSERT(constraint->accept(constraint, draw(driver, hash_step(seed, (uint64_t)count))));
  }
  for (; count > 0; count--) constraint->undo(constraint);
  constraint->fill_mask(constraint, driver->mask);
  ASSERT(!constraint->has_ended(constraint) && memcmp(before, driver->mask, mask_bytes) == 0);
  free(before);
}

static void walk(struct driver *driver, const struct grammar *grammar, uint64_t seed,
                 json_int_t steps, json_t *replies) {
  struct constraint *constraint = grammar_start(grammar, &driver->end_ids);
  struct bytes text = {0};
  for (json_int_t step = 0; step < steps && !constraint->has_ended(constraint); step++) {
    fill(driver, constraint);
    uint64_t random = hash_step(seed, (uint64_t)step);
    if (random % STEPS_PER_DETOUR == 0) make_detour(driver, constraint, random);
    int32_t id = draw(driver, random);
    ASSERT(constraint->accept(constraint, id));
    if (!constraint->has_ended(constraint)) detokenizer_spell(driver->tokenizer, id, true, &text);
  }
  char *hex = NEW(char, 2 * text.count + 1);
  for (size_t i = 0; i < text.count; i++) sprintf(hex + 2 * i, "%02x", (uint8_t)text.items[i]);
  if (constraint->has_ended(constraint)) json_array_append_new(replies, json_string(hex));
  free(hex);
  array_free(&text);
  constraint->free(constraint);
}

static void try_grammar(struct driver *driver, const struct grammar *grammar, const json_t *job,
                        json_t *answer) {
  json_t *accepted = json_array(), *replies = json_array();
  json_object_set_new(answer, "accepted", accepted);
  json_object_set_new(answer, "replies", replies);
  json_object_set_new(answer, "mask_s", driver->mask_times = json_array());
  const json_t *texts = json_object_get(job, "texts");
  for (size_t i = 0; i < json_array_size(texts); i++)
    json_array_append_new(accepted,
                          json_boolean(accepts(driver, grammar, json_array_get(texts, i))));
  for (json_int_t i = 0; i < json_integer_value(json_object_get(job, "walks")); i++)
    walk(driver, grammar, mix_bits((uint64_t)i + 1),
         json_integer_value(json_object_get(job, "steps")), replies);
}

static json_t *do_job(struct driver *driver, struct grammar_compiler *compiler, const json_t *job) {
  int calls = 0, reasoning = 0, is_open = 0;
  json_unpack(json_object_get(job, "syntax"), "[iib]", &calls, &reasoning, &is_open);
  struct reply_syntax syntax = {calls, reasoning, .starts_in_reasoning = is_open};
  struct grammar_source source = {0};
  struct error error;
  double start_s = cpu_s();
  bool is_read = grammar_source_read(&source, json_object_get(job, "request"), syntax, &error);
  json_t *answer = json_pack("{sf}", "write_s", cpu_s() - start_s);
  if (!is_read) json_object_set_new(answer, "error", json_string(error.message));
  if (!source.ebnf.count) return answer;
  start_s = cpu_s();
  struct grammar *grammar = grammar_compile(compiler, &source, &error);
  if (!grammar) fatal("%s", error.message);
  json_object_set_new(answer, "compile_s", json_real(cpu_s() - start_s));
  try_grammar(driver, grammar, job, answer);
  grammar_free(grammar);
  array_free(&source.ebnf);
  return answer;
}

static void find_closers(struct driver *driver) {
  struct bytes text = {0};
  array_push(&driver->closers, driver->end_ids.items[0]);
  for (int32_t id = 0; id < driver->vocab_size; id++, text.count = 0) {
    detokenizer_spell(driver->tokenizer, id, false, &text);
    if (text.count == 1 && *text.items && strchr("\"]}", *text.items))
      array_push(&driver->closers, id);
  }
  array_free(&text);
}

int main(int argc, char **argv) {
  if (argc != 4) fatal("usage: grammar_driver FOLDER VOCAB_SIZE END_ID");
  struct error error;
  struct driver driver = {.tokenizer = tokenizer_load(argv[1], &error),
                          .vocab_size = (int)strtol(argv[2], NULL, 10)};
  if (!driver.tokenizer) fatal("%s", error.message);
  array_push(&driver.end_ids, (int32_t)strtol(argv[3], NULL, 10));
  driver.mask = NEW(uint32_t, (size_t)mask_words(driver.vocab_size));
  find_closers(&driver);
  struct grammar_compiler *compiler = grammar_compiler_create(
      driver.tokenizer, driver.vocab_size, (struct reply_syntax){0}, GRAMMAR_CACHE_BYTES);
  char *line = NULL;
  size_t capacity = 0;
  for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
    json_error_t why;
    json_t *job = json_loadb(line, (size_t)size, JSON_ALLOW_NUL, &why);
    json_t *answer = job ? do_job(&driver, compiler, job) : json_pack("{ss}", "error", why.text);
    json_dumpf(answer, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(answer);
    json_decref(job);
  }
  free(line);
  grammar_compiler_free(compiler);
  tokenizer_free(driver.tokenizer);
  array_free(&driver.end_ids);
  array_free(&driver.closers);
  free(driver.mask);
  return 0;
}
