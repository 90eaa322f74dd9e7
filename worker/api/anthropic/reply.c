#include "worker/api/anthropic/reply.h"

#include "worker/api/openai/out.h"
#include "worker/api/translation/translation.h"

static const struct {
  const char *start, *delta_type, *text_name;
} KINDS[] = {
    [PIECE_REASONING] = {"\"thinking\",\"signature\":\"\"", "thinking_delta", "thinking"},
    [PIECE_CONTENT] = {"\"text\"", "text_delta", "text"},
    [PIECE_CALL] = {"\"tool_use\"", "input_json_delta", "partial_json"},
};

// A line's end in valid JSON is only white space, and a reply is one line.
static void write_input(const struct bytes *arguments, struct bytes *out) {
  for (size_t i = 0; i < arguments->count; i++)
    if (arguments->items[i] != '\n' && arguments->items[i] != '\r')
      array_push(out, arguments->items[i]);
}

static void write_block(const struct block *block, bool has_text, struct bytes *out) {
  out_format(out, "{\"type\":%s,", KINDS[block->kind].start);
  if (block->kind == PIECE_CALL) {
    out_format(out, "\"id\":\"%s\",\"name\":", block->id);
    out_c_string(out, block->name);
    out_raw(out, has_text ? ",\"input\":" : ",\"input\":{}");
    if (has_text) write_input(&block->text, out);
  } else {
    out_format(out, "\"%s\":", KINDS[block->kind].text_name);
    out_string(out, block->text.items, has_text ? block->text.count : 0);
  }
  out_raw(out, "}");
}

static const char *stop_reason(const struct choice *choice) {
  if (choice->end == REQUEST_LENGTH && !choice->query->params.max_tokens)
    return "model_context_window_exceeded";
  if (choice->end == REQUEST_LENGTH || choice->end == REQUEST_CANCELLED) return "max_tokens";
  if (choice->call_count) return "tool_use";
  return choice->stop_string.count ? "stop_sequence" : "end_turn";
}

static void write_stop(const struct choice *choice, struct bytes *out) {
  const char *reason = stop_reason(choice);
  out_format(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", reason);
  if (strcmp(reason, "stop_sequence") == 0)
    out_string(out, choice->stop_string.items, choice->stop_string.count);
  else
    out_raw(out, "null");
}

// Anthropic's input tokens are only those that were not read from the cache.
static void write_usage(const struct usage *usage, struct bytes *out) {
  out_format(out,
             ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu,"
             "\"cache_creation_input_tokens\":0,\"output_tokens\":%zu}",
             usage->prompt_tokens - usage->cached_tokens, usage->cached_tokens,
             usage->completion_tokens);
}

static void open_message(const struct reply *reply, struct bytes *out) {
  out_format(out,
             "{\"id\":\"%s\",\"type\":\"message\",\"role\":\"assistant\",\"model\":", reply->id);
  out_c_string(out, reply->service->model_name);
  out_raw(out, ",\"content\":[");
}

static void write_whole(struct reply *reply, struct bytes *out) {
  const struct choice *choice = reply->choices.items;
  open_message(reply, out);
  for (size_t i = 0; i < choice->blocks.count; i++) {
    out_next(out);
    write_block(&choice->blocks.items[i], true, out);
  }
  out_raw(out, "],");
  write_stop(choice, out);
  write_usage(&reply->usage, out);
  out_raw(out, "}");
}

static const char *error_type(enum status status) {
  switch (status) {
  case STATUS_UNAUTHORIZED: return "authentication_error";
  case STATUS_NOT_FOUND: return "not_found_error";
  case STATUS_TOO_LARGE: return "request_too_large";
  case STATUS_TOO_MANY: return "rate_limit_error";
  case STATUS_FAILED: return "api_error";
  case STATUS_UNAVAILABLE: return "overloaded_error";
  default: return "invalid_request_error";
  }
}

static void write_error(const struct failure *failure, struct bytes *out) {
  out_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":",
             error_type(failure->status));
  out_c_string(out, failure->message);
  out_raw(out, "}}");
}

static void open_event(const char *type, struct bytes *out) {
  out_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void stream_start(struct reply *reply, struct bytes *out) {
  open_event("message_start", out);
  out_raw(out, ",\"message\":");
  open_message(reply, out);
  out_raw(out, "],\"stop_reason\":null,\"stop_sequence\":null");
  struct usage usage = reply->usage;
  usage.completion_tokens = 0;
  write_usage(&usage, out);
  out_raw(out, "}}\n\n");
}

static void open_block(struct reply *reply, size_t index, struct bytes *out) {
  open_event("content_block_start", out);
  out_format(out, ",\"index\":%zu,\"content_block\":", index);
  write_block(&reply->choices.items->blocks.items[index], false, out);
  out_raw(out, "}\n\n");
}

static void add_to_block(struct reply *reply, size_t index, const char *text, size_t size,
                         struct bytes *out) {
  enum piece_kind kind = reply->choices.items->blocks.items[index].kind;
  open_event("content_block_delta", out);
  out_format(out, ",\"index\":%zu,\"delta\":{\"type\":\"%s\",\"%s\":", index,
             KINDS[kind].delta_type, KINDS[kind].text_name);
  out_string(out, text, size);
  out_raw(out, "}}\n\n");
}

static void close_block(struct reply *reply, size_t index, struct bytes *out) {
  (void)reply;
  open_event("content_block_stop", out);
  out_format(out, ",\"index\":%zu}\n\n", index);
}

static void stream_news(struct reply *reply, const struct news *news, struct bytes *out) {
  static const struct block_events EVENTS = {open_block, add_to_block, close_block};
  translation_stream_blocks(&EVENTS, reply, news, out);
}

static void stream_end(struct reply *reply, struct bytes *out) {
  open_event("message_delta", out);
  out_raw(out, ",\"delta\":{");
  write_stop(reply->choices.items, out);
  out_raw(out, "}");
  write_usage(&reply->usage, out);
  out_raw(out, "}\n\n");
  open_event("message_stop", out);
  out_raw(out, "}\n\n");
}

static void stream_error(struct reply *reply, const struct failure *failure, struct bytes *out) {
  (void)reply;
  out_raw(out, "event: error\ndata: ");
  write_error(failure, out);
  out_raw(out, "\n\n");
}

const struct dialect ANTHROPIC_DIALECT = {.id_prefix = "msg_",
                                          .write_whole = write_whole,
                                          .write_error = write_error,
                                          .stream_start = stream_start,
                                          .stream_news = stream_news,
                                          .stream_end = stream_end,
                                          .stream_error = stream_error};
