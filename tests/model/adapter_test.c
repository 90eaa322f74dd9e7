// A merged value does not depend on the rectangle that it is read in, so not on --tp either.
#include "worker/model/adapter.h"

#include <math.h>

#include "tests/model/folder.h"
#include "worker/base/array.h"
#include "worker/base/numbers.h"

#define DOWN "base_model.model.model.layers.0.mlp.down_proj."

enum { ROWS = 70, COLUMNS = 53, RANK = 7, A_VALUES = RANK * COLUMNS, B_VALUES = ROWS * RANK };

static float stored[A_VALUES + B_VALUES + ROWS];

static void write_adapter(bool is_dora) {
  for (size_t i = 0; i < COUNT_OF(stored); i++) stored[i] = sinf((float)i);
  size_t b_at = A_VALUES * sizeof(float), b_end = b_at + B_VALUES * sizeof(float);
  char *magnitudes = string_format(
      ",'" DOWN "lora_magnitude_vector':{'dtype':'F32','shape':[%d],'data_offsets':[%zu,%zu]}",
      ROWS, b_end, sizeof stored);
  char *header = string_format(
      "{'" DOWN "lora_A.weight':{'dtype':'F32','shape':[%d,%d],'data_offsets':[0,%zu]},"
      "'" DOWN "lora_B.weight':{'dtype':'F32','shape':[%d,%d],'data_offsets':[%zu,%zu]}%s}",
      RANK, COLUMNS, b_at, ROWS, RANK, b_at, b_end, is_dora ? magnitudes : "");
  restore_quotes(header);
  uint64_t size = strlen(header);
  struct bytes file = {0};
  array_append(&file, &size, sizeof size);
  array_append(&file, header, size);
  array_append(&file, stored, is_dora ? sizeof stored : b_end);
  folder_write("adapter_model.safetensors", file.items, file.count);
  folder_write_json("adapter_config.json", is_dora ? "{'peft_type':'LORA','r':7,'use_dora':true}"
                                                   : "{'peft_type':'LORA','r':7}");
  array_free(&file);
  free(header);
  free(magnitudes);
}

static void read_down(const struct checkpoint *checkpoint, struct range rows, struct range columns,
                      float out[ROWS][COLUMNS]) {
  struct error error;
  assert_true(checkpoint_read(checkpoint, (struct weight_slice){WEIGHT_DOWN, 0, rows, columns, 0},
                              DTYPE_F32, &out[rows.first][columns.first], sizeof *out, &error));
}

static void pieces_add_up_to_the_whole(void **state) {
  (void)state;
  for (int is_dora = 0; is_dora < 2; is_dora++) {
    write_adapter(is_dora);
    struct model_config config = {.layer_count = 1, .hidden_size = ROWS, .ffn_size = COLUMNS};
    struct checkpoint *checkpoint = checkpoint_random(&config);
    float base[ROWS][COLUMNS], whole[ROWS][COLUMNS], pieces[ROWS][COLUMNS];
    read_down(checkpoint, (struct range){0, ROWS}, (struct range){0, COLUMNS}, base);
    struct error error;
    struct overlay *adapter = adapter_open(folder_path(""), &config, &error);
    if (!adapter) fail_msg("%s", error.message);
    checkpoint_set_overlay(checkpoint, adapter);

    read_down(checkpoint, (struct range){0, ROWS}, (struct range){0, COLUMNS}, whole);
    for (int row = 0; row < ROWS; row += 33)
      for (int column = 0; column < COLUMNS; column += 17)
        read_down(checkpoint, (struct range){row, MIN(33, ROWS - row)},
                  (struct range){column, MIN(17, COLUMNS - column)}, pieces);
    assert_memory_equal(pieces, whole, sizeof whole);
    assert_memory_not_equal(base, whole, sizeof whole);
    checkpoint_close(checkpoint);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {IN_FOLDER(pieces_add_up_to_the_whole)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
