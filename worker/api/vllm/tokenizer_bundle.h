// The ZIP archive from which a gateway that cannot see the checkpoint gets its tokenizer.
#pragma once

#include <openssl/sha.h>

#include "worker/base/array.h"
#include "worker/rpc/rpc.h"

struct tokenizer_bundle {
  struct bytes archive;
  char sha256[2 * SHA256_DIGEST_LENGTH + 1];
};

// Packs the tokenizer, chat template and configuration in `folder`. Returns NULL on error.
struct tokenizer_bundle *tokenizer_bundle_create(const char *folder, struct error *error);
void tokenizer_bundle_free(struct tokenizer_bundle *bundle);

// For a handler: sends it as the chunks of GetTokenizer, and ends the call, which it must outlive.
void tokenizer_bundle_send(const struct tokenizer_bundle *bundle, struct rpc_call *call);
