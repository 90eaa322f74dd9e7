#include "worker/cli/bench/workload.h"

#include "worker/base/numbers.h"
#include "worker/base/random.h"

void workload_add_prompt(struct token_ids *prompt, int count, int vocab_size) {
  uint64_t seed = random_fresh();
  for (int i = 0; i < count; i++)
    array_push(prompt, (int32_t)(hash_step(seed, (uint64_t)i) % (uint64_t)vocab_size));
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double workload_quantile(double *values, size_t count, double share) {
  if (count == 0) return 0;
  qsort(values, count, sizeof *values, compare);
  return values[MIN((size_t)(share * (double)count), count - 1)];
}
