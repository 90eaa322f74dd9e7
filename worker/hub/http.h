// HTTP requests that follow redirects, keep a token to its own server, and outlast passing faults.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "worker/base/error.h"

struct http;

// The outcome of a request. The fields after the status are the hub's headers, and empty or zero
// where no response on the way had them.
struct http_reply {
  long status;
  char error_code[64], commit[64];
  char etag[160]; // Without quotes.
  bool has_size;
  uint64_t size_bytes;
};

// Where a download goes.
struct http_sink {
  uint64_t held_bytes; // How much of the file it has. The request keeps this up to date.
  bool (*write)(void *context, const char *data, size_t size, struct error *error);
  void *context;
};

// `token`, which may be NULL, is sent only to the scheme, host and port of `home_url`.
struct http *http_open(const char *home_url, const char *token, long stall_timeout_s);
void http_close(struct http *http);

// From now on a request is tried once, and given up after a few seconds of silence.
void http_be_brief(struct http *http);

// Both return false if there was no answer, or only "try later", in all attempts. Any other status
// is the caller's to judge.
bool http_head(struct http *http, const char *url, struct http_reply *reply, struct error *error);
bool http_get(struct http *http, const char *url, struct http_sink *sink, struct http_reply *reply,
              struct error *error);

// `text` as one segment of a URL's path, to be freed.
char *http_escape(const char *text);
