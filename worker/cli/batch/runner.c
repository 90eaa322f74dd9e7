#include "worker/cli/batch/runner.h"

#include <pthread.h>
#include <sys/queue.h>

#include "worker/api/openai/exchange.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/cli/batch/entry.h"

enum { MAX_HELD_BYTES = 32 << 20 }; // Of the bodies of all jobs. One more may pass it.

// A request that finds no room even when it is alone gets that as its answer, after so many tries.
enum { MAX_LONE_REFUSALS = 5 };
static const double LONE_PAUSE_S = 0.5, REPORT_PERIOD_S = 5;

struct job {
  struct runner *runner;
  struct entry entry;
  struct exchange *exchange; // NULL while the job is deferred.
  int lone_refusals;
  enum status status; // 0 until the exchange has finished.
  struct bytes reply;

  TAILQ_ENTRY(job) in_list, in_woken;
  bool is_woken;
};

TAILQ_HEAD(jobs, job);

struct runner {
  struct service *service;
  struct ledger *ledger;
  size_t max_open, open_count, held_bytes;
  bool has_read_all;

  // A line takes a seat for each of its choices, so one may find no room. It is then deferred, and
  // no new line is read until it has its turn. Each answer gives two turns, so that the batch
  // refills.
  struct jobs open, deferred;
  size_t turns;

  pthread_mutex_t lock; // Guards `woken`, and each job's place in it.
  pthread_cond_t has_woken;
  struct jobs woken;
};

static void wake(void *context) {
  struct job *job = context;
  struct runner *runner = job->runner;
  pthread_mutex_lock(&runner->lock);
  if (!job->is_woken) TAILQ_INSERT_TAIL(&runner->woken, job, in_woken);
  job->is_woken = true;
  pthread_cond_signal(&runner->has_woken);
  pthread_mutex_unlock(&runner->lock);
}

// Returns NULL at the deadline.
static struct job *await_woken(struct runner *runner, double deadline_s) {
  pthread_mutex_lock(&runner->lock);
  while (TAILQ_EMPTY(&runner->woken) &&
         clock_wait_until(&runner->has_woken, &runner->lock, deadline_s))
    continue;
  struct job *job = TAILQ_FIRST(&runner->woken);
  if (job) {
    TAILQ_REMOVE(&runner->woken, job, in_woken);
    job->is_woken = false;
  }
  pthread_mutex_unlock(&runner->lock);
  return job;
}

static bool is_busy(void *context) {
  (void)context;
  return false;
}

static void take_reply(void *context, enum status status, struct bytes *body) {
  struct job *job = context;
  job->status = status;
  job->reply = *body;
  *body = (struct bytes){0};
}

static void open_job(struct runner *runner, struct job *job) {
  struct bytes body = {0};
  array_append(&body, job->entry.body.items, job->entry.body.count);
  struct outlet outlet = {.wake = wake, .is_busy = is_busy, .answer = take_reply, .context = job};
  TAILQ_INSERT_TAIL(&runner->open, job, in_list);
  runner->open_count++;
  job->status = 0;
  job->exchange = exchange_open(runner->service, job->entry.route, &body, outlet);
  if (job->status) wake(job);
}

static void close_job(struct runner *runner, struct job *job) {
  exchange_close(job->exchange);
  job->exchange = NULL;
  array_free(&job->reply);
  TAILQ_REMOVE(&runner->open, job, in_list);
  runner->open_count--;
  pthread_mutex_lock(&runner->lock);
  if (job->is_woken) TAILQ_REMOVE(&runner->woken, job, in_woken);
  job->is_woken = false;
  pthread_mutex_unlock(&runner->lock);
}

static void free_job(struct runner *runner, struct job *job) {
  if (job->exchange) close_job(runner, job);
  runner->held_bytes -= job->entry.body.count;
  entry_free(&job->entry);
  free(job);
}

static void free_jobs(struct runner *runner, const struct jobs *jobs) {
  for (struct job *job = TAILQ_FIRST(jobs), *next; job; job = next) {
    next = TAILQ_NEXT(job, in_list);
    free_job(runner, job);
  }
}

