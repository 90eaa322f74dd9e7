// Both tails of the sampler. Every rank runs them on the same input and must draw the same token,
// so floats are only ever summed in a fixed order, and the atomic sums are of integers.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/sampler_math.h"

constexpr int NOMINATE_THREADS = 256, ELECT_THREADS = 128, SAMPLE_THREADS = 1024;
constexpr int BINS = 8192, BINS_PER_THREAD = BINS / SAMPLE_THREADS;

__device__ static candidate block_merge(candidate own) {
  return block_reduce(own, [](candidate a, candidate b) { return candidate_merge(a, b); });
}

// Calls visit(id, logit) for this thread's share of an output's logits. The blocks of the grid's
// second dimension share them.
template <typename Visit>
__device__ static void for_each_logit(const batch &batch, const logits &logits, int index,
                                      Visit visit) {
  for (int part = 0; part < logits.part_count; part++) {
    const float *values =
        logits.values + ((size_t)part * batch.output_count + index) * logits.width;
    int first_id = logits.first_id + part * logits.width;
    int count = min(logits.width, batch.vocab_size - first_id);
#pragma unroll 4
    for (int at = 4 * (blockIdx.y * blockDim.x + threadIdx.x); at < count;
         at += 4 * gridDim.y * blockDim.x) {
      float4 four = *(const float4 *)(values + at);
      float each[4] = {four.x, four.y, four.z, four.w};
      for (int i = 0; i < 4; i++)
        if (at + i < count) visit(first_id + at + i, each[i]);
    }
  }
}

// The block's winner among the tokens whose adjusted logit is within `max_gap` of `best`.
__device__ static candidate draw(const batch &batch, const logits &logits, int index,
                                 const batch_output &output, float best, float max_gap) {
  candidate winner = candidate_none();
  for_each_logit(batch, logits, index, [&](int id, float logit) {
    float adjusted = sampler_adjust(&batch, &output, id, logit);
    if (best - adjusted > max_gap) adjusted = -INFINITY;
    winner = candidate_merge(winner, sampler_candidate(&output, id, logit, adjusted));
  });
  return block_merge(winner);
}

__global__ static void nominate_kernel(batch batch, logits logits, candidate *candidates,
                                       candidate *nominees, unsigned *arrivals) {
  int index = blockIdx.x;
  release_next();
  batch_output output = batch.outputs[index];
  await_previous();
  nominees += index * NOMINATE_MAX_BLOCKS;
  candidate winner = draw(batch, logits, index, output, 0, INFINITY);
  if (threadIdx.x == 0) nominees[blockIdx.y] = winner;
  if (!arrive_last(arrivals + index, gridDim.y)) return;
  winner = block_merge(threadIdx.x < gridDim.y ? nominees[threadIdx.x] : candidate_none());
  if (threadIdx.x == 0) candidates[index] = winner;
}

void cuda_nominate(device *device, const batch *batch, const logits *logits,
                   candidate *candidates) {
  constexpr int BLOCKS_PER_SM = 8;
  cuda_device *cuda = cuda_of(device);
  int blocks = MIN(CEIL_DIV(logits->width, 4 * NOMINATE_THREADS),
                   CEIL_DIV(BLOCKS_PER_SM * cuda->sm_count, batch->output_count));
  dim3 grid(batch->output_count, MIN(blocks, NOMINATE_MAX_BLOCKS));
  launch<nominate_kernel>(cuda, grid, NOMINATE_THREADS, 0, *batch, *logits, candidates,
                          cuda->nominees, cuda->arrivals);
}

__global__ static void elect_kernel(batch batch, const candidate *candidates, int rank_count) {
  await_previous();
  int index = blockIdx.x * ELECT_THREADS + threadIdx.x;
  if (index < batch.output_count) sampler_elect(&batch, index, candidates, rank_count);
}

void cuda_elect(device *device, const batch *batch, const candidate *candidates, int rank_count) {
  launch<elect_kernel>(cuda_of(device), CEIL_DIV(batch->output_count, ELECT_THREADS), ELECT_THREADS,
                       0, *batch, candidates, rank_count);
}

