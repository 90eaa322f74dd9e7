// Checks the fields that clients send, and turns them into a request. Each error names its field.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/api/grpc/service.h"

enum {
  MAX_STOP_STRINGS = 1024,
  MAX_STOP_BYTES = 1 << 16, // Of all stop strings together.
  MAX_STOP_TOKEN_IDS = 4096,
  MAX_BIAS_ENTRIES = 1 << 18,
};

// The most that a temperature, penalty or bias may be, so that no logit overflows on its account.
#define MAX_SAMPLING_MAGNITUDE 1e6

bool fields_need_tokenizer(const struct service *service, const char *field, struct error *error);

// Both append to `ids`.
bool fields_read_ids(const struct service *service, const char *field, const uint32_t *values,
                     size_t count, struct token_ids *ids, struct error *error);
bool fields_read_text(const struct service *service, ProtobufCBinaryData text,
                      bool add_special_tokens, struct token_ids *ids, struct error *error);

// Fills in a fresh `request`. The stop strings are checked, but stay in the message.
bool fields_read_request(const struct service *service,
                         const Lockstep__V1__GenerateRequest *message, struct request *request,
                         struct error *error);