static bool read_line(struct runner *runner, struct error *error) {
  bool is_found;
  if (!ledger_next(runner->ledger, &is_found, error)) return false;
  runner->has_read_all = !is_found;
  if (!is_found) return true;
  struct entry entry;
  struct error why;
  if (entry_read(&entry, &runner->ledger->input, &why)) {
    struct job *job = NEW(struct job, 1);
    *job = (struct job){.runner = runner, .entry = entry};
    runner->held_bytes += entry.body.count;
    open_job(runner, job);
    return true;
  }
  struct bytes answer = {0};
  entry_write_refusal(&entry, why.message, &answer);
  bool is_written = ledger_write(runner->ledger, entry.line_number, &answer, true, error);
  array_free(&answer);
  entry_free(&entry);
  return is_written;
}

static bool fill(struct runner *runner, struct error *error) {
  for (struct job *job; (job = TAILQ_FIRST(&runner->deferred)); runner->turns--) {
    if (!runner->turns) return true;
    TAILQ_REMOVE(&runner->deferred, job, in_list);
    open_job(runner, job);
  }
  runner->turns = 0;
  while (!runner->has_read_all && runner->open_count < runner->max_open &&
         runner->held_bytes < MAX_HELD_BYTES)
    if (!read_line(runner, error)) return false;
  return true;
}

static void defer(struct runner *runner, struct job *job) {
  close_job(runner, job);
  TAILQ_INSERT_HEAD(&runner->deferred, job, in_list);
  if (runner->open_count) return;
  clock_sleep_s(LONE_PAUSE_S * job->lone_refusals++);
  runner->turns = 1;
}

static bool attend(struct runner *runner, struct job *job, struct error *error) {
  if (!job->status) exchange_pump(job->exchange);
  if (!job->status) return true;
  ASSERT(job->status != STATUS_UNAVAILABLE); // A batch never drains, and that would be no answer.
  if (job->status == STATUS_TOO_MANY && job->lone_refusals < MAX_LONE_REFUSALS) {
    defer(runner, job);
    return true;
  }
  struct bytes answer = {0};
  entry_write_reply(&job->entry, job->status, &job->reply, &answer);
  bool is_written = ledger_write(runner->ledger, job->entry.line_number, &answer,
                                 job->status != STATUS_OK, error);
  array_free(&answer);
  free_job(runner, job);
  runner->turns += 2;
  return is_written;
}

static void report(const struct ledger *ledger, size_t earlier_count, double elapsed_s) {
  log_info("%zu of %zu requests answered, %zu with an error; %.1f a second", ledger->answer_count,
           ledger->request_count, ledger->error_count,
           (double)(ledger->answer_count - earlier_count) / elapsed_s);
}

bool runner_run(struct service *service, struct ledger *ledger, size_t max_open,
                struct error *error) {
  struct runner runner = {.service = service,
                          .ledger = ledger,
                          .max_open = max_open,
                          .open = TAILQ_HEAD_INITIALIZER(runner.open),
                          .deferred = TAILQ_HEAD_INITIALIZER(runner.deferred),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_woken = PTHREAD_COND_INITIALIZER,
                          .woken = TAILQ_HEAD_INITIALIZER(runner.woken)};
  size_t earlier_count = ledger->answer_count;
  double started_s = clock_now_s(), report_s = started_s + REPORT_PERIOD_S;
  bool is_well = fill(&runner, error);
  while (is_well && runner.open_count) {
    struct job *job = await_woken(&runner, report_s);
    is_well = !job || (attend(&runner, job, error) && fill(&runner, error));
    if (clock_now_s() < report_s) continue;
    report(ledger, earlier_count, clock_now_s() - started_s);
    report_s = clock_now_s() + REPORT_PERIOD_S;
  }
  free_jobs(&runner, &runner.open);
  free_jobs(&runner, &runner.deferred);
  if (is_well) report(ledger, earlier_count, clock_now_s() - started_s);
  return is_well;
}
