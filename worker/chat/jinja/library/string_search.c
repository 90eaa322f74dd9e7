// The methods of a string that look for something in it, or cut it there. Where there is a pair of
// them, the variant is the side that they start from.
#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/letters.h"
#include "worker/chat/jinja/values/slice.h"

static size_t find_from(struct run *run, enum text_side side, struct text text,
                        struct text sought) {
  return side == TEXT_LEFT ? text_find(run, text, sought) : text_find_last(run, text, sought);
}

// The part between the optional bounds in arguments 1 and 2. False if they cross, or start past the
// end, where not even an empty string is found.
static bool take_window(const struct call *call, struct text *window) {
  struct run *run = call->run;
  struct value start = call->arguments[1], stop = call->arguments[2];
  *window = call->self.text;
  if (!value_is_given(start) && !value_is_given(stop)) return true;
  struct text head = value_slice(run, call->self, VALUE_NONE, stop, VALUE_NONE).text;
  struct text tail = value_slice(run, call->self, start, VALUE_NONE, VALUE_NONE).text;
  size_t offset = window->size - tail.size;
  if (offset > head.size) return false;
  if (value_is_given(start) && start.integer > (int64_t)value_length(run, call->self)) return false;
  *window = text_from(head, offset);
  return true;
}

static struct value has_affix(const struct call *call) {
  struct text window;
  bool has_window = take_window(call, &window);
  struct value argument = call->arguments[0];
  struct list affixes = argument.kind == KIND_TUPLE ? argument.list : (struct list){&argument, 1};
  for (size_t i = 0; i < affixes.count; i++) {
    struct text affix = value_as_text(call->run, affixes.items[i]);
    run_scan(call->run, affix.size);
    if (has_window &&
        (call->variant == TEXT_LEFT ? text_starts_with : text_ends_with)(window, affix))
      return value_boolean(true);
  }
  return value_boolean(false);
}

static struct value find(const struct call *call) {
  struct text window, sought = call_text(call, 0), whole = call->self.text;
  if (!take_window(call, &window)) return value_integer(-1);
  size_t offset = find_from(call->run, call->variant, window, sought);
  if (offset == TEXT_NOT_FOUND) return value_integer(-1);
  return value_integer(
      text_length(call->run, text_before(whole, window.start + offset - whole.start)));
}

static struct value find_index(const struct call *call) {
  struct value index = find(call);
  if (index.integer < 0) run_fail(call->run, "'index' finds no such text");
  return index;
}

static struct value count(const struct call *call) {
  struct text rest, sought = call_text(call, 0);
  if (!take_window(call, &rest)) return value_integer(0);
  if (!sought.size) return value_integer(text_length(call->run, rest) + 1);
  int64_t total = 0;
  for (size_t offset; (offset = text_find(call->run, rest, sought)) != TEXT_NOT_FOUND; total++)
    rest = text_from(rest, offset + sought.size);
  return value_integer(total);
}

// Takes what comes before `separator` off one side of `rest`, if that is found.
static bool take_piece(struct run *run, enum text_side side, struct text *rest,
                       struct text separator, struct text *piece) {
  if (!separator.size) run_fail(run, "a separator is empty");
  size_t offset = find_from(run, side, *rest, separator);
  if (offset == TEXT_NOT_FOUND) return false;
  struct text before = text_before(*rest, offset),
              after = text_from(*rest, offset + separator.size);
  *piece = side == TEXT_LEFT ? before : after;
  *rest = side == TEXT_LEFT ? after : before;
  return true;
}

// The same for a run of white space. `rest` has none on that side.
static bool take_word(struct run *run, enum text_side side, struct text *rest, struct text *word) {
  for (struct text ahead = *rest, behind = ahead; ahead.size; behind = ahead) {
    run_spend(run, 1);
    if (!letter_is_space(side == TEXT_LEFT ? text_take(&ahead) : text_take_last(&ahead))) continue;
    *word = side == TEXT_LEFT ? text_before(*rest, rest->size - behind.size)
                              : text_from(*rest, behind.size);
    *rest = text_strip(run, ahead, side, NULL);
    return true;
  }
  return false;
}

static struct value in_reading_order(const struct call *call, enum kind kind,
                                     struct buffer pieces) {
  struct value result = value_sequence(kind, pieces);
  if (call->variant == TEXT_LEFT) return result;
  return value_slice(call->run, result, VALUE_NONE, VALUE_NONE, value_integer(-1));
}

static struct value split(const struct call *call) {
  struct run *run = call->run;
  enum text_side side = call->variant;
  bool is_by_space = !value_is_given(call->arguments[0]);
  struct text rest = call->self.text, separator = is_by_space ? TEXT(" ") : call_text(call, 0),
              piece;
  if (!separator.size) run_fail(run, "a separator is empty");
  if (is_by_space) rest = text_strip(run, rest, side, NULL);
  struct buffer pieces = {0};
  for (uint64_t cuts = call_integer(call, 1, -1); cuts; cuts--) {
    if (is_by_space ? !take_word(run, side, &rest, &piece)
                    : !take_piece(run, side, &rest, separator, &piece))
      break;
    buffer_push(run, &pieces, value_string_like(call->self, piece));
  }
  if (rest.size || !is_by_space) buffer_push(run, &pieces, value_string_like(call->self, rest));
  return in_reading_order(call, KIND_LIST, pieces);
}

static struct value partition(const struct call *call) {
  struct text parts[] = {call->self.text, call_text(call, 0), call->self.text};
  if (!take_piece(call->run, call->variant, &parts[2], parts[1], &parts[0]))
    parts[1] = parts[2] = TEXT("");
  struct buffer pieces = {0};
  for (size_t i = 0; i < COUNT_OF(parts); i++)
    buffer_push(call->run, &pieces, value_string_like(call->self, parts[i]));
  return in_reading_order(call, KIND_TUPLE, pieces);
}

static struct value split_lines(const struct call *call) {
  bool keeps_ends = call_integer(call, 0, false);
  struct buffer lines = {0};
  for (struct text rest = call->self.text; rest.size;)
    buffer_push(call->run, &lines,
                value_string_like(call->self, text_take_line(call->run, &rest, keeps_ends)));
  return value_sequence(KIND_LIST, lines);
}

const struct builtin STRING_SEARCH_METHODS[] = {
    {"startswith", has_affix, "- ?- ?-", TEXT_LEFT},
    {"endswith", has_affix, "- ?- ?-", TEXT_RIGHT},
    {"split", split, "?sep ?maxsplit", TEXT_LEFT},
    {"rsplit", split, "?sep ?maxsplit", TEXT_RIGHT},
    {"find", find, "- ?- ?-", TEXT_LEFT},
    {"rfind", find, "- ?- ?-", TEXT_RIGHT},
    {"index", find_index, "- ?- ?-", TEXT_LEFT},
    {"rindex", find_index, "- ?- ?-", TEXT_RIGHT},
    {"partition", partition, "-", TEXT_LEFT},
    {"rpartition", partition, "-", TEXT_RIGHT},
    {"count", count, "- ?- ?-", 0},
    {"splitlines", split_lines, "?keepends", 0},
    {0},
};
