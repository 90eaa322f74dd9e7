// How a filter, test, method or global function is declared and called.
#pragma once

#include "worker/chat/jinja/values/dict.h"

struct arguments {
  struct list positional;
  struct dict named;
};

// The named argument, or an absent value. It is absent from `arguments` afterwards.
struct value arguments_take(struct run *run, struct arguments *arguments, struct text name);

enum { BUILTIN_MAX_PARAMETERS = 4 };

struct call {
  struct run *run;
  struct value self; // What is filtered or tested, or whose method this is.
  struct value arguments[BUILTIN_MAX_PARAMETERS]; // Those that were not given are absent.
  struct arguments all;                           // Instead, if it takes any number.
  int variant;
};

// A table of these ends with a zeroed one.
struct builtin {
  const char *names; // With spaces between them.
  // NULL for one that jinja2 has and we refuse.
  struct value (*function)(const struct call *call);
  // Their names, with '?' before the optional ones: "old new ?count". One that cannot be given by
  // name is "-". "*" takes any arguments.
  const char *parameters;
  int variant; // Tells apart those that share a function.
};

const struct builtin *builtin_find(const struct builtin *table, struct text name);
struct value builtin_call(struct run *run, const struct builtin *builtin, struct value self,
                          struct arguments arguments);

static inline struct value call_argument(const struct call *call, int index,
                                         struct value fallback) {
  return call->arguments[index].kind == KIND_ABSENT ? fallback : call->arguments[index];
}

static inline int64_t call_integer(const struct call *call, int index, int64_t fallback) {
  return value_as_integer(call->run, call_argument(call, index, value_integer(fallback)));
}

static inline struct text call_text(const struct call *call, int index) {
  return value_as_text(call->run, call->arguments[index]);
}
