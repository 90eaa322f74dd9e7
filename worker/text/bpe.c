#include "worker/text/bpe.h"

#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/text/component.h"

enum { NO_SYMBOL = -1, PIECE_MIN_BYTES = 256 };

// A word is a linked list of these, which start as its characters and absorb their successors.
struct bpe_symbol {
  int32_t id;
  int32_t previous, next;
  uint32_t rank;     // Of its merge with the next one; 0 for none.
  int32_t merged_id; // What that merge gives.
};

static bool check_options(const json_t *model, struct error *error) {
  const char *type = json_string_value(json_object_get(model, "type")); // Old files have none.
  if (type && strcmp(type, "BPE") != 0)
    return component_refuse(error) || error_prefix(error, "%.64s", type);
  if (json_number_value(json_object_get(model, "dropout")) != 0)
    return error_input(error, "\"dropout\" is for training; set it to null");
  static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
  for (size_t i = 0; i < COUNT_OF(affixes); i++)
    if (component_text(json_object_get(model, affixes[i])).size > 0)
      return component_refuse(error) || error_prefix(error, "%s", affixes[i]);
  return true;
}

bool bpe_read(struct bpe *bpe, const json_t *root, struct error *error) {
  const json_t *model = json_object_get(root, "model");
  if (!check_options(model, error) || !vocabulary_read(&bpe->vocabulary, model, error) ||
      !merges_read(&bpe->merges, model, &bpe->vocabulary, error))
    return error_prefix(error, "model");
  bpe->ignore_merges = component_flag(model, "ignore_merges", false);

  bool byte_fallback = component_flag(model, "byte_fallback", false);
  for (unsigned byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++) {
    char name[sizeof "<0x00>"];
    snprintf(name, sizeof name, "<0x%02X>", byte);
    struct span token = {name, sizeof name - 1};
    bpe->byte_ids[byte] = byte_fallback ? vocabulary_find(&bpe->vocabulary, token) : NO_TOKEN;
  }
  const json_t *unknown = json_object_get(model, "unk_token");
  bpe->unknown_id = json_is_string(unknown)
                        ? vocabulary_find(&bpe->vocabulary, component_text(unknown))
                        : NO_TOKEN;
  bpe->lacks_unknown = json_is_string(unknown) && bpe->unknown_id == NO_TOKEN;
  bpe->fuse_unknown = component_flag(model, "fuse_unk", false);
  return true;
}

void bpe_free(struct bpe *bpe) {
  vocabulary_free(&bpe->vocabulary);
  merges_free(&bpe->merges);
}

void bpe_scratch_free(struct bpe_scratch *scratch) {
  array_free(&scratch->symbols);
  array_free(&scratch->queue);
}

static void add_symbol(struct bpe_scratch *scratch, int32_t id) {
  int32_t at = (int32_t)scratch->symbols.count;
  if (at > 0) scratch->symbols.items[at - 1].next = at;
  array_push(&scratch->symbols,
             (struct bpe_symbol){.id = id, .previous = at - 1, .next = NO_SYMBOL});
}

static bool add_bytes(const struct bpe *bpe, struct span character, struct bpe_scratch *scratch) {
  for (size_t i = 0; i < character.size; i++)
    if (bpe->byte_ids[(uint8_t)character.start[i]] == NO_TOKEN) return false;
  for (size_t i = 0; i < character.size; i++)
    add_symbol(scratch, bpe->byte_ids[(uint8_t)character.start[i]]);
  return true;
}

static bool add_characters(const struct bpe *bpe, struct span word, struct bpe_scratch *scratch,
                           struct error *error) {
  bool owes_unknown = false; // As in the library, byte tokens overtake it.
  while (word.size > 0) {
    if (scratch->symbols.count >= TOKENIZER_MAX_RUN_SYMBOLS)
      return error_input(error,
                         "the text has a run of over %d characters with no break between tokens",
                         TOKENIZER_MAX_RUN_SYMBOLS);
    struct span character = span_between(word, 0, span_character_bytes(word.start[0]));
    word = span_after(word, character.size);
    int32_t id = vocabulary_find(&bpe->vocabulary, character);
    if (id != NO_TOKEN) {
      if (owes_unknown) add_symbol(scratch, bpe->unknown_id);
      owes_unknown = false;
      add_symbol(scratch, id);
    } else if (!add_bytes(bpe, character, scratch)) {
      if (bpe->lacks_unknown)
        return error_input(error, "the text needs the unk_token, which the vocabulary lacks");
      if (owes_unknown && !bpe->fuse_unknown) add_symbol(scratch, bpe->unknown_id);
      owes_unknown = bpe->unknown_id != NO_TOKEN;
    }
  }
  if (owes_unknown) add_symbol(scratch, bpe->unknown_id);
  return true;
}

