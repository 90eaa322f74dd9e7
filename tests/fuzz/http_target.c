// An input is a request's body, and goes to every route. One that is accepted gets a made-up
// output, and all that is written for it must be JSON.
#include <math.h>

#include "tests/fuzz/fuzzer.h"
#include "worker/api/http/routes.h"
#include "worker/api/openai/body.h"
#include "worker/base/numbers.h"

enum { VOCAB_SIZE = 300, MAX_CONTEXT = 64, MAX_REQUESTS = 8 };

// The id of "z" is beyond the model's vocabulary, and two tokens have the text "a".
static const char TOKENIZER[] =
    "{\"model\": {\"type\": \"BPE\", \"unk_token\": \"?\", \"merges\": [\"a b\"], \"vocab\":"
    " {\"?\": 0, \"a\": 1, \"b\": 2, \"ab\": 3, \"<0xC3>\": 4, \"<0x61>\": 5, \"z\": 300}},"
    " \"decoder\": {\"type\": \"ByteFallback\"}}";
static const char TEMPLATE[] = "{% for m in messages %}{{ m.role[:1] }}{{ m.content }}{% endfor %}";
static const char OUTPUT[] = "<think>\"</think>\n\x01<tool_call>{\"name\": \"now\", \"arguments\": "
                             "{}}</tool_call>\xc3\xa9<tool";

static const struct model_config CONFIG = {
    .vocab_size = VOCAB_SIZE,
    .generation.defaults = {.temperature = 1, .top_p = 1, .repetition_penalty = 1},
};

static const struct service *shared_service(void) {
  static struct service service = {.model_name = "m",
                                   .config = &CONFIG,
                                   .reply_syntax = {CALLS_HERMES, REASONING_THINK, false},
                                   .max_context = MAX_CONTEXT,
                                   .max_requests = MAX_REQUESTS};
  if (service.tokenizer) return &service;
  scratch_write("tokenizer.json", (struct input){TOKENIZER, strlen(TOKENIZER)});
  scratch_write("chat_template.jinja", (struct input){TEMPLATE, strlen(TEMPLATE)});
  struct error error;
  service.tokenizer = tokenizer_load(scratch_folder(), &error);
  if (!service.tokenizer) fatal("%s", error.message);
  service.chat_template = chat_template_load(scratch_folder(), NULL, &error);
  ASSERT(!chat_template_refusal(service.chat_template));
  return &service;
}

static void check_json(const char *text, size_t size) {
  json_t *value = json_loadb(text, size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
  ASSERT(json_is_object(value) && !memchr(text, '\n', size));
  json_decref(value);
}

static void check_events(struct bytes *events) {
  ASSERT(events->count && !memchr(events->items, '\0', events->count));
  array_push(events, '\0');
  char *rest = events->items;
  for (char *line; (line = strsep(&rest, "\n"));) {
    if (!*line || strncmp(line, "event: ", strlen("event: ")) == 0) continue;
    ASSERT(strncmp(line, "data: ", strlen("data: ")) == 0);
    line += strlen("data: ");
    if (strcmp(line, "[DONE]") != 0) check_json(line, strlen(line));
  }
}

static void play_choice(struct reply *reply, const struct dialect *dialect, size_t index,
                        struct bytes *out) {
  static const struct token_result RESULTS[MAX_CONTEXT] = {
      {{4, -INFINITY}, 3, {{1, -1}, {5, -2}, {299, -1e-30F}}}, {{3, 0}, 1, {{3, 0}}}};
  const struct generate_params *params = &reply->query.params;
  const struct token_ids *prompt = &reply->choices.items[index].prompt->ids;
  struct part parts[] = {
      {.scores = RESULTS, .score_count = params->score_from ? prompt->count - 1 : 0},
      {.tokens = RESULTS, .token_count = 1, .text = OUTPUT, .text_bytes = strlen(OUTPUT)},
      {.tokens = RESULTS + 1, .token_count = 1, .end = REQUEST_STOP_TOKEN}};
  for (struct part *part = parts; part < parts + COUNT_OF(parts); part++) {
    part->choice = index % params->choice_count;
    part->prompt = prompt;
    struct news news = reply_add_part(reply, index / params->choice_count, part);
    if (reply->query.streams) dialect->stream_news(reply, &news, out);
  }
}

static void play(struct reply *reply, const struct dialect *dialect, struct bytes *out) {
  reply_begin(reply);
  ASSERT(reply->choices.count >= 1 && reply->choices.count <= MAX_REQUESTS);
  for (size_t i = 0; i < reply->query.prompts.count; i++) {
    struct generate_params params = query_params(&reply->query, &reply->query.prompts.items[i]);
    ASSERT(params_check(reply->service, &params, &(struct error){0}) == OUTCOME_OK);
    params_free(&params);
  }
  if (reply->query.streams && dialect->stream_start) dialect->stream_start(reply, out);
  for (size_t i = 0; i < reply->choices.count; i++) play_choice(reply, dialect, i, out);
  (reply->query.streams ? dialect->stream_end : dialect->write_whole)(reply, out);
}

static void follow(const struct route *route, json_t *body) {
  const struct service *service = shared_service();
  struct reply reply = {.service = service, .query = query_defaults(service)};
  struct bytes out = {0};
  struct error error;
  enum outcome outcome = route->read ? route->read(service, body, &reply.query, &error)
                                     : route->answer(service, body, &out, &error);
  if (outcome == OUTCOME_OK && route->read) outcome = query_prepare(service, &reply.query, &error);
  if (outcome != OUTCOME_OK) {
    check_refusal(&error);
    out.count = 0;
    route->dialect->write_error(&(struct failure){STATUS_BAD_REQUEST, NULL, error.message}, &out);
  } else if (route->read) {
    play(&reply, route->dialect, &out);
  }
  if (outcome == OUTCOME_OK && reply.query.streams)
    check_events(&out);
  else
    check_json(out.items, out.count);
  array_free(&out);
  reply_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct bytes text = {0};
  array_append(&text, data, size);
  struct error error;
  json_t *body = body_parse(&text, &(size_t){0}, &error);
  array_free(&text);
  if (!body) check_refusal(&error);
  for (size_t i = 0; body && routes_at(i); i++) {
    json_t *own = json_deep_copy(body);
    follow(routes_at(i), own);
    json_decref(own);
  }
  json_decref(body);
  return 0;
}
