// Between protobuf-c messages and gRPC's byte buffers.
#include <zlib.h>

#include "worker/base/numbers.h"
#include "worker/rpc/poller.h"

// protobuf-c keeps a record of every field that it meets, so a message of tiny or unknown fields
// can take forty times its size.
#define UNPACKED_BASE_BYTES (64 * MIB)
enum { UNPACKED_FACTOR = 4 };

enum { INFLATE_STEP_BYTES = 64 << 10, GZIP_OR_ZLIB = MAX_WBITS + 32 };

enum { SMALL_MESSAGE_BYTES = 1 << 20, MAX_INFLATION = 1032 };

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

static void join_slices(const grpc_slice_buffer *slices, struct bytes *packed) {
  array_reserve(packed, slices->length);
  for (const grpc_slice *slice = slices->slices; slice < slices->slices + slices->count; slice++)
    array_append(packed, GRPC_SLICE_START_PTR(*slice), GRPC_SLICE_LENGTH(*slice));
}

// gRPC would inflate it all before looking at its size. This gives up just past `max_bytes`.
static bool inflate_slices(const grpc_slice_buffer *slices, size_t max_bytes,
                           struct bytes *packed) {
  z_stream stream = {0};
  int status = inflateInit2(&stream, GZIP_OR_ZLIB);
  for (size_t next = 0; status == Z_OK && packed->count <= max_bytes;) {
    for (; !stream.avail_in && next < slices->count; next++) {
      stream.next_in = GRPC_SLICE_START_PTR(slices->slices[next]);
      stream.avail_in = (uInt)GRPC_SLICE_LENGTH(slices->slices[next]);
    }
    array_reserve(packed, INFLATE_STEP_BYTES);
    stream.next_out = (Bytef *)packed->items + packed->count;
    stream.avail_out = INFLATE_STEP_BYTES;
    status = inflate(&stream, Z_NO_FLUSH);
    packed->count = stream.total_out;
  }
  inflateEnd(&stream);
  return slices->length == 0 || (status == Z_STREAM_END && stream.total_in == slices->length);
}

bool rpc_message_may_be_large(grpc_byte_buffer *buffer) {
  bool is_compressed = buffer->data.raw.compression != GRPC_COMPRESS_NONE;
  return grpc_byte_buffer_length(buffer) * (is_compressed ? MAX_INFLATION : 1) >
         SMALL_MESSAGE_BYTES;
}

void *rpc_message_unpack(const ProtobufCMessageDescriptor *descriptor, grpc_byte_buffer *buffer,
                         size_t max_bytes, bool *is_too_large) {
  const grpc_slice_buffer *slices = &buffer->data.raw.slice_buffer;
  bool is_compressed = buffer->data.raw.compression != GRPC_COMPRESS_NONE, is_whole = true;
  struct bytes packed = {0};
  if (is_compressed)
    is_whole = inflate_slices(slices, max_bytes, &packed);
  else
    join_slices(slices, &packed);
  *is_too_large = packed.count > max_bytes;
  size_t budget = UNPACKED_BASE_BYTES + UNPACKED_FACTOR * packed.count;
  ProtobufCAllocator allocator = {allocate_within, release, &budget};
  void *message = NULL;
  if (is_whole && !*is_too_large)
    message =
        protobuf_c_message_unpack(descriptor, &allocator, packed.count, (uint8_t *)packed.items);
  array_free(&packed);
  return message;
}

void rpc_message_free(void *message) {
  protobuf_c_message_free_unpacked(message, NULL);
}
