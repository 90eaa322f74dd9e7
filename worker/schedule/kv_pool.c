#include "worker/schedule/kv_pool.h"

#include <string.h>
#include <sys/queue.h>

#include "worker/base/memory.h"
#include "worker/base/numbers.h"

enum { NO_NAME };

struct page {
  int holders;
  bool has_draft_kv;
  uint64_t name;           // NO_NAME unless it is offered for reuse.
  struct kv_prefix prefix; // With a salt of its own.
  int32_t tokens[PAGE_TOKENS];
  TAILQ_ENTRY(page) in_available;
  LIST_ENTRY(page) in_bucket;
};

LIST_HEAD(bucket, page);

struct kv_pool {
  int page_count, available_count;
  struct page *pages;
  struct bucket *buckets;       // As many as pages.
  TAILQ_HEAD(, page) available; // Unnamed pages, then named ones from the least recently used.
  uint64_t last_name;
};

bool kv_prefix_equal(const struct kv_prefix *prefix, const struct kv_prefix *other) {
  size_t salt_bytes = prefix->salt.count;
  return prefix->name == other->name && salt_bytes == other->salt.count &&
         (!salt_bytes || memcmp(prefix->salt.items, other->salt.items, salt_bytes) == 0);
}

struct kv_pool *kv_pool_create(int page_count) {
  struct kv_pool *pool = NEW(struct kv_pool, 1);
  pool->page_count = pool->available_count = page_count;
  pool->pages = NEW(struct page, page_count);
  pool->buckets = NEW(struct bucket, page_count);
  TAILQ_INIT(&pool->available);
  for (int i = 0; i < page_count; i++)
    TAILQ_INSERT_TAIL(&pool->available, &pool->pages[i], in_available);
  return pool;
}

void kv_pool_free(struct kv_pool *pool) {
  for (int i = 0; i < pool->page_count; i++) array_free(&pool->pages[i].prefix.salt);
  free(pool->pages);
  free(pool->buckets);
  free(pool);
}

int kv_pool_available(const struct kv_pool *pool) {
  return pool->available_count;
}

int kv_pool_holders(const struct kv_pool *pool, int page) {
  return pool->pages[page].holders;
}

static int hold(struct kv_pool *pool, struct page *page) {
  if (page->holders++ == 0) {
    TAILQ_REMOVE(&pool->available, page, in_available);
    pool->available_count--;
  }
  return (int)(page - pool->pages);
}

int kv_pool_take(struct kv_pool *pool) {
  struct page *page = TAILQ_FIRST(&pool->available);
  ASSERT(page);
  if (page->name != NO_NAME) LIST_REMOVE(page, in_bucket);
  page->name = NO_NAME;
  page->has_draft_kv = false;
  array_free(&page->prefix.salt);
  return hold(pool, page);
}

static struct bucket *bucket_of(struct kv_pool *pool, const struct kv_prefix *prefix,
                                const int32_t *tokens) {
  uint64_t hash = prefix->name;
  for (size_t i = 0; i < prefix->salt.count; i++)
    hash = hash_step(hash, (uint8_t)prefix->salt.items[i]);
  for (int i = 0; i < PAGE_TOKENS; i++) hash = hash_step(hash, (uint64_t)tokens[i]);
  return &pool->buckets[hash % (uint64_t)pool->page_count];
}

static struct page *find(struct bucket *bucket, const struct kv_prefix *prefix,
                         const int32_t *tokens) {
  for (struct page *page = LIST_FIRST(bucket); page; page = LIST_NEXT(page, in_bucket))
    if (kv_prefix_equal(&page->prefix, prefix) &&
        memcmp(page->tokens, tokens, sizeof page->tokens) == 0)
      return page;
  return NULL;
}

int kv_pool_reuse(struct kv_pool *pool, struct kv_prefix *prefix,
                  const int32_t tokens[PAGE_TOKENS]) {
  struct page *page = find(bucket_of(pool, prefix, tokens), prefix, tokens);
  if (!page) return NO_PAGE;
  *prefix = (struct kv_prefix){.name = page->name};
  return hold(pool, page);
}

void kv_pool_offer(struct kv_pool *pool, int page, struct kv_prefix *prefix,
                   const int32_t tokens[PAGE_TOKENS]) {
  struct bucket *bucket = bucket_of(pool, prefix, tokens);
  // Where another sequence has offered the same tokens, this one's page stays its own.
  struct page *offered = find(bucket, prefix, tokens);
  if (!offered) {
    offered = &pool->pages[page];
    ASSERT(offered->holders == 1 && offered->name == NO_NAME);
    offered->name = ++pool->last_name;
    offered->prefix.name = prefix->name;
    if (prefix->salt.count)
      array_append(&offered->prefix.salt, prefix->salt.items, prefix->salt.count);
    memcpy(offered->tokens, tokens, sizeof offered->tokens);
    LIST_INSERT_HEAD(bucket, offered, in_bucket);
  }
  *prefix = (struct kv_prefix){.name = offered->name};
}

bool kv_pool_has_draft_kv(const struct kv_pool *pool, int page) {
  return pool->pages[page].has_draft_kv;
}

void kv_pool_note_draft_kv(struct kv_pool *pool, int page) {
  pool->pages[page].has_draft_kv = true;
}

void kv_pool_release(struct kv_pool *pool, int page) {
  struct page *released = &pool->pages[page];
  ASSERT(released->holders > 0);
  if (--released->holders > 0) return;
  if (released->name == NO_NAME)
    TAILQ_INSERT_HEAD(&pool->available, released, in_available);
  else
    TAILQ_INSERT_TAIL(&pool->available, released, in_available);
  pool->available_count++;
}
