// lockstep generate
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/cli/client.h"
#include "worker/cli/commands.h"
#include "worker/cli/constraint_options.h"
#include "worker/cli/output.h"
#include "worker/cli/sampling_options.h"
#include "worker/serve/params.h"

struct generate_options {
  const char *prompt, *cache_salt;
  struct option_integers prompt_ids;
  struct option_texts stops;
  int max_tokens, choice_count;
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
    {"--n", "N", OPTION_INTEGER, AT(choice_count), 1, MAX_CHOICES,
     "choices, printed in turn; choice i takes the seed + i"},
    {"--cache-salt", "TEXT", OPTION_TEXT, AT(cache_salt), 0, 0,
     "share cached prefixes only with requests of the same salt"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print one JSON object for each choice"},
    {"--logprobs", "", OPTION_FLAG, AT(wants_logprobs), 0, 0,
     "the same, with the logprobs of the prompt's tokens and of the new ones"},
};

struct choice {
  bool streams; // Its text is printed as it comes.
  struct bytes text;
  struct token_ids ids;
  json_t *prompt_logprobs, *logprobs; // NULL unless they are wanted.
  Lockstep__V1__FinishReason reason;
  Lockstep__V1__Usage usage;
  double started_s, first_s, last_s;
  size_t first_count; // Tokens in the first message that had any.
};

struct choice_list ARRAY_OF(struct choice);

static void append_logprobs(json_t *list, Lockstep__V1__TokenLogprob *const *tokens, size_t count) {
  for (size_t i = 0; i < count; i++) {
    json_t *logprob = json_real(tokens[i]->logprob); // JSON has no infinity.
    json_array_append_new(list, logprob ? logprob : json_null());
  }
}

static void print_text(const void *text, size_t size) {
  if (size) fwrite(text, 1, size, stdout);
  fflush(stdout);
}

static void on_reply(void *context, const void *message) {
  const struct choice_list *choices = context;
  const Lockstep__V1__GenerateResponse *reply = message;
  if (reply->index >= choices->count) return;
  struct choice *choice = &choices->items[reply->index];
  if (reply->n_token_ids) choice->last_s = clock_now_s();
  if (choice->ids.count == 0) {
    choice->first_s = choice->last_s;
    choice->first_count = reply->n_token_ids;
  }
  array_append(&choice->ids, reply->token_ids, reply->n_token_ids);
  array_append(&choice->text, reply->text.data, reply->text.len);
  append_logprobs(choice->prompt_logprobs, reply->prompt_logprobs, reply->n_prompt_logprobs);
  append_logprobs(choice->logprobs, reply->logprobs, reply->n_logprobs);
  choice->reason = reply->finish_reason;
  if (reply->usage) choice->usage = *reply->usage;
  if (choice->streams) print_text(reply->text.data, reply->text.len);
}

static void report(const struct choice *choice, size_t index, bool prints_json) {
  static const char *const REASONS[] = {"unspecified", "end_of_sequence", "stop", "length"};
  const char *reason = REASONS[choice->reason < COUNT_OF(REASONS) ? choice->reason : 0];
  size_t later_count = choice->ids.count - choice->first_count;
  double first_ms = (choice->first_s - choice->started_s) * 1e3;
  double rate = later_count ? (double)later_count / (choice->last_s - choice->first_s) : 0;
  if (prints_json) {
    json_t *ids = json_array();
    for (size_t i = 0; i < choice->ids.count; i++)
      json_array_append_new(ids, json_integer(choice->ids.items[i]));
    output_json(json_pack(
        "{si so so ss s{si si si si si} sf sf sO* sO*}", "index", (int)index, "text",
        output_string(choice->text.items, choice->text.count), "token_ids", ids, "finish_reason",
        reason, "usage", "prompt_tokens", choice->usage.prompt_tokens, "completion_tokens",
        choice->usage.completion_tokens, "cached_tokens", choice->usage.cached_tokens,
        "drafted_tokens", choice->usage.drafted_tokens, "accepted_tokens",
        choice->usage.accepted_tokens, "first_token_ms", first_ms, "tokens_per_s", rate,
        "prompt_logprobs", choice->prompt_logprobs, "logprobs", choice->logprobs));
  } else if (!choice->streams) {
    print_text(choice->text.items, choice->text.count);
    print_text("\n", 1);
  }
  fprintf(stderr, "%u prompt tokens, first token in %.0f ms, %zu tokens at %.1f a second (%s)\n",
          choice->usage.prompt_tokens, first_ms, choice->ids.count, rate, reason);
}

static bool call(struct client *client, const struct generate_options *options,
                 const Lockstep__V1__GenerateRequest *request, struct error *error) {
  bool prints_json = options->prints_json || options->wants_logprobs;
  struct choice_list choices = {0};
  for (int i = 0; i < options->choice_count; i++)
    array_push(&choices,
               (struct choice){.streams = i == 0 && !prints_json,
                               .prompt_logprobs = options->wants_logprobs ? json_array() : NULL,
                               .logprobs = options->wants_logprobs ? json_array() : NULL,
                               .started_s = clock_now_s()});
  bool done = client_call(client, INFERENCE_PATH("Generate"), request,
                          &lockstep__v1__generate_response__descriptor, INFINITY, on_reply,
                          &choices, error);
  if (done && !choices.items[choices.count - 1].reason)
    done = error_failure(error, "%s is too old for --n", client->server);
  for (size_t i = 0; i < choices.count; i++) {
    struct choice *choice = &choices.items[i];
    if (choice->streams && (choice->text.count || (done && choices.count > 1))) print_text("\n", 1);
    if (done) report(choice, i, prints_json);
    array_free(&choice->text);
    array_free(&choice->ids);
    json_decref(choice->prompt_logprobs);
    json_decref(choice->logprobs);
  }
  array_free(&choices);
  return done;
}

static bool complete(struct client *client, const struct generate_options *options,
                     Lockstep__V1__Sampling sampling, Lockstep__V1__StructuredOutputs *outputs,
                     struct error *error) {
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
  if (outputs->kind_case) request.structured_outputs = outputs;
  request.n = (uint32_t)options->choice_count;
  if (options->cache_salt) request.cache_salt = rpc_text(options->cache_salt);
  return call(client, options, &request, error);
}

bool generate_command(const struct invocation *invocation, struct error *error) {
  struct generate_options own = {.choice_count = 1};
  struct sampling_options sampling;
  struct constraint_options constraint;
  struct client client = {0};
  struct option_set sets[] = {OPTION_SET(OPTIONS, &own),
                              constraint_options_init(&constraint),
                              sampling_options_init(&sampling),
                              client_options(&client),
                              access_options_of_client(&client.access),
                              group_options_init(&client.group_options, ALL_GROUP_OPTIONS)};
  client.group_options.max_batch = 0;
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  if (!client.group_options.max_batch) client.group_options.max_batch = own.choice_count;

  if (!own.prompt == !own.prompt_ids.count)
    return error_input(error, "give either --prompt or --prompt-ids");
  bool is_done =
      constraint_options_read(&constraint, error) && client_open(&client, invocation->argv, error);
  if (is_done) {
    is_done =
        complete(&client, &own, sampling_options_message(&sampling), &constraint.outputs, error);
    is_done = client_close(&client, is_done, error);
  }
  constraint_options_free(&constraint);
  return is_done;
}
