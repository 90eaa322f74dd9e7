#include <math.h>

#include "kernels/cpu/cpu.h"

void cpu_embed(struct device *device, const struct batch *batch, const struct embedding *op) {
  const struct batch_header *header = batch->header;
  for (int i = 0; i < header->page_update_count; i++)
    batch->page_tables[header->page_updates[i].index] = header->page_updates[i].page;

  size_t width = (size_t)op->table.columns, row_bytes = width * dtype_bytes(device->weight_dtype);
  int half = op->head_size / 2;
  for (int t = 0; t < batch->token_count; t++) {
    struct batch_token token = batch->tokens[t];
    int id = token.id == NO_TOKEN ? batch->sampled_ids[token.slot] : token.id;
    dtype_convert((float *)op->out + t * width, DTYPE_F32,
                  (const char *)op->table.values + id * row_bytes, device->weight_dtype, width);
    for (int i = 0; i < half; i++) {
      float angle = (float)token.position * op->rope_frequencies[i];
      batch->rotations[t * half + i] =
          (struct rotation){cosf(angle) * op->rope_scale, sinf(angle) * op->rope_scale};
    }
  }
}
