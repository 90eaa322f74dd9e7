// Each block is an item of the output. One of reasoning or of content has a single part.
#include "worker/api/responses/reply.h"

#include <inttypes.h>

#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"
#include "worker/api/translation/translation.h"

#define ID_PREFIX "resp_"

static const struct kind {
  const char *id_prefix, *item_start, *part_start;
  const char *delta_event, *done_event, *text_name, *event_end;
} KINDS[] = {
    [PIECE_REASONING] = {"rs", "\"reasoning\",\"summary\":[]", "\"reasoning_text\"",
                         "response.reasoning_text.delta", "response.reasoning_text.done", "text",
                         ""},
    [PIECE_CONTENT] = {"msg", "\"message\",\"role\":\"assistant\"",
                       "\"output_text\",\"annotations\":[],\"logprobs\":[]",
                       "response.output_text.delta", "response.output_text.done", "text",
                       ",\"logprobs\":[]"},
    [PIECE_CALL] = {"fc", "\"function_call\"", NULL, "response.function_call_arguments.delta",
                    "response.function_call_arguments.done", "arguments", ""},
};

static const struct block *block_at(const struct reply *reply, size_t index) {
  return &reply->choices.items->blocks.items[index];
}

static bool is_cut_short(const struct reply *reply) {
  enum request_end end = reply->choices.items->end;
  return end == REQUEST_LENGTH || end == REQUEST_CANCELLED;
}

static void write_item_id(const struct reply *reply, size_t index, struct bytes *out) {
  out_format(out, "\"%s_%s_%zu\"", KINDS[block_at(reply, index)->kind].id_prefix,
             reply->id + strlen(ID_PREFIX), index);
}

static void write_part(const struct block *block, bool is_done, struct bytes *out) {
  out_format(out, "{\"type\":%s,\"text\":", KINDS[block->kind].part_start);
  out_string(out, block->text.items, is_done ? block->text.count : 0);
  out_raw(out, "}");
}

static void write_item(const struct reply *reply, size_t index, bool is_done, struct bytes *out) {
  const struct block *block = block_at(reply, index);
  bool is_last = index + 1 == reply->choices.items->blocks.count;
  bool is_whole = !is_last || block->kind == PIECE_CALL || !is_cut_short(reply);
  const char *done_status = is_whole ? "completed" : "incomplete";
  out_format(out, "{\"type\":%s,\"status\":\"%s\",\"id\":", KINDS[block->kind].item_start,
             is_done ? done_status : "in_progress");
  write_item_id(reply, index, out);
  if (block->kind == PIECE_CALL) {
    out_format(out, ",\"call_id\":\"%s\",\"name\":", block->id);
    out_c_string(out, block->name);
    out_raw(out, ",\"arguments\":");
    out_string(out, block->text.items, is_done ? block->text.count : 0);
  } else {
    out_raw(out, ",\"content\":[");
    if (is_done) write_part(block, true, out);
    out_raw(out, "]");
  }
  out_raw(out, "}");
}

static void open_response(const struct reply *reply, const char *status, struct bytes *out) {
  const json_t *repeated = reply->query.kept;
  out_format(out,
             "{\"id\":\"%s\",\"object\":\"response\",\"created_at\":%" PRId64
             ",\"status\":\"%s\",\"error\":null,\"store\":false,\"model\":",
             reply->id, reply->created_s, status);
  out_c_string(out, reply->service->model_name);
  array_append(out, json_string_value(repeated), json_string_length(repeated));
}

// The details that must be there and that we do not count are 0.
static void write_usage(const struct usage *usage, struct bytes *out) {
  out_format(out,
             ",\"usage\":{\"input_tokens\":%zu,\"output_tokens\":%zu,\"total_tokens\":%zu,"
             "\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
             "\"output_tokens_details\":{\"reasoning_tokens\":0}}",
             usage->prompt_tokens, usage->completion_tokens,
             usage->prompt_tokens + usage->completion_tokens, usage->cached_tokens);
}

