// The start-up check of a collective. A fabric can advertise peer access and still lose writes.
#include <string.h>

#include "collective/collective.h"
#include "worker/base/memory.h"

enum { SIZE_FACTOR = 8, PERIOD = 251 };

// 0 or 1, so that sums over up to 256 ranks are exact in bf16.
static float term(int rank, size_t index) {
  return (float)(hash_step((uint64_t)rank, index % PERIOD) & 1);
}

static void verify_size(struct collective *collective, void *buffer, size_t count) {
  struct device *device = collective->device;
  float own[PERIOD], expected[PERIOD] = {0};
  for (size_t i = 0; i < PERIOD; i++) {
    own[i] = term(collective->rank, i);
    for (int rank = 0; rank < collective->rank_count; rank++) expected[i] += term(rank, i);
  }
  size_t value_bytes = dtype_bytes(device->activation_dtype);
  char *values = NEW(char, (count + PERIOD) * value_bytes), pattern[sizeof expected];
  for (size_t at = 0; at < count; at += PERIOD)
    dtype_convert(values + at * value_bytes, device->activation_dtype, own, DTYPE_F32, PERIOD);

  device->copy(device, buffer, values, count * value_bytes);
  collective->all_reduce(collective, buffer, count);
  device->copy(device, values, buffer, count * value_bytes);
  device_synchronize(device);

  dtype_convert(pattern, device->activation_dtype, expected, DTYPE_F32, PERIOD);
  for (size_t at = 0; at < count; at += PERIOD)
    if (memcmp(values + at * value_bytes, pattern, MIN(PERIOD, count - at) * value_bytes) != 0)
      fatal("an all-reduce of %zu values gave wrong sums; check PCIe ACS and the IOMMU, or try "
            "NCCL_P2P_DISABLE=1",
            count);
  free(values);
}

void collective_verify(struct collective *collective, void *buffer, size_t min_count,
                       size_t max_count) {
  if (collective->rank_count == 1) return;
  for (size_t count = min_count; count < max_count; count *= SIZE_FACTOR)
    verify_size(collective, buffer, count);
  verify_size(collective, buffer, max_count);
}
