#include "worker/hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/environment.h"
#include "worker/base/log.h"
#include "worker/base/memory.h"
#include "worker/base/numbers.h"
#include "worker/base/version.h"

enum {
  MAX_REDIRECTS = 10,
  MAX_ATTEMPTS = 6, // In a row that bring no new byte.
  MAX_RETRY_WAIT_S = 300,
  CONNECT_TIMEOUT_S = 10,
  BRIEF_TIMEOUT_S = 5,
  RECEIVE_BUFFER_BYTES = 512 << 10,
};

static const double FIRST_RETRY_WAIT_S = 0.25;

struct http {
  CURL *curl;
  char *origin; // Of the home URL, up to and with the slash after the port.
  struct curl_slist *authorization;
  char curl_message[CURL_ERROR_SIZE];
  bool is_brief;
};

// One attempt at a request, over all of its redirects.
struct attempt {
  CURL *curl;
  struct http_sink *sink; // NULL for HEAD.
  struct http_reply *reply;
  struct error *error;
  bool sink_failed, linked_etag;
  uint64_t position; // Where in the file the next byte of the body belongs.
  long retry_after_s;
};

enum outcome { ANSWERED, TRY_AGAIN, FAILED };

// The value in `line` if that is the header `name`, else NULL.
static const char *header_value(const char *line, const char *name) {
  size_t size = strlen(name);
  if (strncasecmp(line, name, size) != 0 || line[size] != ':') return NULL;
  return line + size + 1 + strspn(line + size + 1, " \t");
}

static void keep_word(char *to, size_t capacity, const char *value) {
  if (strncmp(value, "W/", 2) == 0) value += 2;
  if (*value == '"') value++;
  snprintf(to, capacity, "%.*s", (int)strcspn(value, "\" \t\r\n"), value);
}

static uint64_t number_after(const char *value, const char *marker) {
  const char *found = strstr(value, marker);
  return found ? strtoull(found + strlen(marker), NULL, 10) : 0;
}

// Where the hub redirects to storage, its "linked" headers describe the file.
static void note_header(struct attempt *attempt, const char *line) {
  struct http_reply *reply = attempt->reply;
  const char *value = header_value(line, "x-error-code");
  if (value) keep_word(reply->error_code, sizeof reply->error_code, value);
  value = header_value(line, "x-repo-commit");
  if (value) keep_word(reply->commit, sizeof reply->commit, value);
  value = header_value(line, "etag");
  if (value && !attempt->linked_etag) keep_word(reply->etag, sizeof reply->etag, value);
  value = header_value(line, "x-linked-etag");
  if (value) keep_word(reply->etag, sizeof reply->etag, value);
  attempt->linked_etag |= value != NULL;
  value = header_value(line, "x-linked-size");
  if (value) reply->size_bytes = strtoull(value, NULL, 10);
  reply->has_size |= value != NULL;
  value = header_value(line, "content-range");
  if (value) attempt->position = number_after(value, "bytes ");
  value = header_value(line, "ratelimit"); // As in: "resolvers";r=0;t=55
  if (value) attempt->retry_after_s = (long)MIN(number_after(value, ";t="), MAX_RETRY_WAIT_S);
}

static size_t on_header(char *data, size_t size, size_t count, void *context) {
  char *line = string_format("%.*s", (int)(size * count), data);
  note_header(context, line);
  free(line);
  return size * count;
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
  struct attempt *attempt = context;
  struct http_sink *sink = attempt->sink;
  size *= count;
  long status = 0;
  curl_easy_getinfo(attempt->curl, CURLINFO_RESPONSE_CODE, &status);
  if (status != 200 && status != 206) return size;
  if (attempt->position > sink->held_bytes) return 0; // Not the range that was asked for.

  // A server that ignores ranges starts again at the beginning.
  size_t known = MIN(sink->held_bytes - attempt->position, size);
  attempt->sink_failed = !sink->write(sink->context, data + known, size - known, attempt->error);
  if (attempt->sink_failed) return 0;
  attempt->position += size;
  sink->held_bytes += size - known;
  return size;
}

// A release carries its libcurl, which knows only the place of the distribution that built it.
static const char *find_system_bundle(void) {
  static const char *const PLACES[] = {
      "/etc/ssl/certs/ca-certificates.crt", // Debian, Ubuntu and Arch.
      "/etc/pki/tls/certs/ca-bundle.crt",   // Red Hat and its relatives.
      "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
      "/etc/ssl/ca-bundle.pem", // SUSE.
  };
  for (size_t i = 0; i < COUNT_OF(PLACES); i++)
    if (access(PLACES[i], R_OK) == 0) return PLACES[i];
  return NULL;
}

static void set_certificates(CURL *curl) {
  // The curl program reads these variables, but its library does not.
  const char *bundle =
      environment_text("CURL_CA_BUNDLE", environment_text("SSL_CERT_FILE", find_system_bundle()));
  const char *folder = environment_text("SSL_CERT_DIR", NULL);
  if (bundle) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  if (folder) curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

struct http *http_open(const char *home_url, const char *token, long stall_timeout_s) {
  struct http *http = NEW(struct http, 1);
  CURL *curl = http->curl = curl_easy_init();
  if (!curl) fatal("cannot start libcurl");
  const char *scheme_end = strstr(home_url, "://");
  const char *origin_end = strchrnul(scheme_end ? scheme_end + strlen("://") : home_url, '/');
  http->origin = string_format("%.*s/", (int)(origin_end - home_url), home_url);
  if (token) {
    char *line = string_format("Authorization: Bearer %s", token);
    http->authorization = curl_slist_append(NULL, line);
    free(line);
  }
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_timeout_s);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->curl_message);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  set_certificates(curl);
  return http;
}