static void write_whole(struct reply *reply, struct bytes *out) {
  const struct choice *choice = reply->choices.items;
  open_response(reply, is_cut_short(reply) ? "incomplete" : "completed", out);
  out_format(out, ",\"incomplete_details\":%s,\"output\":[",
             choice->end == REQUEST_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
  for (size_t i = 0; i < choice->blocks.count; i++) {
    out_next(out);
    write_item(reply, i, true, out);
  }
  out_raw(out, "]");
  write_usage(&reply->usage, out);
  out_raw(out, "}");
}

static void open_event(struct reply *reply, const char *type, struct bytes *out) {
  out_format(out, "event: %s\ndata: {\"type\":\"%s\",\"sequence_number\":%zu", type, type,
             reply->event_count++);
}

static void open_event_in_item(struct reply *reply, const char *type, size_t index,
                               struct bytes *out) {
  open_event(reply, type, out);
  out_format(out, ",\"output_index\":%zu,\"item_id\":", index);
  write_item_id(reply, index, out);
  if (block_at(reply, index)->kind != PIECE_CALL) out_raw(out, ",\"content_index\":0");
}

static void stream_item(struct reply *reply, size_t index, bool is_done, struct bytes *out) {
  open_event(reply, is_done ? "response.output_item.done" : "response.output_item.added", out);
  out_format(out, ",\"output_index\":%zu,\"item\":", index);
  write_item(reply, index, is_done, out);
  out_raw(out, "}\n\n");
}

static void stream_part(struct reply *reply, size_t index, bool is_done, struct bytes *out) {
  if (block_at(reply, index)->kind == PIECE_CALL) return;
  const char *type = is_done ? "response.content_part.done" : "response.content_part.added";
  open_event_in_item(reply, type, index, out);
  out_raw(out, ",\"part\":");
  write_part(block_at(reply, index), is_done, out);
  out_raw(out, "}\n\n");
}

static void open_block(struct reply *reply, size_t index, struct bytes *out) {
  stream_item(reply, index, false, out);
  stream_part(reply, index, false, out);
}

static void add_to_block(struct reply *reply, size_t index, const char *text, size_t size,
                         struct bytes *out) {
  const struct kind *kind = &KINDS[block_at(reply, index)->kind];
  open_event_in_item(reply, kind->delta_event, index, out);
  out_raw(out, ",\"delta\":");
  out_string(out, text, size);
  out_format(out, "%s}\n\n", kind->event_end);
}

static void close_block(struct reply *reply, size_t index, struct bytes *out) {
  const struct block *block = block_at(reply, index);
  const struct kind *kind = &KINDS[block->kind];
  open_event_in_item(reply, kind->done_event, index, out);
  if (block->kind == PIECE_CALL) {
    out_raw(out, ",\"name\":");
    out_c_string(out, block->name);
  }
  out_format(out, ",\"%s\":", kind->text_name);
  out_string(out, block->text.items, block->text.count);
  out_format(out, "%s}\n\n", kind->event_end);
  stream_part(reply, index, true, out);
  stream_item(reply, index, true, out);
}

static void stream_progress(struct reply *reply, const char *type, struct bytes *out) {
  open_event(reply, type, out);
  out_raw(out, ",\"response\":");
  open_response(reply, "in_progress", out);
  out_raw(out, ",\"incomplete_details\":null,\"output\":[],\"usage\":null}}\n\n");
}

static void stream_start(struct reply *reply, struct bytes *out) {
  stream_progress(reply, "response.created", out);
  stream_progress(reply, "response.in_progress", out);
}

static void stream_news(struct reply *reply, const struct news *news, struct bytes *out) {
  static const struct block_events EVENTS = {open_block, add_to_block, close_block};
  translation_stream_blocks(&EVENTS, reply, news, out);
}

static void stream_end(struct reply *reply, struct bytes *out) {
  open_event(reply, is_cut_short(reply) ? "response.incomplete" : "response.completed", out);
  out_raw(out, ",\"response\":");
  write_whole(reply, out);
  out_raw(out, "}\n\n");
}

// The specification has the message in the event itself, but the SDKs raise only for an `error`.
static void stream_error(struct reply *reply, const struct failure *failure, struct bytes *out) {
  open_event(reply, "error", out);
  out_raw(out, ",\"code\":\"server_error\",\"param\":null,\"message\":");
  out_c_string(out, failure->message);
  size_t brace = out->count;
  openai_write_error(failure, out);
  out->items[brace] = ','; // So its one member, and its end, are the event's.
  out_raw(out, "\n\n");
}

const struct dialect RESPONSES_DIALECT = {.id_prefix = ID_PREFIX,
                                          .write_whole = write_whole,
                                          .write_error = openai_write_error,
                                          .stream_start = stream_start,
                                          .stream_news = stream_news,
                                          .stream_end = stream_end,
                                          .stream_error = stream_error};
