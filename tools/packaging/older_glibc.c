// Debian's libevent names two functions that are new in glibc 2.36. With these in their place, a
// release also starts on 2.34 and 2.35, which RHEL 9 and Ubuntu 22.04 have.
#include <stddef.h>

#include "worker/base/random.h"

#pragma GCC visibility push(hidden)
uint32_t arc4random(void);
void arc4random_buf(void *buffer, size_t size);
#pragma GCC visibility pop

uint32_t arc4random(void) {
  return (uint32_t)random_fresh();
}

void arc4random_buf(void *buffer, size_t size) {
  for (size_t i = 0; i < size; i++) ((uint8_t *)buffer)[i] = (uint8_t)random_fresh();
}
