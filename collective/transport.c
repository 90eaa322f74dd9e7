// What the ranks can settle among themselves over any transport.
#include "collective/collective.h"
#include "worker/base/memory.h"

bool transport_all(const struct transport *transport, bool holds) {
  bool *each = NEW(bool, transport->rank_count);
  transport->gather(transport->context, &holds, sizeof holds, each);
  for (int rank = 0; rank < transport->rank_count; rank++) holds &= each[rank];
  free(each);
  transport->broadcast(transport->context, &holds, sizeof holds);
  return holds;
}
