// Orders reach every follower whole, and are packed once however many there are.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/numbers.h"
#include "worker/control/control.h"

enum {
  RANK_COUNT = 4,
  PATIENCE_S = 60,
  ADDRESS_BYTES = 64,
  PLAN_TOKENS = 20000,
  MASK_WORDS = 8016
};

static const struct step_order ORDERS[] = {{.launches = true},
                                           {.launches = true, .collects = true},
                                           {.finishes = true},
                                           {.collects = true}};

// The linker sends the program's calls of protobuf_c_message_pack here.
static atomic_int pack_count;
size_t real_pack(const void *message, uint8_t *out) __asm__("__real_protobuf_c_message_pack");
size_t counted_pack(const void *message, uint8_t *out) __asm__("__wrap_protobuf_c_message_pack");

size_t counted_pack(const void *message, uint8_t *out) {
  pack_count++;
  return real_pack(message, out);
}

static struct control *open_rank(int rank, const char *leader_address) {
  struct control_options options = {.rank = rank,
                                    .rank_count = RANK_COUNT,
                                    .address = leader_address,
                                    .token = "token",
                                    .rank_timeout_s = PATIENCE_S,
                                    .join_timeout_s = PATIENCE_S};
  struct control *control = control_open(&options, &(struct error){0});
  ASSERT(control);
  return control;
}

static uint64_t digest(struct step_order order, const struct step_plan *plan) {
  uint64_t hash = hash_step(hash_step(order.launches, order.collects), order.finishes);
  for (size_t i = 0; order.finishes && i < plan->masks.count; i++)
    hash = hash_step(hash + plan->mask_count, plan->masks.items[i]);
  for (size_t i = 0; order.launches && i < plan->tokens.count; i++)
    hash = hash_step(hash + plan->number, (uint64_t)plan->tokens.items[i]);
  return hash;
}

// Answers each order with its digest.
static void follow(int rank, int address_pipe) {
  alarm(PATIENCE_S);
  char address[ADDRESS_BYTES];
  ASSERT(read(address_pipe, address, sizeof address) == sizeof address);
  struct control *control = open_rank(rank, address);
  ASSERT(control_join(control, &(struct spawned){0}, &(struct error){0}));
  struct step_plan plan = {0};
  for (struct step_order order; control_await_order(control, &order, &plan);)
    control_acknowledge(control, (struct acknowledgement){.checksum = digest(order, &plan)});
  _exit(0);
}

static struct control *start_group(void) {
  int ends[2];
  assert_int_equal(pipe(ends), 0);
  for (int rank = 1; rank < RANK_COUNT; rank++)
    if (fork() == 0) follow(rank, ends[0]); // Before gRPC starts, which does not survive it.
  struct control *leader = open_rank(0, "127.0.0.1:0");
  char address[ADDRESS_BYTES] = {0};
  strncpy(address, control_address(leader), sizeof address - 1);
  for (int rank = 1; rank < RANK_COUNT; rank++)
    assert_int_equal(write(ends[1], address, sizeof address), sizeof address);
  assert_true(control_join(leader, &(struct spawned){0}, &(struct error){0}));
  return leader;
}

static void an_order_is_packed_once_for_all_followers(void **state) {
  (void)state;
  struct control *leader = start_group();
  struct step_plan plan = {.mask_count = 2};
  for (uint32_t word = 0; word < MASK_WORDS; word++) array_push(&plan.masks, ~word);
  for (int32_t id = 0; id < PLAN_TOKENS; id++) array_push(&plan.tokens, id);
  for (size_t i = 0; i < COUNT_OF(ORDERS); i++, plan.number++) {
    pack_count = 0;
    control_send_order(leader, ORDERS[i], &plan);
    assert_int_equal(pack_count, 1);
    for (int rank = 1; rank < RANK_COUNT; rank++)
      assert_int_equal(control_await_acknowledgement(leader, rank).checksum,
                       digest(ORDERS[i], &plan));
  }
  step_plan_free(&plan);
  control_close(leader);
  for (int status; wait(&status) > 0;) assert_int_equal(status, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_order_is_packed_once_for_all_followers)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
