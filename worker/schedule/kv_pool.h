// The pages of the KV cache: who holds them, and which token prefixes they can be reused for.
//
// A full page that is offered for reuse gets a name, never given twice, that stands for its own
// tokens and all before them. It is found by the name of the page before it and by comparing its
// tokens, and a first page by comparing its salt too, so a hash collision cannot share a page
// wrongly. Once nobody holds it, it stays findable until it is the least recently used and a page
// is needed.
#pragma once

#include "worker/base/array.h"
#include "worker/base/tokens.h"

enum { NO_PAGE = -1 };

// What comes before a page: the page of that name, or else only a salt, which may be empty.
struct kv_prefix {
  uint64_t name;
  struct bytes salt; // Borrowed.
};

bool kv_prefix_equal(const struct kv_prefix *prefix, const struct kv_prefix *other);

struct kv_pool;

struct kv_pool *kv_pool_create(int page_count);
void kv_pool_free(struct kv_pool *pool);

// Pages that nobody holds, reusable ones included.
int kv_pool_available(const struct kv_pool *pool);
int kv_pool_holders(const struct kv_pool *pool, int page);

// Holds an available page, to be written.
int kv_pool_take(struct kv_pool *pool);

// Holds the page in which `tokens` follow `*prefix`, to be read, and moves `*prefix` past it.
// Returns NO_PAGE if there is none.
int kv_pool_reuse(struct kv_pool *pool, struct kv_prefix *prefix,
                  const int32_t tokens[PAGE_TOKENS]);

// Offers a taken page in which `tokens` follow `*prefix`, and moves `*prefix` past it.
void kv_pool_offer(struct kv_pool *pool, int page, struct kv_prefix *prefix,
                   const int32_t tokens[PAGE_TOKENS]);

// Whether a draft model has its own keys and values in a full page, since that was last taken.
bool kv_pool_has_draft_kv(const struct kv_pool *pool, int page);
void kv_pool_note_draft_kv(struct kv_pool *pool, int page);

void kv_pool_release(struct kv_pool *pool, int page);
