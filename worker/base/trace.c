#include "worker/base/trace.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

uint64_t trace_begin(const char *name, uint64_t number) {
  nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                      .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                      .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
                                      .payload.ullValue = number,
                                      .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                      .message.ascii = name};
  return nvtxRangeStartEx(&attributes);
}

void trace_end(uint64_t range) {
  nvtxRangeEnd(range);
}
#else
uint64_t trace_begin(const char *name, uint64_t number) {
  (void)name, (void)number;
  return 0;
}

void trace_end(uint64_t range) {
  (void)range;
}
#endif
