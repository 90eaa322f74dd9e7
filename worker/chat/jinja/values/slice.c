#include "worker/chat/jinja/values/slice.h"

static bool has_positions(struct value value) {
  return value.kind == KIND_STRING || value_has_items(value) || value.kind == KIND_RANGE;
}

static struct value substring(struct run *run, struct value string, size_t first, size_t count) {
  struct text rest = text_from(string.text, text_offset(run, string.text, first));
  return value_string_like(string, text_before(rest, text_offset(run, rest, count)));
}

struct value value_at(struct run *run, struct value source, int64_t index) {
  if (!has_positions(source)) return VALUE_ABSENT;
  int64_t length = value_length(run, source);
  if (index < 0) index += length;
  if (index < 0 || index >= length) return VALUE_ABSENT;
  if (source.kind == KIND_STRING) return substring(run, source, index, 1);
  if (source.kind == KIND_RANGE)
    return value_integer(source.range.start + index * source.range.step);
  return source.list.items[index];
}

// Going backwards, a bound runs from -1 to the last index.
static int64_t clamp_bound(struct run *run, struct value bound, int64_t length, bool is_backwards,
                           bool is_start) {
  int64_t lowest = -is_backwards, highest = length - is_backwards;
  if (!value_is_given(bound)) return is_start == is_backwards ? highest : lowest;
  int64_t index = value_as_integer(run, bound);
  return index < 0 ? MAX(index + length, lowest) : MIN(index, highest);
}

static struct value pick_characters(struct run *run, struct value string, struct range picked) {
  bool is_backwards = picked.step < 0;
  size_t offset = text_offset(run, string.text, picked.start + is_backwards);
  struct text rest =
      is_backwards ? text_before(string.text, offset) : text_from(string.text, offset);
  struct buffer result = {0};
  for (int64_t i = 0; rest.size && i < llabs((int64_t)picked.stop - picked.start); i++) {
    run_spend(run, 1);
    int32_t character = is_backwards ? text_take_last(&rest) : text_take(&rest);
    if (i % picked.step == 0) buffer_add_character(run, &result, character);
  }
  return value_string_like(string, buffer_text(result));
}

static struct value pick(struct run *run, struct value source, struct range picked) {
  if (source.kind == KIND_RANGE) {
    int64_t start = source.range.start, step = source.range.step;
    return value_range(run, start + picked.start * step, start + picked.stop * step,
                       picked.step * step);
  }
  if (source.kind == KIND_STRING) {
    if (picked.step != 1 && picked.count) return pick_characters(run, source, picked);
    return substring(run, source, MAX(picked.start, 0), picked.count);
  }
  if (picked.step == 1)
    return (struct value){.kind = source.kind,
                          .list = {source.list.items + picked.start, picked.count}};
  struct value *items = RUN_NEW(run, struct value, picked.count);
  for (int64_t i = 0; i < picked.count; i++)
    items[i] = source.list.items[picked.start + i * picked.step];
  return (struct value){.kind = source.kind, .list = {items, picked.count}};
}

struct value value_slice(struct run *run, struct value source, struct value start,
                         struct value stop, struct value step) {
  if (!has_positions(source)) value_fail(run, "slice", source);
  int64_t length = value_length(run, source);
  int64_t stride = value_is_given(step) ? value_as_integer(run, step) : 1;
  struct value picked = value_range(run, clamp_bound(run, start, length, stride < 0, true),
                                    clamp_bound(run, stop, length, stride < 0, false), stride);
  return pick(run, source, picked.range);
}
