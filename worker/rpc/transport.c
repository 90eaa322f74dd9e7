#include "worker/rpc/transport.h"

#include <grpc/grpc_security.h>
#include <limits.h>
#include <math.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "worker/base/file.h"

enum { MAX_PEM_BYTES = 16 << 20, NAME_BYTES = 256 };
enum { MIN_PING_INTERVAL_MS = 10, RECONNECT_MS = 100, MAX_RECONNECT_MS = 1000 };
enum { HANDSHAKE_TIMEOUT_MS = 20000 };

static void add_argument(grpc_channel_args *arguments, const char *key, double value) {
  ASSERT(arguments->num_args < TRANSPORT_MAX_ARGUMENTS);
  arguments->args[arguments->num_args++] = (grpc_arg){
      .type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = (int)fmin(value, INT_MAX)};
}

grpc_channel_args transport_arguments(const struct rpc_options *options,
                                      grpc_arg storage[TRANSPORT_MAX_ARGUMENTS]) {
  grpc_channel_args arguments = {.args = storage};
  add_argument(&arguments, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, options->max_message_bytes);
  add_argument(&arguments, GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, false); // See message.c.
  add_argument(&arguments, GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, HANDSHAKE_TIMEOUT_MS);
  // With it, every stream could send megabytes before it is read. Without, it can send 64 KiB.
  add_argument(&arguments, GRPC_ARG_HTTP2_BDP_PROBE, !options->max_transit_bytes);
  // With it, a second server would silently share the port.
  add_argument(&arguments, GRPC_ARG_ALLOW_REUSEPORT, false);
  add_argument(&arguments, GRPC_ARG_ENABLE_HTTP_PROXY, false);
  add_argument(&arguments, GRPC_ARG_ENABLE_RETRIES, false);
  // Without it, a new channel would take over an older one's failure to connect.
  add_argument(&arguments, GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, true);
  add_argument(&arguments, GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, RECONNECT_MS);
  add_argument(&arguments, GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, MAX_RECONNECT_MS);
  // Peers and gateways may ping a connection that is otherwise idle, as often as they like.
  add_argument(&arguments, GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, true);
  add_argument(&arguments, GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  add_argument(&arguments, GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  add_argument(&arguments, GRPC_ARG_HTTP2_MIN_SENT_PING_INTERVAL_WITHOUT_DATA_MS,
               MIN_PING_INTERVAL_MS);
  add_argument(&arguments, GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
               MIN_PING_INTERVAL_MS);
  // A ping goes out after a fifth of the timeout, and has the rest to be answered.
  add_argument(&arguments, GRPC_ARG_KEEPALIVE_TIME_MS, options->peer_timeout_s * 200);
  add_argument(&arguments, GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options->peer_timeout_s * 800);
  return arguments;
}

// gRPC would only say that it cannot bind or connect, so OpenSSL reads the files first.
struct pem {
  struct bytes certificates, key; // Each ends with a NUL.
  X509 *leaf;
};

static void pem_free(struct pem *pem) {
  X509_free(pem->leaf);
  array_free(&pem->certificates);
  array_free(&pem->key);
}

static bool read_text(const char *path, struct bytes *text, struct error *error) {
  bool read = file_read(path, MAX_PEM_BYTES, text, error);
  array_push(text, '\0');
  return read || error_prefix(error, "%s", path);
}

static bool read_certificates(const char *path, struct pem *pem, struct error *error) {
  if (!read_text(path, &pem->certificates, error)) return false;
  BIO *text = BIO_new_mem_buf(pem->certificates.items, -1);
  pem->leaf = PEM_read_bio_X509(text, NULL, NULL, "");
  BIO_free(text);
  return pem->leaf || error_input(error, "%s holds no PEM certificate", path);
}

static bool read_identity(struct rpc_tls tls, struct pem *pem, struct error *error) {
  if (!read_certificates(tls.certificate_path, pem, error) ||
      !read_text(tls.key_path, &pem->key, error))
    return false;
  BIO *text = BIO_new_mem_buf(pem->key.items, -1);
  EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
  bool is_key = key != NULL, matches = is_key && X509_check_private_key(pem->leaf, key);
  EVP_PKEY_free(key);
  BIO_free(text);
  if (!is_key)
    return error_input(error, "%s holds no PEM private key, or one with a passphrase",
                       tls.key_path);
  return matches ||
         error_input(error, "%s is not the key of %s", tls.key_path, tls.certificate_path);
}

static int add_plain_port(grpc_server *server, const char *address) {
#ifdef GRPC_LEGACY_INSECURE
  return grpc_server_add_insecure_http2_port(server, address);
#else
  grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
  int port = grpc_server_add_http2_port(server, address, credentials);
  grpc_server_credentials_release(credentials);
  return port;
#endif
}

static int add_tls_port(grpc_server *server, const char *address, const struct pem *pem) {
  grpc_ssl_pem_key_cert_pair pair = {pem->key.items, pem->certificates.items};
  grpc_server_credentials *credentials =
      grpc_ssl_server_credentials_create(NULL, &pair, 1, 0, NULL);
#ifdef GRPC_LEGACY_INSECURE
  int port = grpc_server_add_secure_http2_port(server, address, credentials);
#else
  int port = grpc_server_add_http2_port(server, address, credentials);
#endif
  grpc_server_credentials_release(credentials);
  return port;
}

int transport_add_port(grpc_server *server, const char *address, struct rpc_tls tls,
                       struct error *error) {
  struct pem pem = {0};
  int port = 0;
  if (!tls.is_on || read_identity(tls, &pem, error)) {
    port = tls.is_on ? add_tls_port(server, address, &pem) : add_plain_port(server, address);
    if (port == 0)
      error_failure(error,
                    "cannot listen on %s: the port is taken, or the address is not this host's",
                    address);
  }
  pem_free(&pem);
  return port;
}

static grpc_channel *create_plain_channel(const char *address, const grpc_channel_args *arguments) {
#ifdef GRPC_LEGACY_INSECURE
  return grpc_insecure_channel_create(address, arguments, NULL);
#else
  grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
  grpc_channel *channel = grpc_channel_create(address, credentials, arguments);
  grpc_channel_credentials_release(credentials);
  return channel;
#endif
}

static grpc_channel *create_tls_channel(const char *address, const grpc_channel_args *arguments,
                                        const char *trusted) {
  grpc_channel_credentials *credentials = grpc_ssl_credentials_create(trusted, NULL, NULL, NULL);
#ifdef GRPC_LEGACY_INSECURE
  grpc_channel *channel = grpc_secure_channel_create(credentials, address, arguments, NULL);
#else
  grpc_channel *channel = grpc_channel_create(address, credentials, arguments);
#endif
  grpc_channel_credentials_release(credentials);
  return channel;
}

// A host name that the certificate is good for, or else an empty one. A wildcard stands for itself.
static void find_name(X509 *certificate, char name[NAME_BYTES]) {
  GENERAL_NAMES *others = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
  name[0] = '\0';
  if (!others)
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name, NAME_BYTES);
  for (int i = 0; i < sk_GENERAL_NAME_num(others) && !name[0]; i++) {
    const GENERAL_NAME *other = sk_GENERAL_NAME_value(others, i);
    if (other->type == GEN_DNS)
      snprintf(name, NAME_BYTES, "%.*s", other->d.dNSName->length, other->d.dNSName->data);
  }
  GENERAL_NAMES_free(others);
}

grpc_channel *transport_create_channel(const char *address, const struct rpc_options *options,
                                       struct error *error) {
  grpc_arg storage[TRANSPORT_MAX_ARGUMENTS + 1];
  grpc_channel_args arguments = transport_arguments(options, storage);
  struct rpc_tls tls = options->tls;
  if (!tls.is_on) return create_plain_channel(address, &arguments);

  struct pem pem = {0};
  grpc_channel *channel = NULL;
  if (!tls.certificate_path || read_certificates(tls.certificate_path, &pem, error)) {
    char name[NAME_BYTES] = "";
    if (tls.is_pinned) find_name(pem.leaf, name);
    if (name[0])
      storage[arguments.num_args++] = (grpc_arg){
          .type = GRPC_ARG_STRING, .key = GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, .value.string = name};
    channel = create_tls_channel(address, &arguments, pem.certificates.items);
  }
  pem_free(&pem);
  return channel;
}
