// The values that a template can meet. They are Python's, since jinja2 hands its operators to
// Python, but for integers of 64 bits and floats that are never NaN. Nearly all are constant, so
// a slice or a copy shares its contents.
#pragma once

#include "worker/chat/jinja/values/text.h"

enum kind {
  KIND_ABSENT, // No value at all: an argument that was not given, or a variable that is not set.
  KIND_UNDEFINED,
  KIND_NONE,
  KIND_BOOLEAN,
  KIND_INTEGER,
  KIND_FLOAT,
  KIND_STRING,
  KIND_LIST,
  KIND_TUPLE,
  KIND_RANGE,
  KIND_DICT,
  KIND_KEYS, // This and the next two are views of a dict.
  KIND_VALUES,
  KIND_ITEMS,
  KIND_GENERATOR,
  KIND_NAMESPACE,
  KIND_LOOP,
  KIND_MACRO,
  KIND_FUNCTION,
};

struct list {
  const struct value *items;
  size_t count;
};

struct range {
  int32_t start, stop, step;
  uint32_t count;
};

struct value {
  enum kind kind;
  bool is_markup;    // A string that went through `safe`. It escapes what is added to it.
  bool is_forbidden; // Undefined because the sandbox hides it.
  union {
    int64_t integer; // A boolean too.
    double real;
    struct text text; // A string; or the name of what is undefined.
    struct list list; // A tuple too.
    struct range range;
    struct dict *dict; // Its views and a namespace too.
    struct generator *generator;
    struct loop *loop;
    const struct closure *macro;
    struct {
      const struct builtin *builtin;
      const struct value *self; // NULL unless it is a method.
    } function;
  };
  struct buffer *room; // If a string or list is a sum, where the next term may go.
};

#define VALUE_ABSENT ((struct value){.kind = KIND_ABSENT})
#define VALUE_NONE ((struct value){.kind = KIND_NONE})

static inline struct value value_undefined(struct text name) {
  return (struct value){.kind = KIND_UNDEFINED, .text = name};
}

static inline struct value value_boolean(bool truth) {
  return (struct value){.kind = KIND_BOOLEAN, .integer = truth};
}

static inline struct value value_integer(int64_t integer) {
  return (struct value){.kind = KIND_INTEGER, .integer = integer};
}

static inline struct value value_string(struct text text) {
  return (struct value){.kind = KIND_STRING, .text = text};
}

// A string that is markup if `origin` is.
static inline struct value value_string_like(struct value origin, struct text text) {
  return (struct value){.kind = KIND_STRING, .is_markup = origin.is_markup, .text = text};
}

struct value value_float(struct run *run, double real);
struct value value_range(struct run *run, int64_t start, int64_t stop, int64_t step);

// A list or a tuple is built in a buffer.
static inline void buffer_push(struct run *run, struct buffer *items, struct value item) {
  buffer_append(run, items, &item, sizeof item);
}
struct value value_sequence(enum kind kind, struct buffer items);

static inline bool value_is_whole(struct value value) {
  return value.kind == KIND_BOOLEAN || value.kind == KIND_INTEGER;
}

static inline bool value_is_number(struct value value) {
  return value_is_whole(value) || value.kind == KIND_FLOAT;
}

static inline bool value_has_items(struct value value) {
  return value.kind == KIND_LIST || value.kind == KIND_TUPLE;
}

static inline bool value_is_view(struct value value) {
  return value.kind >= KIND_KEYS && value.kind <= KIND_ITEMS;
}

// For an optional argument whose default is None.
static inline bool value_is_given(struct value value) {
  return value.kind != KIND_ABSENT && value.kind != KIND_NONE;
}

bool value_is_true(struct value value);
size_t value_length(struct run *run, struct value value);

// With an article, for errors: "a list".
const char *value_kind_name(struct value value);
// Fails with "cannot <action> a list", or says which name was undefined.
__attribute__((noreturn)) void value_fail(struct run *run, const char *action, struct value value);

// Each fails on a value of another kind. The last takes any number.
int64_t value_as_integer(struct run *run, struct value value);
struct text value_as_text(struct run *run, struct value value);
double value_as_real(struct run *run, struct value value);
