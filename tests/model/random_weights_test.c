// Made-up weights are the same however they are sliced, and have the intended spread.
#include <math.h>

#include "tests/model/folder.h"
#include "worker/base/memory.h"
#include "worker/model/checkpoint.h"

enum { ROWS = 64, COLUMNS = 2500 };

static const struct model_config CONFIG = {
    .layer_count = 2, .hidden_size = COLUMNS, .ffn_size = ROWS, .dtype = DTYPE_BF16};

static void *read_as(enum dtype dtype, struct weight_slice slice) {
  struct checkpoint *checkpoint = checkpoint_random(&CONFIG);
  assert_int_equal(checkpoint_dtype(checkpoint), DTYPE_BF16);
  size_t row_bytes = (size_t)slice.columns.count * dtype_bytes(dtype);
  char *values = NEW(char, (size_t)slice.rows.count *row_bytes);
  struct error error;
  assert_true(checkpoint_read(checkpoint, slice, dtype, values, row_bytes, &error));
  checkpoint_close(checkpoint);
  return values;
}

static float *read_matrix(enum weight_role role, int layer) {
  return read_as(DTYPE_F32, (struct weight_slice){role, layer, {0, ROWS}, {0, COLUMNS}, 0});
}

static void a_value_depends_only_on_its_place(void **state) {
  (void)state;
  float *whole = read_matrix(WEIGHT_UP, 1);
  uint16_t *part = read_as(DTYPE_BF16, (struct weight_slice){WEIGHT_UP, 1, {5, 9}, {333, 2001}, 0});
  for (int row = 0; row < 9; row++) {
    float widened[2001];
    dtype_convert(widened, DTYPE_F32, part + row * 2001, DTYPE_BF16, 2001);
    assert_memory_equal(widened, whole + (5 + row) * COLUMNS + 333, sizeof widened);
  }
  free(whole);
  free(part);
}

static double dot(const float *a, const float *b) {
  double sum = 0;
  for (int i = 0; i < COLUMNS; i++) sum += (double)a[i] * b[i];
  return sum;
}

static void rows_are_nearly_orthonormal(void **state) {
  (void)state;
  float *up = read_matrix(WEIGHT_UP, 0), *gate = read_matrix(WEIGHT_GATE, 0);
  float *next_up = read_matrix(WEIGHT_UP, 1);
  double tolerance = 5 / sqrt(COLUMNS);
  for (int i = 0; i < ROWS; i++) {
    const float *row = up + i * COLUMNS;
    for (int j = 0; j <= i; j++)
      assert_true(fabs(dot(row, up + j * COLUMNS) - (i == j)) < tolerance);
    assert_true(fabs(dot(row, gate + i * COLUMNS)) < tolerance);
    assert_true(fabs(dot(row, next_up + i * COLUMNS)) < tolerance);
  }
  free(up);
  free(gate);
  free(next_up);
}

static void norms_vary_around_one(void **state) {
  (void)state;
  float *norm =
      read_as(DTYPE_F32, (struct weight_slice){WEIGHT_FFN_NORM, 0, {0, COLUMNS}, {0, 1}, 0});
  int above = 0;
  for (int i = 0; i < COLUMNS; i++) {
    assert_true(fabsf(norm[i] - 1) < 0.1F);
    above += norm[i] > 1;
  }
  assert_in_range(above, COLUMNS / 3, 2 * COLUMNS / 3);
  free(norm);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_value_depends_only_on_its_place),
      cmocka_unit_test(rows_are_nearly_orthonormal),
      cmocka_unit_test(norms_vary_around_one),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
