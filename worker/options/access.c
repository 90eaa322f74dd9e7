#include "worker/options/access.h"

#include <ctype.h>

#include "worker/base/environment.h"
#include "worker/base/file.h"

#define AT(field) offsetof(struct access, field)

enum { SECRET_OPTION, CERTIFICATE_OPTION, KEY_OPTION, OPTION_COUNT };

static const struct option SERVER_OPTIONS[OPTION_COUNT] = {
    {"--api-key-file", "PATH", OPTION_TEXT, AT(secret_path), 0, 0,
     "holds the key that clients must send (default: LOCKSTEP_API_KEY, else no key)"},
    {"--tls-cert", "PATH", OPTION_TEXT, AT(tls.certificate_path), 0, 0,
     "serve over TLS, with this PEM certificate chain"},
    {"--tls-key", "PATH", OPTION_TEXT, AT(tls.key_path), 0, 0, "and this private key"},
};

static const struct option CLIENT_OPTIONS[OPTION_COUNT] = {
    {"--api-key-file", "PATH", OPTION_TEXT, AT(secret_path), 0, 0,
     "holds the server's key (default: LOCKSTEP_API_KEY, else no key)"},
    {"--tls-ca", "PATH", OPTION_TEXT, AT(tls.certificate_path), 0, 0,
     "connect over TLS, trusting these PEM certificates"},
    {"--tls", "", OPTION_FLAG, AT(tls.is_on), 0, 0, "the same, trusting the system's"},
};

static struct option_set init(struct access *access, const struct option *options) {
  *access = (struct access){.options = options, .variable = "LOCKSTEP_API_KEY"};
  return (struct option_set){options, OPTION_COUNT, access};
}

struct option_set access_options_of_server(struct access *access) {
  return init(access, SERVER_OPTIONS);
}

struct option_set access_options_of_client(struct access *access) {
  return init(access, CLIENT_OPTIONS);
}

// Editors put a byte-order mark before a secret, and a line end after it.
static bool take(struct access *access, const char *text, size_t size, struct error *error) {
  if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) text += 3, size -= 3;
  while (size && isspace((unsigned char)*text)) text++, size--;
  while (size && isspace((unsigned char)text[size - 1])) size--;
  bool valid = size > 0 && size <= SECRET_MAX_BYTES;
  for (size_t i = 0; i < size; i++) valid &= text[i] >= ' ' && text[i] <= '~';
  if (!valid)
    return error_input(error, "a secret is 1 to %d characters of printable ASCII",
                       SECRET_MAX_BYTES);
  memcpy(access->secret, text, size);
  return true;
}

static bool read_secret(struct access *access, struct error *error) {
  const char *path = access->secret_path, *option = access->options[SECRET_OPTION].name;
  if (!path) {
    const char *text = environment_text(access->variable, NULL);
    return !text || take(access, text, strlen(text), error) ||
           error_prefix(error, "%s", access->variable);
  }
  struct bytes contents = {0};
  bool read = file_read(path, (size_t)2 * SECRET_MAX_BYTES, &contents, error) &&
              take(access, contents.items, contents.count, error);
  array_free(&contents);
  return read || error_prefix(error, "%s %s", option, path);
}

bool access_settle_tls(struct access *access, struct error *error) {
  struct rpc_tls *tls = &access->tls;
  tls->is_on |= tls->certificate_path != NULL;
  if (access->options != CLIENT_OPTIONS && !tls->certificate_path != !tls->key_path)
    return error_input(error, "%s and %s go together", access->options[CERTIFICATE_OPTION].name,
                       access->options[KEY_OPTION].name);
  return true;
}

bool access_read(struct access *access, struct error *error) {
  return access_settle_tls(access, error) && read_secret(access, error);
}
