#include "worker/control/launch.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "worker/base/clock.h"
#include "worker/base/environment.h"
#include "worker/base/numbers.h"
#include "worker/base/thread.h"

// Below the ports that Linux hands out by itself. A job's first steps get ports of their own.
enum { SLURM_FIRST_PORT = 20000, SLURM_PORT_COUNT = 9000, SLURM_PORTS_PER_JOB = 17 };
static const double PARENT_POLL_S = 0.5;

// The variables that launchers set, the innermost launcher first: torchrun or mpirun may run under
// srun, or in a pod.
static const struct launcher {
  const char *process, *process_count, *leader;
  const char *local_process, *local_count; // Among the processes on this host.
  const char *parent_proof; // Is set only if the launcher itself has started this process.
} LAUNCHERS[] = {
    {"RANK", "WORLD_SIZE", "MASTER_ADDR", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "MASTER_ADDR", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_NODE_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MASTER_ADDR", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", NULL},
    // Not SLURM_NTASKS, which a batch script has too without being a task.
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST", "SLURM_LOCALID", NULL, NULL},
    {"LWS_WORKER_INDEX", "LWS_GROUP_SIZE", "LWS_LEADER_ADDRESS", NULL, NULL, NULL},
};

// A launcher that lacks a variable has NULL for its name.
static const char *variable(const char *name) {
  return name ? environment_text(name, NULL) : NULL;
}

static bool read_integer(const char *name, const char *text, int min, int max, int *value,
                         struct error *error) {
  char *end;
  long number = strtol(text, &end, 10);
  *value = (int)number;
  return (end != text && !*end && number >= min && number <= max) ||
         error_input(error, "%s is '%s', not a whole number from %d to %d", name, text, min, max);
}

static bool variable_is(const char *name, int value) {
  return variable(name) && strtol(variable(name), NULL, 10) == value;
}

static bool is_slurm(const struct launcher *launcher) {
  return launcher && strcmp(launcher->process, "SLURM_PROCID") == 0;
}

// srun can set PMI's variables as well as its own, and then only its own name the leader.
static bool is_pmi_of_srun(const struct launcher *launcher) {
  return strcmp(launcher->process, "PMI_RANK") == 0 && !variable(launcher->local_count) &&
         variable("SLURM_STEP_NUM_TASKS");
}

static const struct launcher *find_launcher(void) {
  for (const struct launcher *each = LAUNCHERS; each < LAUNCHERS + COUNT_OF(LAUNCHERS); each++)
    if (variable(each->process) && variable(each->process_count) && !is_pmi_of_srun(each))
      return each;
  return NULL;
}

// Fills in what the options leave out. `*launcher` becomes NULL if they describe another launch.
static bool read_process(struct launch_options *given, const struct launcher **launcher,
                         struct error *error) {
  const struct launcher *found = *launcher;
  int count = 1, process = 0;
  if (found && given->process_count != 1 &&
      !(read_integer(found->process_count, variable(found->process_count), 1, CONTROL_MAX_RANKS,
                     &count, error) &&
        read_integer(found->process, variable(found->process), 0, count - 1, &process, error)))
    return false;
  if (!given->process_count) given->process_count = count;
  if (given->process_count != count) *launcher = NULL;
  if (given->process < 0 && given->process_count != count)
    return error_input(error, "--nodes %d needs --node-rank, as the launcher has started %d",
                       given->process_count, count);
  if (given->process < 0) given->process = process;
  return given->process < given->process_count ||
         error_input(error, "--node-rank %d needs --nodes %d or more", given->process,
                     given->process + 1);
}

// Of a list such as "rack[1-2]-gpu[01-04,07],spare".
static void copy_first_slurm_host(const char *list, char host[HOST_NAME_BYTES]) {
  size_t size = 0;
  for (bool in_brackets = false, skipping = false;
       *list && (in_brackets || *list != ',') && size < HOST_NAME_BYTES - 1; list++) {
    if (*list == '[' || *list == ']') {
      in_brackets = *list == '[';
      skipping = false;
      continue;
    }
    skipping |= in_brackets && (*list == ',' || *list == '-');
    if (!skipping) host[size++] = *list;
  }
  host[size] = '\0';
}

static bool find_default_port(const struct launcher *launcher, int *port, struct error *error) {
  *port = LAUNCH_DEFAULT_PORT;
  if (variable("MASTER_PORT")) { // Which torchrun itself holds.
    if (!read_integer("MASTER_PORT", variable("MASTER_PORT"), 1, RPC_MAX_PORT - 1, port, error))
      return false;
    ++*port;
  } else if (is_slurm(launcher) && variable("SLURM_JOB_ID") && variable("SLURM_STEP_ID")) {
    uint64_t job = strtoull(variable("SLURM_JOB_ID"), NULL, 10);
    uint64_t step = strtoull(variable("SLURM_STEP_ID"), NULL, 10);
    *port = SLURM_FIRST_PORT + (int)((job * SLURM_PORTS_PER_JOB + step) % SLURM_PORT_COUNT);
  }
  return true;
}

