// A proof passes a sound path, and catches one that is wrong in a single value, or never ends.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "collective/paths.h"
#include "collective/proof.h"
#include "tests/collective/forked.h"
#include "worker/base/clock.h"

enum { RANKS = 3, MAX_COUNT = 4096, REFUSED = 3 };

static struct collective sound;
static enum { NO_FAULT, WRONG_SMALL_SUM, WRONG_GATHER, HANG } fault;

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  while (fault == HANG) pause();
  sound.reduce_into(collective, residual, count);
  if (fault == WRONG_SMALL_SUM && count < 16) ((float *)residual)[count - 1] += 1;
}

static void all_gather(struct collective *collective, void *parts, size_t bytes) {
  sound.all_gather(collective, parts, bytes);
  if (fault == WRONG_GATHER) *(char *)parts ^= 1;
}

static int prove(struct bootstrap ranks) {
  struct device *device = cpu_device_open(DTYPE_F32, 1);
  struct collective *collective = host_open(device, ranks, MAX_COUNT);
  sound = *collective;
  if (ranks.rank == RANKS - 1) {
    collective->reduce_into = reduce_into;
    collective->all_gather = all_gather;
  }
  struct error why_not;
  void *residual = device->allocate(device, MAX_COUNT * sizeof(float));
  if (proof_run(collective, residual, true, &why_not)) return 0;
  return strstr(why_not.message, "rank 2 got") ? REFUSED : REFUSED + 1;
}

static void a_sound_path_passes(void **state) {
  (void)state;
  fault = NO_FAULT;
  assert_int_equal(forked_run(RANKS, prove), 0);
}

static void one_wrong_value_on_one_rank_fails_it(void **state) {
  (void)state;
  for (fault = WRONG_SMALL_SUM; fault <= WRONG_GATHER; fault++)
    assert_int_equal(forked_run(RANKS, prove), REFUSED);
}

static void a_hang_ends_within_30_s_and_names_the_path(void **state) {
  (void)state;
  fault = HANG;
  FILE *log = tmpfile();
  int own_log = dup(STDERR_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  double started_s = clock_now_s();
  int status = forked_run(RANKS, prove);
  dup2(own_log, STDERR_FILENO);
  char text[ERROR_MESSAGE_BYTES] = "";
  assert_true(pread(fileno(log), text, sizeof text - 1, 0) > 0);
  fclose(log);
  assert_int_equal(status, ERROR_FAILURE);
  assert_true(clock_now_s() - started_s < 30);
  assert_non_null(strstr(text, "sums through gRPC has taken more than 20 s; check the network"));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_sound_path_passes),
                                     cmocka_unit_test(one_wrong_value_on_one_rank_fails_it),
                                     cmocka_unit_test(a_hang_ends_within_30_s_and_names_the_path)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
