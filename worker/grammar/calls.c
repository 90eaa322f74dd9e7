#include "worker/grammar/calls.h"

#include "worker/grammar/schema/schema.h"

enum { MAX_NAME_BYTES = 256 };

#define NEW_LINE "\"\\n\"?" // Or none.

// Each format's first marker. The rules below are for what follows it.
static const char *const OPENERS[] = {[CALLS_HERMES] = "<tool_call>",
                                      [CALLS_LLAMA] = "<|python_tag|>",
                                      [CALLS_MISTRAL] = "[TOOL_CALLS]",
                                      [CALLS_QWEN_CODER] = "<tool_call>"};

// A call of any of the tools, in two spellings.
struct call {
  rule_t as_object; // {"name": NAME, "arguments": {…}}
  rule_t by_name;   // NAME, and the arguments as Mistral or Qwen3-Coder has them.
};

bool tool_is_strict(const json_t *tool) {
  return json_is_true(json_object_get(json_object_get(tool, "function"), "strict"));
}

// A strict tool with no parameters takes no arguments.
static bool write_arguments(struct rules *rules, const struct call_wishes *wishes,
                            const json_t *tool, rule_t *rule, struct error *error) {
  enum schema_use use = wishes->format == CALLS_QWEN_CODER ? SCHEMA_OF_TAGS : SCHEMA_OF_OBJECT;
  const json_t *schema = json_object_get(json_object_get(tool, "function"), "parameters");
  bool is_minded = wishes->minds_all_schemas || tool_is_strict(tool);
  if (is_minded && schema && !json_is_null(schema))
    return schema_write(rules, schema, use, rule, error);
  if (!rules_claim(rules, rule, "arguments %d", is_minded)) return true;
  json_t *own = is_minded ? json_pack("{s{}}", "properties") : json_object();
  rule_t inner;
  bool is_written = schema_write(rules, own, use, &inner, error);
  if (is_written) rules_add(rules, *rule, "@%d", inner);
  json_decref(own);
  return is_written;
}

static bool is_plain_name(const json_t *name) {
  const char *text = json_string_value(name);
  size_t size = json_string_length(name);
  for (size_t i = 0; i < size; i++)
    if ((uint8_t)text[i] <= ' ' || strchr("\"\\<>[]{}", text[i])) return false;
  return size > 0 && size <= MAX_NAME_BYTES;
}

static void add_tool(struct rules *rules, enum call_format format, struct call call,
                     const char *name, rule_t arguments) {
  const char *literal = rules_quote(rules, name);
  if (format == CALLS_QWEN_CODER) {
    rules_add(rules, call.by_name, "%s \">\\n\" @%d", literal, arguments);
    return;
  }
  rules_add(rules, call.as_object, "\"{\\\"name\\\": \\\"\" %s \"\\\", \\\"%s\\\": \" @%d \"}\"",
            literal, format == CALLS_LLAMA ? "parameters" : "arguments", arguments);
  if (format != CALLS_MISTRAL) return;
  rule_t marker;
  if (rules_claim(rules, &marker, "mistral's arguments"))
    rules_add(rules, marker, "\"[ARGS]\" | \"[CALL_ID]\" [a-zA-Z0-9]{9} \"[ARGS]\"");
  rules_add(rules, call.by_name, "%s @%d @%d", literal, marker, arguments);
}

static bool add_tools(struct rules *rules, const struct call_wishes *wishes, struct call call,
                      struct error *error) {
  for (size_t i = 0; i < json_array_size(wishes->tools); i++) {
    const json_t *tool = json_array_get(wishes->tools, i);
    const json_t *name = json_object_get(json_object_get(tool, "function"), "name");
    if (!is_plain_name(name))
      return error_input(error,
                         "tools[%zu]: its name must have 1 to %d bytes, and no space, quote, "
                         "backslash or bracket",
                         i, MAX_NAME_BYTES);
    if (wishes->name && strcmp(json_string_value(name), wishes->name) != 0) continue;
    rule_t arguments;
    if (!write_arguments(rules, wishes, tool, &arguments, error) ||
        !schema_check_cost(rules, error))
      return error_prefix(error, "tools[%zu]", i);
    add_tool(rules, wishes->format, call, json_string_value(name), arguments);
  }
  return rules_have_text(rules, call.as_object) || rules_have_text(rules, call.by_name) ||
         error_input(error, "tool_choice: it names none of the tools");
}

// Llama's templates take one call a turn.
static rule_t write_opened(struct rules *rules, const struct call_wishes *wishes,
                           struct call call) {
  rule_t opened = rules_new(rules), more = rules_new(rules);
  rules_add(rules, more, "\"\"");
  if (wishes->format == CALLS_LLAMA) {
    rules_add(rules, opened, "@%d", call.as_object);
  } else if (wishes->format == CALLS_MISTRAL) {
    rules_add(rules, opened, "(\"[\" | \" [\") @%d (\", \" @%d){0,%s} \"]\"", call.as_object,
              call.as_object, wishes->is_single ? "0" : "");
    rules_add(rules, opened, "@%d @%d", call.by_name, more);
    if (!wishes->is_single) rules_add(rules, more, "\"[TOOL_CALLS]\" @%d", opened);
  } else {
    rules_add(rules, opened, NEW_LINE " @%d " NEW_LINE " \"</tool_call>\" @%d", call.as_object,
              more);
    rules_add(rules, opened, "\"\\n<function=\" @%d \"</function>\\n</tool_call>\" @%d",
              call.by_name, more);
    if (!wishes->is_single) rules_add(rules, more, NEW_LINE " \"<tool_call>\" @%d", opened);
  }
  return opened;
}

// Llama's call needs no marker at the start of a reply, so its prose must start otherwise.
static rule_t write_prose(struct rules *rules, enum call_format format, rule_t opened) {
  rule_t text = rules_free_text(rules, "", OPENERS[format], opened);
  if (format != CALLS_LLAMA) return text;
  rule_t prose = rules_new(rules);
  rules_add(rules, prose,
            "\"\" | [^\\u0000- {;<\\U00080000-\\U000bffff] @%d | \"<\" [a-zA-Z!?] @%d", text, text);
  return prose;
}

bool calls_write(struct rules *rules, const struct call_wishes *wishes, bool wants_prose,
                 struct call_rules *written, struct error *error) {
  struct call call = {.as_object = rules_new(rules)};
  call.by_name = rules_new(rules);
  if (!add_tools(rules, wishes, call, error)) return false;
  rule_t opened = write_opened(rules, wishes, call);
  written->calls = rules_new(rules);
  rules_add(rules, written->calls, "%s @%d", rules_quote(rules, OPENERS[wishes->format]), opened);
  if (wishes->format == CALLS_LLAMA) rules_add(rules, written->calls, "@%d", opened);
  written->prose = wants_prose ? write_prose(rules, wishes->format, opened) : RULE_NOTHING;
  return true;
}
