#include "worker/text/vocabulary.h"

#include "worker/base/numbers.h"
#include "worker/text/component.h"

struct vocabulary_slot {
  uint32_t tag; // Part of the hash, which spares a look at the text of others. 0 in an empty slot.
  uint32_t offset, size;
  int32_t id;
};

static uint32_t tag_of(uint64_t hash) {
  return (uint32_t)(hash >> 32) | 1;
}

static uint64_t hash_text(uint64_t seed, struct span text) {
  uint64_t hash = seed + text.size, chunk = 0;
  for (size_t i = 0; i < text.size; i++) {
    chunk = chunk << 8 | (uint8_t)text.start[i];
    if (i % sizeof chunk == sizeof chunk - 1) hash = hash_step(hash, chunk);
  }
  return hash_step(hash, chunk);
}

static struct span stored_text(const struct vocabulary *vocabulary, size_t offset, size_t size) {
  return span_between(span_of(&vocabulary->texts), offset, offset + size);
}

// The slot that holds `text`, or else the empty one where it belongs.
static struct vocabulary_slot *find_slot(const struct vocabulary *vocabulary, struct span text,
                                         uint64_t hash) {
  for (size_t i = hash;; i++) {
    struct vocabulary_slot *slot = &vocabulary->slots[i & vocabulary->slot_mask];
    if (slot->tag == 0 || (slot->tag == tag_of(hash) &&
                           span_equals(stored_text(vocabulary, slot->offset, slot->size), text)))
      return slot;
  }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text) {
  const struct vocabulary_slot *slot =
      find_slot(vocabulary, text, hash_text(vocabulary->seed, text));
  return slot->tag ? slot->id : NO_TOKEN;
}

void vocabulary_set_text(struct vocabulary *vocabulary, int32_t id, struct span text,
                         bool special) {
  while (vocabulary->entries.count <= (size_t)id)
    array_push(&vocabulary->entries, (struct vocabulary_entry){0});
  vocabulary->entries.items[id] = (struct vocabulary_entry){(uint32_t)vocabulary->texts.count,
                                                            (uint32_t)text.size, true, special};
  span_append(&vocabulary->texts, text);
  vocabulary->longest_bytes = MAX(vocabulary->longest_bytes, text.size);
}

bool vocabulary_text(const struct vocabulary *vocabulary, int32_t id, bool keep_special,
                     struct span *text) {
  if (id < 0 || (size_t)id >= vocabulary->entries.count) return false;
  const struct vocabulary_entry *entry = &vocabulary->entries.items[id];
  *text = stored_text(vocabulary, entry->offset, entry->size);
  return entry->exists && (keep_special || !entry->special);
}

static void add_token(struct vocabulary *vocabulary, int32_t id, struct span text) {
  uint64_t hash = hash_text(vocabulary->seed, text);
  *find_slot(vocabulary, text, hash) = (struct vocabulary_slot){
      tag_of(hash), (uint32_t)vocabulary->texts.count, (uint32_t)text.size, id};
  vocabulary_set_text(vocabulary, id, text, false);
}

bool vocabulary_read(struct vocabulary *vocabulary, const json_t *model, struct error *error) {
  json_t *tokens = json_object_get(model, "vocab");
  size_t count = json_object_size(tokens);
  if (count == 0 || count > TOKENIZER_MAX_IDS)
    return error_input(error, "\"vocab\" must map 1 to %d tokens to ids", TOKENIZER_MAX_IDS);
  vocabulary->model_token_count = count;
  vocabulary->slot_mask = hash_table_mask(count);
  vocabulary->slots = NEW(struct vocabulary_slot, vocabulary->slot_mask + 1);
  vocabulary->seed = mix_bits((uintptr_t)vocabulary->slots);

  const char *text;
  json_t *value;
  json_object_foreach(tokens, text, value) {
    int32_t id;
    if (!component_id(value, &id, error)) return error_prefix(error, "the id of \"%.64s\"", text);
    add_token(vocabulary, id, (struct span){text, strlen(text)});
  }
  return true;
}

void vocabulary_free(struct vocabulary *vocabulary) {
  array_free(&vocabulary->texts);
  array_free(&vocabulary->entries);
  free(vocabulary->slots);
}
