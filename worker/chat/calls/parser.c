#include "worker/chat/calls/parser.h"

#include "worker/chat/calls/formats.h"

enum phase {
  PHASE_OPENING,   // Reasoning may yet begin.
  PHASE_REASONING, // Until its closing marker.
  PHASE_CONTENT,
  PHASE_FRAME, // The unread text begins with what may be a call.
};

struct reply_parser {
  struct reply_syntax syntax;
  json_t *tools;
  struct reply_listener listener;

  enum phase phase;
  struct bytes unread;
  struct frame_scan scan;
  bool skips_newlines; // After a marker of reasoning.

  // Text of the present phase that is yet to be given. What follows its first `solid_bytes` is
  // white space, which waits to see whether a marker comes next.
  struct bytes text;
  size_t solid_bytes;
  bool has_content, follows_call;
};

struct reply_parser *reply_parser_create(struct reply_syntax syntax, json_t *tools,
                                         struct reply_listener listener) {
  struct reply_parser *parser = NEW(struct reply_parser, 1);
  *parser = (struct reply_parser){.syntax = syntax,
                                  .tools = json_incref(tools),
                                  .listener = listener,
                                  .phase = syntax.reasoning ? PHASE_OPENING : PHASE_CONTENT};
  return parser;
}

void reply_parser_free(struct reply_parser *parser) {
  if (!parser) return;
  json_decref(parser->tools);
  array_free(&parser->unread);
  array_free(&parser->text);
  free(parser);
}

static void drop_front(struct bytes *bytes, size_t size) {
  if (size) memmove(bytes->items, bytes->items + size, bytes->count -= size);
}

static void give_text(struct reply_parser *parser) {
  if (!parser->solid_bytes) return;
  struct reply_piece piece = {.kind = parser->phase == PHASE_REASONING ? PIECE_REASONING
                                                                       : PIECE_CONTENT,
                              .text = parser->text.items,
                              .text_bytes = parser->solid_bytes};
  parser->listener.take(parser->listener.context, &piece);
  drop_front(&parser->text, parser->solid_bytes);
  parser->solid_bytes = 0;
}

// The last `waiting_bytes` of it wait.
static void add_text(struct reply_parser *parser, struct slice text, size_t waiting_bytes) {
  array_append(&parser->text, text.start, text.size);
  if (waiting_bytes < text.size) parser->solid_bytes = parser->text.count - waiting_bytes;
}

static size_t count_trailing(struct slice text, const char *set) {
  size_t count = 0;
  while (count < text.size && is_one_of(text.start[text.size - 1 - count], set)) count++;
  return count;
}

// White space beside a call is kept only between two stretches of content.
static void add_content(struct reply_parser *parser, struct slice text) {
  size_t waiting_bytes = parser->syntax.calls ? count_trailing(text, " \n\t\r") : 0;
  if (waiting_bytes < text.size) {
    if (parser->follows_call && !parser->has_content) {
      parser->text.count = 0;
      slice_skip_space(&text);
    }
    parser->has_content = true;
    parser->follows_call = false;
  }
  add_text(parser, text, waiting_bytes);
}

// Each phase takes what it can off `rest`, and returns false once it needs more.

static bool read_opening(struct reply_parser *parser, struct slice *rest, bool is_last) {
  while (rest->size && is_space(*rest->start)) add_text(parser, slice_take(rest, 1), 1);
  const char *open = REASONING_MARKERS[parser->syntax.reasoning].open;
  if (!is_last && slice_may_become(*rest, open)) return false;
  bool has_answered =
      parser->syntax.is_constrained && parser->text.count && !parser->syntax.starts_in_reasoning;
  if ((!has_answered && slice_accept(rest, open)) || parser->syntax.starts_in_reasoning) {
    parser->text.count = 0;
    parser->skips_newlines = true;
    parser->phase = PHASE_REASONING;
  } else {
    if (!parser->syntax.calls) parser->solid_bytes = parser->text.count;
    parser->phase = PHASE_CONTENT;
  }
  return true;
}

