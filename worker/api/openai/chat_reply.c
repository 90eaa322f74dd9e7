// The replies of /v1/chat/completions.
#include "worker/api/openai/envelope.h"
#include "worker/api/openai/logprobs.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"

#define CHUNK "chat.completion.chunk"

static bool has_kind(const struct news *news, enum piece_kind kind) {
  for (size_t i = news->first_block; i < news->choice->blocks.count; i++)
    if (news->choice->blocks.items[i].kind == kind) return true;
  return false;
}

static void write_text(const struct news *news, enum piece_kind kind, const char *name,
                       struct bytes *out) {
  out_next(out);
  out_format(out, "\"%s\":\"", name);
  for (size_t i = news->first_block, size; i < news->choice->blocks.count; i++) {
    const char *text = news_text(news, i, &size);
    if (news->choice->blocks.items[i].kind == kind) out_escaped(out, text, size);
  }
  out_raw(out, "\"");
}

static void write_calls(const struct news *news, struct bytes *out) {
  out_next(out);
  out_raw(out, "\"tool_calls\":[");
  for (size_t i = news->first_block; i < news->choice->blocks.count; i++) {
    const struct block *call = &news->choice->blocks.items[i];
    if (call->kind != PIECE_CALL) continue;
    out_next(out);
    out_format(out, "{\"id\":\"%s\",\"type\":\"function\",", call->id);
    if (news->choice->query->streams) out_format(out, "\"index\":%zu,", call->call_index);
    out_raw(out, "\"function\":{\"name\":");
    out_c_string(out, call->name);
    out_raw(out, ",\"arguments\":");
    out_string(out, call->text.items, call->text.count);
    out_raw(out, "}}");
  }
  out_raw(out, "]");
}

// Closes the object of a message or a delta.
static void write_reasoning_and_calls(const struct news *news, struct bytes *out) {
  if (has_kind(news, PIECE_REASONING)) {
    write_text(news, PIECE_REASONING, "reasoning", out);
    write_text(news, PIECE_REASONING, "reasoning_content", out);
  }
  if (has_kind(news, PIECE_CALL)) write_calls(news, out);
  out_raw(out, "}");
}

static void write_choice(const struct reply *reply, const struct news *all, struct bytes *out) {
  out_next(out);
  out_format(out, "{\"index\":%zu,\"message\":{\"role\":\"assistant\",\"refusal\":null",
             all->choice->index);
  if (has_kind(all, PIECE_CONTENT) || !all->choice->blocks.count)
    write_text(all, PIECE_CONTENT, "content", out);
  else
    out_raw(out, ",\"content\":null");
  write_reasoning_and_calls(all, out);
  logprobs_write_for_chat(reply, all, out);
  envelope_close_choice(all, out);
}

static void write_whole(struct reply *reply, struct bytes *out) {
  envelope_open(reply, "chat.completion", out);
  for (size_t i = 0; i < reply->choices.count; i++) {
    struct news all = reply_whole_choice(reply, i);
    write_choice(reply, &all, out);
  }
  envelope_write_usage(reply, out);
  struct news first = reply_whole_choice(reply, 0);
  logprobs_write_for_prompt(reply, &first, out);
  envelope_write_prompt_ids(&first, out);
  out_raw(out, "}");
}

static void stream_news(struct reply *reply, const struct news *news, struct bytes *out) {
  envelope_open_chunk(reply, CHUNK, out);
  out_format(out, "{\"index\":%zu,\"delta\":{", news->choice->index);
  if (news->is_first) out_raw(out, "\"role\":\"assistant\"");
  if (has_kind(news, PIECE_CONTENT) || news->is_first)
    write_text(news, PIECE_CONTENT, "content", out);
  write_reasoning_and_calls(news, out);
  logprobs_write_for_chat(reply, news, out);
  envelope_close_choice(news, out);
  envelope_write_chunk_usage(reply, out);
  envelope_write_prompt_ids(news, out);
  out_raw(out, "}\n\n");
}

static void stream_end(struct reply *reply, struct bytes *out) {
  envelope_end_stream(reply, CHUNK, out);
}

static const struct dialect DIALECT = {.id_prefix = "chatcmpl-",
                                       .write_whole = write_whole,
                                       .write_error = openai_write_error,
                                       .stream_news = stream_news,
                                       .stream_end = stream_end,
                                       .stream_error = envelope_stream_error};

const struct route OPENAI_CHAT = {"POST", "/v1/chat/completions", &DIALECT,
                                  .read = openai_read_chat};
