// The parts of an input: config.json, an adapter's config and weights, the index, and two weight
// files. A weight file that begins with { is a header alone, and gets the size and the data that it
// calls for.
// From a checkpoint that is accepted, every kind of read must succeed.
#include "tests/fuzz/fuzzer.h"
#include "worker/base/json_file.h"
#include "worker/base/numbers.h"
#include "worker/model/adapter.h"
#include "worker/model/weight.h"

enum { MAX_DATA_BYTES = 1 << 16 };

static size_t data_bytes(struct input header) {
  struct error error;
  json_t *root = json_file_parse(header.start, header.size, &error), *entry;
  const char *name;
  double end = 0;
  json_object_foreach(root, name, entry) {
    double offset = json_number_value(json_array_get(json_object_get(entry, "data_offsets"), 1));
    end = MAX(end, offset);
  }
  json_decref(root);
  return (size_t)MIN(end, MAX_DATA_BYTES);
}

static void write_weights(const char *name, struct input part) {
  if (part.size == 0 || part.start[0] != '{') {
    scratch_write(name, part);
    return;
  }
  uint64_t header_bytes = part.size;
  size_t size = sizeof header_bytes + part.size + data_bytes(part);
  char *file = NEW(char, size);
  memcpy(file, &header_bytes, sizeof header_bytes);
  memcpy(file + sizeof header_bytes, part.start, part.size);
  scratch_write(name, (struct input){file, size});
  free(file);
}

static void read_slice(const struct checkpoint *checkpoint, struct weight_slice slice,
                       enum dtype dtype) {
  size_t row_bytes = (size_t)slice.columns.count * dtype_bytes(dtype);
  char *out = NEW(char, (size_t)slice.rows.count *row_bytes);
  struct error error;
  ASSERT(checkpoint_read(checkpoint, slice, dtype, out, row_bytes, &error));
  free(out);
}

// The whole of each, and its far corner, in each type.
static void read_weights(const struct checkpoint *checkpoint, const struct model_config *config) {
  static const enum weight_role ROLES[] = {WEIGHT_EMBEDDING, WEIGHT_FINAL_NORM, WEIGHT_KEY,
                                           WEIGHT_DOWN,      WEIGHT_ROUTER,     WEIGHT_SHARED_UP,
                                           WEIGHT_EXPERT_UP, WEIGHT_EXPERT_DOWN};
  for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
    int layer = weight_is_per_layer(ROLES[i]) ? config->layer_count - 1 : 0;
    int count = weight_count(config, ROLES[i], layer);
    if (!count) continue;
    struct weight_shape shape = weight_shape(config, ROLES[i]);
    struct weight_slice whole = {ROLES[i], layer, {0, shape.rows}, {0, shape.columns}, count - 1};
    struct weight_slice corner = whole;
    corner.rows = (struct range){corner.rows.count / 2, CEIL_DIV(corner.rows.count, 2)};
    corner.columns = (struct range){corner.columns.count / 2, CEIL_DIV(corner.columns.count, 2)};
    const enum dtype dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    for (size_t j = 0; j < COUNT_OF(dtypes); j++) {
      read_slice(checkpoint, whole, dtypes[j]);
      read_slice(checkpoint, corner, dtypes[j]);
    }
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct input rest = {(const char *)data, size};
  scratch_write("config.json", input_take_part(&rest));
  struct model_config config;
  struct error error;
  if (!model_config_load(scratch_folder(), &config, &error)) return 0;

  scratch_write("adapter_config.json", input_take_part(&rest));
  write_weights("adapter_model.safetensors", input_take_part(&rest));
  struct input index = input_take_part(&rest), first = input_take_part(&rest), none = {0};
  scratch_write("model.safetensors.index.json", index);
  write_weights("model.safetensors", index.size ? none : rest);
  write_weights("first.safetensors", first);
  write_weights("second.safetensors", index.size ? rest : none);
  struct checkpoint *checkpoint = checkpoint_open(scratch_folder(), &config, &error);
  if (checkpoint) read_weights(checkpoint, &config);
  struct overlay *adapter = checkpoint ? adapter_open(scratch_folder(), &config, &error) : NULL;
  if (adapter) {
    checkpoint_set_overlay(checkpoint, adapter);
    read_weights(checkpoint, &config);
  } else {
    check_refusal(&error);
  }
  checkpoint_close(checkpoint);
  return 0;
}
