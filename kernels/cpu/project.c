// Projections: threads take shares of the weight's rows, and widen a few at a time to fp32.
#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/formats/matrix.h"
#include "worker/base/vectorize.h"

enum {
  TILE_ROWS = 4, // Rows that share each load of the input. Even, to keep a gate with its value.
  LANES = 8,
  SHARE_PRODUCTS = 1 << 18, // Enough work to be worth waking a thread for.
};

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

struct job {
  struct cpu_device *cpu;
  const struct projection *op;
  const float *in;
  int band_rows;  // Widened at once.
  int share_rows; // Taken by a thread at once.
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

static void project_share(void *context, int share, int thread) {
  const struct job *job = context;
  const struct projection *op = job->op;
  size_t columns = (size_t)op->weight.columns;
  int band_rows = job->band_rows, end_row = MIN(op->weight.rows, (share + 1) * job->share_rows);
  float *band = floats_borrow(&job->cpu->scratch[thread], band_rows * columns);

  for (int first = share * job->share_rows; first < end_row; first += band_rows) {
    int row_count = MIN(band_rows, end_row - first);
    matrix_widen(band, &op->weight, job->cpu->device.weight_dtype, first, row_count);
    memset(band + row_count * columns, 0, (band_rows - row_count) * columns * sizeof *band);
    for (int row = 0; row < row_count; row += TILE_ROWS)
      for (int token = 0; token < op->token_count; token++) {
        float y[TILE_ROWS];
        dot_tile(y, band + row * columns, job->in + token * columns, columns);
        finish_tile(op, token, first + row, MIN(TILE_ROWS, row_count - row), y);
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
  job.band_rows = MAX(TILE_ROWS, matrix_band_rows(&op->weight));
  job.share_rows =
      job.band_rows * (int)CEIL_DIV(SHARE_PRODUCTS, job.band_rows * columns * op->token_count);
  thread_pool_run(job.cpu->pool, CEIL_DIV(op->weight.rows, job.share_rows), project_share, &job);
}
