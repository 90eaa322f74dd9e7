// The filters that make text.
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/arithmetic.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/format.h"
#include "worker/chat/jinja/values/json.h"
#include "worker/chat/jinja/values/letters.h"
#include "worker/chat/jinja/values/print.h"
#include "worker/chat/jinja/values/slice.h"

static struct value string(const struct call *call) {
  return value_to_string(call->run, call->self);
}

static struct value safe(const struct call *call) {
  struct value result = string(call);
  result.is_markup = true;
  return result;
}

// The variant says whether to escape markup too.
static struct value escape(const struct call *call) {
  return value_escape(call->run, call->variant ? value_string(string(call).text) : call->self);
}

static struct value trim(const struct call *call) {
  return string_call(call->run, string(call), "strip", call->arguments, 1);
}

static struct value center(const struct call *call) {
  struct value width = call_argument(call, 0, value_integer(80));
  return string_call(call->run, string(call), "center", &width, 1);
}

static struct value replace(const struct call *call) {
  struct value arguments[] = {value_to_string(call->run, call->arguments[0]),
                              value_to_string(call->run, call->arguments[1]), call->arguments[2]};
  return string_call(call->run, value_string(string(call).text), "replace", arguments,
                     2 + value_is_given(arguments[2]));
}

static struct value change_case(const struct call *call) {
  struct value self = string(call);
  return value_string_like(self, letters_in_case(call->run, self.text, call->variant));
}

static bool separates_words(struct text rest) {
  return text_take_one_of(&rest, "-({[<") || letter_is_space(text_take(&rest));
}

// Its words are not those of the method.
static struct value title(const struct call *call) {
  struct run *run = call->run;
  struct buffer result = {0};
  for (struct text rest = string(call).text; rest.size;) {
    struct text first = rest;
    text_take(&rest);
    struct text others = rest;
    while (!separates_words(first) && rest.size && !separates_words(rest)) text_take(&rest);
    first.size -= others.size;
    others.size -= rest.size;
    buffer_add(run, &result, letters_in_case(run, first, CASE_UPPER));
    buffer_add(run, &result, letters_in_case(run, others, CASE_LOWER));
  }
  return value_string(buffer_text(result));
}

static struct value wordcount(const struct call *call) {
  int64_t count = 0;
  bool was_in_word = false;
  for (struct text rest = string(call).text; rest.size; run_spend(call->run, 2)) {
    int32_t next = text_take(&rest);
    bool is_in_word = letter_is_alphabetic(next) || letter_is_numeral(next) || next == '_';
    count += is_in_word && !was_in_word;
    was_in_word = is_in_word;
  }
  return value_integer(count);
}

static struct value truncate_text(const struct call *call) {
  struct run *run = call->run;
  struct value end = call_argument(call, 2, value_string(TEXT("...")));
  int64_t length = call_integer(call, 0, 255),
          end_length = text_length(run, value_as_text(run, end));
  int64_t leeway = value_is_given(call->arguments[3]) ? call_integer(call, 3, 0) : 5;
  if (length < end_length || leeway < 0) run_fail(run, "wrong arguments for 'truncate'");
  if ((int64_t)value_length(run, call->self) - length <= leeway) return call->self;
  value_as_text(run, call->self);
  struct value kept =
      value_slice(run, call->self, VALUE_NONE, value_integer(length - end_length), VALUE_NONE);
  size_t last_space = text_find_last(run, kept.text, TEXT(" "));
  if (!value_is_true(call->arguments[1])) kept.text.size = MIN(kept.text.size, last_space);
  return value_operate(run, OPERATION_ADD, kept, end);
}

// A string, or a count of spaces.
static struct text read_indent(struct run *run, struct value indent) {
  if (indent.kind == KIND_STRING) return indent.text;
  struct buffer spaces = {0};
  buffer_repeat(run, &spaces, TEXT(" "), value_as_integer(run, indent));
  return buffer_text(spaces);
}

static struct value indent(const struct call *call) {
  struct run *run = call->run;
  if (call->arguments[0].is_markup) run_refuse(run, "an indent that is marked safe");
  struct text margin = read_indent(run, call_argument(call, 0, value_integer(4)));
  struct buffer lines = {0}, result = {0};
  buffer_add(run, &lines, value_as_text(run, call->self));
  buffer_add(run, &lines, TEXT("\n"));
  struct text rest = buffer_text(lines);
  if (value_is_true(call->arguments[1])) buffer_add(run, &result, margin);
  buffer_add(run, &result, text_take_line(run, &rest, false));
  while (rest.size) {
    struct text line = text_take_line(run, &rest, false);
    buffer_add(run, &result, TEXT("\n"));
    if (line.size || value_is_true(call->arguments[2])) buffer_add(run, &result, margin);
    buffer_add(run, &result, line);
  }
  return value_string_like(call->self, buffer_text(result));
}

static struct value format(const struct call *call) {
  struct arguments all = call->all;
  if (all.positional.count && all.named.count) run_fail(call->run, "wrong arguments for 'format'");
  struct value values = all.named.count
                            ? (struct value){.kind = KIND_DICT, .dict = &all.named}
                            : (struct value){.kind = KIND_TUPLE, .list = all.positional};
  return format_percent(call->run, string(call), values);
}

// transformers' own, which unlike jinja2's keeps the order of keys, and escapes no HTML.
static struct value tojson(const struct call *call) {
  struct run *run = call->run;
  struct json_style style = {.is_ascii = value_is_true(call->arguments[0]),
                             .is_indented = value_is_given(call->arguments[1]),
                             .sorts_keys = value_is_true(call->arguments[3]),
                             .after_item = TEXT(", "),
                             .after_key = TEXT(": ")};
  if (style.is_indented) {
    style.indent = read_indent(run, call->arguments[1]);
    style.after_item = TEXT(",");
  }
  if (value_is_given(call->arguments[2])) {
    const struct value *separators = value_unpack(run, call->arguments[2], 2);
    style.after_item = value_as_text(run, separators[0]);
    style.after_key = value_as_text(run, separators[1]);
  }
  return value_string(value_to_json(run, call->self, &style));
}

const struct builtin TEXT_FILTERS[] = {
    {"tojson", tojson, "?ensure_ascii ?indent ?separators ?sort_keys", 0},
    {"string", string, "", 0},
    {"safe", safe, "", 0},
    {"escape e", escape, "", false},
    {"forceescape", escape, "", true},
    {"trim", trim, "?chars", 0},
    {"center", center, "?width", 0},
    {"replace", replace, "old new ?count", 0},
    {"lower", change_case, "", CASE_LOWER},
    {"upper", change_case, "", CASE_UPPER},
    {"capitalize", change_case, "", CASE_CAPITALIZED},
    {"title", title, "", 0},
    {"wordcount", wordcount, "", 0},
    {"truncate", truncate_text, "?length ?killwords ?end ?leeway", 0},
    {"indent", indent, "?width ?first ?blank", 0},
    {"format", format, "*", 0},
    {0},
};
