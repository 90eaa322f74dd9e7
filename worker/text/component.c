#include "worker/text/component.h"

struct walk {
  const char *list_name;
  component_step_reader *read;
  void *component;
  int step_count;
};

static bool read_step(struct walk *walk, const json_t *step, int depth, struct error *error) {
  const char *type = json_string_value(json_object_get(step, "type"));
  if (!type) return error_input(error, "a step has no \"type\"");
  if (strcmp(type, "Sequence") != 0) {
    if (++walk->step_count > TOKENIZER_MAX_STEPS)
      return error_input(error, "more steps than the limit of %d", TOKENIZER_MAX_STEPS);
    return walk->read(walk->component, step, error) || error_prefix(error, "%.64s", type);
  }
  if (depth == TOKENIZER_MAX_NESTING)
    return error_input(error, "Sequences nest deeper than the limit of %d", TOKENIZER_MAX_NESTING);
  const json_t *list = json_object_get(step, walk->list_name);
  if (!json_is_array(list))
    return error_input(error, "a Sequence has no list \"%s\"", walk->list_name);
  for (size_t i = 0; i < json_array_size(list); i++)
    if (!read_step(walk, json_array_get(list, i), depth + 1, error)) return false;
  return true;
}

bool component_read(const json_t *root, const char *name, const char *list_name,
                    component_step_reader *read, void *component, struct error *error) {
  const json_t *step = json_object_get(root, name);
  if (!step || json_is_null(step)) return true;
  struct walk walk = {.list_name = list_name, .read = read, .component = component};
  return read_step(&walk, step, 0, error) || error_prefix(error, "%s", name);
}

bool component_refuse(struct error *error) {
  return error_input(error, "not supported; Lockstep reads byte-level and SentencePiece-style BPE");
}

struct span component_text(const json_t *value) {
  if (!json_is_string(value)) return SPAN("");
  return (struct span){json_string_value(value), json_string_length(value)};
}

bool component_has(const json_t *object, const char *field, const char *value) {
  const char *text = json_string_value(json_object_get(object, field));
  return text && strcmp(text, value) == 0;
}

bool component_flag(const json_t *object, const char *field, bool if_absent) {
  const json_t *value = json_object_get(object, field);
  return json_is_boolean(value) ? json_is_true(value) : if_absent;
}

bool component_id(const json_t *value, int32_t *id, struct error *error) {
  double number = json_is_number(value) ? json_number_value(value) : -1;
  if (number < 0 || number >= TOKENIZER_MAX_IDS || number != (int32_t)number)
    return error_input(error, "not a whole number below the limit of %d", TOKENIZER_MAX_IDS);
  *id = (int32_t)number;
  return true;
}

bool component_affix(const json_t *object, const char *field, struct affix *affix,
                     struct error *error) {
  const json_t *value = json_object_get(object, field);
  struct span text = component_text(value);
  if (!json_is_string(value) || text.size > sizeof affix->text)
    return error_input(error, "\"%s\" must be a string of at most %zu bytes", field,
                       sizeof affix->text);
  affix->size = array_copy(affix->text, text.start, text.size, 1);
  return true;
}

bool component_character(const json_t *object, const char *field, struct affix *affix,
                         struct error *error) {
  struct span text = component_text(json_object_get(object, field));
  if (text.size != span_character_bytes(text.start[0]))
    return error_input(error, "\"%s\" must be one character", field);
  return component_affix(object, field, affix, error);
}

bool component_replacement(const json_t *step, struct affix *from, struct affix *to,
                           struct error *error) {
  const json_t *pattern = json_object_get(step, "pattern");
  if (json_object_get(pattern, "Regex"))
    return error_input(error, "a Regex pattern is not supported, only a String");
  if (!component_affix(pattern, "String", from, error)) return false;
  if (from->size == 0) return error_input(error, "the pattern is empty");
  return component_affix(step, "content", to, error);
}

bool component_prepend_scheme(const json_t *step, enum prepend_scheme *scheme,
                              struct error *error) {
  if (!component_flag(step, "add_prefix_space", true) ||
      component_has(step, "prepend_scheme", "never"))
    *scheme = PREPEND_NEVER;
  else if (component_has(step, "prepend_scheme", "first"))
    *scheme = PREPEND_FIRST;
  else if (component_has(step, "prepend_scheme", "always") ||
           !json_object_get(step, "prepend_scheme"))
    *scheme = PREPEND_ALWAYS;
  else
    return error_input(error, "\"prepend_scheme\" must be always, first or never");
  return true;
}

bool component_check_growth(size_t original_bytes, size_t bytes, struct error *error) {
  if (bytes <= TOKENIZER_MAX_GROWTH * (original_bytes + TOKENIZER_MAX_AFFIX_BYTES)) return true;
  return error_input(error, "the tokenizer makes the text more than %d times longer",
                     TOKENIZER_MAX_GROWTH);
}
