// Each gate has a range of descriptors, to which it moves the connections that it accepts. So the
// kernel does the counting, and a full port takes nothing from another, or from the process's
// files.
#include "worker/rpc/gate.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "worker/base/array.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"

enum { MAX_DESCRIPTORS = 1 << 15, LINGER_MS = 1000, RECHECK_MS = 50 };
static const double WARNING_PERIOD_S = 60, SHORTAGE_PAUSE_S = 0.01;

struct gate {
  struct gate *older;
  int port, first_descriptor, end_descriptor;
  bool is_short_of_files;
  _Atomic uint64_t received_bytes;
  sem_t has_received;
  // By the peer's port. Two hosts that use the same one only make for a longer wait.
  _Atomic double *reading_until_s;

  pthread_mutex_t lock; // Guards the rest.
  bool is_closed;
  double next_warning_s;
};

static _Atomic(struct gate *) newest;

// The program's libraries link to these, which go on to the C library's, or a sanitizer's.
int gated_accept(int listener, struct sockaddr *peer, socklen_t *peer_bytes,
                 int flags) __asm__("accept4");
ssize_t gated_receive(int connection, struct msghdr *message, int flags) __asm__("recvmsg");
static __typeof__(gated_accept) *system_accept;
static __typeof__(gated_receive) *system_receive;

__attribute__((constructor)) static void find_system_calls(void) {
  system_accept = dlsym(RTLD_NEXT, "accept4");
  system_receive = dlsym(RTLD_NEXT, "recvmsg");
}

static int raise_file_limit(void) {
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  return MIN(getdtablesize(), MAX_DESCRIPTORS);
}

// Ranges are dealt out from the top, and none takes more than half of what is left.
struct gate *gate_open(int port, int max_connections) {
  struct gate *gate = NEW(struct gate, 1), *older = newest;
  int end = older ? older->first_descriptor : raise_file_limit();
  *gate = (struct gate){.older = older,
                        .port = port,
                        .first_descriptor = end - MIN(max_connections, end / 2),
                        .end_descriptor = end,
                        .is_short_of_files = max_connections > end / 2,
                        .reading_until_s = NEW(_Atomic double, UINT16_MAX + 1),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
  sem_init(&gate->has_received, 0, 0);
  newest = gate;
  return gate;
}

int gate_port_of(int descriptor) {
  struct sockaddr_in6 address = {0}; // IPv4 has its port at the same place.
  getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address});
  bool has_port = address.sin6_family == AF_INET || address.sin6_family == AF_INET6;
  return has_port ? ntohs(address.sin6_port) : 0;
}

// With the gate's lock held.
static void warn_of_refusal(struct gate *gate) {
  if (clock_now_s() < gate->next_warning_s) return;
  gate->next_warning_s = clock_now_s() + WARNING_PERIOD_S;
  log_warning("port %d has %d connections, and refuses more%s", gate->port,
              gate->end_descriptor - gate->first_descriptor,
              gate->is_short_of_files ? "; raise the limit on open files (ulimit -Hn)" : "");
}

// Closes `accepted`. Returns the connection's place in the range, or -1 if it has none.
static int admit(struct gate *gate, int accepted) {
  pthread_mutex_lock(&gate->lock);
  int moved = gate->is_closed ? -1 : fcntl(accepted, F_DUPFD_CLOEXEC, gate->first_descriptor);
  close(accepted);
  if (moved >= gate->end_descriptor) {
    close(moved);
    moved = -1;
  }
  if (moved < 0 && !gate->is_closed) warn_of_refusal(gate);
  pthread_mutex_unlock(&gate->lock);
  return moved;
}

int gated_accept(int listener, struct sockaddr *peer, socklen_t *peer_bytes, int flags) {
  struct gate *gate = newest;
  for (int port = gate_port_of(listener); gate && gate->port != port;) gate = gate->older;
  if (!gate) return system_accept(listener, peer, peer_bytes, flags);
  for (int accepted; (accepted = system_accept(listener, peer, peer_bytes, flags)) >= 0;) {
    int admitted = admit(gate, accepted);
    if (admitted >= 0) return admitted;
  }
  if (errno == EAGAIN || errno == EINTR) return -1;
  // The machine is short of files or memory. The caller is to try again, but not in a tight loop.
  clock_sleep_s(SHORTAGE_PAUSE_S);
  errno = EAGAIN;
  return -1;
}

