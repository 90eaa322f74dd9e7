#include "worker/engine/masker.h"

#include "worker/base/numbers.h"

enum { MAX_THREADS = 8 };

struct job {
  const struct scheduler *scheduler;
  uint32_t *masks;
  int word_count;
};

static void fill_one(void *context, int index, int thread) {
  (void)thread;
  const struct job *job = context;
  uint32_t *mask = job->masks + (size_t)index * job->word_count;
  scheduler_fill_mask(job->scheduler, index, mask, job->word_count);
}

void masker_fill(struct masker *masker, const struct scheduler *scheduler, struct step_plan *plan) {
  if (!masker->pool) masker->pool = thread_pool_create(MIN(thread_pool_core_count(), MAX_THREADS));
  size_t all_words = (size_t)plan->mask_count * masker->word_count;
  array_reserve(&plan->masks, all_words);
  plan->masks.count = all_words;
  struct job job = {scheduler, plan->masks.items, masker->word_count};
  thread_pool_run(masker->pool, plan->mask_count, fill_one, &job);
}

void masker_free(struct masker *masker) {
  if (masker->pool) thread_pool_free(masker->pool);
}
