// A fixed set of threads that share out the items of one loop at a time, and sleep in between.
#pragma once

struct thread_pool;

// The cores that this process may run on.
int thread_pool_core_count(void);

// The thread that calls thread_pool_run counts as one of `thread_count`.
struct thread_pool *thread_pool_create(int thread_count);
void thread_pool_free(struct thread_pool *pool);

// Calls `work` for every item below `item_count`, and returns when all are done. `thread` is below
// the pool's thread count, and no two calls have the same one at once.
void thread_pool_run(struct thread_pool *pool, int item_count,
                     void (*work)(void *context, int item, int thread), void *context);
