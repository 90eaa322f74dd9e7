// utf8proc decomposes and composes. The marks are put in order here, since its own sort takes
// quadratic time on a long run of them.
#include "worker/text/nfc.h"

#include <utf8proc.h>

enum {
  MAX_DECOMPOSITION = 4, // Code points in the canonical decomposition of one.
  COMBINING_CLASSES = 256,
  FIRST_COMBINING_LEAD = 0xcc, // Of U+0300. Nothing below that changes, or joins what precedes it.
  HANGUL_O_YAE = 0x11a7,       // utf8proc before 2.11 drops this vowel after a syllable.
};

struct code_points ARRAY_OF(int32_t);

static int combining_class(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// A stable counting sort by combining class.
static void sort_marks(int32_t *marks, size_t count) {
  size_t next[COMBINING_CLASSES + 1] = {0};
  for (size_t i = 0; i < count; i++) next[combining_class(marks[i]) + 1]++;
  for (int i = 0; i < COMBINING_CLASSES; i++) next[i + 1] += next[i];
  int32_t *sorted = NEW(int32_t, count);
  for (size_t i = 0; i < count; i++) sorted[next[combining_class(marks[i])]++] = marks[i];
  memcpy(marks, sorted, count * sizeof *marks);
  free(sorted);
}

static void order_marks(struct code_points *points) {
  for (size_t start = 0, end = 0; start < points->count; start = ++end) {
    bool ordered = true;
    for (int last = 0; end < points->count && combining_class(points->items[end]); end++) {
      ordered &= last <= combining_class(points->items[end]);
      last = combining_class(points->items[end]);
    }
    if (!ordered) sort_marks(points->items + start, end - start);
  }
}

static bool is_inert(char lead) {
  return (uint8_t)lead < FIRST_COMBINING_LEAD;
}

// Decomposes the character at `at` and those that may join it. Returns where they end.
static size_t decompose(struct span text, size_t at, struct code_points *points) {
  points->count = 0;
  do {
    array_reserve(points, MAX_DECOMPOSITION);
    utf8proc_ssize_t count =
        utf8proc_decompose_char(span_code_point(text, at), points->items + points->count,
                                MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    ASSERT(count > 0 && count <= MAX_DECOMPOSITION);
    points->count += (size_t)count;
    at += span_character_bytes(text.start[at]);
  } while (at < text.size && !is_inert(text.start[at]) &&
           span_code_point(text, at) != HANGUL_O_YAE);
  return at;
}

static void compose(struct code_points *points, struct bytes *result) {
  array_reserve(points, 1); // It encodes in place, and adds a NUL.
  utf8proc_ssize_t size = utf8proc_reencode(points->items, (utf8proc_ssize_t)points->count,
                                            UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  ASSERT(size >= 0);
  array_append(result, points->items, (size_t)size);
}

void nfc_append(struct bytes *result, struct span text) {
  struct code_points points = {0};
  while (text.size > 0) {
    size_t plain = 0;
    while (plain < text.size && is_inert(text.start[plain])) plain++;
    if (plain > 0) plain = span_step_back(text, plain); // The last may take a mark.
    span_append(result, span_between(text, 0, plain));
    text = span_after(text, decompose(text, plain, &points));
    order_marks(&points);
    compose(&points, result);
  }
  array_free(&points);
}
