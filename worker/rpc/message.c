// Between protobuf-c messages and gRPC's byte buffers.
#include <grpc/byte_buffer_reader.h>

#include "worker/base/numbers.h"
#include "worker/rpc/poller.h"

// protobuf-c keeps a record of every field that it meets, so a message of tiny or unknown fields
// can take forty times its size.
#define UNPACKED_BASE_BYTES (64 * MIB)
enum { UNPACKED_FACTOR = 4 };

grpc_byte_buffer *rpc_message_pack(const void *message) {
  grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
  protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
  grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
  grpc_slice_unref(slice);
  return buffer;
}

static void *allocate_within(void *budget, size_t bytes) {
  size_t *left = budget;
  if (bytes > *left) return NULL;
  *left -= bytes;
  return malloc(bytes);
}

static void release(void *budget, void *memory) {
  (void)budget;
  free(memory);
}

void *rpc_message_unpack(const ProtobufCMessageDescriptor *descriptor, grpc_byte_buffer *buffer) {
  grpc_byte_buffer_reader reader;
  if (!grpc_byte_buffer_reader_init(&reader, buffer)) return NULL;
  grpc_slice slice = grpc_byte_buffer_reader_readall(&reader);
  size_t size = GRPC_SLICE_LENGTH(slice), budget = UNPACKED_BASE_BYTES + UNPACKED_FACTOR * size;
  ProtobufCAllocator allocator = {allocate_within, release, &budget};
  void *message =
      protobuf_c_message_unpack(descriptor, &allocator, size, GRPC_SLICE_START_PTR(slice));
  grpc_slice_unref(slice);
  grpc_byte_buffer_reader_destroy(&reader);
  return message;
}

void rpc_message_free(void *message) {
  protobuf_c_message_free_unpacked(message, NULL);
}
