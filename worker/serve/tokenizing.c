#include "worker/serve/tokenizing.h"

#include "worker/text/detokenizer.h"

bool tokenizing_is_possible(const struct service *service, const char *field, struct error *error) {
  return service->tokenizer ||
         error_input(error, "%s: this model has no tokenizer, so it knows token ids alone", field);
}

bool tokenizing_check_ids(const struct service *service, const char *field, const int32_t *ids,
                          size_t count, struct error *error) {
  int vocab_size = service->config->vocab_size;
  for (size_t i = 0; i < count; i++)
    if (ids[i] < 0 || ids[i] >= vocab_size)
      return error_input(error, "%s: token id %u is beyond the vocabulary of %d", field,
                         (uint32_t)ids[i], vocab_size);
  return true;
}

bool tokenizing_render_chat(const struct service *service, json_t *request, struct bytes *text,
                            struct error *error) {
  if (!tokenizing_is_possible(service, "messages", error)) return false;
  call_ids_fit(service->reply_syntax.calls, json_object_get(request, "messages"));
  return chat_template_render(service->chat_template, request, text, error) &&
         (text->count || error_input(error, "messages: their prompt is empty"));
}

bool tokenizing_encode(const struct service *service, const char *text, size_t size,
                       bool add_special_tokens, size_t max_count, struct token_ids *ids,
                       struct error *error) {
  if (!tokenizing_is_possible(service, "text", error)) return false;
  return tokenizer_encode_up_to(service->tokenizer, size ? text : "", size, add_special_tokens,
                                max_count, ids, error) ||
         error_prefix(error, "text");
}

bool tokenizing_decode(const struct service *service, const int32_t *ids, size_t count,
                       struct bytes *text, struct error *error) {
  if (!tokenizing_is_possible(service, "ids", error) ||
      !tokenizing_check_ids(service, "ids", ids, count, error))
    return false;
  struct detokenizer *detokenizer = detokenizer_create(service->tokenizer, NULL, 0, true);
  for (size_t i = 0; i < count && text->count <= MAX_DETOKENIZED_BYTES; i++)
    detokenizer_push(detokenizer, ids[i], text);
  detokenizer_flush(detokenizer, text);
  detokenizer_free(detokenizer);
  return text->count <= MAX_DETOKENIZED_BYTES ||
         error_input(error, "ids: their text is over the limit of %d bytes", MAX_DETOKENIZED_BYTES);
}
