#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/formats/matrix.h"

void cpu_embed(struct device *device, const struct batch *batch, const struct embedding *op) {
  const struct batch_header *header = batch->header;
  for (int i = 0; i < header->page_update_count; i++)
    batch->page_tables[header->page_updates[i].index] = header->page_updates[i].page;

  size_t width = (size_t)op->table.columns;
  int band_rows = matrix_band_rows(&op->table);
  float *band = floats_borrow(&cpu_of(device)->scratch[0], band_rows * width);
  int half = op->head_size / 2;
  for (int t = 0; t < batch->token_count; t++) {
    struct batch_token token = batch->tokens[t];
    int id = token.id == NO_TOKEN ? batch->sampled_ids[token.slot] : token.id;
    int row = id % band_rows;
    matrix_widen(band, &op->table, device->weight_dtype, id - row, row + 1);
    memcpy((float *)op->out + t * width, band + row * width, width * sizeof *band);
    for (int i = 0; i < half; i++) {
      float angle = (float)token.position * op->rope_frequencies[i];
      batch->rotations[t * half + i] =
          (struct rotation){cosf(angle) * op->rope_scale, sinf(angle) * op->rope_scale};
    }
  }
}
