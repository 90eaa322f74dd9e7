// The links between ranks, on a machine that a stand-in for NVML describes.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "collective/topology.h"
#include "tests/collective/forked.h"
#include "worker/base/numbers.h"

// GPUs 0 and 1 have NVLink, 2 has P2P with them, 3 has none, and a cgroup hides 9.
static int start(void) {
  return 0;
}

static int find(const char *bus_id, const char **gpu) {
  *gpu = strchr("0123", *bus_id);
  return !*gpu;
}

static int p2p_status(const char *from, const char *to, int capability, int *status) {
  *status = MAX(*from, *to) > (capability == 2 ? '1' : '2');
  return 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for what replaces a function.
void *__wrap_dlopen(const char *name, int flags), *__wrap_dlsym(void *library, const char *name);

void *__wrap_dlopen(const char *name, int flags) {
  (void)flags;
  return (void *)name;
}

void *__wrap_dlsym(void *library, const char *name) {
  (void)library;
  return strstr(name, "Init")  ? (void *)start
         : strstr(name, "P2P") ? (void *)p2p_status
                               : (void *)find;
}
// NOLINTEND(bugprone-reserved-identifier)

enum { RANKS = 3 };

// A seat is a host's letter and a GPU's digit.
static const struct machine {
  const char *seats[RANKS];
  enum link farthest;
  bool shares_gpus, hides_gpus;
} MACHINES[] = {{{"a0", "a0", "a0"}, LINK_SAME_GPU, true, false},
                {{"a0", "a1", "a1"}, LINK_NVLINK, true, false},
                {{"a0", "a1", "a2"}, LINK_PCIE, false, false},
                {{"a0", "a1", "a3"}, LINK_HOST, false, false},
                {{"a0", "a1", "a9"}, LINK_HIDDEN, false, true},
                {{"a0", "a1", "b0"}, LINK_NETWORK, false, false},
                {{"a", "a", "a"}, LINK_HOST, false, false}};
static const struct machine *machine;

static int survey(struct bootstrap ranks) {
  struct seat seat = {.host = {machine->seats[ranks.rank][0]},
                      .bus_id = {machine->seats[ranks.rank][1]}};
  struct topology topology = topology_survey(&ranks, &seat);
  return topology.farthest != machine->farthest || topology.shares_gpus != machine->shares_gpus ||
         topology.hides_gpus != machine->hides_gpus;
}

static void every_rank_sees_the_machine_as_it_is(void **state) {
  (void)state;
  for (machine = MACHINES; machine < MACHINES + COUNT_OF(MACHINES); machine++)
    if (forked_run(RANKS, survey)) fail_msg("machine %td", machine - MACHINES);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_rank_sees_the_machine_as_it_is)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
