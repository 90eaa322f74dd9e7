// Which pages the KV pool finds again, and which it gives up first.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/schedule/kv_pool.h"

static const struct kv_prefix START;

// A page's tokens differ only in the last, which a partial comparison would miss.
static int offer(struct kv_pool *pool, struct kv_prefix *prefix, int32_t last_token) {
  int page = kv_pool_take(pool);
  kv_pool_offer(pool, page, prefix, (int32_t[PAGE_TOKENS]){[PAGE_TOKENS - 1] = last_token});
  return page;
}

static int reuse(struct kv_pool *pool, struct kv_prefix prefix, int32_t last_token) {
  return kv_pool_reuse(pool, &prefix, (int32_t[PAGE_TOKENS]){[PAGE_TOKENS - 1] = last_token});
}

static int offer_first(struct kv_pool *pool, int32_t last_token) {
  return offer(pool, &(struct kv_prefix){0}, last_token);
}

static void blank_pages_go_first_then_the_least_recently_used(void **state) {
  (void)state;
  struct kv_pool *pool = kv_pool_create(4);
  int pages[3];
  for (int i = 0; i < 3; i++) pages[i] = offer_first(pool, i);
  int blank = kv_pool_take(pool);
  for (int i = 0; i < 3; i++) kv_pool_release(pool, pages[i]);
  kv_pool_release(pool, blank);
  kv_pool_release(pool, reuse(pool, START, 0));
  assert_int_equal(kv_pool_available(pool), 4);

  assert_int_equal(kv_pool_take(pool), blank);
  assert_int_equal(kv_pool_take(pool), pages[1]);
  assert_int_equal(kv_pool_take(pool), pages[2]);
  assert_int_equal(reuse(pool, START, 1), NO_PAGE);
  assert_int_equal(reuse(pool, START, 0), pages[0]);
  kv_pool_free(pool);
}

// A pool of one page has one bucket, so every hash collides.
static void a_page_is_matched_by_its_tokens_and_prefix(void **state) {
  (void)state;
  struct kv_pool *pool = kv_pool_create(1);
  struct kv_prefix name = START;
  int page = offer(pool, &name, 7);
  assert_int_equal(reuse(pool, START, 8), NO_PAGE);
  assert_int_equal(reuse(pool, name, 7), NO_PAGE);
  assert_int_equal(reuse(pool, START, 7), page);
  kv_pool_free(pool);
}

static struct kv_prefix salted(char *salt, size_t bytes) {
  return (struct kv_prefix){.salt = {.items = salt, .count = bytes}};
}

static void a_first_page_is_matched_by_every_byte_of_its_salt(void **state) {
  (void)state;
  struct kv_pool *pool = kv_pool_create(1);
  char salt[] = "a\0b";
  struct kv_prefix prefix = salted(salt, 3);
  int page = offer(pool, &prefix, 7);
  salt[2] = 'c'; // The page outlives the request that the salt belongs to.
  assert_int_equal(reuse(pool, START, 7), NO_PAGE);
  assert_int_equal(reuse(pool, salted("a\0c", 3), 7), NO_PAGE);
  assert_int_equal(reuse(pool, salted("a\0b", 2), 7), NO_PAGE);
  assert_int_equal(reuse(pool, salted("a\0b", 4), 7), NO_PAGE);
  assert_int_equal(reuse(pool, salted("a\0b", 3), 7), page);

  kv_pool_release(pool, page);
  kv_pool_release(pool, page);
  assert_int_equal(offer_first(pool, 7), page);
  assert_int_equal(reuse(pool, salted("a\0b", 3), 7), NO_PAGE);
  assert_int_equal(reuse(pool, START, 7), page);
  kv_pool_free(pool);
}

static void a_shared_page_is_held_until_its_last_release(void **state) {
  (void)state;
  struct kv_pool *pool = kv_pool_create(1);
  int page = offer_first(pool, 7);
  assert_int_equal(reuse(pool, START, 7), page);
  assert_int_equal(kv_pool_holders(pool, page), 2);
  kv_pool_release(pool, page);
  assert_int_equal(kv_pool_available(pool), 0);
  kv_pool_release(pool, page);
  assert_int_equal(kv_pool_available(pool), 1);
  kv_pool_free(pool);
}

static void an_evicted_page_does_not_pass_on_what_followed_it(void **state) {
  (void)state;
  struct kv_pool *pool = kv_pool_create(2);
  struct kv_prefix prefix = START, other_prefix = START;
  int first = offer(pool, &prefix, 1);
  offer(pool, &prefix, 2);
  kv_pool_release(pool, first);
  assert_int_equal(offer(pool, &other_prefix, 3), first);
  assert_int_equal(reuse(pool, other_prefix, 2), NO_PAGE);
  kv_pool_free(pool);
}

static void a_second_offer_of_the_same_tokens_extends_the_first(void **state) {
  (void)state;
  struct kv_pool *pool = kv_pool_create(3);
  struct kv_prefix prefix = START, twin_prefix = START;
  int first = offer(pool, &prefix, 1);
  offer(pool, &twin_prefix, 1);
  int second = offer(pool, &twin_prefix, 2);
  assert_int_equal(reuse(pool, START, 1), first);
  assert_int_equal(reuse(pool, prefix, 2), second);
  kv_pool_free(pool);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(blank_pages_go_first_then_the_least_recently_used),
      cmocka_unit_test(a_page_is_matched_by_its_tokens_and_prefix),
      cmocka_unit_test(a_first_page_is_matched_by_every_byte_of_its_salt),
      cmocka_unit_test(a_shared_page_is_held_until_its_last_release),
      cmocka_unit_test(an_evicted_page_does_not_pass_on_what_followed_it),
      cmocka_unit_test(a_second_offer_of_the_same_tokens_extends_the_first),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
