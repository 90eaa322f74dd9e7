#include "worker/rank/loader.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "worker/base/numbers.h"
#include "worker/base/progress.h"
#include "worker/base/thread_pool.h"

enum { MAX_THREADS = 16 };
#define PIECE_BYTES (2 * MIB)
#define HUGE_PAGE_BYTES (2 * MIB)

struct loader {
  const struct checkpoint *checkpoint;
  struct device *device;
  char *memory;
  struct blocks pieces;
  char *staging;
  size_t staging_bytes; // For each thread.
  struct progress *progress;
  _Atomic uint64_t done_bytes;
  atomic_bool failed;
  struct error *error;
};

static size_t row_bytes_of(const struct block *block) {
  return (size_t)block->columns * dtype_bytes(block->dtype);
}

static void cut_into_pieces(struct loader *loader, const struct block *block) {
  size_t turn_bytes = block->slice_count * row_bytes_of(block);
  int turn_count = block->rows / block->slice_count;
  int piece_turns = (int)MAX(PIECE_BYTES / turn_bytes, 1);
  for (int first = 0; first < turn_count; first += piece_turns) {
    int turns = MIN(piece_turns, turn_count - first);
    struct block piece = *block;
    piece.offset += first * turn_bytes;
    piece.rows = turns * block->slice_count;
    for (int i = 0; i < block->slice_count; i++) {
      struct range *rows = &piece.slices[i].rows;
      *rows = (struct range){rows->first + first, MIN(turns, rows->count - first)};
    }
    array_push(&loader->pieces, piece);
    loader->staging_bytes = MAX(loader->staging_bytes, ROUND_UP(turns * turn_bytes, sizeof(float)));
  }
}

static void load_piece(void *context, int index, int thread) {
  struct loader *loader = context;
  if (loader->failed) return;
  const struct block *piece = &loader->pieces.items[index];
  char *staging = loader->staging + thread * loader->staging_bytes;
  size_t row_bytes = row_bytes_of(piece), bytes = piece->rows * row_bytes;
  struct range rows = piece->slices[0].rows, columns = piece->slices[0].columns;
  if (rows.count * piece->slice_count < piece->rows || columns.count < piece->columns)
    memset(staging, 0, bytes);

  struct error error;
  for (int i = 0; i < piece->slice_count && rows.count > 0 && columns.count > 0; i++)
    if (!checkpoint_read(loader->checkpoint, piece->slices[i], piece->dtype,
                         staging + i * row_bytes, piece->slice_count * row_bytes, &error)) {
      if (!atomic_exchange(&loader->failed, true)) *loader->error = error;
      return;
    }
  loader->device->upload(loader->device, loader->memory + piece->offset, staging, bytes);
  loader->done_bytes += bytes;
  if (thread == 0 && loader->progress) progress_show(loader->progress, loader->done_bytes);
}

// Faulting in small pages would take a CPU rank longer than reading its shard does.
static void prefer_huge_pages(char *memory, uint64_t bytes) {
  size_t lead_bytes = -(uintptr_t)memory % HUGE_PAGE_BYTES;
  if (bytes > lead_bytes) madvise(memory + lead_bytes, bytes - lead_bytes, MADV_HUGEPAGE);
}

bool loader_run(const struct blocks *blocks, const struct checkpoint *checkpoint,
                struct device *device, char *memory, bool shows_progress, struct error *error) {
  struct loader loader = {
      .checkpoint = checkpoint, .device = device, .memory = memory, .error = error};
  uint64_t total_bytes = 0;
  for (size_t i = 0; i < blocks->count; i++) {
    cut_into_pieces(&loader, &blocks->items[i]);
    total_bytes += blocks->items[i].rows * row_bytes_of(&blocks->items[i]);
  }
  if (device->kind == DEVICE_CPU) prefer_huge_pages(memory, total_bytes);
  int thread_count = MIN(thread_pool_core_count(), MAX_THREADS);
  loader.staging = device->allocate_pinned(device, thread_count * loader.staging_bytes);
  if (loader.staging) {
    struct progress progress = progress_start("loading weights", total_bytes);
    if (shows_progress) loader.progress = &progress;
    struct thread_pool *pool = thread_pool_create(thread_count);
    thread_pool_run(pool, (int)loader.pieces.count, load_piece, &loader);
    thread_pool_free(pool);
    progress_finish(&progress);
  } else {
    loader.failed = !error_failure(error, "too little pinned host memory to load weights");
  }
  array_free(&loader.pieces);
  return !loader.failed;
}
