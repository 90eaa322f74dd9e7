#include "worker/hub/blob.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/memory.h"
#include "worker/base/numbers.h"
#include "worker/base/progress.h"
#include "worker/hub/partial.h"

enum {
  SHA1_DIGITS = 40,
  SHA256_DIGITS = 64,
  COPY_BYTES = 64 << 10,
  PATIENCE_S = 900, // For another download that shows no progress; longer than its own retries.
};

static const double LOCK_POLL_S = 0.05;
static const uint64_t ANNOUNCED_BYTES = 16 * MIB;

struct download {
  const char *url, *etag, *label;
  uint64_t size_bytes;
  char *path, *partial_path, *lock_path;
  int descriptor; // Of the partial file.
  EVP_MD_CTX *hash;
  struct http_sink sink;
  struct progress progress;
  uint64_t resumed_bytes;
};

static bool is_done(const struct download *download) {
  struct stat status;
  return stat(download->path, &status) == 0 && (uint64_t)status.st_size == download->size_bytes;
}

// The lock only spares the network, so a file system without locks is no error.
static bool wait_for_lock(const struct download *download, int lock, struct error *error) {
  struct progress progress = progress_start(download->label, download->size_bytes);
  uint64_t seen_bytes = 0;
  double seen_s = clock_now_s();
  bool patient = true;
  while (patient && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    clock_sleep_s(LOCK_POLL_S);
    uint64_t bytes = hub_partial_most_bytes(download->path);
    if (bytes != seen_bytes) seen_s = clock_now_s();
    seen_bytes = bytes;
    progress_show(&progress, bytes);
    patient = clock_now_s() - seen_s < PATIENCE_S;
  }
  progress_finish(&progress);
  return patient ||
         error_failure(error, "another process has held %s for %d s; wait for it or end it",
                       download->lock_path, PATIENCE_S);
}

// The hub's ETag is the SHA-256 of a large file, and Git's id of a small one.
static void start_hash(struct download *download) {
  bool git = hub_is_hex(download->etag, SHA1_DIGITS);
  if (!EVP_DigestInit_ex(download->hash, git ? EVP_sha1() : EVP_sha256(), NULL))
    fatal("OpenSSL cannot compute a hash");
  if (!git) return;
  char header[32];
  int size = snprintf(header, sizeof header, "blob %" PRIu64, download->size_bytes);
  EVP_DigestUpdate(download->hash, header, (size_t)size + 1);
}

// A mirror's ETag may be no hash at all, which leaves the size to go by.
static bool hash_matches(struct download *download) {
  if (!hub_is_hex(download->etag, SHA1_DIGITS) && !hub_is_hex(download->etag, SHA256_DIGITS))
    return true;
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestFinal_ex(download->hash, digest, &size);
  char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
  for (size_t i = 0; i < size; i++) snprintf(digits + 2 * i, 3, "%02x", digest[i]);
  return strcmp(digits, download->etag) == 0;
}

static bool write_at(const struct download *download, uint64_t offset, const char *data,
                     size_t size, struct error *error) {
  for (size_t done = 0; done < size;) {
    ssize_t written =
        pwrite(download->descriptor, data + done, size - done, (off_t)(offset + done));
    if (written < 0 && errno != EINTR) return hub_cache_cannot_write(download->partial_path, error);
    done += (size_t)MAX(written, 0);
  }
  return true;
}

// Starts the hash over, with the held bytes of `source`. Those of another file are copied too.
static bool take_in(struct download *download, int source, struct error *error) {
  start_hash(download);
  char block[COPY_BYTES];
  for (uint64_t offset = 0, end = download->sink.held_bytes; offset < end;) {
    ssize_t size = pread(source, block, MIN(sizeof block, end - offset), (off_t)offset);
    if (size <= 0) return error_failure(error, "cannot read back %s", download->partial_path);
    if (source != download->descriptor && !write_at(download, offset, block, (size_t)size, error))
      return false;
    EVP_DigestUpdate(download->hash, block, (size_t)size);
    offset += (uint64_t)size;
  }
  return true;
}

// Goes on in a copy of the held bytes, and leaves the old file to whoever else has it open.
static bool move_to_new_file(struct download *download, struct error *error) {
  unlink(download->partial_path);
  int old = download->descriptor;
  download->descriptor = hub_cache_create(download->partial_path, error);
  bool ok = download->descriptor >= 0 && take_in(download, old, error);
  close(old);
  return ok;
}

// A download that has stalled may have been taken for a dead one.
static bool keep_own_file(struct download *download, struct error *error) {
  if (access(download->partial_path, F_OK) == 0) return true;
  if (is_done(download)) return error_failure(error, "another download has finished first");
  return move_to_new_file(download, error);
}

