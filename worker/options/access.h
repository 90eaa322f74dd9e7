// What guards a port: a secret, and TLS.
#pragma once

#include "worker/options/options.h"
#include "worker/rpc/rpc.h"

enum { SECRET_MAX_BYTES = 1024 };

struct access {
  const struct option *options; // The secret's file, the certificates, and for a server their key.
  const char *variable;         // Holds the secret where no file is named.
  const char *secret_path;
  char secret[SECRET_MAX_BYTES + 1];
  struct rpc_tls tls;
};

// Of the public port.
struct option_set access_options_of_server(struct access *access);
struct option_set access_options_of_client(struct access *access);

// Turns TLS on if a certificate is named, and refuses a server's without its key.
bool access_settle_tls(struct access *access, struct error *error);

// The same, and reads the secret, which stays empty if there is none.
bool access_read(struct access *access, struct error *error);

static inline const char *access_secret_or_null(const struct access *access) {
  return access->secret[0] ? access->secret : NULL;
}
