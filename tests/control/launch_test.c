// What each launcher's variables say about a process's place.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "worker/base/numbers.h"
#include "worker/control/launch.h"

#define TORCHRUN "RANK=9 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8 MASTER_ADDR=head MASTER_PORT=29500 "
#define MPI "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 "
#define SBATCH "SLURM_NTASKS=2 SLURM_PROCID=1 SLURM_JOB_ID=100 "
#define SRUN SBATCH "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_STEP_ID=3 "
#define LWS "LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=llm-0.llm.default "
#define NOTHING                                                                                    \
  { 0, 0, -1, NULL, 1 }

// The outcome is "RANK/RANK_COUNT LEADER LISTENER", or a part of the error.
static const struct {
  const char *environment;
  struct launch_options given;
  const char *outcome;
} CASES[] = {
    {"", NOTHING, "0/1 127.0.0.1:0 127.0.0.1:0"},
    {"", {8, 0, -1, NULL, 1}, "0/8 127.0.0.1:0 127.0.0.1:0"},
    {"", {8, 2, 1, "10.0.0.1:7", 1}, "4/8 10.0.0.1:7 10.0.0.1:7"},
    {"", {0, 2, 1, "head", 1}, "1/2 head:29555 0.0.0.0:29555"},
    {"", {0, 2, 1, "[fd00::1]:7", 1}, "1/2 [fd00::1]:7 [fd00::1]:7"},
    {"", {0, 2, 1, "fd00::1", 1}, "1/2 [fd00::1]:29555 [fd00::1]:29555"},
    {"", {0, 2, 1, "localhost:7", 1}, "1/2 localhost:7 localhost:7"},
    {TORCHRUN, NOTHING, "9/16 head:29501 0.0.0.0:29501"},
    {TORCHRUN "LOCAL_WORLD_SIZE=16", NOTHING, "9/16 127.0.0.1:29501 127.0.0.1:29501"},
    {SRUN LWS MPI TORCHRUN, NOTHING, "9/16 head:29501 0.0.0.0:29501"},
    {TORCHRUN, {2, 1, -1, NULL, 1}, "0/2 127.0.0.1:0 127.0.0.1:0"},
    {MPI "OMPI_COMM_WORLD_LOCAL_SIZE=4", NOTHING, "3/4 127.0.0.1:29555 127.0.0.1:29555"},
    {SRUN MPI "MASTER_ADDR=head", NOTHING, "3/4 head:29555 0.0.0.0:29555"},
    {"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", NOTHING, "1/2 127.0.0.1:29555 127.0.0.1:29555"},
    {SBATCH, NOTHING, "0/1 127.0.0.1:0 127.0.0.1:0"},
    {SRUN "SLURM_STEP_NODELIST=gpu[01-04,07]",
     {16, 0, -1, NULL, 1},
     "8/16 gpu01:21703 0.0.0.0:21703"},
    {SRUN "SLURM_STEP_NODELIST=r[2,4]-n[09-12]x,b", NOTHING, "1/2 r2-n09x:21703 0.0.0.0:21703"},
    {SRUN "SLURM_STEP_NODELIST=a-1,b PMI_RANK=1 PMI_SIZE=2", NOTHING,
     "1/2 a-1:21703 0.0.0.0:21703"},
    {SRUN "SLURM_STEP_NUM_NODES=1 SLURM_STEP_ID=4", NOTHING, "1/2 127.0.0.1:21704 127.0.0.1:21704"},
    {LWS, {16, 0, -1, NULL, 1}, "8/16 llm-0.llm.default:29555 0.0.0.0:29555"},

    {SRUN MPI "SLURM_STEP_NODELIST=a,b", NOTHING, "4 processes need --leader"},
    {"", {0, 2, 1, NULL, 1}, "2 processes need --leader"},
    {"", {0, 2, -1, "head", 1}, "--nodes 2 needs --node-rank"},
    {"", {0, 2, 2, "head", 1}, "--node-rank 2 needs --nodes 3"},
    {"", {0, 2, 1, "http://head", 1}, "--leader is 'http://head'"},
    {"", {0, 2, 1, "head:0", 1}, "--leader: its port is '0'"},
    {LWS, {3, 0, -1, NULL, 1}, "--tp 3 is not a multiple of the 2 processes"},
    {TORCHRUN "RANK=16", NOTHING, "RANK is '16', not a whole number from 0 to 15"},
    {TORCHRUN "MASTER_PORT=tcp", NOTHING, "MASTER_PORT is 'tcp'"},
};

static void each_case_has_its_outcome(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    char *environment = string_format("%s", CASES[i].environment), *rest;
    for (char *each = strtok_r(environment, " ", &rest); each; each = strtok_r(NULL, " ", &rest))
      putenv(each);
    struct launch launch;
    struct error outcome;
    if (launch_find(CASES[i].given, &launch, &outcome))
      snprintf(outcome.message, sizeof outcome.message, "%d/%d %s %s", launch.rank,
               launch.rank_count, launch.leader_address, launch.listen_address);
    clearenv();
    free(environment);
    if (!strstr(outcome.message, CASES[i].outcome))
      fail_msg("case %zu: '%s' lacks '%s'", i, outcome.message, CASES[i].outcome);
  }
}

int main(void) {
  clearenv();
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_case_has_its_outcome)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
