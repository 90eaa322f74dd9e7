// Decode attention, with the new tokens' rotation and their write to the cache, in one kernel.
//
// A block takes one KV head and one split of a sequence, and reads each of its bytes once for the
// head's whole group of queries. Its warps take turns over the pages, each through a ring of its
// own, which they start to fill before the previous kernel has ended. The warps' results are
// merged in the block, and the splits' by whichever block finishes last.
//
// A wide row is cut into slices of as many tokens as one block has queries for. Each rotates all
// the new keys that it sees, and stores its own, so none waits for another.
//
// Where a step has chunks too, their kernel comes first, and this one fills the SMs and the memory
// that it leaves idle. The inputs are then older than its predecessor, and are read past L1.
#include "kernels/cuda/attend/records.cuh"
#include "kernels/cuda/attend/softmax.cuh"

template <int EIGHTS> constexpr int MAX_THREADS = SPLIT_MAX_WARPS / EIGHTS *WARP;

// Shared memory holds one of these for each warp, and then the block's workspace.
template <typename Cell, int HEAD> union alignas(16) warp_space {
  kv_page<Cell, HEAD> pages[SPLIT_STAGES];
  records<HEAD> results;
};

template <typename T, int HEAD> struct alignas(16) workspace {
  struct new_token {
    T key[HEAD], value[HEAD];
    rotation rotations[HEAD / 2];
  };
  T queries[SPLIT_MAX_QUERIES][padded(HEAD)];

  // The row's follow.
  __device__ new_token &token(int i) {
    return ((new_token *)(this + 1))[i];
  }
};

// The ids of a warp's pages, in order. They are looked up ahead of their copies, one by each lane.
struct page_ids {
  const int32_t *table;
  int first, end;
  int turn, of_lane;

  __device__ void look_ahead() {
    int page = first + (turn + lane_index()) * warp_count();
    of_lane = page < end ? table[page] : 0;
  }
  __device__ int next() {
    int id = __shfl_sync(~0U, of_lane, turn % WARP);
    if (++turn % WARP == 0) look_ahead();
    return id;
  }
};

// Fetches the task's queries and the row's first `key_count` keys and values, and rotates them.
template <typename T, int HEAD>
__device__ static void load_heads(workspace<T, HEAD> &space, const attention &op, auto task,
                                  int row_token, int position, int key_count) {
  constexpr int PIECES = HEAD / PIECE;
  int query_count = task.query_count();
  for (int i = threadIdx.x; i < (query_count + 2 * key_count) * PIECES; i += blockDim.x) {
    int row = i / PIECES, beyond = row - query_count;
    int head = op.head_count + beyond % 2 * op.kv_head_count + task.kv_head;
    size_t from = beyond < 0 ? qkv_offset(&op, task.token_of(row), task.head_of(row))
                             : qkv_offset(&op, row_token + beyond / 2, head);
    T *to = beyond < 0   ? space.queries[row]
            : beyond % 2 ? space.token(beyond / 2).value
                         : space.token(beyond / 2).key;
    ((uint4 *)to)[i % PIECES] = __ldcg((const uint4 *)((const T *)op.qkv + from) + i % PIECES);
  }
  __syncthreads();
  for (int row = warp_index(); row < query_count + key_count; row += warp_count()) {
    bool is_key = row >= query_count;
    int i = is_key ? row - query_count : task.token_of(row) - row_token;
    T *head = is_key ? space.token(i).key : space.queries[row];
    rotate_head<HEAD / 64>(head, head, HEAD, op, is_key ? op.key_norm : op.query_norm,
                           space.token(i).rotations, is_key ? 1 : query_factor(&op, position + i));
  }
  __syncthreads();
}

// A warp puts a new key and value into row `row` of a page in shared memory, and of any `page` in
// the cache.
template <typename Cell, int HEAD>
__device__ static void store_new(const auto &token, kv_page<Cell, HEAD> &kv, Cell *page, int row,
                                 float2 scales) {
  constexpr int PIECES = decltype(kv.keys)::ROW_PIECES;
  if (lane_index() >= 2 * PIECES) return;
  int is_value = lane_index() / PIECES, piece = lane_index() % PIECES;
  uint4 cells = cells_of<Cell>((is_value ? token.value : token.key) + piece * (HEAD / PIECES),
                               is_value ? scales.y : scales.x);
  *(uint4 *)(is_value ? kv.values : kv.keys).at(row, piece) = cells;
  if (page) ((uint4 *)(page + (is_value * PAGE_TOKENS + row) * HEAD))[piece] = cells;
}

