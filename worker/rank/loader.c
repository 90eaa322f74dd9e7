#include "worker/rank/loader.h"

#include <stdatomic.h>

#include "kernels/formats/matrix.h"
#include "worker/base/progress.h"
#include "worker/base/thread_pool.h"

enum { MAX_THREADS = 16 };
#define PIECE_BYTES (2 * MIB)
// Of a weight that is stored transposed, a piece of few rows takes many short reads.
#define TRANSPOSED_PIECE_VALUES (4 * MIB)

struct piece {
  struct block *block;
  struct block_rows rows;
};

struct run {
  struct loader *loader;
  const struct checkpoint *checkpoint;
  bool uploads;
  struct ARRAY_OF(struct piece) pieces;
  size_t thread_bytes; // Of the staging memory.
  uint64_t total_bytes;
  struct progress *progress;
  _Atomic uint64_t done_bytes;
  atomic_bool failed;
  struct error *error;
};

static uint64_t bytes_of(const struct block *block, int row_count) {
  return matrix_bytes(&block->matrix, block->dtype, row_count);
}

static void cut_into_pieces(struct run *run, struct block *block) {
  struct weight_slice source = block->sources[0].slice;
  size_t values = checkpoint_may_transpose(run->checkpoint, source.role, source.layer)
                      ? TRANSPOSED_PIECE_VALUES
                      : PIECE_BYTES / dtype_bytes(block->dtype);
  int rows = block->matrix.rows;
  int piece_rows = BAND_ROWS * (int)MAX(values / BAND_ROWS / block->matrix.columns, 1);
  for (int matrix = 0; matrix < block->matrix_count; matrix++)
    for (int first = 0; first < rows; first += piece_rows)
      array_push(&run->pieces,
                 (struct piece){block, {matrix, first, MIN(piece_rows, rows - first)}});
  uint64_t piece_bytes = bytes_of(block, MIN(piece_rows, rows));
  run->thread_bytes = MAX(run->thread_bytes, ROUND_UP(piece_bytes, sizeof(float)));
  run->total_bytes += block->matrix_count * bytes_of(block, rows);
  block->overflows = false;
}

static void load_piece(void *context, int index, int thread) {
  struct run *run = context;
  if (run->failed) return;
  struct block *block = run->pieces.items[index].block;
  struct block_rows rows = run->pieces.items[index].rows;
  struct device *device = run->loader->device;
  char *staging = run->loader->staging + thread * run->thread_bytes;
  struct error error;
  enum block_outcome outcome = block->overflows
                                   ? BLOCK_OVERFLOWS
                                   : block_make(block, run->checkpoint, rows, staging, &error);
  if (outcome == BLOCK_OVERFLOWS) {
    block->overflows = true;
    error_failure(&error, "the checkpoint changed while it was being read");
  }
  if (outcome == BLOCK_UNREADABLE || (outcome == BLOCK_OVERFLOWS && run->uploads)) {
    if (!atomic_exchange(&run->failed, true)) *run->error = error;
    return;
  }
  uint64_t bytes = bytes_of(block, rows.count);
  uint64_t offset = rows.matrix * bytes_of(block, block->matrix.rows) + bytes_of(block, rows.first);
  if (run->uploads) device->upload(device, (char *)block->matrix.values + offset, staging, bytes);
  run->done_bytes += bytes;
  if (thread == 0 && run->progress) progress_show(run->progress, run->done_bytes);
}

static bool reserve_staging(struct loader *loader, size_t bytes, struct error *error) {
  if (bytes <= loader->staging_bytes) return true;
  loader->staging = loader->device->allocate_pinned(loader->device, bytes);
  loader->staging_bytes = loader->staging ? bytes : 0;
  return loader->staging || error_failure(error, "too little pinned host memory to load weights");
}

static bool load(struct loader *loader, struct blocks *blocks, const struct checkpoint *checkpoint,
                 bool uploads, struct error *error) {
  struct run run = {.loader = loader, .checkpoint = checkpoint, .uploads = uploads, .error = error};
  for (size_t i = 0; i < blocks->count; i++)
    if (uploads || blocks->items[i].matrix.format.kind == FORMAT_PACKED)
      cut_into_pieces(&run, &blocks->items[i]);
  int thread_count = MIN(thread_pool_core_count(), MAX_THREADS);
  run.failed = !reserve_staging(loader, thread_count * run.thread_bytes, error);
  if (!run.failed && run.pieces.count) {
    struct progress progress =
        progress_start(uploads ? "loading weights" : "trying to pack weights", run.total_bytes);
    if (loader->shows_progress) run.progress = &progress;
    struct thread_pool *pool = thread_pool_create(thread_count);
    thread_pool_run(pool, (int)run.pieces.count, load_piece, &run);
    thread_pool_free(pool);
    progress_finish(&progress);
  }
  array_free(&run.pieces);
  return !run.failed;
}

bool loader_fill(struct loader *loader, struct blocks *blocks, const struct checkpoint *checkpoint,
                 struct error *error) {
  return load(loader, blocks, checkpoint, true, error);
}

bool loader_try_packing(struct loader *loader, struct blocks *blocks,
                        const struct checkpoint *checkpoint, struct error *error) {
  return load(loader, blocks, checkpoint, false, error);
}
