#include "worker/api/openai/envelope.h"

#include <inttypes.h>

#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"

void envelope_open(const struct reply *reply, const char *object, struct bytes *out) {
  out_format(out, "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":", reply->id,
             object, reply->created_s);
  out_c_string(out, reply->service->model_name);
  out_raw(out, ",\"choices\":[");
}

void envelope_write_usage(const struct reply *reply, struct bytes *out) {
  const struct usage *usage = &reply->usage;
  out_format(out,
             "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu,"
             "\"prompt_tokens_details\":{\"cached_tokens\":%zu}",
             usage->prompt_tokens, usage->completion_tokens,
             usage->prompt_tokens + usage->completion_tokens, usage->cached_tokens);
  if (usage->drafted_tokens)
    out_format(out, ",\"drafted_tokens\":%zu,\"accepted_tokens\":%zu", usage->drafted_tokens,
               usage->accepted_tokens);
  out_raw(out, "}");
}

void envelope_open_chunk(const struct reply *reply, const char *object, struct bytes *out) {
  out_raw(out, "data: ");
  envelope_open(reply, object, out);
}

void envelope_write_chunk_usage(const struct reply *reply, struct bytes *out) {
  if (reply->query.streams_running_usage)
    envelope_write_usage(reply, out);
  else
    out_raw(out, reply->query.streams_usage ? "],\"usage\":null" : "]");
}

static const char *finish_reason(const struct choice *choice) {
  switch (choice->end) {
  case REQUEST_RUNNING: return "null";
  case REQUEST_LENGTH: return "\"length\"";
  case REQUEST_CANCELLED: return "\"abort\"";
  default: return choice->call_count ? "\"tool_calls\"" : "\"stop\"";
  }
}

void envelope_close_choice(const struct news *news, struct bytes *out) {
  const struct choice *choice = news->choice;
  out_format(out, ",\"finish_reason\":%s", finish_reason(choice));
  if (choice->end != REQUEST_RUNNING) {
    out_raw(out, ",\"stop_reason\":");
    if (choice->stop_string.count)
      out_string(out, choice->stop_string.items, choice->stop_string.count);
    else if (choice->stop_token != NO_TOKEN)
      out_format(out, "%d", choice->stop_token);
    else
      out_raw(out, "null");
  }
  if (choice->query->returns_ids) {
    out_raw(out, ",\"token_ids\":[");
    for (size_t i = 0; i < news->token_count; i++)
      out_format(out, i ? ",%d" : "%d", news->tokens[i].token.id);
    out_raw(out, "]");
  }
  out_raw(out, "}");
}

void envelope_write_prompt_ids(const struct news *news, struct bytes *out) {
  const struct choice *choice = news->choice;
  if (!choice->query->returns_ids || !news->is_first) return;
  out_raw(out, ",\"prompt_token_ids\":");
  out_ids(out, choice->prompt->ids.items, choice->prompt->ids.count);
}

void envelope_end_stream(const struct reply *reply, const char *object, struct bytes *out) {
  if (reply->query.streams_usage) {
    envelope_open_chunk(reply, object, out);
    envelope_write_usage(reply, out);
    out_raw(out, "}\n\n");
  }
  out_raw(out, "data: [DONE]\n\n");
}

// No [DONE] follows, which a client that knows no errors would take for success.
void envelope_stream_error(struct reply *reply, const struct failure *failure, struct bytes *out) {
  (void)reply;
  out_raw(out, "data: ");
  openai_write_error(failure, out);
  out_raw(out, "\n\n");
}

static void write_or_null(struct bytes *out, const char *text, size_t size) {
  if (size)
    out_string(out, text, size);
  else
    out_raw(out, "null");
}

void openai_write_error(const struct failure *failure, struct bytes *out) {
  const char *type = failure->status >= STATUS_FAILED         ? "server_error"
                     : failure->status == STATUS_TOO_MANY     ? "rate_limit_error"
                     : failure->status == STATUS_UNAUTHORIZED ? "authentication_error"
                                                              : "invalid_request_error";
  const char *message = failure->message;
  size_t field_bytes = strspn(message, "abcdefghijklmnopqrstuvwxyz0123456789_.[]");
  bool names_field = message[field_bytes] == ':' ||
                     strncmp(message + field_bytes, " must ", strlen(" must ")) == 0;
  out_raw(out, "{\"error\":{\"message\":");
  out_c_string(out, message);
  out_format(out, ",\"type\":\"%s\",\"param\":", type);
  write_or_null(out, message, names_field ? field_bytes : 0);
  out_raw(out, ",\"code\":");
  write_or_null(out, failure->code, failure->code ? strlen(failure->code) : 0);
  out_raw(out, "}}");
}
