// Decode attention, with the new token's rotation and its write to the cache, in one kernel.
//
// A block takes one KV head and one split of a sequence, and reads each of its bytes once for the
// head's whole group of queries. Its warps take turns over the pages, each through a ring of its
// own, which they start to fill before the previous kernel has ended. The warps' results are
// merged in the block, and the splits' by whichever block finishes last.
#include "kernels/cuda/attend/softmax.cuh"

constexpr int MAX_THREADS = SPLIT_WARPS_PER_SM * WARP;

// Shared memory holds one of these for each warp, and then the block's workspace.
template <typename Cell, int HEAD> union alignas(16) warp_space {
  kv_tile<Cell, HEAD, PAGE_TOKENS> pages[SPLIT_STAGES];
  float records[SPLIT_MAX_HEADS][HEAD + SPLIT_RECORD_EXTRA];
};

template <typename T, int HEAD> struct alignas(16) workspace {
  T heads[SPLIT_MAX_HEADS + 2][padded(HEAD)]; // The queries, then the new key and value.
  rotation rotations[HEAD / 2];
};

constexpr int NEW_KEY = SPLIT_MAX_HEADS;

// What a block works on.
struct task {
  int token, kv_head, first_head, head_count;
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

// Fetches the token's queries, key and value, and rotates them.
template <typename T, int HEAD>
__device__ static void load_heads(workspace<T, HEAD> &space, const attention &op, task task) {
  constexpr int PIECES = HEAD / PIECE;
  for (int i = threadIdx.x; i < (task.head_count + 2) * PIECES; i += blockDim.x) {
    int row = i / PIECES, beyond = row - task.head_count;
    int head = beyond < 0 ? task.first_head + row
                          : op.head_count + beyond * op.kv_head_count + task.kv_head;
    ((uint4 *)space.heads[beyond < 0 ? row : NEW_KEY + beyond])[i % PIECES] =
        ((const uint4 *)((const T *)op.qkv + qkv_offset(&op, task.token, head)))[i % PIECES];
  }
  __syncthreads();
  for (int row = warp_index(); row <= task.head_count; row += warp_count()) {
    bool is_key = row == task.head_count;
    T *head = space.heads[is_key ? NEW_KEY : row];
    rotate_head<HEAD / 64>(head, head, HEAD, op.unrotated_size,
                           is_key ? op.key_norm : op.query_norm, op.norm_epsilon, space.rotations);
  }
  __syncthreads();
}

// A warp puts the new key and value into row `row` of a page, in shared memory and in the cache.
template <typename T, typename Cell, int HEAD>
__device__ static void store_new(const workspace<T, HEAD> &space,
                                 kv_tile<Cell, HEAD, PAGE_TOKENS> &kv, Cell *page, int row,
                                 float2 scales) {
  constexpr int PIECES = HEAD / PIECE;
  if (lane_index() < 2 * PIECES) {
    int is_value = lane_index() / PIECES, piece = lane_index() % PIECES;
    *(uint4 *)(is_value ? kv.values : kv.keys).at(row, piece) = store_piece(
        page + (is_value * PAGE_TOKENS + row) * HEAD + piece * PIECE,
        space.heads[NEW_KEY + is_value] + piece * PIECE, is_value ? scales.y : scales.x);
  }
  __syncwarp();
}

template <int HEAD>
__device__ static void spill_records(float (*records)[HEAD + SPLIT_RECORD_EXTRA],
                                     const queries<HEAD> &q, int head_count) {
#pragma unroll
  for (int r = 0; r < 2; r++) {
    int head = lane_index() / 4 + 8 * r, column = lane_index() % 4 * 2;
    float sum = row_sum(q.sum[r]);
    if (head >= head_count) continue;
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++)
      *(float2 *)&records[head][8 * n + column] = {q.weighted[n][2 * r], q.weighted[n][2 * r + 1]};
    if (column == 0) *(float2 *)&records[head][HEAD] = {q.max[r], sum};
  }
}

// Merges `count` sets of the task's records, `stride` floats apart, into `merged`, or where that is
// NULL into the output.
template <typename T, int HEAD>
__device__ static void merge_records(const float *records, int count, size_t stride, float *merged,
                                     const attention &op, task task, float value_scale) {
  constexpr int RECORD = HEAD + SPLIT_RECORD_EXTRA;
  for (int i = threadIdx.x; i < task.head_count * HEAD / 4; i += blockDim.x) {
    int head = i / (HEAD / 4), column = i % (HEAD / 4) * 4;
    float4 total = {};
    float max = -FLT_MAX, sum = 0;
#pragma unroll 8
    for (int part = 0; part < count; part++) {
      const float *record = records + part * stride + head * RECORD;
      float4 values = *(const float4 *)(record + column);
      float2 softmax = *(const float2 *)(record + HEAD);
      float higher = fmaxf(max, softmax.x), a = exp2f(max - higher), b = exp2f(softmax.x - higher);
      total = {total.x * a + values.x * b, total.y * a + values.y * b, total.z * a + values.z * b,
               total.w * a + values.w * b};
      sum = sum * a + softmax.y * b;
      max = higher;
    }
    if (merged) {
      *(float4 *)(merged + head * RECORD + column) = total;
      if (column == 0) *(float2 *)(merged + head * RECORD + HEAD) = {max, sum};
    } else {
      float scale = sum == 0 ? 0 : value_scale / sum; // Padding has seen no keys.
      *(uint2 *)((T *)op.out + attended_offset(&op, task.token, task.first_head + head) +
                 column) = {pack<T>(total.x * scale, total.y * scale),
                            pack<T>(total.z * scale, total.w * scale)};
    }
  }
}