template <typename T, typename Cell, int HEAD, bool WIDE, int EIGHTS>
__global__ __launch_bounds__(MAX_THREADS<EIGHTS>,
                             1) static void attend_kernel(batch batch, attention op,
                                                          int slice_tokens,
                                                          attend_scratch scratch) {
  extern __shared__ uint4 shared[];
  auto *of_warp = (warp_space<Cell, HEAD> *)shared;
  int warp = uniform_warp_index();
  auto &own = of_warp[warp];
  auto &space = *(workspace<T, HEAD> *)(of_warp + warp_count());
  release_next();
  // While weights stream a load takes microseconds, so the way to the pages is only two loads long.
  Cell *cache = (Cell *)kv_layer(&batch, &op);
  float2 scales = scales_of<Cell>(op);
  split split = scratch.splits[blockIdx.y];
  if (split.token < 0) return;

  int width = WIDE ? batch.decode_width : 1;
  int kv_head = WIDE ? blockIdx.x % op.kv_head_count : blockIdx.x;
  int start = WIDE ? blockIdx.x / op.kv_head_count * slice_tokens : 0;
  int group_start = kv_head * op.group_size - op.group_offset;
  task<WIDE> task = {split.token + start, WIDE ? min(slice_tokens, width - start) : 1, kv_head,
                     max(group_start, 0)};
  task.head_count = min(group_start + op.group_size, op.head_count) - task.first_head;

  // Padding sees nothing.
  auto sight_at = [&](int i) {
    return i < split.token_count ? sight_in_row(&op, split.position, split.token_count, i)
                                 : sight{0, -1};
  };
  int end = WIDE ? max(min(start + task.token_count, split.token_count), start + 1) : 1;
  sight all = {sight_at(start).first, sight_at(end - 1).last};
  int key_count = WIDE ? max(all.last + 1 - split.position, 0) : 1;
  int lowest_page = all.first / PAGE_TOKENS, new_page = split.position / PAGE_TOKENS;
  int seen_pages = CEIL_DIV(all.last + 1, PAGE_TOKENS) - lowest_page;
  int first_page = lowest_page + seen_pages * split.part / split.part_count + warp;
  int end_page = lowest_page + seen_pages * (split.part + 1) / split.part_count;
  page_ids ids = {page_table_of(&batch, split.slot), first_page, end_page};
  ids.look_ahead();
  static_assert(MAX_DECODE_WIDTH <= PAGE_TOKENS + 1, "a row lies in at most two pages");
  int new_page_id = seen_pages ? ids.table[new_page] : 0;
  int last_page_id = WIDE && seen_pages ? ids.table[all.last / PAGE_TOKENS] : 0;
  const rotation *rotations = batch.rotations + split.token * (HEAD / 2);
  rotation turn = rotations[threadIdx.x % (HEAD / 2)];

  Cell *head_cells = cache + kv_page_offset(&op, 0, kv_head);
  unsigned page_cells = kv_page_offset(&op, 1, 0);
  auto page_at = [&](unsigned id) { return head_cells + (size_t)id * page_cells; };
  auto copy_next_page = [&](int stage) {
    constexpr reuse REUSE = WIDE ? READ_AGAIN : READ_ONCE;
    int page = first_page + ids.turn * warp_count(),
        old_count = split.position - page * PAGE_TOKENS;
    const Cell *from = page_at(ids.next());
    if (page < end_page) {
      copy_page<REUSE>(own.pages[stage].keys, 0, from, old_count);
      copy_page<REUSE>(own.pages[stage].values, 0, from + PAGE_TOKENS * HEAD, old_count);
    }
    commit_copies();
  };
  for (int stage = 0; stage < SPLIT_STAGES; stage++) copy_next_page(stage);
  if (threadIdx.x < HEAD / 2) space.token(0).rotations[threadIdx.x] = turn;
  for (int i = HEAD / 2 + threadIdx.x; WIDE && i < width * HEAD / 2; i += blockDim.x)
    space.token(i / (HEAD / 2)).rotations[i % (HEAD / 2)] = rotations[i];

  // Those past the task's queries repeat its last.
  eight_queries<Cell, HEAD> queries[EIGHTS];
  auto real = [&](int query) { return min(query, task.query_count() - 1); };
#pragma unroll
  for (int e = 0; e < EIGHTS; e++)
    for (int i = 0; i < 2; i++) {
      int token = task.token_of(real(8 * e + lane_index() % 4 * 2 + i));
      queries[e].sights[i] = WIDE ? sight_at(token - split.token) : all;
    }
  if (warp_index() == 0)
    prefetch(op.query_norm, HEAD * sizeof(T)), prefetch(op.key_norm, HEAD * sizeof(T));
  if (!batch.chunk_count) await_previous();
  load_heads(space, op, task, split.token, split.position, key_count);
#pragma unroll
  for (int e = 0; e < EIGHTS; e++) queries[e].load(space.queries[real(8 * e + lane_index() / 4)]);

  for (int page = first_page, stage = 0; page < end_page; page += warp_count()) {
    await_copies<SPLIT_STAGES - 1>();
    __syncwarp();
    if (page >= new_page) {
      Cell *cells = page_at(WIDE && page > new_page ? last_page_id : new_page_id);
      int first = page * PAGE_TOKENS - split.position;
      for (int i = WIDE ? max(first, 0) : 0; i < (WIDE ? min(key_count, first + PAGE_TOKENS) : 1);
           i++)
        store_new<Cell, HEAD>(space.token(i), own.pages[stage],
                              start <= i && i < end ? cells : nullptr, i - first, scales);
      __syncwarp();
    }
    attend_page(queries, own.pages[stage], page * PAGE_TOKENS, score_scale(HEAD) * scales.x);
    __syncwarp();
    copy_next_page(stage);
    if (++stage == SPLIT_STAGES) stage = 0;
  }

  spill_records(own.results, queries, task.query_count());
  __syncthreads();
  int first_record = split.first_record * gridDim.x + blockIdx.x;
  auto *parts = (records<HEAD> *)scratch.records + first_record;
  merge_records<T>(of_warp[0].results, warp_count(), sizeof own,
                   split.part_count > 1 ? parts + split.part * gridDim.x : nullptr, op, task,
                   scales.y);
  if (split.part_count > 1 && arrive_last(scratch.arrivals + first_record, split.part_count))
    merge_records<T, HEAD>(*parts, split.part_count, gridDim.x * sizeof *parts, nullptr, op, task,
                           scales.y);
  if (batch.chunk_count && blockIdx.x + blockIdx.y == 0) await_previous();
}