static bool resume(struct download *download, struct error *error) {
  bool is_foreign = hub_partial_take_idle(download->path, download->partial_path);
  download->descriptor = hub_cache_create(download->partial_path, error);
  if (download->descriptor < 0) return false;
  off_t size = lseek(download->descriptor, 0, SEEK_END);
  download->resumed_bytes = download->sink.held_bytes = (uint64_t)MAX(size, 0);
  return is_foreign ? move_to_new_file(download, error)
                    : take_in(download, download->descriptor, error);
}

// It never truncates, since the file may be a rival's by now.
static bool start_afresh(struct download *download, struct error *error) {
  download->resumed_bytes = download->sink.held_bytes = 0;
  return move_to_new_file(download, error);
}

static bool store(void *context, const char *data, size_t size, struct error *error) {
  struct download *download = context;
  uint64_t offset = download->sink.held_bytes;
  if (size > download->size_bytes - offset)
    return error_failure(error, "the server sent more than the %" PRIu64 " bytes that it announced",
                         download->size_bytes);
  progress_show(&download->progress, offset + size - download->resumed_bytes);
  if (!keep_own_file(download, error) || !write_at(download, offset, data, size, error))
    return false;
  EVP_DigestUpdate(download->hash, data, size);
  return true;
}

static bool receive_rest(struct download *download, struct http *http, struct error *error) {
  if (download->sink.held_bytes >= download->size_bytes) return true;
  uint64_t rest_bytes = download->size_bytes - download->sink.held_bytes;
  if (rest_bytes >= ANNOUNCED_BYTES)
    log_info("downloading %s (%.0f MB)", download->label, (double)rest_bytes / 1e6);
  download->progress = progress_start(download->label, rest_bytes);
  struct http_reply reply;
  bool answered = http_get(http, download->url, &download->sink, &reply, error);
  progress_finish(&download->progress);
  if (!answered) return false;
  if (reply.status != 200 && reply.status != 206)
    return error_failure(error, "HTTP status %ld", reply.status);
  return download->sink.held_bytes == download->size_bytes ||
         error_failure(error, "the server sent only %" PRIu64 " of %" PRIu64 " bytes; try again",
                       download->sink.held_bytes, download->size_bytes);
}

// If the fault may lie in what was resumed, starts afresh once.
static bool receive_verified(struct download *download, struct http *http, struct error *error) {
  bool was_resumed;
  do {
    if (!receive_rest(download, http, error) || !keep_own_file(download, error)) return false;
    if (download->sink.held_bytes == download->size_bytes && hash_matches(download)) return true;
    was_resumed = download->resumed_bytes > 0;
    if (!start_afresh(download, error)) return false;
  } while (was_resumed);
  return error_failure(error, "what arrived does not have the hash %s; try again", download->etag);
}

// A blob is never hashed again, so its name must not reach the disk before its contents. Unlike
// rename, link leaves a rival's blob in place, which another host may be reading by now.
static bool publish(const struct download *download, struct error *error) {
  return (fdatasync(download->descriptor) == 0 &&
          (link(download->partial_path, download->path) == 0 || is_done(download) ||
           rename(download->partial_path, download->path) == 0)) ||
         hub_cache_cannot_write(download->path, error);
}

static bool download_locked(struct download *download, struct http *http, struct error *error) {
  download->hash = EVP_MD_CTX_new();
  if (!download->hash) fatal("out of memory");
  download->sink = (struct http_sink){.write = store, .context = download};
  // A rival that has finished makes up for any failure.
  bool ok = (resume(download, error) && receive_verified(download, http, error) &&
             publish(download, error)) ||
            is_done(download);
  EVP_MD_CTX_free(download->hash);
  if (download->descriptor >= 0) close(download->descriptor);
  if (ok)
    hub_partial_remove_all(download->path);
  else if (download->sink.held_bytes == 0)
    unlink(download->partial_path);
  return ok;
}

static bool download_once(struct download *download, struct http *http, struct error *error) {
  int lock = hub_cache_create(download->lock_path, error);
  if (lock < 0) return false;
  bool ok = wait_for_lock(download, lock, error) &&
            (is_done(download) || download_locked(download, http, error));
  close(lock);
  return ok;
}

bool hub_blob_fetch(const struct hub_cache *cache, struct http *http, const char *url,
                    const struct http_reply *described, const char *label, struct error *error) {
  const char *etag = described->etag;
  if (!*etag || *etag == '.' || strchr(etag, '/') || !described->has_size)
    return error_failure(error, "the server gave no usable ETag and size; check HF_ENDPOINT");
  struct download download = {
      .url = url,
      .etag = etag,
      .label = label,
      .size_bytes = described->size_bytes,
      .path = string_format("%s/blobs/%s", cache->folder, etag),
      .lock_path = string_format("%s/%s.lock", cache->locks, etag),
  };
  download.partial_path = hub_partial_fresh_path(download.path);
  bool ok = is_done(&download) || download_once(&download, http, error);
  free(download.path);
  free(download.partial_path);
  free(download.lock_path);
  return ok;
}
