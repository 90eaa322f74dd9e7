#include "worker/base/random.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "worker/base/error.h"

uint64_t random_fresh(void) {
  uint64_t number;
  if (getentropy(&number, sizeof number) != 0) fatal("no random numbers: %s", strerror(errno));
  return number;
}