// The least gap within which the tokens weigh `target` together, by a radix select on its bits:
// gaps are not negative, so they sort as integers do.
template <typename ForEachGap, typename Weigh>
__device__ static float select_gap(unsigned *bins, ForEachGap for_each_gap, Weigh weigh,
                                   unsigned target) {
  __shared__ unsigned found_bin, found_target;
  unsigned prefix = 0;
  // Digits of 13, 9 and 9 bits. A wide first one keeps the threads' atomics apart.
  for (int above = 31, shift = 18; shift >= 0; above = shift, shift -= 9) {
    unsigned *own = bins + threadIdx.x * BINS_PER_THREAD, own_weight = 0;
    for (int i = 0; i < BINS_PER_THREAD; i++) own[i] = 0;
    __syncthreads();
    for_each_gap([&](float gap) {
      unsigned bits = __float_as_uint(gap);
      if (bits >> above != prefix >> above) return;
      if (unsigned weight = weigh(gap)) atomicAdd(&bins[(bits - prefix) >> shift], weight);
    });
    __syncthreads();
    for (int i = 0; i < BINS_PER_THREAD; i++) own_weight += own[i];
    target = min(target, block_sum(own_weight));
    unsigned before = block_sum_before(own_weight);
    for (int i = 0; i < BINS_PER_THREAD; before += own[i++])
      if (before < target && target <= before + own[i])
        found_bin = own + i - bins, found_target = target - before;
    __syncthreads();
    prefix += found_bin << shift;
    target = found_target;
  }
  return __uint_as_float(prefix);
}

// The widest gap below `best` that the output's filters keep.
__device__ static float widest_gap(const batch &batch, const logits &logits, int index,
                                   const batch_output &output, float best) {
  __shared__ unsigned bins[BINS];
  const sampling &sampling = output.sampling;
  float max_gap = FLT_MAX, coldness = fminf(1 / sampling.temperature, FLT_MAX);
  auto for_each_gap = [&](auto visit) {
    for_each_logit(batch, logits, index, [&](int id, float logit) {
      float gap = fminf(fabsf(best - sampler_adjust(&batch, &output, id, logit)), FLT_MAX);
      if (gap <= max_gap) visit(gap);
    });
  };
  if (sampling.top_k > 0 && sampling.top_k < batch.vocab_size)
    max_gap = select_gap(
        bins, for_each_gap, [](float) { return 1U; }, sampling.top_k);
  if (sampling.top_p < 1) {
    float own_mass = 0;
    for_each_gap([&](float gap) { own_mass += __expf(-gap * coldness); });
    constexpr float UNITS = 0x1p31F; // In the total mass.
    float unit_scale = UNITS / block_sum(own_mass);
    auto weigh = [&](float gap) { return __float2uint_rn(__expf(-gap * coldness) * unit_scale); };
    max_gap =
        select_gap(bins, for_each_gap, weigh, max(__float2uint_ru(sampling.top_p * UNITS), 1U));
  }
  return fminf(max_gap, sampler_min_p_gap(&sampling));
}

// Each thread offers its best token not yet listed, and only a round's winner looks for another.
__device__ static void list_alternatives(const batch &batch, const logits &logits, int index,
                                         int wanted, candidate all) {
  auto precedes = [](scored_token a, scored_token b) {
    return a.logprob > b.logprob || (a.logprob == b.logprob && a.id < b.id);
  };
  scored_token listed = {NO_TOKEN, INFINITY}, own = listed;
  for (int i = 0; i < wanted; i++) {
    if (own.id == listed.id) {
      own = {INT32_MAX, -INFINITY};
      for_each_logit(batch, logits, index, [&](int id, float logit) {
        if (precedes(listed, {id, logit}) && precedes({id, logit}, own)) own = {id, logit};
      });
    }
    listed = block_reduce(own, [&](auto a, auto b) { return precedes(b, a) ? b : a; });
    if (threadIdx.x == 0)
      batch.results[index].alternatives[i] = {listed.id, candidate_logprob(all, listed.logprob)};
  }
  if (threadIdx.x == 0) batch.results[index].alternative_count = wanted;
}

__global__ __launch_bounds__(SAMPLE_THREADS) static void sample_kernel(batch batch, logits logits) {
  int index = blockIdx.x;
  batch_output output = batch.outputs[index];
  await_previous();
  float best = -FLT_MAX, max_gap = INFINITY;
  if (output.sampling.temperature > 0) {
    for_each_logit(batch, logits, index, [&](int id, float logit) {
      best = fmaxf(best, sampler_adjust(&batch, &output, id, logit));
    });
    best = block_reduce(best, cooperative_groups::greater<float>());
    max_gap = widest_gap(batch, logits, index, output, best);
  }
  candidate winner = draw(batch, logits, index, output, best, max_gap);
  if (threadIdx.x == 0) sampler_commit(&batch, index, winner);
  if (candidate_is_valid(winner))
    list_alternatives(batch, logits, index,
                      min(output.sampling.alternative_count, batch.vocab_size), winner);
}

void cuda_sample(device *device, const batch *batch, const logits *logits) {
  launch<sample_kernel>(cuda_of(device), batch->output_count, SAMPLE_THREADS, 0, *batch, *logits);
}
