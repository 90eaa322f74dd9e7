// Which paths are tried on which machine, and what is said of the others.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "collective/policy.h"

#define AUTO ALL_REDUCE_AUTO
#define NCCL ALL_REDUCE_NCCL
#define PEER ALL_REDUCE_PEER

enum { SAFE = 23007 };

// For each path, a part of the reason against it, or NULL.
static const struct {
  struct policy policy;
  const char *window, *peer;
  const char *variable, *value;
} CASES[] = {
    {{AUTO, 8, LINK_NVLINK, SAFE}, NULL, NULL, NULL, NULL},
    {{AUTO, 8, LINK_NVLINK, 22707}, NULL, NULL, NULL, NULL},
    {{AUTO, 8, LINK_NVLINK, 22605}, "2.26.5 has no windows", NULL, NULL, NULL},
    {{AUTO, 8, LINK_NVLINK, 22803}, "2.28.3 reads partial sums too early", NULL, NULL, NULL},
    {{NCCL, 8, LINK_NVLINK, 23004}, "2.30.7 and later", "--allreduce is nccl", NULL, NULL},
    {{PEER, 2, LINK_SAME_GPU, 23004}, "2.30.4 reads", NULL, NULL, NULL},
    {{AUTO, 16, LINK_NVLINK, SAFE}, NULL, "more than 8", NULL, NULL},
    {{AUTO, 2, LINK_SAME_GPU, SAFE}, "share a GPU", NULL, NULL, NULL},
    {{NCCL, 2, LINK_SAME_GPU, SAFE}, NULL, "--allreduce is nccl", NULL, NULL},
    {{AUTO, 2, LINK_PCIE, SAFE}, "NVLink", NULL, NULL, NULL},
    {{AUTO, 4, LINK_PCIE, SAFE}, "NVLink", "NVLink", NULL, NULL},
    {{PEER, 4, LINK_PCIE, SAFE}, "NVLink", NULL, NULL, NULL},
    {{AUTO, 2, LINK_HOST, SAFE}, "NVLink", "P2P", NULL, NULL},
    {{AUTO, 2, LINK_HIDDEN, SAFE}, "NVLink", "P2P", NULL, NULL},
    {{PEER, 2, LINK_NETWORK, SAFE}, "several hosts", "several hosts", NULL, NULL},
    {{AUTO, 8, LINK_NVLINK, SAFE}, "NCCL_P2P_DISABLE", "NCCL_P2P_DISABLE", "NCCL_P2P_DISABLE", "1"},
    {{AUTO, 8, LINK_NVLINK, SAFE}, NULL, NULL, "NCCL_P2P_DISABLE", "0"},
    {{AUTO, 8, LINK_NVLINK, SAFE}, NULL, NULL, "NCCL_P2P_LEVEL", "NVL"},
    {{AUTO, 2, LINK_PCIE, SAFE}, "NVLink", "NCCL_P2P_LEVEL", "NCCL_P2P_LEVEL", "NVL"},
    {{AUTO, 2, LINK_PCIE, SAFE}, "NVLink", "NCCL_P2P_LEVEL is PXB", "NCCL_P2P_LEVEL", "PXB"},
    {{AUTO, 2, LINK_PCIE, SAFE}, "NVLink", NULL, "NCCL_P2P_LEVEL", "SYS"},
};

static void expect(size_t index, enum path path, const char *reason) {
  struct error why_not = {0};
  bool allows = policy_allows(CASES[index].policy, path, &why_not);
  if (allows != !reason || (reason && !strstr(why_not.message, reason)))
    fail_msg("case %zu, %s: '%s'", index, path_name(path), why_not.message);
}

static void each_case_has_its_outcome(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    unsetenv("NCCL_P2P_DISABLE");
    unsetenv("NCCL_P2P_LEVEL");
    if (CASES[i].variable) setenv(CASES[i].variable, CASES[i].value, true);
    expect(i, PATH_WINDOW, CASES[i].window);
    expect(i, PATH_PEER, CASES[i].peer);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_case_has_its_outcome)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