ssize_t gated_receive(int connection, struct msghdr *message, int flags) {
  ssize_t bytes = system_receive(connection, message, flags);
  struct gate *gate = newest;
  while (gate && connection >= gate->end_descriptor) gate = gate->older;
  if (bytes > 0 && gate && connection >= gate->first_descriptor) {
    uint64_t before = atomic_fetch_add(&gate->received_bytes, (uint64_t)bytes);
    if ((before + (uint64_t)bytes) / MIB > before / MIB) gate_wake(gate);
  }
  return bytes;
}

uint64_t gate_received_bytes(const struct gate *gate) {
  return gate->received_bytes;
}

void gate_await_bytes(struct gate *gate) {
  while (sem_wait(&gate->has_received) != 0) continue;
}

void gate_wake(struct gate *gate) {
  sem_post(&gate->has_received);
}

void gate_expect_reader(struct gate *gate, uint16_t peer_port, double until_s) {
  gate->reading_until_s[peer_port] = until_s;
}

struct connections ARRAY_OF(struct pollfd);

// A peer that has sent nothing waits for no answer.
static bool has_spoken(int connection) {
  struct tcp_info counts = {0};
  getsockopt(connection, IPPROTO_TCP, TCP_INFO, &counts, &(socklen_t){sizeof counts});
  return counts.tcpi_bytes_received > 0;
}

// The library is left with /dev/null, which it takes for a broken connection.
static struct connections take_connections(const struct gate *gate) {
  struct connections taken = {0};
  int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int held = gate->first_descriptor; held < gate->end_descriptor; held++) {
    int own = gate_port_of(held) == gate->port ? fcntl(held, F_DUPFD_CLOEXEC, 0) : -1;
    if (own < 0) continue;
    dup3(nothing, held, O_CLOEXEC);
    shutdown(own, SHUT_WR);
    if (has_spoken(own))
      array_push(&taken, (struct pollfd){.fd = own, .events = POLLIN});
    else
      close(own);
  }
  close(nothing);
  return taken;
}

// Drops what the peer has sent.
static bool has_hung_up(int connection) {
  char dropped[BUFSIZ];
  ssize_t bytes = recv(connection, dropped, sizeof dropped, MSG_DONTWAIT);
  return bytes == 0 || (bytes < 0 && errno != EAGAIN);
}

// What the peer's kernel has acknowledged, a paused peer has still not read, and TCP does not tell.
static bool may_have_to_read(const struct gate *gate, int connection) {
  int unacknowledged = 0; // The end of the stream counts as a byte.
  struct tcp_info times = {0};
  struct sockaddr_in6 peer = {0};
  ioctl(connection, SIOCOUTQ, &unacknowledged);
  getsockopt(connection, IPPROTO_TCP, TCP_INFO, &times, &(socklen_t){sizeof times});
  getpeername(connection, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
  return unacknowledged > 1 || times.tcpi_last_data_sent < LINGER_MS ||
         clock_now_s() < gate->reading_until_s[ntohs(peer.sin6_port)];
}

// A closed socket answers its peer's next ping with a reset, and that peer then drops whatever it
// has yet to read. gRPC's own graceful shutdown would wait too, but it answers the calls that cross
// its GOAWAY with CANCELLED, which no client tries again.
void gate_close(struct gate *gate, double deadline_s) {
  pthread_mutex_lock(&gate->lock);
  gate->is_closed = true;
  pthread_mutex_unlock(&gate->lock);
  struct connections open = take_connections(gate);
  while (open.count && clock_now_s() < deadline_s) {
    poll(open.items, open.count, RECHECK_MS);
    for (size_t i = open.count; i-- > 0;) {
      struct pollfd each = open.items[i];
      if (!(each.revents && has_hung_up(each.fd)) && may_have_to_read(gate, each.fd)) continue;
      close(each.fd);
      open.items[i] = open.items[--open.count];
    }
  }
  for (size_t i = 0; i < open.count; i++) close(open.items[i].fd);
  array_free(&open);
}
