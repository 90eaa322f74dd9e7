#include "worker/chat/calls/frame.h"

static enum frame_verdict scan_marker(struct slice *rest, const struct frame_field *field) {
  if (slice_may_become(*rest, field->marker)) return FRAME_UNFINISHED;
  bool is_there = slice_accept(rest, field->marker);
  return is_there || field->kind == FIELD_OPTIONAL ? FRAME_WHOLE : FRAME_BROKEN;
}

static enum frame_verdict scan_word(struct slice *rest) {
  for (; rest->size; slice_take(rest, 1))
    if (is_space(*rest->start) || is_one_of(*rest->start, "<>[]{}")) return FRAME_WHOLE;
  return FRAME_UNFINISHED;
}

static enum frame_verdict scan_json(struct frame_scan *scan, struct slice *rest) {
  while (rest->size) {
    char byte = *slice_take(rest, 1).start;
    if (scan->is_in_string) {
      scan->is_in_string = scan->is_escaped || byte != '"';
      scan->is_escaped = !scan->is_escaped && byte == '\\';
    } else if (byte == '{' || byte == '[') {
      scan->depth++;
    } else if (!scan->depth || !is_one_of(byte, "}]\":, \n\t\r0123456789+-.Etruefalsn")) {
      return FRAME_BROKEN;
    } else if (byte == '"') {
      scan->is_in_string = true;
    } else if ((byte == '}' || byte == ']') && --scan->depth == 0) {
      return FRAME_WHOLE;
    }
  }
  return FRAME_UNFINISHED;
}

static enum frame_verdict scan_until(struct slice *rest, const char *marker) {
  slice_take(rest, slice_find_start(*rest, marker));
  return slice_accept(rest, marker) ? FRAME_WHOLE : FRAME_UNFINISHED;
}

static enum frame_verdict scan_field(struct frame_scan *scan, const struct frame_field *field,
                                     struct slice *rest) {
  if (!scan->is_in_field) slice_skip_space(rest);
  if (!rest->size) return FRAME_UNFINISHED;
  scan->is_in_field = true;
  switch (field->kind) {
  case FIELD_WORD: return scan_word(rest);
  case FIELD_JSON: return scan_json(scan, rest);
  case FIELD_UNTIL: return scan_until(rest, field->marker);
  default: return scan_marker(rest, field);
  }
}

enum frame_verdict frame_scan(struct frame_scan *scan, const struct frame_field *fields,
                              struct slice text) {
  struct slice rest = {text.start + scan->at, text.size - scan->at};
  while (fields[scan->field].kind != FIELD_NONE) {
    enum frame_verdict verdict = scan_field(scan, &fields[scan->field], &rest);
    scan->at = text.size - rest.size;
    if (verdict == FRAME_WHOLE)
      scan->ends[scan->field++] = scan->at;
    else if (verdict == FRAME_BROKEN && scan->field && fields[scan->field - 1].kind == FIELD_UNTIL)
      scan->field--;
    else
      return verdict;
    scan->is_in_field = false;
  }
  return FRAME_WHOLE;
}

struct slice frame_field_text(const struct frame_scan *scan, struct slice text, size_t field) {
  size_t start = field ? scan->ends[field - 1] : 0;
  return slice_trim((struct slice){text.start + start, scan->ends[field] - start});
}

// Trying again inside JSON is linear: no marker is in JSON's alphabet, so two scans overlap only
// while one is inside a string and the other is not, and a third marker breaks one of them.
size_t frame_spent_bytes(const struct frame_scan *scan, const struct frame_field *fields) {
  for (size_t i = 0; i <= scan->field; i++)
    if (fields[i].kind == FIELD_UNTIL) return scan->at;
  return 1;
}
