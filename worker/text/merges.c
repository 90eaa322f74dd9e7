#include "worker/text/merges.h"

#include "worker/base/numbers.h"
#include "worker/text/component.h"

static struct merge *find_slot(const struct merges *merges, int32_t left, int32_t right) {
  for (size_t i = hash_step(merges->seed, (uint64_t)left << 32 | (uint32_t)right);; i++) {
    struct merge *slot = &merges->slots[i & merges->slot_mask];
    if (slot->rank == 0 || (slot->left == left && slot->right == right)) return slot;
  }
}

const struct merge *merges_find(const struct merges *merges, int32_t left, int32_t right) {
  return find_slot(merges, left, right);
}

// A merge is written as ["left", "right"], or in older files as "left right".
static bool read_pair(const json_t *json, struct span *left, struct span *right) {
  if (json_is_array(json)) {
    *left = component_text(json_array_get(json, 0));
    *right = component_text(json_array_get(json, 1));
    return json_array_size(json) == 2;
  }
  struct span text = component_text(json);
  const char *space = memchr(text.start, ' ', text.size);
  if (!space) return false;
  *left = span_between(text, 0, (size_t)(space - text.start));
  *right = span_after(text, left->size + 1);
  return true;
}

static bool find_token(const struct vocabulary *vocabulary, struct span text, int32_t *id,
                       struct error *error) {
  *id = vocabulary_find(vocabulary, text);
  return *id != NO_TOKEN ||
         error_input(error, "\"%.*s\" is not in the vocabulary", (int)text.size, text.start);
}

static bool read_merge(struct merges *merges, const json_t *json, uint32_t rank,
                       const struct vocabulary *vocabulary, struct bytes *joined,
                       struct error *error) {
  if (span_starts_with(component_text(json), SPAN("#version"))) return true;
  struct span left, right;
  if (!read_pair(json, &left, &right)) return error_input(error, "not a pair of tokens");
  joined->count = 0;
  span_append(joined, left);
  span_append(joined, right);
  struct merge merge = {.rank = rank};
  if (!find_token(vocabulary, left, &merge.left, error) ||
      !find_token(vocabulary, right, &merge.right, error) ||
      !find_token(vocabulary, span_of(joined), &merge.result, error))
    return false;
  *find_slot(merges, merge.left, merge.right) = merge;
  if (left.size && right.size)
    merges->joins[(uint8_t)left.start[left.size - 1]][(uint8_t)right.start[0]] = true;
  return true;
}

bool merges_read(struct merges *merges, const json_t *model, const struct vocabulary *vocabulary,
                 struct error *error) {
  const json_t *list = json_object_get(model, "merges");
  size_t count = json_array_size(list);
  if (!json_is_array(list) || count > TOKENIZER_MAX_MERGES)
    return error_input(error, "\"merges\" must be a list of at most %d", TOKENIZER_MAX_MERGES);
  merges->slot_mask = hash_table_mask(count);
  merges->slots = NEW(struct merge, merges->slot_mask + 1);
  merges->seed = vocabulary->seed;

  struct bytes joined = {0};
  bool ok = true;
  for (uint32_t i = 0; ok && i < count; i++)
    ok = read_merge(merges, json_array_get(list, i), i + 1, vocabulary, &joined, error) ||
         error_prefix(error, "merges[%u]", i);
  array_free(&joined);
  return ok;
}

void merges_free(struct merges *merges) {
  free(merges->slots);
}