void http_close(struct http *http) {
  if (!http) return;
  curl_easy_cleanup(http->curl);
  curl_slist_free_all(http->authorization);
  free(http->origin);
  free(http);
}

void http_be_brief(struct http *http) {
  http->is_brief = true;
  curl_easy_setopt(http->curl, CURLOPT_CONNECTTIMEOUT, (long)BRIEF_TIMEOUT_S);
  curl_easy_setopt(http->curl, CURLOPT_LOW_SPEED_TIME, (long)BRIEF_TIMEOUT_S);
}

static bool starts_with(const char *url, const char *prefix) {
  return strncasecmp(url, prefix, strlen(prefix)) == 0;
}

static CURLcode perform(struct http *http, const char *url, struct attempt *attempt) {
  CURL *curl = http->curl;
  http->curl_message[0] = '\0';
  if (!starts_with(url, "https://") && !starts_with(url, "http://"))
    return CURLE_UNSUPPORTED_PROTOCOL;
  uint64_t held_bytes = attempt->sink ? attempt->sink->held_bytes : 0;
  char range[32];
  snprintf(range, sizeof range, "%" PRIu64 "-", held_bytes);
  curl_easy_setopt(curl, CURLOPT_URL, url);
  curl_easy_setopt(curl, attempt->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_RANGE, held_bytes ? range : NULL);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                   starts_with(url, http->origin) ? http->authorization : NULL);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, attempt);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
  attempt->position = 0;
  CURLcode code = curl_easy_perform(curl);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &attempt->reply->status);
  return code;
}

// Redirects are followed here, not by libcurl, whose versions differ in where they send a token.
static CURLcode follow(struct http *http, const char *url, struct attempt *attempt) {
  CURLcode code = perform(http, url, attempt);
  for (int redirects = 0; code == CURLE_OK; redirects++) {
    char *location = NULL;
    curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &location);
    if (!location) break;
    if (!attempt->sink && attempt->linked_etag && attempt->reply->has_size) {
      // All is known, and storage may refuse a HEAD of a URL that was signed for GET.
      attempt->reply->status = 200;
      break;
    }
    if (redirects == MAX_REDIRECTS) return CURLE_TOO_MANY_REDIRECTS;
    char *next = string_format("%s", location);
    code = perform(http, next, attempt);
    free(next);
  }
  return code;
}

static bool may_pass(CURLcode code) {
  switch (code) {
  case CURLE_UNSUPPORTED_PROTOCOL:
  case CURLE_URL_MALFORMAT:
  case CURLE_TOO_MANY_REDIRECTS:
  case CURLE_PEER_FAILED_VERIFICATION:
  case CURLE_SSL_CACERT_BADFILE: return false;
  default: return true;
  }
}

static enum outcome try_once(struct http *http, const char *url, struct attempt *attempt) {
  struct http_reply *reply = attempt->reply;
  *reply = (struct http_reply){0};
  CURLcode code = follow(http, url, attempt);
  if (attempt->sink_failed) return FAILED;
  if (reply->status != 429) attempt->retry_after_s = 0; // Every reply tells of the rate limit.
  if (code != CURLE_OK) {
    error_failure(
        attempt->error, "%s%s", *http->curl_message ? http->curl_message : curl_easy_strerror(code),
        code == CURLE_PEER_FAILED_VERIFICATION ? " (SSL_CERT_FILE names the certificates to trust)"
                                               : "");
    return may_pass(code) ? TRY_AGAIN : FAILED;
  }
  if (reply->status == 408 || reply->status == 429 || reply->status >= 500) {
    curl_off_t asked_s = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &asked_s);
    if (asked_s > 0) attempt->retry_after_s = (long)MIN(asked_s, MAX_RETRY_WAIT_S);
    error_failure(attempt->error, "HTTP status %ld%s", reply->status,
                  reply->status == 429 ? " (rate limit; an HF_TOKEN raises it)" : "");
    return TRY_AGAIN;
  }
  curl_off_t length = -1;
  curl_easy_getinfo(http->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  if (!reply->has_size && length >= 0) {
    reply->has_size = true;
    reply->size_bytes = (uint64_t)length;
  }
  return ANSWERED;
}

static bool request(struct http *http, const char *url, struct http_sink *sink,
                    struct http_reply *reply, struct error *error) {
  for (int failures = 1;; failures++) {
    uint64_t held_bytes = sink ? sink->held_bytes : 0;
    struct attempt attempt = {.curl = http->curl, .sink = sink, .reply = reply, .error = error};
    enum outcome outcome = try_once(http, url, &attempt);
    if (outcome != TRY_AGAIN) return outcome == ANSWERED;
    if (sink && sink->held_bytes > held_bytes) failures = 1;
    if (failures == MAX_ATTEMPTS || http->is_brief) return false;
    double wait_s = MAX(FIRST_RETRY_WAIT_S * (1 << (failures - 1)), (double)attempt.retry_after_s);
    if (wait_s >= 2) log_warning("%s; trying again in %.0f s", error->message, wait_s);
    clock_sleep_s(wait_s);
  }
}

bool http_head(struct http *http, const char *url, struct http_reply *reply, struct error *error) {
  return request(http, url, NULL, reply, error);
}

bool http_get(struct http *http, const char *url, struct http_sink *sink, struct http_reply *reply,
              struct error *error) {
  return request(http, url, sink, reply, error);
}

char *http_escape(const char *text) {
  char *escaped = curl_easy_escape(NULL, text, 0);
  if (!escaped) fatal("out of memory");
  char *copy = string_format("%s", escaped);
  curl_free(escaped);
  return copy;
}
