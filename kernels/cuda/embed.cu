// Opens a step. A block a token looks up its embedding and rotations; one more block updates the
// page tables and shares the decode rows' attention out over splits.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/readers.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int THREADS = 256;

__device__ static int page_count_of(const batch &batch, int row) {
  if (row >= batch.decode_count) return 0;
  return batch.tokens[row * batch.decode_width].position / PAGE_TOKENS + 1;
}

// Every decode row gets a split, and the spare ones go by length.
__device__ static void plan_splits(const batch &batch, split *splits, split_grid grid) {
  int own_pages = 0;
  for (int row = threadIdx.x; row < batch.decode_count; row += THREADS)
    own_pages += page_count_of(batch, row);
  int64_t total_pages = block_sum(own_pages);

  // Splits are counted in the lower half of these sums, and those with records in the upper.
  int used = 0, pages_in_flight = grid.warp_count * SPLIT_STAGES;
  for (int first = 0; first < batch.decode_count; first += THREADS) {
    int row = first + threadIdx.x, pages = page_count_of(batch, row);
    int share =
        min(max((int)((int64_t)pages * grid.spare_count / total_pages), 1), SPLIT_MAX_PARTS);
    // Merging parts takes longer than a second round of loads.
    int part_count =
        min(pages <= 2 * pages_in_flight ? 1 : share, CEIL_DIV(pages, pages_in_flight));
    int counts = part_count > 1 ? part_count * 0x10001 : part_count;
    int before = used + block_sum_before(counts), token = row * batch.decode_width;
    used += block_sum(counts);
    if (part_count == 0) continue;
    split split = {.token = (int16_t)token,
                   .token_count = (int16_t)row_length(&batch, row),
                   .position = batch.tokens[token].position,
                   .slot = (int16_t)batch.tokens[token].slot,
                   .part_count = (int16_t)part_count,
                   .first_record = (int16_t)(before >> 16)};
    for (; split.part < part_count; split.part++) splits[(before & 0xffff) + split.part] = split;
  }
  for (int at = (used & 0xffff) + threadIdx.x; at < batch.decode_count + grid.spare_count;
       at += THREADS)
    splits[at].token = -1;
}

__device__ static void look_up(uint16_t *out, const matrix &table, const bands &bands, int id) {
  if (table.format.kind == FORMAT_PACKED) {
    visit_band<__nv_bfloat16, packed_reader>(bands, id / BAND_ROWS,
                                             [&](int row, int column, uint16_t value) {
                                               if (row == id) out[column] = value;
                                             });
    return;
  }
  const uint16_t *row = (const uint16_t *)table.values + (size_t)id * table.columns;
  if (table.columns % PIECE)
    for (int i = threadIdx.x; i < table.columns; i += THREADS) out[i] = row[i];
  else
    for (int i = threadIdx.x; i < table.columns / PIECE; i += THREADS)
      ((uint4 *)out)[i] = ((const uint4 *)row)[i];
}

__global__ static void embed_kernel(batch batch, embedding op, bands bands, split *splits,
                                    split_grid grid) {
  await_previous();
  if (blockIdx.x == batch.token_count) {
    batch_header header = *batch.header;
    for (int i = threadIdx.x; i < header.page_update_count; i += THREADS)
      batch.page_tables[header.page_updates[i].index] = header.page_updates[i].page;
    plan_splits(batch, splits, grid);
    return;
  }
  batch_token token = batch.tokens[blockIdx.x];
  int id = token.id == NO_TOKEN ? batch.sampled_ids[token.slot] : token.id;
  look_up((uint16_t *)op.out + (size_t)blockIdx.x * op.table.columns, op.table, bands, id);

  int half = op.head_size / 2;
  for (int i = threadIdx.x; i < half; i += THREADS) {
    float sin, cos;
    sincosf((float)token.position * op.rope_frequencies[i], &sin, &cos);
    batch.rotations[blockIdx.x * half + i] = {cos * op.rope_scale, sin * op.rope_scale};
  }
}

void cuda_embed(device *device, const batch *batch, const embedding *op) {
  cuda_device *cuda = cuda_of(device);
  launch<embed_kernel>(cuda, batch->token_count + 1, THREADS, 0, *batch, *op, bands_of(op->table),
                       cuda->scratch.attend.splits,
                       cuda_split_grid(cuda, batch, op->head_count, op->kv_head_count,
                                       op->group_size, op->has_fp8_cache));
  // Later kernels read what this one prepares before they await their predecessor.
  cuda->next_may_overlap = false;
}
