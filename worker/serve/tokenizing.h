// Between a client's text and the served model's ids. Each error names its field.
#pragma once

#include "worker/serve/service.h"

// A few ids can stand for a great deal of text.
enum { MAX_DETOKENIZED_BYTES = 64 << 20 };

bool tokenizing_is_possible(const struct service *service, const char *field, struct error *error);
bool tokenizing_check_ids(const struct service *service, const char *field, const int32_t *ids,
                          size_t count, struct error *error);

// These three are for an intake job, and append. The first takes what chat_template_render does,
// and may rewrite the ids of its calls.
bool tokenizing_render_chat(const struct service *service, json_t *request, struct bytes *text,
                            struct error *error);
// See tokenizer_encode_up_to for `max_count`.
bool tokenizing_encode(const struct service *service, const char *text, size_t size,
                       bool add_special_tokens, size_t max_count, struct token_ids *ids,
                       struct error *error);
// Special tokens are spelled out.
bool tokenizing_decode(const struct service *service, const int32_t *ids, size_t count,
                       struct bytes *text, struct error *error);
