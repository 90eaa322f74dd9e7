// Each of the file's types is read as a few steps of three kinds, which each map words to words.
#include "worker/text/pre_tokenizer.h"

#include "worker/base/numbers.h"
#include "worker/text/byte_alphabet.h"
#include "worker/text/pattern.h"

// What a ByteLevel step splits on, unless told not to.
#define GPT2_REGEX                                                                                 \
  "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

// What a split does with the matches of its pattern.
enum behavior { ISOLATED, REMOVED, CONTIGUOUS, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT };
static const char *const BEHAVIOR_NAMES[] = {"Isolated", "Removed", "Contiguous",
                                             "MergedWithPrevious", "MergedWithNext"};

struct pre_tokenizer_step {
  enum { SPLIT, MARK_SPACES, SPELL_BYTES } kind;
  // SPLIT
  struct pattern *pattern;
  enum behavior behavior;
  bool invert;
  // MARK_SPACES: writes spaces as `mark`, and begins a word with one as `prepend` says.
  struct affix mark;
  enum prepend_scheme prepend;
};

static bool add_split(struct pre_tokenizer *steps, struct pattern *pattern, enum behavior behavior,
                      bool invert) {
  if (!pattern) return false;
  struct pre_tokenizer_step step = {
      .kind = SPLIT, .pattern = pattern, .behavior = behavior, .invert = invert};
  array_push(steps, step);
  return true;
}

static bool read_split(struct pre_tokenizer *steps, const json_t *json, struct error *error) {
  const json_t *pattern = json_object_get(json, "pattern");
  bool literal = json_object_get(pattern, "String") != NULL;
  struct span source = component_text(json_object_get(pattern, literal ? "String" : "Regex"));
  for (size_t i = 0; i < COUNT_OF(BEHAVIOR_NAMES); i++)
    if (component_has(json, "behavior", BEHAVIOR_NAMES[i]))
      return add_split(steps, pattern_compile(source, literal, error), (enum behavior)i,
                       component_flag(json, "invert", false));
  return error_input(error, "unknown behavior \"%.64s\"",
                     component_text(json_object_get(json, "behavior")).start);
}

static bool read_digits(struct pre_tokenizer *steps, const json_t *json, struct error *error) {
  bool individual = component_flag(json, "individual_digits", false);
  return add_split(steps, pattern_compile(SPAN("\\p{N}"), false, error),
                   individual ? ISOLATED : CONTIGUOUS, false);
}

static bool read_byte_level(struct pre_tokenizer *steps, const json_t *json, struct error *error) {
  struct pre_tokenizer_step add_space = {
      .kind = MARK_SPACES, .mark = {" ", 1}, .prepend = PREPEND_ALWAYS};
  if (component_flag(json, "add_prefix_space", true)) array_push(steps, add_space);
  if (component_flag(json, "use_regex", true) &&
      !add_split(steps, pattern_compile(SPAN(GPT2_REGEX), false, error), ISOLATED, false))
    return false;
  array_push(steps, (struct pre_tokenizer_step){.kind = SPELL_BYTES});
  return true;
}

static bool read_metaspace(struct pre_tokenizer *steps, const json_t *json, struct error *error) {
  struct pre_tokenizer_step step = {.kind = MARK_SPACES};
  if (!component_character(json, "replacement", &step.mark, error) ||
      !component_prepend_scheme(json, &step.prepend, error))
    return false;
  array_push(steps, step);
  return !component_flag(json, "split", true) ||
         add_split(steps, pattern_compile(affix_span(&step.mark), true, error), MERGED_WITH_NEXT,
                   false);
}

static bool read_step(void *steps, const json_t *json, struct error *error) {
  if (component_has(json, "type", "Split")) return read_split(steps, json, error);
  if (component_has(json, "type", "Digits")) return read_digits(steps, json, error);
  if (component_has(json, "type", "ByteLevel")) return read_byte_level(steps, json, error);
  if (component_has(json, "type", "Metaspace")) return read_metaspace(steps, json, error);
  return component_refuse(error);
}

bool pre_tokenizer_read(struct pre_tokenizer *pre_tokenizer, const json_t *root,
                        struct error *error) {
  return component_read(root, "pre_tokenizer", "pretokenizers", read_step, pre_tokenizer, error);
}

