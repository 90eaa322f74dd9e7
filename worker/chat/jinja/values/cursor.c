#include "worker/chat/jinja/values/cursor.h"

#include "worker/chat/jinja/values/dict.h"

bool cursor_can_open(struct value source) {
  return source.kind == KIND_UNDEFINED || source.kind == KIND_LOOP ||
         (source.kind >= KIND_STRING && source.kind <= KIND_GENERATOR);
}

struct cursor cursor_open(struct run *run, struct value source) {
  if (!cursor_can_open(source)) value_fail(run, "go through", source);
  if (source.kind == KIND_LOOP) run_refuse(run, "going through `loop` itself");
  return (struct cursor){.source = source};
}

static bool next_character(struct text *rest, struct value *item) {
  if (!rest->size) return false;
  struct text before = *rest;
  text_take(rest);
  *item = value_string(text_before(before, before.size - rest->size));
  return true;
}

static bool next_generated(struct run *run, struct generator *generator, struct value *item) {
  run_descend(run);
  bool has_item = generator->next(run, generator, item);
  run_ascend(run);
  return has_item;
}

bool cursor_next(struct run *run, struct cursor *cursor, struct value *item) {
  struct value *source = &cursor->source;
  run_spend(run, 1);
  if (source->kind == KIND_STRING) return next_character(&source->text, item);
  if (source->kind == KIND_GENERATOR) return next_generated(run, source->generator, item);
  if (cursor->position == value_length(run, *source)) return false;
  int64_t index = cursor->position++;
  if (value_has_items(*source))
    *item = source->list.items[index];
  else if (source->kind == KIND_RANGE)
    *item = value_integer(source->range.start + index * source->range.step);
  else if (source->kind == KIND_ITEMS)
    *item = dict_item(source->dict, index);
  else
    *item = source->dict->entries[index][source->kind == KIND_VALUES];
  return true;
}

struct value value_to_list(struct run *run, struct value source) {
  if (value_has_items(source)) return (struct value){.kind = KIND_LIST, .list = source.list};
  struct buffer items = {0};
  struct cursor cursor = cursor_open(run, source);
  for (struct value item; cursor_next(run, &cursor, &item);) buffer_push(run, &items, item);
  return value_sequence(KIND_LIST, items);
}

const struct value *value_unpack(struct run *run, struct value source, size_t count) {
  struct list list = value_to_list(run, source).list;
  if (list.count != count) run_fail(run, "cannot unpack %zu values into %zu", list.count, count);
  return list.items;
}