// The queue is a binary min-heap of rank << 32 | position: the lowest rank, then the leftmost.
static void queue_push(struct bpe_scratch *scratch, uint64_t key) {
  array_reserve(&scratch->queue, 1);
  uint64_t *heap = scratch->queue.items;
  size_t at = scratch->queue.count++;
  for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
  heap[at] = key;
}

static uint64_t queue_pop(struct bpe_scratch *scratch) {
  uint64_t *heap = scratch->queue.items;
  size_t count = --scratch->queue.count, at = 0;
  uint64_t first = heap[0], last = heap[count];
  for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
    child += heap[child + 1] < heap[child];
    if (last <= heap[child]) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return first;
}

// Looks up the merge of the symbol at `at` with the next one, and queues it if there is one.
static void consider(const struct bpe *bpe, struct bpe_scratch *scratch, int32_t at) {
  struct bpe_symbol *symbols = scratch->symbols.items, *symbol = &symbols[at];
  symbol->rank = 0;
  if (symbol->next == NO_SYMBOL) return;
  const struct merge *merge = merges_find(&bpe->merges, symbol->id, symbols[symbol->next].id);
  symbol->rank = merge->rank;
  symbol->merged_id = merge->result;
  if (merge->rank) queue_push(scratch, (uint64_t)merge->rank << 32 | (uint32_t)at);
}

static void merge_symbols(const struct bpe *bpe, struct bpe_scratch *scratch) {
  struct bpe_symbol *symbols = scratch->symbols.items;
  for (size_t at = 0; at < scratch->symbols.count; at++) consider(bpe, scratch, (int32_t)at);
  while (scratch->queue.count > 0) {
    uint64_t key = queue_pop(scratch);
    int32_t at = (int32_t)(key & UINT32_MAX);
    struct bpe_symbol *symbol = &symbols[at];
    if (symbol->rank != key >> 32) continue; // One of the two has merged since this was queued.
    struct bpe_symbol *absorbed = &symbols[symbol->next];
    absorbed->rank = 0;
    symbol->id = symbol->merged_id;
    symbol->next = absorbed->next;
    if (symbol->next != NO_SYMBOL) symbols[symbol->next].previous = at;
    if (symbol->previous != NO_SYMBOL) consider(bpe, scratch, symbol->previous);
    consider(bpe, scratch, at);
  }
}

static bool encode_piece(const struct bpe *bpe, struct span piece, struct bpe_scratch *scratch,
                         struct token_ids *ids, struct error *error) {
  scratch->symbols.count = 0;
  if (!add_characters(bpe, piece, scratch, error)) return false;
  if (scratch->symbols.count == 0) return true;
  merge_symbols(bpe, scratch);
  for (int32_t at = 0; at != NO_SYMBOL; at = scratch->symbols.items[at].next)
    array_push(ids, scratch->symbols.items[at].id);
  return true;
}

// Whether `at` lies between two characters that are tokens, and that no merge can join.
static bool is_seam(const struct bpe *bpe, struct span word, size_t at) {
  uint8_t before = (uint8_t)word.start[at - 1], after = (uint8_t)word.start[at];
  if ((after & 0xc0) == 0x80 || bpe->merges.joins[before][after]) return false;
  struct span last = span_between(word, span_step_back(word, at), at);
  struct span next = span_between(word, at, at + span_character_bytes(word.start[at]));
  return vocabulary_find(&bpe->vocabulary, last) != NO_TOKEN &&
         vocabulary_find(&bpe->vocabulary, next) != NO_TOKEN;
}

// For Llama 2 and its kin a whole text is one word. Piece by piece it gives the same ids, in memory
// that stays in the cache, and can be given up early.
bool bpe_encode(const struct bpe *bpe, struct span word, size_t max_count,
                struct bpe_scratch *scratch, struct token_ids *ids, struct error *error) {
  int32_t whole = bpe->ignore_merges ? vocabulary_find(&bpe->vocabulary, word) : NO_TOKEN;
  if (whole != NO_TOKEN) {
    array_push(ids, whole);
    return true;
  }
  while (word.size > 0 && ids->count <= max_count) {
    size_t end = MIN(word.size, PIECE_MIN_BYTES);
    while (end < word.size && !is_seam(bpe, word, end)) end++;
    if (!encode_piece(bpe, span_between(word, 0, end), scratch, ids, error)) return false;
    word = span_after(word, end);
  }
  return true;
}