void pre_tokenizer_free(struct pre_tokenizer *pre_tokenizer) {
  for (size_t i = 0; i < pre_tokenizer->count; i++) pattern_free(pre_tokenizer->items[i].pattern);
  array_free(pre_tokenizer);
}

void words_free(struct words *words) {
  array_free(&words->text);
  array_free(&words->ends);
}

// Makes a word of the text appended since the last one, if there is any.
static void end_word(struct words *words) {
  size_t start = words->ends.count ? words->ends.items[words->ends.count - 1] : 0;
  if (words->text.count > start) array_push(&words->ends, (uint32_t)words->text.count);
}

static bool joins(enum behavior behavior, bool previous_is_match, bool is_match) {
  switch (behavior) {
  case CONTIGUOUS: return previous_is_match == is_match;
  case MERGED_WITH_PREVIOUS: return !previous_is_match && is_match;
  case MERGED_WITH_NEXT: return previous_is_match && !is_match;
  default: return false;
  }
}

// Takes the parts of `word` in turn: each match, and each stretch between two of them.
static void split_word(const struct pre_tokenizer_step *step, struct span word,
                       const struct pattern_matches *matches, struct words *result) {
  bool previous_is_match = false;
  for (size_t at = 0, next = 0; at < word.size;) {
    size_t end = next < matches->count ? matches->items[next].start : word.size;
    bool is_match = (end == at) != step->invert;
    if (end == at) end = matches->items[next++].end;
    if (!joins(step->behavior, previous_is_match, is_match)) end_word(result);
    if (!is_match || step->behavior != REMOVED)
      span_append(&result->text, span_between(word, at, end));
    else if (end > at && result->text.count == 0)
      result->opens_text = false;
    previous_is_match = is_match;
    at = end;
  }
  end_word(result);
}

static bool split(const struct pre_tokenizer_step *step, const struct words *words,
                  struct words *result, struct error *error) {
  struct pattern_search *search = pattern_search_create(step->pattern, words->text.count);
  struct pattern_matches matches = {0};
  bool ok = true;
  for (size_t i = 0; ok && i < words->ends.count; i++) {
    ok = pattern_find_all(search, words_at(words, i), &matches, error);
    if (ok) split_word(step, words_at(words, i), &matches, result);
  }
  array_free(&matches);
  pattern_search_free(search);
  return ok;
}

static void mark_spaces(const struct pre_tokenizer_step *step, const struct words *words,
                        struct words *result) {
  struct span mark = affix_span(&step->mark);
  for (size_t i = 0; i < words->ends.count; i++) {
    struct span word = words_at(words, i);
    bool wanted = step->prepend == PREPEND_ALWAYS ||
                  (step->prepend == PREPEND_FIRST && i == 0 && words->opens_text);
    if (wanted && word.start[0] != ' ' && !span_starts_with(word, mark))
      span_append(&result->text, mark);
    span_replace(&result->text, word, SPAN(" "), mark);
    end_word(result);
  }
}

static void spell_bytes(const struct words *words, struct words *result) {
  for (size_t i = 0; i < words->ends.count; i++) {
    byte_alphabet_encode(&result->text, words_at(words, i));
    end_word(result);
  }
}

static bool apply_step(const struct pre_tokenizer_step *step, struct words *words,
                       struct error *error) {
  struct words input = *words;
  memset(words, 0, sizeof *words);
  words->opens_text = input.opens_text;
  bool ok = true;
  switch (step->kind) {
  case SPLIT: ok = split(step, &input, words, error); break;
  case MARK_SPACES: mark_spaces(step, &input, words); break;
  case SPELL_BYTES: spell_bytes(&input, words); break;
  }
  words_free(&input);
  return ok;
}

bool pre_tokenizer_apply(const struct pre_tokenizer *pre_tokenizer, struct span text,
                         bool opens_text, struct words *words, struct error *error) {
  words->text.count = words->ends.count = 0;
  words->opens_text = opens_text;
  span_append(&words->text, text);
  end_word(words);
  for (size_t i = 0; i < pre_tokenizer->count; i++)
    if (!apply_step(&pre_tokenizer->items[i], words, error) ||
        !component_check_growth(text.size, words->text.count, error))
      return false;
  return true;
}
