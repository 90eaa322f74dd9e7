#include "worker/chat/jinja/values/json.h"

#include <math.h>

#include "worker/chat/jinja/values/compare.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/dict.h"
#include "worker/chat/jinja/values/print.h"

static struct value read_object(struct run *run, json_t *object) {
  struct value result = dict_create(run, KIND_DICT);
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
    dict_set(run, result.dict, value_string(text_of(json_object_iter_key(at))),
             value_from_json(run, json_object_iter_value(at)));
  return result;
}

static struct value read_array(struct run *run, const json_t *array) {
  size_t count = json_array_size(array);
  struct value *items = RUN_NEW(run, struct value, count);
  for (size_t i = 0; i < count; i++) items[i] = value_from_json(run, json_array_get(array, i));
  return (struct value){.kind = KIND_LIST, .list = {items, count}};
}

struct value value_from_json(struct run *run, const json_t *json) {
  if (json_is_string(json))
    return value_string((struct text){json_string_value(json), json_string_length(json)});
  if (json_is_integer(json)) return value_integer(json_integer_value(json));
  if (json_is_real(json)) return value_float(run, json_real_value(json));
  if (json_is_boolean(json)) return value_boolean(json_is_true(json));
  if (json_is_null(json)) return VALUE_NONE;
  run_descend(run);
  struct value result =
      json_is_array(json) ? read_array(run, json) : read_object(run, (json_t *)json);
  run_ascend(run);
  return result;
}

struct writer {
  struct run *run;
  const struct json_style *style;
  struct buffer output;
  int level;
};

static void put(struct writer *writer, struct text text) {
  buffer_add(writer->run, &writer->output, text);
}

static void write_character(struct writer *writer, int32_t character) {
  struct run *run = writer->run;
  struct buffer *output = &writer->output;
  if (character == '"' || character == '\\')
    buffer_print(run, output, "\\%c", character);
  else if (character >= '\b' && character <= '\r' && character != '\v')
    buffer_print(run, output, "\\%c", "btn.fr"[character - '\b']);
  else if (character >= ' ' && (character <= '~' || !writer->style->is_ascii))
    buffer_add_character(run, output, character);
  else if (character <= 0xffff)
    buffer_print(run, output, "\\u%04x", character);
  else
    buffer_print(run, output, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                 0xdc00 + (character & 0x3ff));
}

static void write_scalar(struct writer *writer, struct value value) {
  if (value.kind == KIND_STRING) {
    put(writer, TEXT("\""));
    while (value.text.size) write_character(writer, text_take(&value.text));
    put(writer, TEXT("\""));
  } else if (value.kind == KIND_NONE) {
    put(writer, TEXT("null"));
  } else if (value.kind == KIND_BOOLEAN) {
    put(writer, value.integer ? TEXT("true") : TEXT("false"));
  } else if (value.kind == KIND_FLOAT && isinf(value.real)) {
    put(writer, value.real > 0 ? TEXT("Infinity") : TEXT("-Infinity"));
  } else if (value_is_number(value)) {
    print_repr(writer->run, &writer->output, value);
  } else {
    value_fail(writer->run, "make JSON of", value);
  }
}

static void write_key(struct writer *writer, struct value key) {
  if (key.kind != KIND_STRING) put(writer, TEXT("\""));
  write_scalar(writer, key);
  if (key.kind != KIND_STRING) put(writer, TEXT("\""));
  put(writer, writer->style->after_key);
}

static void break_line(struct writer *writer) {
  if (!writer->style->is_indented) return;
  put(writer, TEXT("\n"));
  buffer_repeat(writer->run, &writer->output, writer->style->indent, writer->level);
}

static struct list entries_in_order(struct writer *writer, struct dict *dict) {
  struct value view = {.kind = KIND_ITEMS, .dict = dict};
  struct list entries = value_to_list(writer->run, view).list;
  if (!writer->style->sorts_keys) return entries;
  return value_sort(writer->run, entries, entries.items, false).list;
}

static void write_value(struct writer *writer, struct value value) {
  bool is_object = value.kind == KIND_DICT;
  if (!is_object && !value_has_items(value)) {
    write_scalar(writer, value);
    return;
  }
  struct list members = is_object ? entries_in_order(writer, value.dict) : value.list;
  run_descend(writer->run);
  run_spend(writer->run, members.count);
  put(writer, is_object ? TEXT("{") : TEXT("["));
  writer->level++;
  for (size_t i = 0; i < members.count; i++) {
    if (i) put(writer, writer->style->after_item);
    break_line(writer);
    if (is_object) write_key(writer, members.items[i].list.items[0]);
    write_value(writer, is_object ? members.items[i].list.items[1] : members.items[i]);
  }
  writer->level--;
  if (members.count) break_line(writer);
  put(writer, is_object ? TEXT("}") : TEXT("]"));
  run_ascend(writer->run);
}

struct text value_to_json(struct run *run, struct value value, const struct json_style *style) {
  struct writer writer = {.run = run, .style = style};
  write_value(&writer, value);
  return buffer_text(writer.output);
}
