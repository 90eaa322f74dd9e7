// From scores to routes, and from all routes to groups. A warp takes a token, and then a thread one
// of this rank's experts. Of several blocks, the one that ends last lays the groups out.
//
// The order of an expert's rows is that in which the warps arrive. No product depends on its row.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"

constexpr int MAX_THREADS = 1024;
static_assert(KERNELS_MAX_EXPERTS <= MAX_THREADS && KERNELS_MAX_CHOICES <= WARP);

// An integer that compares as the score does. A NaN wins, so that it reaches the logits and is
// noticed.
__device__ static int key_of(float score) {
  int bits = __float_as_int(isnan(score) ? INFINITY : score);
  return bits < 0 ? INT_MIN - bits : bits;
}

// A token's routes, one to a lane. Each lane holds the scores of HELD experts.
template <int HELD> __device__ static expert_route choose(const routing &op, const float *scores) {
  int lane = lane_index(), keys[HELD], chosen = 0;
  auto held = [&](int i) {
    return i * WARP + lane < op.router.rows ? scores[i * WARP + lane] : -INFINITY;
  };
  for (int i = 0; i < HELD; i++) keys[i] = key_of(held(i));
  for (int place = 0; place < op.choice_count; place++) {
    int key = keys[0], expert = lane;
    for (int i = 1; i < HELD; i++)
      if (keys[i] > key) key = keys[i], expert = i * WARP + lane;
    expert = __reduce_min_sync(~0U, key == __reduce_max_sync(~0U, key) ? expert : INT_MAX);
    for (int i = 0; i < HELD; i++)
      if (i * WARP + lane == expert) keys[i] = INT_MIN;
    if (lane == place) chosen = expert;
  }

  float score = scores[chosen];
  if (op.uses_sigmoid) return {chosen, 1 / (1 + expf(-score))};
  float best = __shfl_sync(~0U, score, 0), share = expf(score - best), sum = 0;
  if (op.renormalises)
    sum = lane < op.choice_count ? share : 0;
  else
    for (int i = 0; i < HELD; i++) sum += expf(held(i) - best);
  return {chosen, share / warp_sum(sum)};
}

// Writes the token's routes, and returns the lane's expert, if it has one.
__device__ static int route_token(const routing &op, const float *all_scores, int token,
                                  bool pads) {
  const float *scores = all_scores + token * ROUND_UP(op.router.rows, 2);
  expert_route route = pads ? expert_route{NO_EXPERT, 0}
                       : op.router.rows <= 4 * WARP
                           ? choose<4>(op, scores)
                           : choose<KERNELS_MAX_EXPERTS / WARP>(op, scores);
  bool exists = lane_index() < op.choice_count;
  uint32_t at = token * op.choice_count + lane_index();
  if (exists) op.routes[at] = route;
  uint32_t words = route.expert * (4 * at + 1) + __float_as_uint(route.weight) * (4 * at + 3);
  words = warp_sum(exists ? words : 0);
  if (lane_index() == 0) atomicAdd(op.checksum, words);
  return exists ? route.expert : NO_EXPERT;
}

// `count` is of the routes to the thread's expert.
__device__ static void lay_out(const routing &op, const expert_scratch &scratch, int group_rows,
                               int count) {
  int index = threadIdx.x;
  int start = block_sum_before(count), group = block_sum_before(CEIL_DIV(count, group_rows));
  if (count) scratch.starts[index] = start;
  for (int row = 0; row < count; row += group_rows)
    scratch.groups[group++] = {index, start + row, min(group_rows, count - row)};
  int read_count = __syncthreads_count(count);
  if (threadIdx.x < blockDim.x - 1) return;
  *scratch.group_count = group;
  atomicAdd((unsigned long long *)op.read_bytes, read_count * op.expert_bytes);
}

__global__ __launch_bounds__(MAX_THREADS) static void choose_kernel(batch batch, routing op,
                                                                    int group_rows,
                                                                    expert_scratch scratch) {
  // For each expert, this block's routes; and later those of the blocks that came before.
  __shared__ int counts[MAX_THREADS];
  release_next();
  int token = blockIdx.x * warp_count() + warp_index(), expert = NO_EXPERT;
  bool exists = token < batch.token_count, pads = exists && batch.tokens[token].slot == NO_SLOT;
  counts[threadIdx.x] = 0;
  __syncthreads();
  await_previous();
  if (exists) expert = route_token(op, scratch.scores, token, pads);
  int index = expert - op.first_expert;
  bool is_own = 0 <= index && index < op.expert_count;
  int turn = is_own ? atomicAdd(counts + index, 1) : 0;
  __syncthreads();

  int count = counts[threadIdx.x];
  if (gridDim.x > 1) {
    if (count) counts[threadIdx.x] = atomicAdd(scratch.counts + threadIdx.x, count);
    __syncthreads();
    if (is_own) turn += counts[index];
  }
  if (is_own) scratch.turns[token * op.choice_count + lane_index()] = turn;
  if (gridDim.x > 1) {
    if (!arrive_last(scratch.arrivals, gridDim.x)) return;
    count = threadIdx.x < op.expert_count ? atomicExch(scratch.counts + threadIdx.x, 0) : 0;
  }
  lay_out(op, scratch, group_rows, count);
}

void cuda_choose_experts(cuda_device *cuda, const batch *batch, const routing *op) {
  int warps = MAX(MIN(batch->token_count, MAX_THREADS / WARP), CEIL_DIV(op->expert_count, WARP));
  launch<choose_kernel>(cuda, CEIL_DIV(batch->token_count, warps), warps * WARP, 0, *batch, *op,
                        cuda->routed.most_rows, cuda->scratch.experts);
}
