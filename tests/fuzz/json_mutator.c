// Changed bytes seldom leave JSON valid, and the parser is a library's, whose progress libFuzzer
// cannot see. So most mutations here change one value in one JSON part of the input.
#include <float.h>

#include "tests/fuzz/fuzzer.h"
#include "worker/base/json_file.h"
#include "worker/base/numbers.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

enum {
  BYTE_MUTATION_ODDS = 5, // One mutation in this many is libFuzzer's own.
  STOP_ODDS = 4,          // Likewise, for ending a descent above the leaves.
  MAX_TEXT_GROWTH_BYTES = 48,
};

static size_t below(unsigned *seed, size_t limit) {
  return (size_t)rand_r(seed) % limit;
}

static size_t child_count(const json_t *value) {
  return json_array_size(value) + json_object_size(value);
}

// One child of an array, or of an object, where it has a key.
struct place {
  json_t *parent, *value;
  size_t index;
  const char *key;
};

static struct place pick_child(json_t *parent, unsigned *seed) {
  size_t index = below(seed, child_count(parent));
  if (json_is_array(parent))
    return (struct place){parent, json_array_get(parent, index), index, NULL};
  void *entry = json_object_iter(parent);
  for (size_t i = 0; i < index; i++) entry = json_object_iter_next(parent, entry);
  return (struct place){parent, json_object_iter_value(entry), index, json_object_iter_key(entry)};
}

// Picks evenly at each level, so that a long vocabulary does not draw all the mutations.
static struct place pick_place(json_t *root, unsigned *seed) {
  struct place place = pick_child(root, seed);
  while (child_count(place.value) > 0 && below(seed, STOP_ODDS) > 0)
    place = pick_child(place.value, seed);
  return place;
}

// Null if the result is not UTF-8.
static json_t *mutate_text(const char *text, size_t size) {
  char *changed = NEW(char, size + MAX_TEXT_GROWTH_BYTES);
  memcpy(changed, text, size);
  json_t *result = json_stringn(
      changed, LLVMFuzzerMutate((uint8_t *)changed, size, size + MAX_TEXT_GROWTH_BYTES));
  free(changed);
  return result ? result : json_null();
}

static json_t *mutate_number(double number, unsigned *seed) {
  double power = (double)((uint64_t)1 << below(seed, 64));
  const double choices[] = {0,     -number,   number - 1, number + 1, number / 2, number * 2,
                            power, power - 1, 1 / power,  FLT_MAX,    DBL_MAX,    DBL_MIN};
  json_t *result = json_real(choices[below(seed, COUNT_OF(choices))]);
  return result ? result : json_null();
}

static json_t *mutate_value(const json_t *value, unsigned *seed) {
  if (json_is_string(value))
    return mutate_text(json_string_value(value), json_string_length(value));
  if (json_is_boolean(value)) return json_boolean(json_is_false(value));
  if (child_count(value) > 0) return json_is_array(value) ? json_array() : json_object();
  return mutate_number(json_number_value(value), seed);
}

static void replace(struct place place, json_t *value) {
  if (place.key)
    json_object_set_new(place.parent, place.key, value);
  else
    json_array_set_new(place.parent, place.index, value);
}

static void add_beside(struct place place, json_t *value) {
  if (!place.key) {
    json_array_insert_new(place.parent, place.index, value);
    return;
  }
  json_t *key = mutate_text(place.key, strlen(place.key));
  json_object_set_new(place.parent, json_is_string(key) ? json_string_value(key) : "", value);
  json_decref(key);
}

static void mutate_tree(json_t *root, unsigned *seed) {
  enum { REMOVE, DUPLICATE, ADD_OTHER, REPLACE_BY_OTHER, MAKE_NULL, CHANGE, CHOICE_COUNT = 10 };
  struct place place = pick_place(root, seed);
  const json_t *other = pick_place(root, seed).value;
  size_t choice = MIN((size_t)rand_r(seed) % CHOICE_COUNT, CHANGE);
  if (choice == REMOVE && place.key)
    json_object_del(place.parent, place.key);
  else if (choice == REMOVE)
    json_array_remove(place.parent, place.index);
  else if (choice == DUPLICATE || choice == ADD_OTHER)
    add_beside(place, json_deep_copy(choice == DUPLICATE ? place.value : other));
  else if (choice == REPLACE_BY_OTHER)
    replace(place, json_deep_copy(other));
  else
    replace(place, choice == MAKE_NULL ? json_null() : mutate_value(place.value, seed));
}

static void mutate_part(struct input part, unsigned *seed, struct bytes *result) {
  struct error error;
  json_t *root = json_file_parse(part.start, part.size, &error);
  if (child_count(root) > 0) {
    mutate_tree(root, seed);
    char *text = json_dumps(root, JSON_COMPACT);
    array_append(result, text, strlen(text));
    free(text);
  } else {
    array_reserve(result, part.size + MAX_TEXT_GROWTH_BYTES);
    uint8_t *copy = memcpy(result->items + result->count, part.start, part.size);
    result->count += LLVMFuzzerMutate(copy, part.size, part.size + MAX_TEXT_GROWTH_BYTES);
  }
  json_decref(root);
}

static struct input pick_part(struct input rest, unsigned *seed) {
  struct input chosen = input_take_part(&rest);
  for (size_t count = 2; rest.size > 0; count++) {
    struct input part = input_take_part(&rest);
    if (below(seed, count) == 0) chosen = part;
  }
  return chosen;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  if (below(&seed, BYTE_MUTATION_ODDS) == 0) return LLVMFuzzerMutate(data, size, max_size);
  const char *start = (const char *)data;
  struct input part = pick_part((struct input){start, size}, &seed);
  size_t before = (size_t)(part.start - start), after = size - before - part.size;
  struct bytes result = {0};
  array_append(&result, start, before);
  mutate_part(part, &seed, &result);
  array_append(&result, part.start + part.size, after);
  if (result.count <= max_size) size = array_copy(data, result.items, result.count, 1);
  array_free(&result);
  return size;
}
