#include "worker/cli/bench/comparison.h"

#include <math.h>

#include "worker/base/memory.h"
#include "worker/base/numbers.h"

struct comparison comparison_start(FILE *record, int vocab_size, size_t position_count,
                                   uint64_t max_bytes) {
  size_t most_rows = MAX(max_bytes / (vocab_size * sizeof(float)), 1);
  return (struct comparison){.record = record,
                             .vocab_size = vocab_size,
                             .kl_stride = CEIL_DIV(position_count, most_rows),
                             .recorded = NEW(float, vocab_size)};
}

void comparison_free(struct comparison *comparison) {
  free(comparison->recorded);
}

// As in greedy decoding, a tie goes to the lower id.
static int32_t best_id(const float *logits, int count) {
  int32_t best = 0;
  for (int32_t id = 1; id < count; id++)
    if (logits[id] > logits[best]) best = id;
  return best;
}

static double log_sum_exp(const float *logits, int count) {
  double top = logits[best_id(logits, count)], sum = 0;
  for (int id = 0; id < count; id++) sum += exp(logits[id] - top);
  return top + log(sum);
}

static double kl_divergence(const float *first, const float *second, int count) {
  double first_norm = log_sum_exp(first, count), second_norm = log_sum_exp(second, count), sum = 0;
  for (int id = 0; id < count; id++) {
    double logprob = first[id] - first_norm;
    sum += exp(logprob) * (logprob - (second[id] - second_norm));
  }
  return sum;
}

// Moves on by one position, and says whether its whole distribution counts.
static bool advance(struct comparison *comparison) {
  return comparison->position++ % comparison->kl_stride == 0;
}

void comparison_record(void *context, const float *logits) {
  struct comparison *comparison = context;
  int32_t best = best_id(logits, comparison->vocab_size);
  fwrite(&best, sizeof best, 1, comparison->record);
  if (advance(comparison))
    fwrite(logits, sizeof *logits, (size_t)comparison->vocab_size, comparison->record);
}

void comparison_compare(void *context, const float *logits) {
  struct comparison *comparison = context;
  int count = comparison->vocab_size;
  int32_t best;
  if (!fread(&best, sizeof best, 1, comparison->record)) return;
  comparison->agreements += best == best_id(logits, count);
  if (!advance(comparison) ||
      !fread(comparison->recorded, count * sizeof *logits, 1, comparison->record))
    return;
  comparison->kl_sum += kl_divergence(comparison->recorded, logits, count);
  comparison->kl_count++;
}
