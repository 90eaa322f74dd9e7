#include "worker/rank/loader.h"

#include <stdatomic.h>

#include "kernels/formats/matrix.h"
#include "worker/base/progress.h"
#include "worker/base/thread_pool.h"

enum { MAX_THREADS = 16, WORD_BYTES = 4 };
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
  bool uploads, packs;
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
  uint64_t piece_bytes = block_made_bytes(block, MIN(piece_rows, rows));
  run->thread_bytes = MAX(run->thread_bytes, ROUND_UP(piece_bytes, WORD_BYTES) + WORD_BYTES);
  run->total_bytes += block->matrix_count * bytes_of(block, rows);
  run->packs |= block->matrix.format.kind == FORMAT_PACKED;
  block->overflows = false;
}

static void send_piece(const struct run *run, struct piece piece, const void *made, int thread) {
  struct device *device = run->loader->device;
  struct block *block = piece.block;
  char *to = (char *)block->matrix.values + bytes_of(block, piece.rows.first) +
             piece.rows.matrix * bytes_of(block, block->matrix.rows);
  if (block->matrix.format.kind != FORMAT_PACKED)
    device->upload(device, to, made, bytes_of(block, piece.rows.count));
  else if (!device->pack(device, run->uploads ? to : NULL, made, piece.rows.count,
                         block->matrix.columns,
                         run->loader->packing_room.memory + thread * run->thread_bytes))
    block->overflows = true;
}

static void load_piece(void *context, int index, int thread) {
  struct run *run = context;
  struct piece piece = run->pieces.items[index];
  if (run->failed || piece.block->overflows) return;
  char *made = run->loader->pinned.memory + thread * run->thread_bytes;
  struct error error;
  if (block_make(piece.block, run->checkpoint, piece.rows, made, &error))
    send_piece(run, piece, made, thread);
  else if (!atomic_exchange(&run->failed, true))
    *run->error = error;
  run->done_bytes += bytes_of(piece.block, piece.rows.count);
  if (thread == 0 && run->progress) progress_show(run->progress, run->done_bytes);
}

static bool reserve(struct staging *staging, void *(*allocate)(struct device *, size_t),
                    struct device *device, size_t bytes) {
  if (bytes <= staging->bytes) return true;
  staging->memory = allocate(device, bytes);
  staging->bytes = staging->memory ? bytes : 0;
  return staging->memory;
}

static bool reserve_staging(const struct run *run, size_t bytes, struct error *error) {
  struct loader *loader = run->loader;
  struct device *device = loader->device;
  if (!reserve(&loader->pinned, device->allocate_pinned, device, bytes))
    return error_failure(error, "too little pinned host memory to load weights");
  return !run->packs || reserve(&loader->packing_room, device->allocate, device, bytes) ||
         error_failure(error, "%s has too little memory to pack weights", device->name);
}

static bool load(struct loader *loader, struct blocks *blocks, const struct checkpoint *checkpoint,
                 bool uploads, struct error *error) {
  struct run run = {.loader = loader, .checkpoint = checkpoint, .uploads = uploads, .error = error};
  for (size_t i = 0; i < blocks->count; i++)
    if (uploads || blocks->items[i].matrix.format.kind == FORMAT_PACKED)
      cut_into_pieces(&run, &blocks->items[i]);
  int thread_count = MIN(thread_pool_core_count(), MAX_THREADS);
  run.failed = !reserve_staging(&run, thread_count * run.thread_bytes, error);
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

uint64_t loader_packing_bytes(void) {
  return MAX_THREADS * PIECE_BYTES;
}

bool loader_fill(struct loader *loader, struct blocks *blocks, const struct checkpoint *checkpoint,
                 struct error *error) {
  return load(loader, blocks, checkpoint, true, error);
}

bool loader_try_packing(struct loader *loader, struct blocks *blocks,
                        const struct checkpoint *checkpoint, struct error *error) {
  return load(loader, blocks, checkpoint, false, error);
}
