// The routes that generate nothing: the model, and vLLM's /tokenize and /detokenize.
#include <inttypes.h>

#include "worker/api/openai/fields.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"
#include "worker/base/numbers.h"
#include "worker/serve/tokenizing.h"

static enum outcome describe_model(const struct service *service, json_t *body, struct bytes *out,
                                   struct error *error) {
  (void)body, (void)error;
  out_raw(out, "{\"id\":");
  out_c_string(out, service->model_name);
  out_format(out,
             ",\"object\":\"model\",\"created\":%" PRId64
             ",\"owned_by\":\"lockstep\",\"max_model_len\":%d}",
             service->started_s, service->max_context);
  return OUTCOME_OK;
}

static enum outcome list_models(const struct service *service, json_t *body, struct bytes *out,
                                struct error *error) {
  out_raw(out, "{\"object\":\"list\",\"data\":[");
  enum outcome outcome = describe_model(service, body, out, error);
  out_raw(out, "]}");
  return outcome;
}

static enum outcome tokenize_prompt(const struct service *service, const json_t *body,
                                    struct token_ids *ids, struct error *error) {
  const json_t *prompt = field_get(body, "prompt");
  bool adds_special = true;
  bool is_valid = (json_is_string(prompt) ||
                   error_input(error, "prompt: it must be a string, unless there are messages")) &&
                  field_flag(body, "add_special_tokens", &adds_special, error) &&
                  tokenizing_encode(service, json_string_value(prompt), json_string_length(prompt),
                                    adds_special, SIZE_MAX, ids, error);
  return is_valid ? OUTCOME_OK : OUTCOME_INVALID;
}

static enum outcome tokenize(const struct service *service, json_t *body, struct bytes *out,
                             struct error *error) {
  static const struct unhonoured UNHONOURED[] = {{"chat_template", NULL},
                                                 {"return_token_strs", "false"}};
  if (!fields_check_honoured(body, UNHONOURED, COUNT_OF(UNHONOURED), error))
    return OUTCOME_UNSUPPORTED;
  struct token_ids ids = {0};
  enum outcome outcome = field_get(body, "messages")
                             ? openai_tokenize_chat(service, body, &ids, error)
                             : tokenize_prompt(service, body, &ids, error);
  out_format(out, "{\"count\":%zu,\"max_model_len\":%d,\"tokens\":", ids.count,
             service->max_context);
  out_ids(out, ids.items, ids.count);
  out_raw(out, "}");
  array_free(&ids);
  return outcome;
}

static enum outcome detokenize(const struct service *service, json_t *body, struct bytes *out,
                               struct error *error) {
  const json_t *tokens = field_get(body, "tokens");
  struct token_ids ids = {0};
  struct bytes text = {0};
  bool is_valid = field_read_ids(tokens ? tokens : json_null(), "tokens", &ids, error) &&
                  tokenizing_check_ids(service, "tokens", ids.items, ids.count, error) &&
                  tokenizing_decode(service, ids.items, ids.count, &text, error);
  out_raw(out, "{\"prompt\":");
  out_string(out, text.items, is_valid ? text.count : 0);
  out_raw(out, "}");
  array_free(&text);
  array_free(&ids);
  return is_valid ? OUTCOME_OK : OUTCOME_INVALID;
}

static const struct dialect ERRORS = {.write_error = openai_write_error};

const struct route OPENAI_MODELS = {"GET", "/v1/models", &ERRORS, .answer = list_models};
const struct route OPENAI_MODEL = {"GET", "/v1/models/", &ERRORS, .answer = describe_model};
const struct route OPENAI_TOKENIZE = {"POST", "/tokenize", &ERRORS, .answer = tokenize};
const struct route OPENAI_DETOKENIZE = {"POST", "/detokenize", &ERRORS, .answer = detokenize};
