// The filters that give a generator. Until it is asked for an item, one does not even look at its
// input, so an error there may never arise.
#include "worker/chat/jinja/library/library.h"
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/compare.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/slice.h"

struct lazy {
  struct generator generator;
  struct call call;
  struct cursor source;          // Absent until the first item is asked for.
  const struct builtin *applied; // The filter or test for each item, once it has been looked up.
  struct dict seen;              // By `unique`.
};

static struct value defer(const struct call *call,
                          bool (*next)(struct run *, struct generator *, struct value *)) {
  struct lazy *lazy = RUN_NEW(call->run, struct lazy, 1);
  *lazy = (struct lazy){.generator = {next}, .call = *call};
  return value_generator(&lazy->generator);
}

static bool next_input(struct run *run, struct generator *generator, struct value *item) {
  struct lazy *lazy = (struct lazy *)generator;
  if (lazy->source.source.kind == KIND_ABSENT) lazy->source = cursor_open(run, lazy->call.self);
  return cursor_next(run, &lazy->source, item);
}

// Applies the filter or test that the argument at `index` names, with the arguments after that.
static struct value apply(struct lazy *lazy, const struct builtin *(*find)(struct text name),
                          size_t index, struct value item) {
  struct run *run = lazy->call.run;
  struct arguments arguments = lazy->call.all;
  if (!lazy->applied) {
    struct text name = value_as_text(run, arguments.positional.items[index]);
    run_spend(run, 100);
    lazy->applied = find(name);
    if (!lazy->applied) run_fail(run, "there is no filter or test '%.*s'", TEXT_SHOWN(name));
  }
  arguments.positional.items += index + 1;
  arguments.positional.count -= index + 1;
  return builtin_call(run, lazy->applied, item, arguments);
}

static bool next_mapped(struct run *run, struct generator *generator, struct value *item) {
  struct lazy *lazy = (struct lazy *)generator;
  const struct arguments *all = &lazy->call.all;
  if (!value_is_true(lazy->call.self)) return false;
  struct value path = dict_get(run, &all->named, value_string(TEXT("attribute")));
  struct value fallback = dict_get(run, &all->named, value_string(TEXT("default")));
  if (!all->positional.count &&
      (path.kind == KIND_ABSENT || all->named.count > 1U + (fallback.kind != KIND_ABSENT)))
    run_fail(run, "wrong arguments for 'map'");
  if (!next_input(run, generator, item)) return false;
  *item = all->positional.count ? apply(lazy, library_filter, 0, *item)
                                : item_attribute(run, *item, path, fallback);
  return true;
}

static struct value map(const struct call *call) {
  return defer(call, next_mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static bool next_selected(struct run *run, struct generator *generator, struct value *item) {
  struct lazy *lazy = (struct lazy *)generator;
  struct list arguments = lazy->call.all.positional;
  size_t test_index = lazy->call.variant & BY_ATTRIBUTE ? 1 : 0;
  if (!value_is_true(lazy->call.self)) return false;
  if (arguments.count < test_index) run_fail(run, "a filter lacks the name of an attribute");
  while (next_input(run, generator, item)) {
    struct value tried = *item;
    if (test_index) tried = item_attribute(run, tried, arguments.items[0], VALUE_ABSENT);
    if (arguments.count > test_index) tried = apply(lazy, library_test, test_index, tried);
    if (value_is_true(tried) != (lazy->call.variant & REJECTS)) return true;
  }
  return false;
}

static struct value select_items(const struct call *call) {
  return defer(call, next_selected);
}

static bool next_unique(struct run *run, struct generator *generator, struct value *item) {
  struct lazy *lazy = (struct lazy *)generator;
  const struct value *arguments = lazy->call.arguments;
  for (size_t count = lazy->seen.count; next_input(run, generator, item);) {
    dict_set(run, &lazy->seen, item_key(run, *item, arguments[1], arguments[0]), VALUE_NONE);
    if (lazy->seen.count > count) return true;
  }
  return false;
}

static struct value unique(const struct call *call) {
  return defer(call, next_unique);
}

static bool next_entry(struct run *run, struct generator *generator, struct value *item) {
  struct value *self = &((struct lazy *)generator)->call.self;
  if (self->kind != KIND_UNDEFINED && self->kind != KIND_DICT)
    value_fail(run, "apply 'items' to", *self);
  size_t *position = &((struct lazy *)generator)->source.position;
  if (*position == value_length(run, *self)) return false;
  *item = dict_item(self->dict, (*position)++);
  return true;
}

static struct value items(const struct call *call) {
  return defer(call, next_entry);
}

static bool next_batch(struct run *run, struct generator *generator, struct value *item) {
  const struct call *call = &((struct lazy *)generator)->call;
  if (!value_is_whole(call->arguments[0]) || call->arguments[0].integer < 1)
    run_refuse(run, "'batch' of such a size");
  int64_t room = call->arguments[0].integer;
  struct buffer batch = {0};
  for (; room && next_input(run, generator, item); room--) buffer_push(run, &batch, *item);
  if (!batch.size) return false;
  for (; room && value_is_given(call->arguments[1]); room--)
    buffer_push(run, &batch, call->arguments[1]);
  *item = value_sequence(KIND_LIST, batch);
  return true;
}

static struct value batch(const struct call *call) {
  return defer(call, next_batch);
}

// A string gives a string, and a generator a list.
static struct value reverse(const struct call *call) {
  struct call reversed = *call;
  enum kind kind = call->self.kind;
  struct value source = kind == KIND_STRING ? call->self : value_to_list(call->run, call->self);
  reversed.self = value_slice(call->run, source, VALUE_NONE, VALUE_NONE, value_integer(-1));
  return kind == KIND_STRING || kind == KIND_GENERATOR ? reversed.self
                                                       : defer(&reversed, next_input);
}

const struct builtin LAZY_FILTERS[] = {
    {"map", map, "*", 0},
    {"select", select_items, "*", 0},
    {"reject", select_items, "*", REJECTS},
    {"selectattr", select_items, "*", BY_ATTRIBUTE},
    {"rejectattr", select_items, "*", BY_ATTRIBUTE | REJECTS},
    {"unique", unique, "?case_sensitive ?attribute", 0},
    {"items", items, "", 0},
    {"batch", batch, "linecount ?fill_with", 0},
    {"reverse", reverse, "", 0},
    {0},
};
