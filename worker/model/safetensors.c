// The format: the header's size as 8 little-endian bytes; the header, a JSON object that gives each
// tensor's type, shape and place; then the tensors, back to back.
#include "worker/model/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sys/uio.h>
#include <unistd.h>

#include "worker/base/file.h"
#include "worker/base/json_file.h"
#include "worker/base/numbers.h"
#include "worker/model/settings.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are read without swapping");

enum {
  ROWS_PER_READ = IOV_MAX / 2, // Each takes two parts of a read: itself, and the gap before it.
  STAGING_BYTES = 1 << 20,     // For values that await conversion.
  MAX_WASTE = 16,              // Bytes read for each that is wanted.
};

// Counts up to this are exact as doubles, and their sums cannot overflow.
static const double MAX_COUNT = 0x1p50;

// Fills all of `parts`, which it uses up.
static bool read_parts(int descriptor, struct iovec *parts, int count, uint64_t offset,
                       struct error *error) {
  while (count > 0) {
    ssize_t result = preadv(descriptor, parts, count, (off_t)offset);
    if (result < 0 && errno == EINTR) continue;
    if (result < 0) return error_failure(error, "%s", strerror(errno));
    if (result == 0) return error_input(error, "is truncated; download it again");
    size_t done = (size_t)result;
    offset += done;
    for (; count > 0 && done >= parts->iov_len; parts++, count--) done -= parts->iov_len;
    if (count > 0) *parts = (struct iovec){(char *)parts->iov_base + done, parts->iov_len - done};
  }
  return true;
}

static bool read_bytes(int descriptor, void *out, size_t size, uint64_t offset,
                       struct error *error) {
  return read_parts(descriptor, &(struct iovec){out, size}, 1, offset, error);
}

static bool parse_count(const json_t *value, uint64_t *count) {
  double number = json_number_value(value);
  if (!json_is_number(value) || number < 0 || number > MAX_COUNT || number != floor(number))
    return false;
  *count = (uint64_t)number;
  return true;
}

static bool parse_dtype(const json_t *value, struct stored_tensor *tensor, struct error *error) {
  static const struct {
    const char *name;
    size_t bytes;
  } TYPES[] = {[DTYPE_F32] = {"F32", 4},
               [DTYPE_BF16] = {"BF16", 2},
               [DTYPE_F16] = {"F16", 2},
               {"F8_E4M3", 1},
               {"F8_E5M2", 1},
               {"F64", 8},
               {"I64", 8},
               {"I32", 4},
               {"I16", 2},
               {"I8", 1},
               {"U8", 1},
               {"BOOL", 1}};
  tensor->type = plain_string(value);
  if (!tensor->type) return error_input(error, "has no dtype");
  for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
    if (strcmp(tensor->type, TYPES[i].name) != 0) continue;
    tensor->value_bytes = TYPES[i].bytes;
    tensor->is_float = i <= DTYPE_F16;
    if (tensor->is_float) tensor->dtype = (enum dtype)i;
    return true;
  }
  return error_input(error, "dtype %s is not supported", tensor->type);
}

static bool parse_shape(const json_t *shape, struct stored_tensor *tensor) {
  tensor->dimension_count = (int)json_array_size(shape);
  tensor->rows = tensor->columns = 1;
  for (size_t i = 0; i < json_array_size(shape); i++) {
    uint64_t size;
    if (!parse_count(json_array_get(shape, i), &size)) return false;
    if ((double)size * (double)MAX(tensor->rows, 1) * (double)tensor->columns > MAX_COUNT)
      return false;
    *(i == 0 ? &tensor->rows : &tensor->columns) *= size;
    tensor->last_size = size;
  }
  return json_is_array(shape);
}

