// Projections: threads take bands of weight rows, and widen a few rows at a time to fp32.
#include <math.h>

#include "kernels/cpu/cpu.h"
#include "worker/base/vectorize.h"

enum {
  TILE_ROWS = 4, // Rows that share each load of the input. Even, to keep a gate with its value.
  LANES = 8,
  BAND_PRODUCTS = 1 << 18, // Enough work to be worth waking a thread for.
};

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

struct job {
  struct cpu_device *cpu;
  const struct projection *op;
  const float *in;
  int band_rows;
};

VECTORIZED static void dot_tile(float y[TILE_ROWS], const float *tile, const float *in,
                                size_t columns) {
  lanes sums[TILE_ROWS] = {{0}};
  size_t whole = columns / LANES * LANES;
  for (size_t at = 0; at < whole; at += LANES)
    for (int row = 0; row < TILE_ROWS; row++)
      sums[row] += *(const lanes *)(tile + row * columns + at) * *(const lanes *)(in + at);
  for (int row = 0; row < TILE_ROWS; row++) {
    lanes s = sums[row];
    y[row] = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
    for (size_t at = whole; at < columns; at++) y[row] += tile[row * columns + at] * in[at];
  }
}

static void finish_tile(const struct projection *op, int token, int first_row, int row_count,
                        float *y) {
  size_t at = (size_t)token * op->weight.rows + first_row;
  float *out = op->out;
  if (op->bias)
    for (int i = 0; i < row_count; i++) y[i] += ((const float *)op->bias)[first_row + i];
  if (op->finish == PROJECT_GATE)
    for (int i = 0; i < row_count; i += 2) out[(at + i) / 2] = y[i] / (1 + expf(-y[i])) * y[i + 1];
  else
    for (int i = 0; i < row_count; i++)
      out[at + i] = op->finish == PROJECT_ADD ? out[at + i] + y[i] : y[i];
}

static void project_band(void *context, int band, int thread) {
  const struct job *job = context;
  const struct projection *op = job->op;
  enum dtype dtype = job->cpu->device.weight_dtype;
  size_t columns = (size_t)op->weight.columns;
  float *tile = floats_borrow(&job->cpu->scratch[thread], TILE_ROWS * columns);

  int end_row = MIN(op->weight.rows, (band + 1) * job->band_rows);
  for (int row = band * job->band_rows; row < end_row; row += TILE_ROWS) {
    int row_count = MIN(TILE_ROWS, end_row - row);
    const char *weights = (const char *)op->weight.values + row * columns * dtype_bytes(dtype);
    dtype_convert(tile, DTYPE_F32, weights, dtype, row_count * columns);
    memset(tile + row_count * columns, 0, (TILE_ROWS - row_count) * columns * sizeof *tile);
    for (int token = 0; token < op->token_count; token++) {
      float y[TILE_ROWS];
      dot_tile(y, tile, job->in + token * columns, columns);
      finish_tile(op, token, row, row_count, y);
    }
  }
}

void cpu_project(struct device *device, const struct projection *op) {
  struct job job = {.cpu = cpu_of(device), .op = op, .in = op->in};
  size_t columns = (size_t)op->weight.columns;
  if (op->norm) {
    float *normed = floats_borrow(&job.cpu->normed, op->token_count * columns);
    for (int token = 0; token < op->token_count; token++)
      cpu_rms_norm(normed + token * columns, job.in + token * columns, op->norm, (int)columns,
                   op->norm_epsilon);
    job.in = normed;
  }
  job.band_rows = TILE_ROWS * (int)CEIL_DIV(BAND_PRODUCTS, TILE_ROWS * columns * op->token_count);
  thread_pool_run(job.cpu->pool, CEIL_DIV(op->weight.rows, job.band_rows), project_band, &job);
}
