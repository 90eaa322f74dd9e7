// The filters that go through a value's items at once.
#include "worker/chat/jinja/library/library.h"
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/arithmetic.h"
#include "worker/chat/jinja/values/compare.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/letters.h"
#include "worker/chat/jinja/values/number.h"
#include "worker/chat/jinja/values/print.h"
#include "worker/chat/jinja/values/slice.h"

// Takes what comes before the next `mark` off `rest`. Once that was all, `rest` is absent.
static struct text take_part(struct run *run, struct value *rest, struct text mark) {
  struct text text = rest->text;
  size_t offset = text_find(run, text, mark);
  *rest = offset == TEXT_NOT_FOUND ? VALUE_ABSENT : value_string(text_from(text, offset + 1));
  return text_before(text, MIN(offset, text.size));
}

static struct value take_step(struct run *run, struct value *path) {
  struct value step = *path;
  if (step.kind != KIND_STRING) {
    *path = VALUE_ABSENT;
    return step;
  }
  struct text name = take_part(run, path, TEXT(".")), rest = name;
  while (text_take_one_of(&rest, "0123456789")) continue;
  return name.size && !rest.size ? number_read_integer(run, name, 10) : value_string(name);
}

struct value item_attribute(struct run *run, struct value item, struct value path,
                            struct value fallback) {
  while (value_is_given(path)) {
    item = library_item(run, item, take_step(run, &path));
    if (item.kind == KIND_UNDEFINED && value_is_given(fallback)) item = fallback;
  }
  return item;
}

struct value item_key(struct run *run, struct value item, struct value path,
                      struct value is_case_sensitive) {
  struct value key = item_attribute(run, item, path, VALUE_ABSENT);
  if (key.kind != KIND_STRING || value_is_true(is_case_sensitive)) return key;
  return value_string(letters_in_case(run, key.text, CASE_LOWER));
}

static struct value or_default(const struct call *call) {
  bool is_lacking = call->self.kind == KIND_UNDEFINED ||
                    (value_is_true(call->arguments[1]) && !value_is_true(call->self));
  return is_lacking ? call_argument(call, 0, value_string(TEXT(""))) : call->self;
}

static struct value length(const struct call *call) {
  return value_integer(value_length(call->run, call->self));
}

static struct value list(const struct call *call) {
  return value_to_list(call->run, call->self);
}

static struct value first(const struct call *call) {
  struct cursor cursor = cursor_open(call->run, call->self);
  struct value item;
  return cursor_next(call->run, &cursor, &item) ? item : value_undefined(TEXT("first"));
}

static struct value last(const struct call *call) {
  struct value self = call->self;
  if (self.kind == KIND_GENERATOR) value_fail(call->run, "take the last of", self);
  struct value item = value_at(call->run, self.kind == KIND_STRING ? self : list(call), -1);
  return item.kind == KIND_ABSENT ? value_undefined(TEXT("last")) : item;
}

static struct value join(const struct call *call) {
  struct run *run = call->run;
  struct text separator = value_to_string(run, call_argument(call, 0, value_string(TEXT("")))).text;
  struct buffer result = {0};
  struct cursor cursor = cursor_open(run, call->self);
  bool is_first = true;
  for (struct value item; cursor_next(run, &cursor, &item); is_first = false) {
    if (!is_first) buffer_add(run, &result, separator);
    print_str(run, &result, item_attribute(run, item, call->arguments[1], VALUE_ABSENT));
  }
  return value_string(buffer_text(result));
}

static struct value sum(const struct call *call) {
  struct run *run = call->run;
  struct value total = call_argument(call, 1, value_integer(0));
  if (total.kind == KIND_STRING) value_fail(run, "start a sum with", total);
  struct cursor cursor = cursor_open(run, call->self);
  for (struct value item; cursor_next(run, &cursor, &item);)
    total = value_operate(run, OPERATION_ADD, total,
                          item_attribute(run, item, call->arguments[0], VALUE_ABSENT));
  return total;
}

// The variant is the comparison by which an item beats the best so far.
static struct value extreme(const struct call *call) {
  struct run *run = call->run;
  struct value best = value_undefined(TEXT("the extreme of no items")), best_key = VALUE_ABSENT;
  struct cursor cursor = cursor_open(run, call->self);
  for (struct value item; cursor_next(run, &cursor, &item);) {
    struct value key = item_key(run, item, call->arguments[1], call->arguments[0]);
    if (best_key.kind != KIND_ABSENT && !value_compare(run, call->variant, key, best_key)) continue;
    best = item;
    best_key = key;
  }
  return best;
}

// A list, since commas may separate several attributes.
static struct value sort_key(const struct call *call, struct value item) {
  struct run *run = call->run;
  struct value paths = call->arguments[2];
  struct buffer key = {0};
  bool has_several = paths.kind == KIND_STRING;
  do {
    struct value path = has_several ? value_string(take_part(run, &paths, TEXT(","))) : paths;
    buffer_push(run, &key, item_key(run, item, path, call->arguments[1]));
  } while (paths.kind == KIND_STRING);
  return value_sequence(KIND_LIST, key);
}

static struct value sort(const struct call *call) {
  struct list items = list(call).list;
  struct value *keys = RUN_NEW(call->run, struct value, items.count);
  for (size_t i = 0; i < items.count; i++) keys[i] = sort_key(call, items.items[i]);
  return value_sort(call->run, items, keys, call_integer(call, 0, false));
}

static struct value dictsort(const struct call *call) {
  struct run *run = call->run;
  if (call->self.kind != KIND_DICT) value_fail(run, "apply 'dictsort' to", call->self);
  struct text by = value_as_text(run, call_argument(call, 1, value_string(TEXT("key"))));
  if (!text_is_among(by, "key value")) run_fail(run, "wrong arguments for 'dictsort'");
  struct list items =
      value_to_list(run, (struct value){.kind = KIND_ITEMS, .dict = call->self.dict}).list;
  struct value *keys = RUN_NEW(run, struct value, items.count);
  for (size_t i = 0; i < items.count; i++)
    keys[i] =
        item_key(run, items.items[i], value_integer(text_is(by, "value")), call->arguments[0]);
  return value_sort(run, items, keys, call_integer(call, 2, false));
}

const struct builtin SEQUENCE_FILTERS[] = {
    {"default d", or_default, "?default_value ?boolean", 0},
    {"length count", length, "", 0},
    {"list", list, "", 0},
    {"first", first, "", 0},
    {"last", last, "", 0},
    {"join", join, "?d ?attribute", 0},
    {"sum", sum, "?attribute ?start", 0},
    {"min", extreme, "?case_sensitive ?attribute", COMPARE_LESS},
    {"max", extreme, "?case_sensitive ?attribute", COMPARE_GREATER},
    {"sort", sort, "?reverse ?case_sensitive ?attribute", 0},
    {"dictsort", dictsort, "?case_sensitive ?by ?reverse", 0},
    {0},
};
