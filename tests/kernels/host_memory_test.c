// The CPU's free memory, under made-up trees of /proc and /sys.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "kernels/cpu/cpu.h"

enum { MACHINE_BYTES = 100 * 1024 };

#define V1 "sys/fs/cgroup/memory/"
#define V2 "sys/fs/cgroup/"

static void put(const char *root, const char *name, const char *text) {
  char *path = string_format("%s/%s", root, name);
  for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  assert_int_equal(fclose(file), 0);
  free(path);
}

static int create_root(void **state) {
  *state = mkdtemp(string_format("/tmp/lockstep-root-XXXXXX"));
  assert_non_null(*state);
  put(*state, "proc/meminfo", "MemTotal: 900 kB\nMemFree: 20 kB\nMemAvailable:  100 kB\n");
  return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)type, (void)place;
  return remove(path);
}

static int remove_root(void **state) {
  int failed = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return failed;
}

static void without_a_limit_the_machine_decides(void **state) {
  const char *root = *state;
  assert_int_equal(cpu_free_bytes(root), MACHINE_BYTES);
  put(root, "proc/self/cgroup", "4:memory:/\n0::/\n");
  put(root, V2 "memory.max", "max\n");
  put(root, V2 "memory.current", "5000\n");
  put(root, V1 "memory.limit_in_bytes", "9223372036854771712\n");
  put(root, V1 "memory.usage_in_bytes", "5000\n");
  assert_int_equal(cpu_free_bytes(root), MACHINE_BYTES);
}

static void version_2_takes_off_all_use_but_the_page_cache(void **state) {
  const char *root = *state;
  put(root, "proc/self/cgroup", "0::/\n");
  put(root, V2 "memory.max", "9000\n");
  put(root, V2 "memory.current", "5000\n");
  // Shared memory is in `file` too, and cannot be dropped.
  put(root, V2 "memory.stat",
      "anon 3900\nfile 1100\nshmem 980\ninactive_file 100\nactive_file 20\n");
  assert_int_equal(cpu_free_bytes(root), 9000 - 5000 + 120);
  put(root, V2 "memory.current", "9500\n");
  assert_int_equal(cpu_free_bytes(root), 0);
  put(root, V2 "memory.current", "50\n"); // The files are not read at one instant.
  assert_int_equal(cpu_free_bytes(root), 9000);
}

static void version_1_does_too_in_a_container_that_sees_only_its_own_cgroup(void **state) {
  const char *root = *state;
  put(root, "proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/f00\n0::/\n");
  put(root, V1 "memory.limit_in_bytes", "9000\n");
  put(root, V1 "memory.usage_in_bytes", "5000\n");
  put(root, V1 "memory.stat",
      "inactive_file 1\nactive_file 2\ntotal_inactive_file 100\ntotal_active_file 20\n");
  assert_int_equal(cpu_free_bytes(root), 9000 - 5000 + 120);
}

static void the_cgroup_with_the_least_left_decides(void **state) {
  const char *root = *state;
  put(root, "proc/self/cgroup", "1:name=systemd:/other\n0::/job 7/step::0\n");
  put(root, V2 "other/memory.max", "1\n");
  put(root, V2 "job 7/step::0/memory.max", "6000\n");
  put(root, V2 "job 7/step::0/memory.current", "1000\n");
  put(root, V2 "job 7/memory.max", "9000\n");
  put(root, V2 "job 7/memory.current", "2000\n");
  assert_int_equal(cpu_free_bytes(root), 5000);
  put(root, V2 "job 7/memory.current", "7000\n");
  assert_int_equal(cpu_free_bytes(root), 2000);
}

#define UNDER_ROOT(test) cmocka_unit_test_setup_teardown(test, create_root, remove_root)

int main(void) {
  const struct CMUnitTest tests[] = {
      UNDER_ROOT(without_a_limit_the_machine_decides),
      UNDER_ROOT(version_2_takes_off_all_use_but_the_page_cache),
      UNDER_ROOT(version_1_does_too_in_a_container_that_sees_only_its_own_cgroup),
      UNDER_ROOT(the_cgroup_with_the_least_left_decides),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
