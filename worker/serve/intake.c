#include "worker/serve/intake.h"

#include <stdatomic.h>
#include <sys/queue.h>

#include "worker/base/memory.h"
#include "worker/base/numbers.h"
#include "worker/base/thread.h"

enum { LANE_MAX_THREADS = 2 };

// What a call costs its transport. It also bounds the number of jobs.
enum { JOB_MIN_BYTES = 8 << 10 };

// The first is for slow jobs. The last has one thread, since tokenizing takes many times a text's
// size in memory.
static const struct {
  size_t job_bytes, held_bytes;
  int thread_count;
} LIMITS[] = {{SIZE_MAX, 64 * MIB, 2},
              {64 << 10, 128 * MIB, 2},
              {MIB, 256 * MIB, 2},
              {SIZE_MAX, 128 * MIB, 1}};

struct lane {
  size_t max_held_bytes;
  pthread_t threads[LANE_MAX_THREADS];

  pthread_mutex_t lock; // Guards the rest, and the lane's jobs.
  pthread_cond_t changed;
  TAILQ_HEAD(, intake_job) waiting;
  size_t held_bytes;
  bool is_stopping;
};

struct intake {
  struct lane lanes[COUNT_OF(LIMITS)];
};

enum job_state { JOB_WAITING, JOB_RUNNING, JOB_DONE };

struct intake_job {
  struct intake_work work;
  struct lane *lane;
  TAILQ_ENTRY(intake_job) in_waiting;
  size_t held_bytes, room_bytes;
  _Atomic enum job_state state;
  bool is_closed;
};

static void hold(struct intake_job *job, size_t bytes) {
  job->lane->held_bytes = job->lane->held_bytes - job->held_bytes + bytes;
  job->held_bytes = bytes;
}

// Results that are made at the same time can take a lane a little over its limit.
static size_t free_bytes(const struct lane *lane) {
  return lane->max_held_bytes - MIN(lane->held_bytes, lane->max_held_bytes);
}

static void free_job(struct intake_job *job) {
  job->work.free(job->work.data);
  free(job);
}

// Returns NULL when it is time to stop.
static struct intake_job *await_job(struct lane *lane) {
  pthread_mutex_lock(&lane->lock);
  while (TAILQ_EMPTY(&lane->waiting) && !lane->is_stopping)
    pthread_cond_wait(&lane->changed, &lane->lock);
  struct intake_job *job = TAILQ_FIRST(&lane->waiting);
  if (job) {
    TAILQ_REMOVE(&lane->waiting, job, in_waiting);
    job->state = JOB_RUNNING;
    job->room_bytes = job->held_bytes + free_bytes(lane);
  }
  pthread_mutex_unlock(&lane->lock);
  return job;
}

static void *run_lane(void *argument) {
  struct lane *lane = argument;
  for (struct intake_job *job; (job = await_job(lane));) {
    size_t result_bytes = job->work.run(job->work.data, job->room_bytes);
    pthread_mutex_lock(&lane->lock);
    bool is_closed = job->is_closed;
    hold(job, is_closed ? 0 : MAX(result_bytes, JOB_MIN_BYTES));
    job->state = JOB_DONE;
    if (!is_closed && job->work.wake) job->work.wake(job->work.context);
    pthread_mutex_unlock(&lane->lock);
    if (is_closed) free_job(job);
  }
  return NULL;
}

struct intake *intake_create(void) {
  struct intake *intake = NEW(struct intake, 1);
  for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
    struct lane *lane = &intake->lanes[i];
    *lane = (struct lane){.max_held_bytes = LIMITS[i].held_bytes,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&lane->waiting);
    for (int j = 0; j < LIMITS[i].thread_count; j++)
      lane->threads[j] = thread_start(run_lane, lane);
  }
  return intake;
}

void intake_free(struct intake *intake) {
  for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
    struct lane *lane = &intake->lanes[i];
    pthread_mutex_lock(&lane->lock);
    lane->is_stopping = true;
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->lock);
    for (int j = 0; j < LIMITS[i].thread_count; j++) pthread_join(lane->threads[j], NULL);
    ASSERT(lane->held_bytes == 0);
  }
  free(intake);
}

struct intake_job *intake_add(struct intake *intake, struct intake_work work, struct error *error) {
  size_t index = work.is_slow ? 0 : 1, bytes = MAX(work.bytes, JOB_MIN_BYTES);
  while (bytes > LIMITS[index].job_bytes) index++;
  struct lane *lane = &intake->lanes[index];
  struct intake_job *job = NEW(struct intake_job, 1);
  *job = (struct intake_job){.work = work, .lane = lane};

  pthread_mutex_lock(&lane->lock);
  bool has_room = bytes <= free_bytes(lane);
  if (has_room) {
    hold(job, bytes);
    TAILQ_INSERT_TAIL(&lane->waiting, job, in_waiting);
    pthread_cond_signal(&lane->changed);
  }
  pthread_mutex_unlock(&lane->lock);
  if (has_room) return job;
  free_job(job);
  error_failure(error,
                "requests of this size are at their limit of %zu MiB that wait to be tokenized or "
                "compiled, or for their clients to read; try again later",
                (size_t)(lane->max_held_bytes / MIB));
  return NULL;
}

bool intake_job_is_done(const struct intake_job *job) {
  return job->state == JOB_DONE;
}

void intake_job_close(struct intake_job *job) {
  struct lane *lane = job->lane;
  pthread_mutex_lock(&lane->lock);
  bool is_running = job->state == JOB_RUNNING;
  if (job->state == JOB_WAITING) TAILQ_REMOVE(&lane->waiting, job, in_waiting);
  if (!is_running) hold(job, 0);
  job->is_closed = true;
  pthread_mutex_unlock(&lane->lock);
  if (!is_running) free_job(job);
}