template <typename T, typename Cell, int HEAD>
__global__ __launch_bounds__(MAX_THREADS, 1) static void attend_kernel(batch batch, attention op,
                                                                       const split *splits,
                                                                       float *split_records,
                                                                       unsigned *arrivals) {
  extern __shared__ uint4 shared[];
  auto *of_warp = (warp_space<Cell, HEAD> *)shared;
  auto &own = of_warp[warp_index()];
  auto &space = *(workspace<T, HEAD> *)(of_warp + warp_count());
  release_next();
  // While weights stream a load takes microseconds, so the way to the pages is only two loads long.
  Cell *cache = (Cell *)kv_layer(&batch, &op);
  float2 scales = scales_of<Cell>(op);
  split split = splits[blockIdx.y];
  if (split.token < 0) return;

  int kv_head = blockIdx.x, group_start = kv_head * op.group_size - op.group_offset;
  task task = {split.token, kv_head, max(group_start, 0)};
  task.head_count = min(group_start + op.group_size, op.head_count) - task.first_head;

  int first = first_visible(&op, split.position), new_page = split.position / PAGE_TOKENS;
  int seen_pages = split.slot == NO_SLOT ? 0 : new_page + 1 - first / PAGE_TOKENS;
  int first_page = first / PAGE_TOKENS + seen_pages * split.part / split.part_count + warp_index();
  int end_page = first / PAGE_TOKENS + seen_pages * (split.part + 1) / split.part_count;
  page_ids ids = {page_table_of(&batch, split.slot), first_page, end_page};
  ids.look_ahead();
  int new_page_id = seen_pages ? ids.table[new_page] : 0;
  rotation turn = batch.rotations[split.token * (HEAD / 2) + threadIdx.x % (HEAD / 2)];

  auto copy_next_page = [&](int stage) {
    int page = first_page + ids.turn * warp_count(),
        old_count = split.position - page * PAGE_TOKENS;
    const Cell *from = cache + kv_page_offset(&op, ids.next(), kv_head);
    if (page < end_page) {
      own.pages[stage].keys.template copy_page<READ_ONCE>(0, from, old_count);
      own.pages[stage].values.template copy_page<READ_ONCE>(0, from + PAGE_TOKENS * HEAD,
                                                            old_count);
    }
    commit_copies();
  };
  for (int stage = 0; stage < SPLIT_STAGES; stage++) copy_next_page(stage);
  if (threadIdx.x < HEAD / 2) space.rotations[threadIdx.x] = turn;
  await_previous();
  load_heads(space, op, task);

  // Rows past the group repeat its last.
  queries<HEAD> q;
  q.template load<Cell>(space.heads[min(lane_index() / 4, task.head_count - 1)],
                        space.heads[min(lane_index() / 4 + 8, task.head_count - 1)], scales.x);
  q.first[0] = q.first[1] = first;
  q.last[0] = q.last[1] = split.position;
  for (int page = first_page, stage = 0; page < end_page; page += warp_count()) {
    await_copies<SPLIT_STAGES - 1>();
    own.pages[stage].keys.widen_page(0);
    own.pages[stage].values.widen_page(0);
    __syncwarp();
    if (page == new_page)
      store_new(space, own.pages[stage], cache + kv_page_offset(&op, new_page_id, kv_head),
                split.position % PAGE_TOKENS, scales);
    attend_tile(q, own.pages[stage], page * PAGE_TOKENS, true);
    __syncwarp();
    copy_next_page(stage);
    stage = (stage + 1) % SPLIT_STAGES;
  }

  spill_records(own.records, q, task.head_count);
  __syncthreads();
  size_t split_floats = (size_t)op.head_count * (HEAD + SPLIT_RECORD_EXTRA);
  int first_split = blockIdx.y - split.part;
  float *parts =
      split_records + first_split * split_floats + task.first_head * (HEAD + SPLIT_RECORD_EXTRA);
  merge_records<T, HEAD>(of_warp[0].records[0], warp_count(), sizeof own / sizeof(float),
                         split.part_count > 1 ? parts + split.part * split_floats : nullptr, op,
                         task, scales.y);
  if (split.part_count > 1 &&
      arrive_last(arrivals + first_split * op.kv_head_count + kv_head, split.part_count))
    merge_records<T, HEAD>(parts, split.part_count, split_floats, nullptr, op, task, scales.y);
}

template <int HEAD>
static void launch_head(cuda_device *cuda, const batch *batch, const attention *op) {
  constexpr size_t BLOCK_BYTES = sizeof(workspace<__half, HEAD>);
  constexpr size_t WARP_BYTES = sizeof(warp_space<__half, HEAD>);
  split_grid splits = cuda_split_grid(cuda, batch->decode_count);
  int warps = min(splits.warp_count, (int)((cuda->block_shared_bytes - BLOCK_BYTES) / WARP_BYTES));
  dim3 grid(op->kv_head_count, batch->decode_count + splits.spare_count);
  WITH_CACHE_TYPES(cuda, op,
                   launch<attend_kernel<T, Cell, HEAD>>(
                       cuda, grid, warps * WARP, warps * WARP_BYTES + BLOCK_BYTES, *batch, *op,
                       cuda->scratch.attend.splits, cuda->scratch.attend.records,
                       cuda->scratch.attend.arrivals));
}

void cuda_attend_decodes(cuda_device *cuda, const batch *batch, const attention *op) {
  (op->head_size == 64 ? launch_head<64> : launch_head<128>)(cuda, batch, op);
}
