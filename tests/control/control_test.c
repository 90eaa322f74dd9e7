// A start that fails halfway, which a whole group cannot be made to do on cue.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/control/control.h"

enum { PATIENCE_S = 20, ADDRESS_BYTES = 64 };

static struct control *open_rank_of_two(int rank, const char *leader_address) {
  struct control_options options = {.rank = rank,
                                    .rank_count = 2,
                                    .address = leader_address,
                                    .token = "token",
                                    .rank_timeout_s = PATIENCE_S,
                                    .join_timeout_s = PATIENCE_S};
  struct error error;
  struct control *control = control_open(&options, &error);
  ASSERT(control);
  return control;
}

static void follow_and_wait_for_data(int address_pipe) {
  alarm(PATIENCE_S);
  char address[ADDRESS_BYTES] = {0}, data;
  ASSERT(read(address_pipe, address, sizeof address - 1) > 0);
  struct control *control = open_rank_of_two(1, address);
  ASSERT(control_join(control, &(struct spawned){0}, &(struct error){0}));
  control_broadcast(control, &data, sizeof data);
  _exit(0);
}

static void a_follower_leaves_when_the_leader_gives_up(void **state) {
  (void)state;
  int ends[2], status;
  assert_int_equal(pipe(ends), 0);
  pid_t follower = fork(); // Before gRPC starts, which does not survive it.
  if (follower == 0) follow_and_wait_for_data(ends[0]);

  struct control *leader = open_rank_of_two(0, "127.0.0.1:0");
  const char *address = control_address(leader);
  assert_int_equal(write(ends[1], address, strlen(address)), strlen(address));
  assert_true(control_join(leader, &(struct spawned){0}, &(struct error){0}));
  control_close(leader);

  assert_int_equal(waitpid(follower, &status, 0), follower);
  assert_true(WIFEXITED(status));
  assert_int_equal(WEXITSTATUS(status), ERROR_FAILURE);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_follower_leaves_when_the_leader_gives_up),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
