#include "worker/chat/jinja/library/library.h"

#include "worker/chat/jinja/library/loop.h"
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/slice.h"

static const struct builtin REFUSED_FILTERS[] = {
    {.names = "attr"},      {.names = "filesizeformat"}, {.names = "groupby"},
    {.names = "pprint"},    {.names = "random"},         {.names = "slice"},
    {.names = "striptags"}, {.names = "urlencode"},      {.names = "urlize"},
    {.names = "wordwrap"},  {.names = "xmlattr"},        {0},
};

const struct builtin *library_filter(struct text name) {
  static const struct builtin *const TABLES[] = {TEXT_FILTERS, SEQUENCE_FILTERS, LAZY_FILTERS,
                                                 NUMBER_FILTERS, REFUSED_FILTERS};
  const struct builtin *filter = NULL;
  for (size_t i = 0; !filter && i < COUNT_OF(TABLES); i++) filter = builtin_find(TABLES[i], name);
  return filter;
}

const struct builtin *library_test(struct text name) {
  return builtin_find(JINJA_TESTS, name);
}

struct value library_global(struct text name) {
  const struct builtin *builtin = builtin_find(JINJA_GLOBALS, name);
  return builtin ? (struct value){.kind = KIND_FUNCTION, .function = {builtin}} : VALUE_ABSENT;
}

#define INTEGER_MEMBERS                                                                            \
  "as_integer_ratio bit_count bit_length conjugate denominator from_bytes imag numerator real "    \
  "to_bytes"

// All that Python has for each kind: a name that we left out would be undefined, and silently so.
static const struct members {
  const struct builtin *methods[2];
  const char *refused;
  const char *forbidden; // By the sandbox, since they change their owner.
} MEMBERS[KIND_FUNCTION + 1] = {
    [KIND_BOOLEAN] = {.refused = INTEGER_MEMBERS},
    [KIND_INTEGER] = {.refused = INTEGER_MEMBERS},
    [KIND_FLOAT] = {.refused = "as_integer_ratio conjugate fromhex hex imag is_integer real"},
    [KIND_STRING] = {{STRING_METHODS, STRING_SEARCH_METHODS},
                     .refused =
                         "casefold encode escape expandtabs format_map isidentifier "
                         "isnumeric istitle maketrans striptags swapcase translate unescape"},
    [KIND_LIST] = {{SEQUENCE_METHODS},
                   .forbidden = "append clear extend insert pop remove reverse sort"},
    [KIND_TUPLE] = {{SEQUENCE_METHODS}},
    [KIND_RANGE] = {.refused = "count index start step stop"},
    [KIND_DICT] = {{DICT_METHODS}, .forbidden = "clear pop popitem setdefault update"},
    [KIND_KEYS] = {.refused = "isdisjoint mapping"},
    [KIND_VALUES] = {.refused = "mapping"},
    [KIND_ITEMS] = {.refused = "isdisjoint mapping"},
    [KIND_GENERATOR] = {.refused = "close gi_running gi_suspended gi_yieldfrom send throw"},
    [KIND_LOOP] = {{LOOP_METHODS}},
    [KIND_MACRO] = {.refused = "arguments caller catch_kwargs catch_varargs explicit_caller name"},
};

static struct value bind_method(struct run *run, const struct builtin *method, struct value owner) {
  struct value *self = RUN_NEW(run, struct value, 1);
  *self = owner;
  return (struct value){.kind = KIND_FUNCTION, .function = {method, self}};
}

static struct value forbidden(struct text name) {
  return (struct value){.kind = KIND_UNDEFINED, .is_forbidden = true, .text = name};
}

// Python's getattr. Absent if there is none.
static struct value find_member(struct run *run, struct value owner, struct text name) {
  if (owner.kind == KIND_NAMESPACE)
    return text_starts_with(name, TEXT("_")) ? forbidden(name)
                                             : dict_get(run, owner.dict, value_string(name));
  struct value field = owner.kind == KIND_LOOP ? loop_field(run, owner.loop, name) : VALUE_ABSENT;
  if (field.kind != KIND_ABSENT) return field;
  const struct members *members = &MEMBERS[owner.kind];
  run_spend(run, owner.kind == KIND_DICT ? 4 : 32);
  for (size_t i = 0; i < COUNT_OF(members->methods) && members->methods[i]; i++) {
    const struct builtin *method = builtin_find(members->methods[i], name);
    if (method && !(owner.kind == KIND_TUPLE && text_is(name, "copy")))
      return bind_method(run, method, owner);
  }
  if (members->refused && text_is_among(name, members->refused))
    run_refuse(run, "'%.*s' of %s", TEXT_SHOWN(name), value_kind_name(owner));
  return members->forbidden && text_is_among(name, members->forbidden) ? forbidden(name)
                                                                       : VALUE_ABSENT;
}

struct value library_attribute(struct run *run, struct value owner, struct text name) {
  if (owner.kind == KIND_UNDEFINED) value_fail(run, "look in", owner);
  if (text_starts_with(name, TEXT("__")) && text_ends_with(name, TEXT("__")))
    run_refuse(run, "the attribute '%.*s'", TEXT_SHOWN(name));
  struct value value = find_member(run, owner, name);
  if (value.kind == KIND_ABSENT && owner.kind == KIND_DICT)
    value = dict_get(run, owner.dict, value_string(name));
  return value.kind == KIND_ABSENT ? value_undefined(name) : value;
}

struct value library_item(struct run *run, struct value owner, struct value key) {
  if (owner.kind == KIND_UNDEFINED) value_fail(run, "look in", owner);
  struct value value = VALUE_ABSENT;
  if (owner.kind == KIND_DICT && dict_can_hash(run, key))
    value = dict_get(run, owner.dict, key);
  else if (value_is_whole(key))
    value = value_at(run, owner, key.integer);
  bool is_name = key.kind == KIND_STRING;
  if (value.kind == KIND_ABSENT && is_name) value = find_member(run, owner, key.text);
  return value.kind == KIND_ABSENT ? value_undefined(is_name ? key.text : TEXT("the item")) : value;
}

struct value library_call(struct run *run, struct value function, struct arguments arguments) {
  const struct value *self = function.function.self;
  return builtin_call(run, function.function.builtin, self ? *self : VALUE_ABSENT, arguments);
}

struct value string_call(struct run *run, struct value string, const char *method,
                         const struct value *arguments, size_t count) {
  return library_call(run, find_member(run, string, text_of(method)),
                      (struct arguments){.positional = {arguments, count}});
}
