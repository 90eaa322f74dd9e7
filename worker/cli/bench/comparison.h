// Compares two models' predictions for one text. Those of the first are recorded in a file, so that
// the models need not be in memory together.
#pragma once

#include <stdint.h>
#include <stdio.h>

struct comparison {
  FILE *record;
  int vocab_size;
  size_t kl_stride; // The whole distribution is compared at every so many positions.
  float *recorded;  // [vocab_size]

  // So far.
  size_t position, agreements, kl_count;
  double kl_sum; // Of KL(first || second), in nats.
};

// Whole distributions take up to `max_bytes` of the record, and every position 4 bytes besides.
// Both passes give the same sizes.
struct comparison comparison_start(FILE *record, int vocab_size, size_t position_count,
                                   uint64_t max_bytes);
void comparison_free(struct comparison *comparison);

// Each takes a comparison and the logits of its next position: of the first model, of the second.
// A fault of the record is left in the stream's flags.
void comparison_record(void *context, const float *logits);
void comparison_compare(void *context, const float *logits);
