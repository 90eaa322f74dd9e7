#include "worker/base/numbers.h"
#include "worker/grammar/schema/writer.h"

// xgrammar's masks are slow in a repetition of over 128, so a long list is counted in blocks.
enum { BLOCK_ITEMS = 48, MOST_UNROLLED = 128, COST_PER_REPETITION = 4 };

static rule_t write_item(struct writer *writer, const struct shape *shape, size_t index) {
  struct shape item = shape_of_item(writer->document, shape, index);
  return writer_rule_of(writer, &item, AS_JSON);
}

// From `min` to `max` items of one kind, and the closing bracket.
static void add_alike(struct writer *writer, rule_t rule, rule_t item, int32_t min, int32_t max) {
  struct rules *rules = writer->rules;
  rule_t more = rules_new(rules);
  rules_add(rules, more, "\",\" @%d @%d", writer->value_gap, item);
  rule_t block = rules_new(rules), optional = rules_new(rules);
  rules_add(rules, block, "@%d{%d}", more, BLOCK_ITEMS);
  int32_t needed = min - 1, blocks = MAX((max - min) / BLOCK_ITEMS - 1, 0);
  if (max == UNBOUNDED) {
    rules_add(rules, optional, "@%d*", more);
  } else {
    blocks = MIN(blocks, MOST_UNROLLED);
    int32_t singles = MIN(max - min - blocks * BLOCK_ITEMS, MOST_UNROLLED);
    rules_add(rules, optional, "@%d{0,%d} @%d{0,%d}", block, blocks, more, singles);
    rules->cost += COST_PER_REPETITION * (blocks + singles);
  }
  rules_add(rules, rule, "@%d @%d{%d} @%d{%d} @%d @%d \"]\"", item, block, needed / BLOCK_ITEMS,
            more, needed % BLOCK_ITEMS, optional, writer->key_gap);
  rules->cost += COST_PER_REPETITION * (int64_t)(needed / BLOCK_ITEMS + needed % BLOCK_ITEMS);
}

void writer_add_arrays(struct writer *writer, const struct task *task) {
  struct rules *rules = writer->rules;
  struct counts counts = shape_counts(&task->shape, "minItems", "maxItems");
  if (counts.min > counts.max) return;
  int32_t prefix_count = (int32_t)shape_prefix_count(&task->shape);
  rule_t after = rules_new(rules); // What follows the items so far.
  rules_add(rules, task->rule, "\"[\" @%d", after);
  for (int32_t count = 0; document_spend(writer->document, 1); count++) {
    if (count >= counts.min) rules_add(rules, after, "@%d \"]\"", writer->key_gap);
    if (count == counts.max) return;
    rule_t item = write_item(writer, &task->shape, (size_t)count), rest = rules_new(rules);
    rules_add(rules, after, "%s@%d @%d", count ? "\",\" " : "", writer->value_gap, rest);
    if (count == prefix_count) {
      add_alike(writer, rest, item, MAX(counts.min - count, 1),
                counts.max == UNBOUNDED ? UNBOUNDED : counts.max - count);
      return;
    }
    after = rules_new(rules);
    rules_add(rules, rest, "@%d @%d", item, after);
  }
}
