// The methods of dicts, lists and tuples that change nothing. The sandbox forbids the others.
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/compare.h"

static struct value get(const struct call *call) {
  struct value value = dict_get(call->run, call->self.dict, call->arguments[0]);
  return value.kind == KIND_ABSENT ? call_argument(call, 1, VALUE_NONE) : value;
}

// The variant is its kind.
static struct value view(const struct call *call) {
  return (struct value){.kind = call->variant, .dict = call->self.dict};
}

static struct value copy(const struct call *call) {
  struct value result = call->self;
  if (result.kind == KIND_DICT) {
    result = dict_create(call->run, KIND_DICT);
    *result.dict = *call->self.dict;
  }
  return result;
}

const struct builtin DICT_METHODS[] = {
    {"get", get, "- ?-", 0},
    {"items", view, "", KIND_ITEMS},
    {"keys", view, "", KIND_KEYS},
    {"values", view, "", KIND_VALUES},
    {"copy", copy, "", 0},
    {.names = "fromkeys"},
    {0},
};

static struct value count(const struct call *call) {
  int64_t total = 0;
  for (size_t i = 0; i < call->self.list.count; i++)
    total += value_equal(call->run, call->self.list.items[i], call->arguments[0]);
  return value_integer(total);
}

static struct value find_index(const struct call *call) {
  if (call->arguments[1].kind != KIND_ABSENT) run_refuse(call->run, "a list's 'index' with bounds");
  for (size_t i = 0; i < call->self.list.count; i++)
    if (value_equal(call->run, call->self.list.items[i], call->arguments[0]))
      return value_integer(i);
  run_fail(call->run, "'index' finds no such item");
}

const struct builtin SEQUENCE_METHODS[] = {
    {"count", count, "-", 0},
    {"index", find_index, "- ?- ?-", 0},
    {"copy", copy, "", 0},
    {0},
};