static bool parse_tensor(const json_t *entry, uint64_t data_offset, struct stored_tensor *tensor,
                         struct error *error) {
  if (!parse_dtype(json_object_get(entry, "dtype"), tensor, error)) return false;
  if (!parse_shape(json_object_get(entry, "shape"), tensor))
    return error_input(error, "has an invalid shape");
  const json_t *offsets = json_object_get(entry, "data_offsets");
  uint64_t begin, end;
  if (json_array_size(offsets) != 2 || !parse_count(json_array_get(offsets, 0), &begin) ||
      !parse_count(json_array_get(offsets, 1), &end))
    return error_input(error, "has invalid data_offsets");
  tensor->offset = data_offset + begin;
  tensor->size_bytes = tensor->rows * tensor->columns * tensor->value_bytes;
  if (begin + tensor->size_bytes != end)
    return error_input(error, "has data_offsets that do not span its %" PRIu64 " bytes",
                       tensor->size_bytes);
  return true;
}

static int compare_places(const void *left, const void *right) {
  const struct stored_tensor *a = left, *b = right;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return (a->size_bytes > b->size_bytes) - (a->size_bytes < b->size_bytes);
}

// The tensors must fill the rest of the file exactly, which shows up any wrong offset.
static bool check_places(struct safetensors *file, uint64_t data_offset, uint64_t file_bytes,
                         struct error *error) {
  if (!file->tensors.items) return error_input(error, "holds no tensors; download it again");
  qsort(file->tensors.items, file->tensors.count, sizeof *file->tensors.items, compare_places);
  uint64_t end = data_offset;
  for (size_t i = 0; i < file->tensors.count; i++) {
    const struct stored_tensor *tensor = &file->tensors.items[i];
    if (tensor->offset != end)
      return error_input(error, "tensor %s %s the data before it; download the file again",
                         tensor->name, tensor->offset < end ? "overlaps" : "leaves a gap after");
    end += tensor->size_bytes;
  }
  if (end == file_bytes) return true;
  return error_input(error, "is %s: it has %" PRIu64 " bytes, not %" PRIu64 "; download it again",
                     file_bytes < end ? "truncated" : "too long", file_bytes, end);
}

static bool list_tensors(struct safetensors *file, uint64_t data_offset, struct error *error) {
  const char *name;
  json_t *entry;
  json_object_foreach(file->header, name, entry) {
    if (strcmp(name, "__metadata__") == 0) continue;
    struct stored_tensor tensor = {.file = file, .name = name};
    if (!parse_tensor(entry, data_offset, &tensor, error))
      return error_prefix(error, "tensor %s", name);
    array_push(&file->tensors, tensor);
  }
  return true;
}

static bool read_header(struct safetensors *file, uint64_t file_bytes, struct error *error) {
  uint64_t size;
  if (!read_bytes(file->descriptor, &size, sizeof size, 0, error)) return false;
  if (memcmp(&size, "version ", sizeof size) == 0)
    return error_input(error, "is a Git LFS pointer, not the file itself; run `git lfs pull`");
  if (size == 0 || size > SAFETENSORS_MAX_HEADER_BYTES)
    return error_input(error,
                       "is not a safetensors file with a header within the limit of %d "
                       "bytes; download it again",
                       SAFETENSORS_MAX_HEADER_BYTES);
  char *text = NEW(char, size);
  if (read_bytes(file->descriptor, text, size, sizeof size, error))
    file->header = json_file_parse(text, size, error);
  free(text);
  if (!file->header) return error_prefix(error, "header");
  uint64_t data_offset = sizeof size + size;
  return list_tensors(file, data_offset, error) &&
         check_places(file, data_offset, file_bytes, error);
}

bool safetensors_open(const char *folder, const char *name, struct safetensors *file,
                      struct error *error) {
  *file = (struct safetensors){.path = string_format("%s/%s", folder, name)};
  uint64_t file_bytes;
  file->descriptor = file_open_regular(file->path, &file_bytes, error);
  return (file->descriptor >= 0 && read_header(file, file_bytes, error)) ||
         error_prefix(error, "%s", file->path);
}

void safetensors_close(struct safetensors *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  array_free(&file->tensors);
  json_decref(file->header);
  free(file->path);
}