template <int HEAD, bool WIDE, int EIGHTS>
static void launch_shape(cuda_device *cuda, const batch *batch, const attention *op,
                         split_grid splits) {
  using space = workspace<__half, HEAD>;
  size_t block_bytes = sizeof(space) + batch->decode_width * sizeof(typename space::new_token);
  size_t warp_bytes =
      op->kv_scales ? sizeof(warp_space<__nv_fp8_e4m3, HEAD>) : sizeof(warp_space<__half, HEAD>);
  int warps = min(splits.warp_count, (int)((cuda->block_shared_bytes - block_bytes) / warp_bytes));
  dim3 grid(splits.block_count, batch->decode_count + splits.spare_count);
  WITH_CACHE_TYPES(cuda, op,
                   launch<attend_kernel<T, Cell, HEAD, WIDE, EIGHTS>>(
                       cuda, grid, warps * WARP, warps * warp_bytes + block_bytes, *batch, *op,
                       splits.slice_tokens, cuda->scratch.attend));
}

template <int HEAD>
static void launch_head(cuda_device *cuda, const batch *batch, const attention *op) {
  split_grid splits = cuda_split_grid(cuda, batch, op->head_count, op->kv_head_count,
                                      op->group_size, op->kv_scales);
  if (splits.has_few_queries)
    launch_shape<HEAD, false, 1>(cuda, batch, op, splits);
  else if (batch->decode_width > 1)
    launch_shape<HEAD, true, 2>(cuda, batch, op, splits);
  else
    launch_shape<HEAD, false, 2>(cuda, batch, op, splits);
}

void cuda_attend_decodes(cuda_device *cuda, const batch *batch, const attention *op) {
  (op->head_size == 64 ? launch_head<64> : launch_head<128>)(cuda, batch, op);
}
