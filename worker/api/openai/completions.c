// /v1/completions
#include "worker/api/openai/envelope.h"
#include "worker/api/openai/fields.h"
#include "worker/api/openai/logprobs.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"
#include "worker/api/openai/shared_fields.h"
#include "worker/base/numbers.h"
#include "worker/serve/constraining.h"

#define OBJECT "text_completion"

enum { DEFAULT_MAX_TOKENS = 16 };

static const struct unhonoured UNHONOURED[] = {{"suffix", "\"\""}, {"prompt_embeds", NULL}};

static bool add_prompt(const json_t *value, struct query *query, struct error *error) {
  array_push(&query->prompts, (struct prompt){0});
  struct prompt *prompt = &query->prompts.items[query->prompts.count - 1];
  if (json_is_string(value))
    array_append(&prompt->text, json_string_value(value), json_string_length(value));
  else if (!json_is_array(value))
    return error_input(error, "prompt: it must be a string, token ids, or a list of either");
  else if (!field_read_ids(value, "prompt", &prompt->ids, error))
    return false;
  return prompt->text.count || prompt->ids.count || error_input(error, "prompt: it is empty");
}

static bool read_prompts(const json_t *body, struct query *query, struct error *error) {
  const json_t *prompts = field_get(body, "prompt"), *first = json_array_get(prompts, 0);
  if (!first || json_is_number(first)) return add_prompt(prompts, query, error);
  for (size_t i = 0; i < json_array_size(prompts); i++)
    if (!add_prompt(json_array_get(prompts, i), query, error)) return false;
  return true;
}

// Some clients send a chat's flag.
static bool read_logprobs(const json_t *body, struct query *query, struct error *error) {
  const json_t *logprobs = field_get(body, "logprobs");
  if (json_is_true(logprobs)) query->logprobs = 0;
  return json_is_boolean(logprobs) ||
         field_integer(body, "logprobs", 0, MAX_ALTERNATIVES, &query->logprobs, error);
}

static enum outcome read_request(const struct service *service, json_t *body, struct query *query,
                                 struct error *error) {
  int max_tokens = DEFAULT_MAX_TOKENS;
  if (!fields_check_honoured(body, UNHONOURED, COUNT_OF(UNHONOURED), error))
    return OUTCOME_UNSUPPORTED;
  if (!field_integer(body, "max_tokens", 0, INT32_MAX, &max_tokens, error) ||
      !read_logprobs(body, query, error) || !field_flag(body, "echo", &query->echoes, error) ||
      !read_prompts(body, query, error))
    return OUTCOME_INVALID;
  query->params.max_tokens = (uint32_t)max_tokens;
  query->params.generates_nothing = max_tokens == 0;
  enum outcome outcome = shared_fields_read(body, query, error);
  if (outcome != OUTCOME_OK) return outcome;
  json_object_del(body, "tool_choice"); // A chat's field, which is ignored as others are.
  return constraining_read(service, body, query->syntax, &query->params, error) ? OUTCOME_OK
                                                                                : OUTCOME_INVALID;
}

static void write_choice(const struct reply *reply, const struct news *news, struct bytes *out) {
  const struct choice *choice = news->choice;
  out_next(out);
  out_format(out, "{\"index\":%zu,\"text\":\"", choice->index);
  if (news->is_first) out_escaped(out, choice->prompt->text.items, choice->prompt->text.count);
  for (size_t i = news->first_block, size; i < choice->blocks.count; i++) {
    const char *text = news_text(news, i, &size);
    out_escaped(out, text, size);
  }
  out_raw(out, "\"");
  logprobs_write_for_text(reply, news, out);
  logprobs_write_for_prompt(reply, news, out);
  envelope_write_prompt_ids(news, out);
  envelope_close_choice(news, out);
}

static void write_whole(struct reply *reply, struct bytes *out) {
  envelope_open(reply, OBJECT, out);
  for (size_t i = 0; i < reply->choices.count; i++) {
    struct news all = reply_whole_choice(reply, i);
    write_choice(reply, &all, out);
  }
  envelope_write_usage(reply, out);
  out_raw(out, "}");
}

static void stream_news(struct reply *reply, const struct news *news, struct bytes *out) {
  envelope_open_chunk(reply, OBJECT, out);
  write_choice(reply, news, out);
  envelope_write_chunk_usage(reply, out);
  out_raw(out, "}\n\n");
}

static void stream_end(struct reply *reply, struct bytes *out) {
  envelope_end_stream(reply, OBJECT, out);
}

static const struct dialect DIALECT = {.id_prefix = "cmpl-",
                                       .write_whole = write_whole,
                                       .write_error = openai_write_error,
                                       .stream_news = stream_news,
                                       .stream_end = stream_end,
                                       .stream_error = envelope_stream_error};

const struct route OPENAI_COMPLETIONS = {"POST", "/v1/completions", &DIALECT, .read = read_request};
