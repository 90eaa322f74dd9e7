#include "worker/chat/jinja/values/dict.h"

#include "worker/chat/jinja/values/compare.h"

struct value dict_create(struct run *run, enum kind kind) {
  return (struct value){.kind = kind, .dict = RUN_NEW(run, struct dict, 1)};
}

// Folds `key` into `hash`, alike for keys that are equal, as 1, 1.0 and true are.
static bool fold(struct run *run, struct value key, uint64_t *hash) {
  if (key.kind == KIND_STRING) {
    run_scan(run, 2 * key.text.size);
    for (size_t i = 0; i < key.text.size; i++) *hash = (*hash ^ key.text.start[i]) * 0x100000001b3U;
  } else if (value_is_number(key)) {
    double real = value_as_real(run, key) + 0.0; // No negative zero.
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    *hash = hash_step(*hash, bits);
  } else if (key.kind == KIND_TUPLE) {
    run_descend(run);
    size_t count = 0;
    while (count < key.list.count && fold(run, key.list.items[count], hash)) count++;
    run_spend(run, count);
    run_ascend(run);
    return count == key.list.count;
  }
  return key.kind != KIND_LIST && key.kind != KIND_DICT && key.kind != KIND_KEYS &&
         key.kind != KIND_ITEMS;
}

bool dict_can_hash(struct run *run, struct value key) {
  return key.kind == KIND_STRING || fold(run, key, &(uint64_t){0});
}

// The place in the table that holds `key`, or would. NULL if there is no table yet.
static uint32_t *find_place(struct run *run, const struct dict *dict, struct value key) {
  uint64_t hash = 1;
  if (!fold(run, key, &hash)) value_fail(run, "make a key of", key);
  if (!dict->table) return NULL;
  for (uint64_t probe = mix_bits(hash);; probe++) {
    uint32_t *place = &dict->table[probe & (2 * dict->capacity - 1)];
    if (!*place || value_equal(run, dict->entries[*place - 1][0], key)) return place;
  }
}

struct value dict_get(struct run *run, const struct dict *dict, struct value key) {
  const uint32_t *place = find_place(run, dict, key);
  return place && *place ? dict->entries[*place - 1][1] : VALUE_ABSENT;
}

static void grow(struct run *run, struct dict *dict) {
  dict->capacity = MAX(2 * dict->capacity, 2);
  void *entries = run_allocate(run, dict->capacity, sizeof *dict->entries);
  array_copy(entries, dict->entries, dict->count, sizeof *dict->entries);
  dict->entries = entries;
  dict->table = RUN_NEW(run, uint32_t, 2 * dict->capacity);
  for (size_t i = 0; i < dict->count; i++) *find_place(run, dict, dict->entries[i][0]) = i + 1;
}

void dict_set(struct run *run, struct dict *dict, struct value key, struct value value) {
  if (dict->count == dict->capacity) grow(run, dict);
  uint32_t *place = find_place(run, dict, key);
  if (!*place) {
    dict->entries[dict->count][0] = key;
    *place = ++dict->count;
  }
  dict->entries[*place - 1][1] = value;
}
