#include "worker/chat/jinja/values/compare.h"

#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/dict.h"

#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))

// A long double holds any integer or float exactly.
static long double exact(struct value number) {
  return number.kind == KIND_FLOAT ? (long double)number.real : (long double)number.integer;
}

static size_t count_equal_items(struct run *run, struct list a, struct list b) {
  size_t count = 0;
  while (count < MIN(a.count, b.count) && value_equal(run, a.items[count], b.items[count])) count++;
  return count;
}

static bool dicts_equal(struct run *run, const struct dict *a, const struct dict *b) {
  if (a == b || a->count != b->count) return a == b;
  for (size_t i = 0; i < a->count; i++)
    if (!value_equal(run, a->entries[i][1], dict_get(run, b, a->entries[i][0]))) return false;
  return true;
}

static bool ranges_equal(struct range a, struct range b) {
  return a.count == b.count && (a.count < 1 || a.start == b.start) &&
         (a.count < 2 || a.step == b.step);
}

static bool equal_of_one_kind(struct run *run, struct value a, struct value b) {
  switch (a.kind) {
  case KIND_STRING:
    if (a.text.size == b.text.size) run_scan(run, a.text.size);
    return text_equal(a.text, b.text);
  case KIND_LIST:
  case KIND_TUPLE:
    return a.list.count == b.list.count && count_equal_items(run, a.list, b.list) == a.list.count;
  case KIND_RANGE: return ranges_equal(a.range, b.range);
  case KIND_DICT: return dicts_equal(run, a.dict, b.dict);
  case KIND_GENERATOR: return a.generator == b.generator;
  case KIND_NAMESPACE: return a.dict == b.dict;
  case KIND_LOOP: return a.loop == b.loop;
  case KIND_MACRO: return a.macro == b.macro;
  case KIND_FUNCTION: run_refuse(run, "comparing functions");
  default: return true;
  }
}

bool value_equal(struct run *run, struct value a, struct value b) {
  if (value_is_view(a) && value_is_view(b)) run_refuse(run, "comparing views of dicts");
  run_descend(run);
  bool is_equal = value_is_number(a) && value_is_number(b)
                      ? exact(a) == exact(b)
                      : a.kind == b.kind && equal_of_one_kind(run, a, b);
  run_ascend(run);
  return is_equal;
}

// Negative if `a` comes first, and positive if `b` does.
static int order(struct run *run, struct value a, struct value b) {
  run_spend(run, 1);
  if (value_is_number(a) && value_is_number(b)) return ORDER_OF(exact(a), exact(b));
  if (a.kind == KIND_STRING && b.kind == KIND_STRING) {
    size_t size = MIN(a.text.size, b.text.size);
    run_scan(run, size);
    int difference = memcmp(a.text.start, b.text.start, size);
    return difference ? difference : ORDER_OF(a.text.size, b.text.size);
  }
  if (value_is_view(a) && value_is_view(b)) run_refuse(run, "comparing views of dicts");
  if (a.kind != b.kind || !value_has_items(a))
    run_fail(run, "cannot order %s and %s", value_kind_name(a), value_kind_name(b));
  size_t count = count_equal_items(run, a.list, b.list);
  if (count == MIN(a.list.count, b.list.count)) return ORDER_OF(a.list.count, b.list.count);
  run_descend(run);
  int result = order(run, a.list.items[count], b.list.items[count]);
  run_ascend(run);
  return result;
}

static bool contains(struct run *run, struct value whole, struct value part) {
  if (whole.kind == KIND_STRING)
    return text_find(run, whole.text, value_as_text(run, part)) != TEXT_NOT_FOUND;
  if (whole.kind == KIND_DICT || whole.kind == KIND_KEYS)
    return dict_get(run, whole.dict, part).kind != KIND_ABSENT;
  if (!cursor_can_open(whole)) value_fail(run, "look in", whole);
  struct cursor cursor = cursor_open(run, whole);
  for (struct value item; cursor_next(run, &cursor, &item);)
    if (value_equal(run, item, part)) return true;
  return false;
}

bool value_compare(struct run *run, enum comparison comparison, struct value a, struct value b) {
  switch (comparison) {
  case COMPARE_EQUAL: return value_equal(run, a, b);
  case COMPARE_UNEQUAL: return !value_equal(run, a, b);
  case COMPARE_LESS: return order(run, a, b) < 0;
  case COMPARE_AT_MOST: return order(run, a, b) <= 0;
  case COMPARE_GREATER: return order(run, a, b) > 0;
  case COMPARE_AT_LEAST: return order(run, a, b) >= 0;
  case COMPARE_IN: return contains(run, b, a);
  default: return !contains(run, b, a);
  }
}

struct sorting {
  struct run *run;
  const struct value *keys;
  enum comparison overtakes;
  size_t *spare;
};

// Not qsort, which is not stable, and would leak when a comparison fails.
static void merge_sort(const struct sorting *sorting, size_t *indices, size_t count) {
  if (count < 2) return;
  size_t half = count / 2;
  merge_sort(sorting, indices, half);
  merge_sort(sorting, indices + half, count - half);
  memcpy(sorting->spare, indices, half * sizeof *indices);
  for (size_t left = 0, right = half, to = 0; left < half; to++) {
    bool takes_right = right < count && value_compare(sorting->run, sorting->overtakes,
                                                      sorting->keys[indices[right]],
                                                      sorting->keys[sorting->spare[left]]);
    indices[to] = takes_right ? indices[right++] : sorting->spare[left++];
  }
}

struct value value_sort(struct run *run, struct list items, const struct value *keys,
                        bool is_descending) {
  size_t *indices = RUN_NEW(run, size_t, items.count);
  for (size_t i = 0; i < items.count; i++) indices[i] = i;
  struct sorting sorting = {run, keys, is_descending ? COMPARE_GREATER : COMPARE_LESS,
                            RUN_NEW(run, size_t, items.count / 2)};
  merge_sort(&sorting, indices, items.count);
  struct buffer sorted = {0};
  for (size_t i = 0; i < items.count; i++) buffer_push(run, &sorted, items.items[indices[i]]);
  return value_sequence(KIND_LIST, sorted);
}
