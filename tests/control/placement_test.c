// Ranks get GPUs of their own, whichever ones their launcher lets them see.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/control/placement.h"

enum { MAX_RANKS = 4 };

// A view is a host's letter and its GPUs' digits. The outcome has "GPU/SHARERS/IDLE" for each rank,
// or is a part of the error.
static const struct {
  const char *views[MAX_RANKS];
  bool may_share;
  const char *outcome;
} CASES[] = {
    {{"a12", "a12", "b34", "b34"}, false, "0/1/0 1/1/0 0/1/0 1/1/0 ."},
    {{"a12", "b34", "a12", "b34"}, false, "0/1/0 0/1/0 1/1/0 1/1/0 ."},
    {{"a1", "a2", "a3"}, false, "0/1/0 0/1/0 0/1/0 ."},
    {{"a12", "a12", "a34", "a34"}, false, "0/1/0 1/1/0 0/1/0 1/1/0 ."},
    {{"a1234", "a1234"}, false, "0/1/2 1/1/2 ."},
    {{"a12", "a12", "a12"}, true, "0/2/0 1/1/0 0/2/0 shared ."},
    {{"a", "a", "b"}, false, "-1/2/0 -1/2/0 -1/1/0 shared ."},
    {{"a12", "a12", "a12"}, false, "the 2 that rank 2 on a can see are taken"},
    {{"a1", "b1"}, false, "add --share-gpu"},
    {{"a1", "b", "b", "c2"}, false, "none for ranks 1-2 (1 is on b)"},
};

#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

static void each_case_has_its_outcome(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    struct placement_view views[MAX_RANKS] = {0};
    int count = 0;
    for (const char *view; count < MAX_RANKS && (view = CASES[i].views[count]); count++) {
      views[count].host[0] = *view;
      while (*++view) views[count].gpu_ids[views[count].gpu_count++] = (uint64_t)*view;
    }
    struct placement all[MAX_RANKS];
    struct error outcome = {0};
    if (placement_assign(views, count, CASES[i].may_share, all, &outcome)) {
      for (struct placement *each = all; each < all + count; each++)
        APPEND(outcome.message, "%d/%d/%d ", each->gpu, each->sharer_count, each->idle_gpu_count);
      APPEND(outcome.message, "%s.", all->group_shares_devices ? "shared " : "");
    }
    if (!strstr(outcome.message, CASES[i].outcome))
      fail_msg("case %zu: '%s' lacks '%s'", i, outcome.message, CASES[i].outcome);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_case_has_its_outcome)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
