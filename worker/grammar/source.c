#include "worker/grammar/source.h"

#include "worker/base/json_bounds.h"
#include "worker/base/utf8.h"
#include "worker/grammar/regular/automaton.h"
#include "worker/grammar/regular/regex.h"
#include "worker/grammar/schema/schema.h"
#include "worker/grammar/wishes.h"

// As vLLM allows, and as gRPC brings it, the schema may be a string of JSON.
static bool write_schema(struct rules *rules, const json_t *schema, rule_t *rule,
                         struct error *error) {
  if (!json_is_string(schema)) return schema_write(rules, schema, SCHEMA_OF_VALUE, rule, error);
  if (json_string_length(schema) > MAX_SCHEMA_BYTES)
    return error_input(error, "the schema is over the limit of %d bytes", MAX_SCHEMA_BYTES);
  json_error_t why;
  json_t *parsed = json_bounds_load(json_string_value(schema), json_string_length(schema),
                                    JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
  if (!parsed)
    return error_input(error, "invalid JSON at byte %d: %s", why.position, utf8_repair(why.text));
  bool is_written = schema_write(rules, parsed, SCHEMA_OF_VALUE, rule, error);
  json_decref(parsed);
  return is_written;
}

static bool may_reason(struct reply_syntax syntax) {
  return syntax.reasoning && !syntax.has_reasoned;
}

// The answers whose start the reply's parser would take for reasoning, or for the gap after that.
static term_t misread_answers(struct terms *terms, struct reply_syntax syntax) {
  if (!syntax.reasoning) return TERM_NOTHING;
  const char *open = REASONING_MARKERS[syntax.reasoning].open;
  term_t start = term_text(terms, open, strlen(open));
  if (may_reason(syntax)) start = term_or(terms, start, term_text(terms, "\n", 1));
  return term_then(terms, start, TERM_ANYTHING);
}

static bool write_regex(struct rules *rules, const json_t *pattern, term_t misread, rule_t answer,
                        struct error *error) {
  term_t term;
  if (!json_is_string(pattern)) return error_input(error, "it must be a string");
  if (!regex_read(&rules->terms, json_string_value(pattern), json_string_length(pattern),
                  REGEX_WHOLE, &term, error))
    return false;
  rules_add(rules, answer, "@%d",
            automaton_write(rules, term_without(&rules->terms, term, misread), SETTING_REPLY));
  return schema_check_cost(rules, error) &&
         (rules_have_text(rules, answer) ||
          error_input(error, "it matches no text that can be a reply"));
}

static bool write_choices(struct rules *rules, const json_t *choices, term_t misread, rule_t answer,
                          struct error *error) {
  size_t count = json_array_size(choices);
  if (count == 0 || count > MAX_ENUM_VALUES)
    return error_input(error, "it must be a list of 1 to %d strings", MAX_ENUM_VALUES);
  for (size_t i = 0; i < count; i++) {
    const char *text = json_string_value(json_array_get(choices, i));
    size_t size = json_string_length(json_array_get(choices, i));
    if (!text || strcspn(text, GRAMMAR_END) < size)
      return error_input(error, "item %zu must be a string with no U+0000 or U+0004", i);
    if (term_matches(&rules->terms, misread, text, size))
      return error_input(error,
                         "item %zu starts with a new line or a marker of reasoning, which this "
                         "model's reply cannot",
                         i);
    rules_add(rules, answer, "%s " END_LITERAL, rules_literal(rules, text, size));
  }
  return schema_check_cost(rules, error) &&
         (rules_have_text(rules, answer) || error_input(error, "none of them can be written"));
}

// Adds the answers that are no calls, each with the end.
static bool add_answers(struct rules *rules, const struct wishes *wishes,
                        struct reply_syntax syntax, rule_t answer, struct error *error) {
  term_t misread = misread_answers(&rules->terms, syntax);
  if (wishes->answer == ANSWER_REGEX)
    return write_regex(rules, wishes->value, misread, answer, error);
  if (wishes->answer == ANSWER_CHOICE)
    return write_choices(rules, wishes->value, misread, answer, error);
  rule_t json = RULE_NOTHING;
  bool is_written = wishes->answer == ANSWER_OBJECT
                        ? schema_write(rules, json_true(), SCHEMA_OF_OBJECT, &json, error)
                        : write_schema(rules, wishes->value, &json, error);
  rules_add(rules, answer, "@%d " END_LITERAL, json);
  return is_written;
}

static bool add_calls(struct rules *rules, const struct wishes *wishes, rule_t answer,
                      struct error *error) {
  struct call_rules written;
  bool wants_prose = wishes->calling != CALLING_ALWAYS && !wishes->answer;
  if (!calls_write(rules, &wishes->calls, wants_prose, &written, error)) return false;
  if (!wants_prose || wishes->calls.format == CALLS_LLAMA)
    rules_add(rules, answer, "@%d " END_LITERAL, written.calls);
  rules_add(rules, answer, "@%d " END_LITERAL, written.prose);
  return true;
}

static rule_t put_reasoning_first(struct rules *rules, struct reply_syntax syntax, rule_t answer) {
  const struct reasoning_markers *markers = &REASONING_MARKERS[syntax.reasoning];
  const char *close = rules_quote(rules, markers->close);
  rule_t reply = rules_new(rules);
  rules_add(rules, reply, "%s @%d %s (\"\" | \"\\n\" | \"\\n\\n\") @%d",
            rules_quote(rules, syntax.starts_in_reasoning ? "" : markers->open),
            rules_free_text(rules, close, NULL, RULE_NOTHING), close, answer);
  if (!syntax.starts_in_reasoning) rules_add(rules, reply, "@%d", answer);
  return reply;
}

static bool write_grammar(const struct wishes *wishes, struct reply_syntax syntax,
                          struct bytes *ebnf, struct error *error) {
  struct rules rules;
  rules_init(&rules);
  rule_t answer = rules_new(&rules);
  bool is_written = !wishes->calling || add_calls(&rules, wishes, answer, error);
  if (is_written && wishes->answer && wishes->calling != CALLING_ALWAYS)
    is_written = add_answers(&rules, wishes, syntax, answer, error) ||
                 error_prefix(error, "%s", wishes->field);
  rule_t reply = may_reason(syntax) ? put_reasoning_first(&rules, syntax, answer) : answer;
  is_written = is_written && (schema_check_cost(&rules, error) ||
                              error_prefix(error, "%s", wishes->answer ? wishes->field : "tools"));
  if (is_written) rules_write(&rules, reply, ebnf);
  rules_free(&rules);
  return is_written;
}

bool grammar_source_read(struct grammar_source *source, const json_t *request,
                         struct reply_syntax syntax, struct error *error) {
  struct wishes wishes;
  if (!wishes_read(&wishes, request, syntax.calls, error)) return false;
  if (!wishes.answer && wishes.calling <= CALLING_FREELY) return true;
  source->has_markers = wishes.calling || may_reason(syntax);
  // A forced call follows its schema even if that is not strict, where all of them can be enforced.
  wishes.calls.minds_all_schemas = wishes.calling == CALLING_ALWAYS;
  if (wishes.calls.minds_all_schemas && write_grammar(&wishes, syntax, &source->ebnf, error))
    return true;
  wishes.calls.minds_all_schemas = false;
  return write_grammar(&wishes, syntax, &source->ebnf, error);
}
