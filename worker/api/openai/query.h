// What a request asks for, whichever route it has come by.
#pragma once

#include "worker/chat/calls/syntax.h"
#include "worker/serve/params.h"

enum { NO_LOGPROBS = -1 };

// Of all prompts together. The second bounds their copies of the biases and stop strings.
enum { MAX_QUERY_CHOICES = 2048, MAX_QUERY_BYTES = 32 << 20 };

// It is read as one of the two. Once it is prepared it has ids, and text only if that is echoed.
struct prompt {
  struct bytes text;
  struct token_ids ids;
};

struct query {
  struct generate_params params; // Of each prompt, but for the prompt itself.
  struct ARRAY_OF(struct prompt) prompts;

  // How the reply's text is split. Zeroed, it is all content.
  struct reply_syntax syntax;
  json_t *tools;       // Held, or NULL.
  bool makes_one_call; // Any further ones are left out.

  bool streams, streams_usage, streams_running_usage;
  bool echoes, keeps_stop_string, returns_ids, spells_tokens_as_ids;
  int logprobs, prompt_logprobs; // The alternatives for each token, or NO_LOGPROBS.

  json_t *kept; // Held, or NULL: what the dialect needs of the request for its reply.
};

struct query query_defaults(const struct service *service);
void query_free(struct query *query);

// For an intake job: checks a query that has been read, and tokenizes its prompts.
enum outcome query_prepare(const struct service *service, struct query *query, struct error *error);

// The parameters of one prompt, for the caller to take over.
struct generate_params query_params(const struct query *query, const struct prompt *prompt);
