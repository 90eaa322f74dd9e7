// Downloads one file's contents into the cache: once among processes, resumed, and verified.
#pragma once

#include "worker/hub/cache.h"
#include "worker/hub/http.h"

// Makes sure that the cache has the blob at `url`, which a HEAD request has `described`. The
// `label` names it in the progress bar.
bool hub_blob_fetch(const struct hub_cache *cache, struct http *http, const char *url,
                    const struct http_reply *described, const char *label, struct error *error);
