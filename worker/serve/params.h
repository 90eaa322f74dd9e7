// What a client asks to have generated, as plain data, and the one set of checks for it. Each error
// names its field.
#pragma once

#include "worker/serve/service.h"
#include "worker/text/stop_filter.h"

enum {
  MAX_CHOICES = 128,
  MAX_ID_BYTES = 1024,
  MAX_STOP_STRINGS = 1024,
  MAX_STOP_BYTES = 1 << 16, // Of all stop strings together.
  MAX_STOP_TOKEN_IDS = 4096,
  MAX_BIAS_ENTRIES = 1 << 18,
  MAX_CALL_BIAS_ENTRIES = 1 << 22, // Each choice has a copy.
  // A text is tokenized this far beyond the context, so that a refusal can say how much to cut.
  MAX_EXCESS_TOKENS = 1 << 14,
};

// The most that a temperature, penalty or bias may be, so that no logit overflows on its account.
#define MAX_SAMPLING_MAGNITUDE 1e6

// For kept_tokens: as many as leave room for max_tokens. vLLM spells it so.
enum { KEEP_WHAT_FITS = -1 };

// The text that is made of the tokens, and in which stop strings are sought.
enum text_kind { TEXT_NONE, TEXT_PLAIN, TEXT_WITH_SPECIAL_TOKENS };

// It owns its arrays. inference.proto explains the fields that it has too.
struct generate_params {
  struct bytes id; // The client's name for the call, for the log and for aborts. May be empty.

  // The prompt is the chat if that has a reader, else the text, or if that is empty the ids.
  struct bytes chat; // Still in its wire format. The reader gives a chat request, or NULL.
  json_t *(*read_chat)(const struct bytes *chat, struct error *error);
  struct bytes text;
  bool adds_special_tokens;
  struct token_ids ids;
  const char *ids_field; // What the wire format calls them.
  int32_t kept_tokens;   // Only the prompt's last so many are used; 0 keeps all.
  struct bytes cache_salt;

  uint32_t choice_count; // Choice i takes the seed + i.
  uint32_t max_tokens, min_tokens;
  bool generates_nothing;
  uint32_t score_from; // The first prompt position to score; 0 for none.
  uint32_t top_logprobs;

  struct sampling sampling; // Less its alternative_count.
  struct ARRAY_OF(struct token_bias) biases;

  struct stop_strings stops;
  bool stops_see_special_tokens; // Even where the text leaves them out.
  struct token_ids stop_ids;
  bool ignores_eos;
  enum text_kind text_kind;

  // What the text must be: as a grammar, or like the chat still in its wire format.
  struct grammar_source grammar;
  struct bytes constraint;
  json_t *(*read_constraint)(const struct bytes *constraint, struct error *error);
};

// One choice of plain text, with the checkpoint's sampling and a fresh seed.
struct generate_params params_defaults(const struct service *service);
struct generate_params params_copy(const struct generate_params *params);
void params_free(struct generate_params *params);
size_t params_bytes(const struct generate_params *params);
// What its choices will hold for its rules: stop strings, stop ids and biases.
size_t params_rule_bytes(const struct generate_params *params);

// How many of a prompt's `count` ids are used.
size_t params_kept_count(const struct service *service, const struct generate_params *params,
                         size_t count);

// How many items a request's lists have.
struct list_counts {
  size_t ids, biases, stops, stop_ids;
};

// For an adapter, once it has set the lengths: refuses lists that are not worth copying.
enum outcome params_check_counts(const struct service *service,
                                 const struct generate_params *params, struct list_counts counts,
                                 struct error *error);

// Every check that needs no tokenizing, quickly enough for a network thread.
enum outcome params_check(const struct service *service, const struct generate_params *params,
                          struct error *error);

// For an intake job, after params_check: turns a chat or a text into `ids`, and checks those.
enum outcome params_tokenize(const struct service *service, struct generate_params *params,
                             struct error *error);

// Adds the checkpoint's stop strings, which count as its end ids do.
void params_add_checkpoint_stops(const struct service *service, struct generate_params *params);

// After both checks: fills in the fresh `request` of one choice.
void params_fill_request(const struct service *service, const struct generate_params *params,
                         size_t choice, struct request *request);