// Reads HOST, HOST:PORT, or an IPv6 address with or without brackets. Leaves a missing port alone.
static bool read_address(const char *name, const char *text, char host[HOST_NAME_BYTES], int *port,
                         struct error *error) {
  const char *colon = strrchr(text, ':');
  bool is_bare_ipv6 = text[0] != '[' && colon != strchr(text, ':');
  bool has_port = colon && !is_bare_ipv6 && !strchr(colon, ']');
  int size = (int)(has_port ? (size_t)(colon - text) : strlen(text));
  if (size == 0 || size > HOST_NAME_BYTES - 3 || strpbrk(text, "/ "))
    return error_input(error, "%s is '%s', not HOST or HOST:PORT", name, text);
  snprintf(host, HOST_NAME_BYTES, is_bare_ipv6 ? "[%.*s]" : "%.*s", size, text);
  return !has_port || read_integer("its port", colon + 1, 1, RPC_MAX_PORT, port, error) ||
         error_prefix(error, "%s", name);
}

static bool find_leader(const struct launch_options *given, const struct launcher *launcher,
                        char host[HOST_NAME_BYTES], int *port, struct error *error) {
  if (!find_default_port(launcher, port, error)) return false;
  if (given->leader) return read_address("--leader", given->leader, host, port, error);
  if (launcher && (variable_is(launcher->local_count, given->process_count) ||
                   (is_slurm(launcher) && variable_is("SLURM_STEP_NUM_NODES", 1))))
    return true;
  if (!launcher || !variable(launcher->leader))
    return error_input(error, "%d processes need --leader HOST:PORT, with the host of the first",
                       given->process_count);
  if (!is_slurm(launcher))
    return read_address(launcher->leader, variable(launcher->leader), host, port, error);
  copy_first_slurm_host(variable(launcher->leader), host);
  return true;
}

static void set_addresses(struct launch *launch, int port) {
  const char *host = launch->leader_host;
  bool is_ipv4 = inet_pton(AF_INET, host, &(struct in_addr){0}) == 1;
  launch->is_on_loopback = launch_is_loopback(host);
  snprintf(launch->leader_address, LAUNCH_ADDRESS_BYTES, "%s:%hu", host, (unsigned short)port);
  // A host's own name may lead to its loopback there, and to another interface from elsewhere.
  bool is_exact = is_ipv4 || host[0] == '[' || launch->is_on_loopback;
  snprintf(launch->listen_address, LAUNCH_ADDRESS_BYTES, "%s:%hu", is_exact ? host : "0.0.0.0",
           (unsigned short)port);
}

bool launch_is_loopback(const char *host) {
  struct in_addr ipv4;
  if (inet_pton(AF_INET, host, &ipv4) == 1)
    return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return strcmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

bool launch_find(struct launch_options given, struct launch *launch, struct error *error) {
  const struct launcher *launcher = find_launcher();
  if (!read_process(&given, &launcher, error)) return false;
  int rank_count = given.rank_count, port = 0;
  if (!rank_count)
    rank_count = given.process_count > 1 ? given.process_count : given.lone_rank_count;
  if (rank_count % given.process_count)
    return error_input(error, "--tp %d is not a multiple of the %d processes that were launched",
                       rank_count, given.process_count);
  *launch = (struct launch){.rank_count = rank_count,
                            .process_count = given.process_count,
                            .rank = given.process * (rank_count / given.process_count),
                            .leader_host = "127.0.0.1",
                            .is_first_on_host = given.process == 0 || !launcher ||
                                                !variable(launcher->local_process) ||
                                                variable_is(launcher->local_process, 0),
                            .is_launchers_child = launcher && variable(launcher->parent_proof)};
  if (given.process_count > 1 && !find_leader(&given, launcher, launch->leader_host, &port, error))
    return false;
  set_addresses(launch, port);
  return true;
}

// PR_SET_PDEATHSIG would fire as soon as the launcher's thread that has started us ends.
static void *await_orphaning(void *parent) {
  while (getppid() == *(pid_t *)parent) clock_sleep_s(PARENT_POLL_S);
  kill(getpid(), SIGTERM);
  return NULL;
}

void launch_watch_parent(void) {
  static pid_t parent;
  parent = getppid();
  pthread_detach(thread_start(await_orphaning, &parent));
}
