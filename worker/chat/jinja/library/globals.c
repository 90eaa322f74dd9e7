// The functions that every template can call.
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/print.h"

enum { MAX_RANGE = 100000 }; // The sandbox's.

static struct value range(const struct call *call) {
  bool has_start = call->arguments[1].kind != KIND_ABSENT;
  struct value result = value_range(call->run, has_start ? call_integer(call, 0, 0) : 0,
                                    call_integer(call, has_start, 0), call_integer(call, 2, 1));
  if (result.range.count > MAX_RANGE) run_fail(call->run, "a range has over %d items", MAX_RANGE);
  return result;
}

// Takes a dict, or a list of pairs.
static void add_entries(struct run *run, struct dict *dict, struct value source) {
  if (source.kind == KIND_UNDEFINED) value_fail(run, "make a dict of", source);
  if (source.kind == KIND_DICT) source.kind = KIND_ITEMS;
  struct cursor cursor = cursor_open(run, source);
  for (struct value item; cursor_next(run, &cursor, &item);) {
    const struct value *pair = value_unpack(run, item, 2);
    dict_set(run, dict, pair[0], pair[1]);
  }
}

// The variant is its kind.
static struct value make_dict(const struct call *call) {
  struct run *run = call->run;
  struct arguments all = call->all;
  if (all.positional.count > 1) run_fail(run, "a dict is made of one value, and of named ones");
  struct value result = dict_create(run, call->variant);
  if (all.positional.count) add_entries(run, result.dict, all.positional.items[0]);
  add_entries(run, result.dict, (struct value){.kind = KIND_DICT, .dict = &all.named});
  return result;
}

static struct value raise_exception(const struct call *call) {
  struct text message = value_to_string(call->run, call->arguments[0]).text;
  run_fail(call->run, "%.*s", TEXT_SHOWN(message));
}

// The time is local, and knows no zone, so %z and %Z are empty.
static void take_time_field(struct run *run, struct text *rest, const struct tm *now,
                            struct buffer *output) {
  if (text_take_one_of(rest, "zZ")) return;
  struct text start = *rest;
  bool is_unpadded = text_skip(rest, "-");
  char letter = text_take_one_of(rest, "aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%");
  if (!letter) run_refuse(run, "the time format '%%%.*s'", TEXT_SHOWN(start));
  char field[64], format[] = {'%', is_unpadded ? '-' : letter, is_unpadded ? letter : 0, 0};
  run_spend(run, 100);
  buffer_append(run, output, field, strftime(field, sizeof field, format, now));
}

static struct value strftime_now(const struct call *call) {
  struct run *run = call->run;
  struct tm now;
  localtime_r(&run->now, &now);
  run_spend(run, 20);
  struct buffer output = {0};
  for (struct text rest = call_text(call, 0); rest.size;) {
    if (text_skip(&rest, "%"))
      take_time_field(run, &rest, &now, &output);
    else
      buffer_add_character(run, &output, text_take(&rest));
  }
  return value_string(buffer_text(output));
}

const struct builtin JINJA_GLOBALS[] = {
    {"range", range, "- ?- ?-", 0},
    {"dict", make_dict, "*", KIND_DICT},
    {"namespace", make_dict, "*", KIND_NAMESPACE},
    {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", strftime_now, "format", 0},
    {.names = "cycler"},
    {.names = "joiner"},
    {.names = "lipsum"},
    {0},
};
