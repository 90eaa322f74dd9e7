// The key of the public API, for servers and clients alike.
#pragma once

#include "worker/cli/options.h"

enum { API_KEY_MAX_BYTES = 1024 };

struct api_key {
  const char *path;
  char text[API_KEY_MAX_BYTES + 1];
};

struct option_set api_key_options(struct api_key *key);

// Reads the key from its file, else from LOCKSTEP_API_KEY. The text stays empty if there is none.
bool api_key_read(struct api_key *key, struct error *error);

static inline const char *api_key_or_null(const struct api_key *key) {
  return key->text[0] ? key->text : NULL;
}