static bool read_reasoning(struct reply_parser *parser, struct slice *rest, bool is_last) {
  const char *close = REASONING_MARKERS[parser->syntax.reasoning].close;
  struct slice text = slice_take(rest, is_last ? rest->size : slice_find_start(*rest, close));
  add_text(parser, text, count_trailing(text, "\n"));
  if (!slice_accept(rest, close)) return false;
  give_text(parser);
  parser->text.count = 0;
  parser->skips_newlines = true;
  parser->phase = PHASE_CONTENT;
  return true;
}

static size_t find_frame(const struct reply_parser *parser, struct slice text) {
  if (!parser->syntax.calls) return text.size;
  const struct call_grammar *grammar = &CALL_GRAMMARS[parser->syntax.calls];
  struct slice solid = text;
  slice_skip_space(&solid);
  bool may_be_bare = parser->follows_call || !parser->has_content;
  if (may_be_bare && solid.size && is_one_of(*solid.start, grammar->bare_openers))
    return text.size - solid.size;
  const char *found = memchr(text.start, *grammar->fields[0].marker, text.size);
  return found ? (size_t)(found - text.start) : text.size;
}

static bool read_content(struct reply_parser *parser, struct slice *rest) {
  add_content(parser, slice_take(rest, find_frame(parser, *rest)));
  if (!rest->size) return false;
  parser->scan = (struct frame_scan){0};
  parser->phase = PHASE_FRAME;
  return true;
}

// Gives all the calls of the whole frame that `text` begins with, or none.
static bool give_calls(struct reply_parser *parser, struct slice text) {
  struct slice fields[FRAME_MAX_FIELDS];
  for (size_t i = 0; i < parser->scan.field; i++)
    fields[i] = frame_field_text(&parser->scan, text, i);
  struct calls calls = {0};
  bool are_calls = CALL_GRAMMARS[parser->syntax.calls].read(fields, parser->tools, &calls);
  if (are_calls) give_text(parser);
  for (size_t i = 0; i < calls.count; i++) {
    struct call *call = &calls.items[i];
    struct reply_piece piece = {PIECE_CALL, call->arguments.items, call->arguments.count,
                                call->name};
    if (are_calls) parser->listener.take(parser->listener.context, &piece);
    array_free(&call->arguments);
  }
  array_free(&calls);
  return are_calls;
}

static bool read_frame(struct reply_parser *parser, struct slice *rest, bool is_last) {
  const struct frame_field *fields = CALL_GRAMMARS[parser->syntax.calls].fields;
  enum frame_verdict verdict = frame_scan(&parser->scan, fields, *rest);
  if (verdict == FRAME_UNFINISHED && !is_last) return false;
  if (verdict == FRAME_WHOLE && give_calls(parser, *rest)) {
    slice_take(rest, parser->scan.at);
    parser->follows_call = true;
  } else {
    add_content(parser, slice_take(rest, frame_spent_bytes(&parser->scan, fields)));
  }
  parser->phase = PHASE_CONTENT;
  return true;
}

static bool read_phase(struct reply_parser *parser, struct slice *rest, bool is_last) {
  while (parser->skips_newlines && slice_starts_with(*rest, "\n")) slice_take(rest, 1);
  if (rest->size) parser->skips_newlines = false;
  switch (parser->phase) {
  case PHASE_OPENING: return read_opening(parser, rest, is_last);
  case PHASE_REASONING: return read_reasoning(parser, rest, is_last);
  case PHASE_CONTENT: return read_content(parser, rest);
  default: return read_frame(parser, rest, is_last);
  }
}

static void read_on(struct reply_parser *parser, const char *text, size_t size, bool is_last) {
  array_append(&parser->unread, text, size);
  struct slice rest = {parser->unread.items, parser->unread.count};
  while (read_phase(parser, &rest, is_last)) continue;
  drop_front(&parser->unread, parser->unread.count - rest.size);
  if (is_last && !parser->follows_call) parser->solid_bytes = parser->text.count;
  give_text(parser);
}

void reply_parser_push(struct reply_parser *parser, const char *text, size_t size) {
  read_on(parser, text, size, false);
}

void reply_parser_finish(struct reply_parser *parser) {
  read_on(parser, "", 0, true);
}
