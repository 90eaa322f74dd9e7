#include "worker/base/thread_pool.h"

#include <sched.h>

#include "worker/base/memory.h"
#include "worker/base/thread.h"

struct thread_pool {
  pthread_mutex_t lock;
  pthread_cond_t has_items, all_done;
  pthread_t *threads;
  int thread_count, started_count;
  bool closing;

  void (*work)(void *context, int item, int thread);
  void *context;
  int item_count, taken_count, done_count;
};

int thread_pool_core_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// Called, and returns, with the lock held.
static void take_items(struct thread_pool *pool, int thread) {
  while (pool->taken_count < pool->item_count) {
    int item = pool->taken_count++;
    pthread_mutex_unlock(&pool->lock);
    pool->work(pool->context, item, thread);
    pthread_mutex_lock(&pool->lock);
    if (++pool->done_count == pool->item_count) pthread_cond_signal(&pool->all_done);
  }
}

static void *run_thread(void *argument) {
  struct thread_pool *pool = argument;
  pthread_mutex_lock(&pool->lock);
  int thread = ++pool->started_count;
  while (!pool->closing) {
    if (pool->taken_count < pool->item_count)
      take_items(pool, thread);
    else
      pthread_cond_wait(&pool->has_items, &pool->lock);
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

struct thread_pool *thread_pool_create(int thread_count) {
  struct thread_pool *pool = NEW(struct thread_pool, 1);
  *pool = (struct thread_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                               .has_items = PTHREAD_COND_INITIALIZER,
                               .all_done = PTHREAD_COND_INITIALIZER,
                               .threads = NEW(pthread_t, thread_count),
                               .thread_count = thread_count};
  for (int i = 1; i < thread_count; i++) pool->threads[i] = thread_start(run_thread, pool);
  return pool;
}

void thread_pool_free(struct thread_pool *pool) {
  pthread_mutex_lock(&pool->lock);
  pool->closing = true;
  pthread_cond_broadcast(&pool->has_items);
  pthread_mutex_unlock(&pool->lock);
  for (int i = 1; i < pool->thread_count; i++) pthread_join(pool->threads[i], NULL);
  free(pool->threads);
  free(pool);
}

void thread_pool_run(struct thread_pool *pool, int item_count,
                     void (*work)(void *context, int item, int thread), void *context) {
  pthread_mutex_lock(&pool->lock);
  pool->work = work;
  pool->context = context;
  pool->item_count = item_count;
  pool->taken_count = pool->done_count = 0;
  if (item_count > 1) pthread_cond_broadcast(&pool->has_items);
  take_items(pool, 0);
  while (pool->done_count < item_count) pthread_cond_wait(&pool->all_done, &pool->lock);
  pthread_mutex_unlock(&pool->lock);
}
