// The start-up check of a collective. A fabric can advertise peer access and still lose writes.
#include <string.h>

#include "collective/collective.h"
#include "worker/base/log.h"
#include "worker/base/memory.h"

enum { SIZE_FACTOR = 8, PERIOD = 251 };

// Fills `values` with a pattern: the sum of the terms of ranks `first` to `end` - 1. A term is 0 or
// 1, so that sums of up to 256 are exact in bf16.
static void fill(char *values, size_t count, enum dtype dtype, int first, int end) {
  float sums[PERIOD] = {0};
  for (int rank = first; rank < end; rank++)
    for (size_t i = 0; i < PERIOD; i++) sums[i] += (float)(hash_step(count + rank, i) & 1);
  for (size_t at = 0; at < count; at += PERIOD)
    dtype_convert(values + at * dtype_bytes(dtype), dtype, sums, DTYPE_F32,
                  MIN(PERIOD, count - at));
}

bool collective_check(struct collective *collective, void *residual, size_t count) {
  struct device *device = collective->device;
  enum dtype dtype = device->activation_dtype;
  size_t bytes = count * dtype_bytes(dtype);
  int rank = collective->ranks.rank;
  char *values = NEW(char, bytes), *sums = NEW(char, bytes);
  // The residual is the term of a rank -1.
  fill(values, count, dtype, -1, 0);
  device->copy(device, residual, values, bytes);
  fill(values, count, dtype, rank, rank + 1);
  device->copy(device, collective->terms, values, bytes);
  collective->reduce_into(collective, residual, count);
  device->copy(device, sums, residual, bytes);
  device_synchronize(device);

  fill(values, count, dtype, -1, collective->ranks.rank_count);
  bool right = memcmp(sums, values, bytes) == 0;
  free(values);
  free(sums);
  return transport_all(&collective->ranks, right);
}

static bool check_sizes(struct collective *collective, void *residual, size_t min_count) {
  for (size_t count = min_count; count < collective->max_count; count *= SIZE_FACTOR)
    if (!collective_check(collective, residual, count)) return false;
  return collective_check(collective, residual, collective->max_count);
}

void collective_verify(struct collective *collective, void *residual, size_t min_count) {
  while (collective->ranks.rank_count > 1 && !check_sizes(collective, residual, min_count)) {
    const char *failed = collective->name;
    if (!collective->fall_back || !collective->fall_back(collective))
      fatal("sums through %s are wrong; check PCIe ACS and the IOMMU, or try NCCL_P2P_DISABLE=1",
            failed);
    if (collective->ranks.rank == 0)
      log_warning("sums through %s are wrong or late, so they go through %s", failed,
                  collective->name);
  }
  collective->is_verified = true;
}
