#include "worker/chat/calls/syntax.h"

#include <ctype.h>

#include "worker/base/numbers.h"
#include "worker/base/random.h"
#include "worker/chat/calls/formats.h"
#include "worker/text/detokenizer.h"

// Other families write <tool_call> too, around tags of their own.
static enum call_format call_format_of(struct slice source) {
  if (slice_has(source, "[TOOL_CALLS]")) return CALLS_MISTRAL;
  if (slice_has(source, "<tool_call>")) {
    if (slice_has(source, "<function=")) return CALLS_QWEN_CODER;
    return slice_has(source, "<arg_key>") ? CALLS_NONE : CALLS_HERMES;
  }
  bool is_llama = slice_has(source, "<|start_header_id|>") && slice_has(source, "\"parameters\": ");
  return is_llama ? CALLS_LLAMA : CALLS_NONE;
}

struct reply_syntax reply_syntax_of_template(const char *source, size_t size) {
  struct slice text = {source, size};
  struct reply_syntax syntax = {.calls = call_format_of(text)};
  for (enum reasoning_format format = REASONING_THINK; format <= REASONING_MISTRAL; format++)
    if (slice_has(text, REASONING_MARKERS[format].open) ||
        slice_has(text, REASONING_MARKERS[format].close))
      syntax.reasoning = format;
  return syntax;
}

bool call_format_by_name(const char *name, enum call_format *format, struct error *error) {
  static const struct {
    const char *name;
    enum call_format format;
  } NAMES[] = {
      {"hermes", CALLS_HERMES},          {"llama3_json", CALLS_LLAMA},
      {"llama4_json", CALLS_LLAMA},      {"mistral", CALLS_MISTRAL},
      {"qwen3_coder", CALLS_QWEN_CODER}, {"qwen3_xml", CALLS_QWEN_CODER},
  };
  for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
    if (strcmp(name, NAMES[i].name) != 0) continue;
    *format = NAMES[i].format;
    return true;
  }
  return error_input(error,
                     "there is no tool-call parser '%s'; use hermes, llama3_json, llama4_json, "
                     "mistral, qwen3_coder or qwen3_xml",
                     name);
}

static bool ends_with(struct slice text, const char *marker) {
  if (text.size > strlen(marker)) slice_take(&text, text.size - strlen(marker));
  return slice_is(text, marker);
}

struct reply_syntax reply_syntax_for_prompt(struct reply_syntax syntax, const json_t *tools,
                                            const char *prompt, size_t prompt_bytes) {
  if (json_array_size(tools) == 0) syntax.calls = CALLS_NONE;
  if (!syntax.reasoning) return syntax;
  struct slice text = slice_trim((struct slice){prompt_bytes ? prompt : "", prompt_bytes});
  syntax.starts_in_reasoning = ends_with(text, REASONING_MARKERS[syntax.reasoning].open);
  syntax.has_reasoned = ends_with(text, REASONING_MARKERS[syntax.reasoning].close);
  return syntax;
}

static bool is_lost_as_special(const char *marker, const struct tokenizer *tokenizer) {
  struct token_ids ids = {0};
  struct bytes text = {0};
  struct error error;
  bool is_lost = false;
  if (marker && tokenizer_encode(tokenizer, marker, strlen(marker), false, &ids, &error) &&
      ids.count) {
    struct detokenizer *detokenizer = detokenizer_create(tokenizer, NULL, 0, false);
    for (size_t i = 0; i < ids.count; i++) detokenizer_push(detokenizer, ids.items[i], &text);
    detokenizer_flush(detokenizer, &text);
    detokenizer_free(detokenizer);
    is_lost = !text.count || !slice_has((struct slice){text.items, text.count}, marker);
  }
  array_free(&ids);
  array_free(&text);
  return is_lost;
}

bool reply_syntax_needs_special_tokens(struct reply_syntax syntax,
                                       const struct tokenizer *tokenizer) {
  for (const struct frame_field *field = CALL_GRAMMARS[syntax.calls].fields; field->kind; field++)
    if (is_lost_as_special(field->marker, tokenizer)) return true;
  return is_lost_as_special(REASONING_MARKERS[syntax.reasoning].open, tokenizer) ||
         is_lost_as_special(REASONING_MARKERS[syntax.reasoning].close, tokenizer);
}

bool reply_syntax_has_marker(struct reply_syntax syntax, const char *text, size_t size) {
  struct slice sought = {text, size};
  for (const struct frame_field *field = CALL_GRAMMARS[syntax.calls].fields; field->kind; field++)
    if (field->marker && slice_is(sought, field->marker)) return true;
  return syntax.reasoning && (slice_is(sought, REASONING_MARKERS[syntax.reasoning].open) ||
                              slice_is(sought, REASONING_MARKERS[syntax.reasoning].close));
}

enum { MISTRAL_ID_BYTES = 9, RANDOM_ID_BYTES = 24 };

static void spell_id(uint64_t seed, size_t size, char *id) {
  static const char DIGITS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  for (size_t i = 0; i < size; i++) id[i] = DIGITS[hash_step(seed, i) % (sizeof DIGITS - 1)];
  id[size] = '\0';
}

void call_id_make(enum call_format format, char id[CALL_ID_BYTES]) {
  if (format == CALLS_MISTRAL)
    spell_id(random_fresh(), MISTRAL_ID_BYTES, id);
  else
    spell_id(random_fresh(), RANDOM_ID_BYTES, stpcpy(id, "call_"));
}

// A hash rather than the id's end, since other servers' ids may differ only at their start.
static void fit_mistral_id(json_t *id) {
  if (!json_is_string(id)) return;
  const char *text = json_string_value(id);
  bool fits = json_string_length(id) == MISTRAL_ID_BYTES;
  uint64_t hash = 0;
  for (size_t i = 0; i < json_string_length(id); i++) {
    fits = fits && isalnum((uint8_t)text[i]);
    hash = hash_step(hash, (uint8_t)text[i]);
  }
  if (fits) return;
  char fitted[CALL_ID_BYTES];
  spell_id(hash, MISTRAL_ID_BYTES, fitted);
  json_string_set(id, fitted);
}

void call_ids_fit(enum call_format format, json_t *messages) {
  if (format != CALLS_MISTRAL) return;
  for (size_t i = 0; i < json_array_size(messages); i++) {
    const json_t *message = json_array_get(messages, i);
    const json_t *calls = json_object_get(message, "tool_calls");
    fit_mistral_id(json_object_get(message, "tool_call_id"));
    for (size_t j = 0; j < json_array_size(calls); j++)
      fit_mistral_id(json_object_get(json_array_get(calls, j), "id"));
  }
}
