// lockstep generate
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/cli/client.h"
#include "worker/cli/output.h"
#include "worker/cli/sampling_options.h"

struct generate_options {
  const char *prompt;
  struct option_integers prompt_ids;
  struct option_texts stops;
  int max_tokens;
  bool ignores_eos, prints_json, wants_logprobs;
};

#define AT(field) offsetof(struct generate_options, field)

static const struct option OPTIONS[] = {
    {"--prompt", "TEXT", OPTION_TEXT, AT(prompt), 0, 0, "the text to continue"},
    {"--prompt-ids", "1,2,3", OPTION_INTEGERS, AT(prompt_ids), 0, INT_MAX, "or its token ids"},
    {"--max-tokens", "N", OPTION_INTEGER, AT(max_tokens), 0, INT_MAX,
     "0: until the end of the sequence or of the context"},
    {"--stop", "TEXT", OPTION_TEXTS, AT(stops), 0, 0, "end before this text; may be repeated"},
    {"--ignore-eos", "", OPTION_FLAG, AT(ignores_eos), 0, 0, "go on past the end of the sequence"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print one JSON object at the end"},
    {"--logprobs", "", OPTION_FLAG, AT(wants_logprobs), 0, 0,
     "the same, with the logprobs of the prompt's tokens and of the new ones"},
};

struct completion {
  bool streams;
  struct bytes text;
  struct token_ids ids;
  json_t *prompt_logprobs, *logprobs; // NULL unless they are wanted.
  Lockstep__V1__FinishReason reason;
  Lockstep__V1__Usage usage;
  double started_s, first_s, last_s;
  size_t first_count; // Tokens in the first message that had any.
};

static void append_logprobs(json_t *list, Lockstep__V1__TokenLogprob *const *tokens, size_t count) {
  for (size_t i = 0; i < count; i++) {
    json_t *logprob = json_real(tokens[i]->logprob); // JSON has no infinity.
    json_array_append_new(list, logprob ? logprob : json_null());
  }
}

static void on_reply(void *context, const void *message) {
  struct completion *completion = context;
  const Lockstep__V1__GenerateResponse *reply = message;
  if (reply->n_token_ids) completion->last_s = clock_now_s();
  if (completion->ids.count == 0) {
    completion->first_s = completion->last_s;
    completion->first_count = reply->n_token_ids;
  }
  array_append(&completion->ids, reply->token_ids, reply->n_token_ids);
  array_append(&completion->text, reply->text.data, reply->text.len);
  append_logprobs(completion->prompt_logprobs, reply->prompt_logprobs, reply->n_prompt_logprobs);
  append_logprobs(completion->logprobs, reply->logprobs, reply->n_logprobs);
  completion->reason = reply->finish_reason;
  if (reply->usage) completion->usage = *reply->usage;
  if (!completion->streams || !reply->text.len) return;
  fwrite(reply->text.data, 1, reply->text.len, stdout);
  fflush(stdout);
}

static void report(const struct completion *completion) {
  static const char *const REASONS[] = {"unspecified", "end_of_sequence", "stop", "length"};
  const char *reason = REASONS[completion->reason < COUNT_OF(REASONS) ? completion->reason : 0];
  size_t later_count = completion->ids.count - completion->first_count;
  double first_ms = (completion->first_s - completion->started_s) * 1e3;
  double rate = later_count ? (double)later_count / (completion->last_s - completion->first_s) : 0;
  if (!completion->streams) {
    json_t *ids = json_array();
    for (size_t i = 0; i < completion->ids.count; i++)
      json_array_append_new(ids, json_integer(completion->ids.items[i]));
    output_json(json_pack(
        "{so so ss s{si si si} sf sf sO* sO*}", "text",
        output_string(completion->text.items, completion->text.count), "token_ids", ids,
        "finish_reason", reason, "usage", "prompt_tokens", completion->usage.prompt_tokens,
        "completion_tokens", completion->usage.completion_tokens, "cached_tokens",
        completion->usage.cached_tokens, "first_token_ms", first_ms, "tokens_per_s", rate,
        "prompt_logprobs", completion->prompt_logprobs, "logprobs", completion->logprobs));
  }
  fprintf(stderr, "%u prompt tokens, first token in %.0f ms, %zu tokens at %.1f a second (%s)\n",
          completion->usage.prompt_tokens, first_ms, completion->ids.count, rate, reason);
}

static bool complete(struct client *client, const struct generate_options *options,
                     Lockstep__V1__Sampling sampling, struct error *error) {
  Lockstep__V1__TokenIds ids = LOCKSTEP__V1__TOKEN_IDS__INIT;
  Lockstep__V1__GenerateRequest request;
  lockstep__v1__generate_request__init(&request);
  if (options->prompt) {
    request.prompt_case = LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TEXT;
    request.text = rpc_text(options->prompt);
  } else {
    ids.ids = (uint32_t *)options->prompt_ids.items;
    ids.n_ids = (size_t)options->prompt_ids.count;
    request.prompt_case = LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TOKENS;
    request.tokens = &ids;
  }
  ProtobufCBinaryData stops[OPTION_MAX_VALUES];
  for (int i = 0; i < options->stops.count; i++) stops[i] = rpc_text(options->stops.items[i]);
  request.stop = stops;
  request.n_stop = (size_t)options->stops.count;
  request.max_tokens = (uint32_t)options->max_tokens;
  request.ignore_eos = options->ignores_eos;
  request.logprobs = request.prompt_logprobs = options->wants_logprobs;
  request.sampling = &sampling;

  struct completion completion = {.streams = !options->prints_json && !options->wants_logprobs,
                                  .prompt_logprobs = options->wants_logprobs ? json_array() : NULL,
                                  .logprobs = options->wants_logprobs ? json_array() : NULL,
                                  .started_s = clock_now_s()};
  bool done = client_call(client, INFERENCE_PATH("Generate"), &request,
                          &lockstep__v1__generate_response__descriptor, INFINITY, on_reply,
                          &completion, error);
  if (completion.streams && completion.text.count) putchar('\n');
  fflush(stdout);
  if (done) report(&completion);
  array_free(&completion.text);
  array_free(&completion.ids);
  json_decref(completion.prompt_logprobs);
  json_decref(completion.logprobs);
  return done;
}

bool generate_command(const struct invocation *invocation, struct error *error) {
  struct generate_options own = {0};
  struct sampling_options sampling;
  struct client client = {0};
  struct option_set sets[] = {OPTION_SET(OPTIONS, &own), sampling_options_init(&sampling),
                              client_options(&client), access_options_of_client(&client.access),
                              group_options_init(&client.group_options)};
  client.group_options.max_batch = 1;
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;

  if (!own.prompt == !own.prompt_ids.count)
    return error_input(error, "give either --prompt or --prompt-ids");
  return client_open(&client, invocation->argv, error) &&
         client_close(&client, complete(&client, &own, sampling_options_message(&sampling), error),
                      error);
}
