// The signals are blocked and waited for. Spawned ranks inherit the mask, so none dies of a signal
// that reaches it before it is set up.
#include "worker/control/stop_signal.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "worker/base/thread.h"
#include "worker/control/link.h"

enum { SHELL_SIGNAL_STATUS = 128 };

static struct {
  sigset_t signals;
  bool is_expected;
  atomic_bool has_lost_reader;
  sem_t deferred;

  pthread_mutex_t lock; // Guards the rest.
  struct control *control;
  bool has_left, is_deferred;
} stop = {.lock = PTHREAD_MUTEX_INITIALIZER};

// With the lock held, as is the next. The leader never gives it back, so it stays in its group.
static _Noreturn void end_group(int number) {
  fatal_hush();
  if (stop.control) control_call_off(stop.control);
  if (stop.is_expected) _exit(0);
  signal(number, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &stop.signals, NULL);
  raise(number);
  _exit(SHELL_SIGNAL_STATUS + number); // A container's first process cannot be killed so.
}

static void tell_leader(struct control *control) {
  if (!control) _exit(0);
  pthread_mutex_lock(&control->lock);
  bool stopping = control->stopping, has_joined = control->has_joined;
  pthread_mutex_unlock(&control->lock);
  if (stopping) return;
  if (!has_joined) _exit(0);
  link_send_empty_to_all(control, MESSAGE_KIND(STOP_SIGNAL));
}

static void *lead(void *unused) {
  int number;
  sigwait(&stop.signals, &number);
  pthread_mutex_lock(&stop.lock);
  if (!stop.is_deferred) end_group(stop.has_lost_reader ? SIGPIPE : number);
  pthread_mutex_unlock(&stop.lock);
  sem_post(&stop.deferred);
  return unused;
}

static void *follow(void *unused) {
  for (int number; sigwait(&stop.signals, &number) == 0;) {
    pthread_mutex_lock(&stop.lock);
    if (!stop.has_left) tell_leader(stop.control);
    pthread_mutex_unlock(&stop.lock);
  }
  return unused;
}

// SIGPIPE goes to the thread that has written, so no other can wait for it.
static void on_lost_reader(int number) {
  (void)number;
  stop.has_lost_reader = true;
  kill(getpid(), SIGTERM);
  for (;;) pause();
}

static bool is_ignored(int number) {
  struct sigaction action;
  return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void stop_signal_catch(bool is_leader) {
  sigemptyset(&stop.signals);
  sigaddset(&stop.signals, SIGTERM);
  // A script's shell ignores SIGINT for what it starts with `&`, and may stop its server by it.
  if (stop.is_expected || !is_ignored(SIGINT)) sigaddset(&stop.signals, SIGINT);
  if (!is_ignored(SIGHUP)) sigaddset(&stop.signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &stop.signals, NULL);
  if (is_leader && !is_ignored(SIGPIPE)) signal(SIGPIPE, on_lost_reader);
  sem_init(&stop.deferred, 0, 0);
  pthread_detach(thread_start(is_leader ? lead : follow, NULL));
}

void stop_signal_expect(void) {
  stop.is_expected = true;
  signal(SIGPIPE, SIG_IGN);
}

void stop_signal_defer(void) {
  pthread_mutex_lock(&stop.lock);
  stop.is_deferred = true;
  pthread_mutex_unlock(&stop.lock);
}

void stop_signal_await(void) {
  while (sem_wait(&stop.deferred) != 0) continue;
}

void stop_signal_set_control(struct control *control) {
  pthread_mutex_lock(&stop.lock);
  stop.control = control;
  stop.has_left = !control;
  pthread_mutex_unlock(&stop.lock);
}