// Reads a rectangle as it is stored, straight into `out`. The columns beside it are read too, and
// dropped: a network file system bears few long reads far better than a short one for each row, and
// the other ranks of this host want those columns, so the page cache fetches them once for all.
static bool read_stored(const struct stored_tensor *tensor, struct range rows, struct range columns,
                        char *out, size_t row_stride_bytes, struct error *error) {
  int descriptor = tensor->file->descriptor;
  size_t value_bytes = tensor->value_bytes;
  size_t row_bytes = (size_t)columns.count * value_bytes;
  size_t stored_row_bytes = tensor->columns * value_bytes, gap_bytes = stored_row_bytes - row_bytes;
  uint64_t offset = tensor->offset + (uint64_t)rows.first * stored_row_bytes +
                    (uint64_t)columns.first * value_bytes;
  if (rows.count == 1 || (!gap_bytes && row_stride_bytes == row_bytes))
    return read_bytes(descriptor, out, (size_t)rows.count * row_bytes, offset, error);

  char *dropped = NEW(char, gap_bytes);
  struct iovec parts[2 * ROWS_PER_READ];
  bool ok = true;
  for (int first = 0; ok && first < rows.count; first += ROWS_PER_READ) {
    int count = 0;
    for (int row = first; row < MIN(first + ROWS_PER_READ, rows.count); row++) {
      if (gap_bytes && row > first) parts[count++] = (struct iovec){dropped, gap_bytes};
      parts[count++] = (struct iovec){out + (size_t)row * row_stride_bytes, row_bytes};
    }
    ok = read_parts(descriptor, parts, count, offset + (uint64_t)first * stored_row_bytes, error);
  }
  free(dropped);
  return ok;
}

static bool read_converted(const struct stored_tensor *tensor, struct range rows,
                           struct range columns, enum dtype dtype, char *out,
                           size_t row_stride_bytes, struct error *error) {
  size_t row_bytes = (size_t)columns.count * dtype_bytes(tensor->dtype);
  int rows_per_block = MIN((int)CEIL_DIV(STAGING_BYTES, row_bytes), rows.count);
  char *staging = memory_resize(NULL, (size_t)rows_per_block, row_bytes);
  bool ok = true;
  for (int first = 0; ok && first < rows.count; first += rows_per_block) {
    struct range block = {rows.first + first, MIN(rows_per_block, rows.count - first)};
    ok = read_stored(tensor, block, columns, staging, row_bytes, error);
    for (int row = 0; ok && row < block.count; row++)
      dtype_convert(out + (size_t)(first + row) * row_stride_bytes, dtype,
                    staging + (size_t)row * row_bytes, tensor->dtype, (size_t)columns.count);
  }
  free(staging);
  return ok;
}

bool safetensors_check_float(const struct stored_tensor *tensor, struct error *error) {
  return tensor->is_float ||
         error_input(error, "tensor %s: dtype %s is not supported here, only BF16, F16 and F32",
                     tensor->name, tensor->type);
}

bool safetensors_read(const struct stored_tensor *tensor, struct range rows, struct range columns,
                      enum dtype dtype, void *out, size_t row_stride_bytes, struct error *error) {
  if (!safetensors_check_float(tensor, error)) return error_prefix(error, "%s", tensor->file->path);
  bool ok = dtype == tensor->dtype
                ? read_stored(tensor, rows, columns, out, row_stride_bytes, error)
                : read_converted(tensor, rows, columns, dtype, out, row_stride_bytes, error);
  return ok || error_prefix(error, "%s", tensor->file->path);
}

// A transposed matrix is read in narrow strips. With their gaps, each would cost the whole tensor.
bool safetensors_read_stored(const struct stored_tensor *tensor, struct range rows,
                             struct range columns, void *out, struct error *error) {
  size_t row_bytes = (size_t)columns.count * tensor->value_bytes;
  int rows_at_once = tensor->columns > (uint64_t)MAX_WASTE * columns.count ? 1 : rows.count;
  for (int row = 0; row < rows.count; row += rows_at_once)
    if (!read_stored(tensor, (struct range){rows.first + row, rows_at_once}, columns,
                     (char *)out + row * row_bytes, row_bytes, error))
      return error_prefix(error, "%s", tensor->file->path);
  return true;
}
