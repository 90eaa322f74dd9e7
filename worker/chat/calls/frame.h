// Finds where a call ends in a text that still grows, and never reads a byte of it twice over. A
// frame is a list of fields, with any white space before each.
#pragma once

#include "worker/chat/calls/slice.h"

enum { FRAME_MAX_FIELDS = 6 };

struct frame_field {
  enum {
    FIELD_NONE,     // Ends the list.
    FIELD_MARKER,   // The marker.
    FIELD_OPTIONAL, // The marker, or nothing.
    FIELD_WORD,     // A name or an id, or nothing.
    FIELD_JSON,     // An object or a list, as far as its brackets and its alphabet show.
    FIELD_UNTIL,    // Any text, to the end of the first marker that the next field follows.
  } kind;
  const char *marker;
};

// A zeroed one is at the start of its text.
struct frame_scan {
  size_t field, at;
  size_t ends[FRAME_MAX_FIELDS];
  bool is_in_field;

  size_t depth; // These three are of a FIELD_JSON.
  bool is_in_string, is_escaped;
};

enum frame_verdict { FRAME_UNFINISHED, FRAME_WHOLE, FRAME_BROKEN };

// Reads on. `text` begins as it did the last time.
enum frame_verdict frame_scan(struct frame_scan *scan, const struct frame_field *fields,
                              struct slice text);

// One field of a whole frame, without white space around it.
struct slice frame_field_text(const struct frame_scan *scan, struct slice text, size_t field);

// Of a frame that has proved to be no call: how much of its text cannot hold the start of another.
size_t frame_spent_bytes(const struct frame_scan *scan, const struct frame_field *fields);
