// Finds which tokens top_k, top_p and min_p keep, without sorting: those within some gap of the
// best adjusted logit. Gaps are not negative, so they order as their bits do, and a radix select
// finds the one at which the tokens' count, or their mass, reaches its target. Each pass over the
// logits is a kernel, so that one output can use the whole card.
#include "kernels/cuda/sample/logits.cuh"

constexpr int BINS_PER_THREAD = FILTER_BINS / SAMPLER_THREADS;
constexpr int FIRST_SHIFT = 20, DIGIT_BITS = 10; // The first digit has 11 bits.
constexpr float MASS_UNITS = 0x1p31F;            // In the whole of what top_k has kept.

enum weighing { BY_COUNT, BY_MASS };

__device__ static bool is_wanted(const batch &batch, const sampling &sampling, weighing weighing) {
  return sampling.temperature > 0 &&
         (weighing == BY_MASS ? sampling.top_p < 1
                              : sampling.top_k > 0 && sampling.top_k < batch.vocab_size);
}

// Calls visit(gap, mass) for this thread's tokens that are still kept. The best one's mass is 1.
template <typename Visit>
__device__ static void for_each_gap(const batch &batch, const logits &logits,
                                    const batch_output &output, filter filter, Visit visit) {
  float coldness = fminf(1 / output.sampling.temperature, FLT_MAX);
  for_each_logit(batch, logits, [&](int id, float logit) {
    float gap = fminf(fabsf(filter.best - sampler_adjust(&batch, &output, id, logit)), FLT_MAX);
    if (gap <= filter.max_gap) visit(gap, __expf(-gap * coldness));
  });
}

__global__ static void best_kernel(batch batch, logits logits, sampler_scratch *scratches) {
  release_next();
  batch_output output = batch.outputs[blockIdx.x];
  await_previous();
  if (output.sampling.temperature == 0) return;
  float best = -FLT_MAX;
  for_each_logit(batch, logits, [&](int id, float logit) {
    best = fmaxf(best, sampler_adjust(&batch, &output, id, logit));
  });
  if (grid_reduce(scratches[blockIdx.x], best, -FLT_MAX, cooperative_groups::greater<float>()))
    scratches[blockIdx.x].filter = {
        .best = best, .max_gap = FLT_MAX, .target = (unsigned)output.sampling.top_k};
}

__global__ static void mass_kernel(batch batch, logits logits, sampler_scratch *scratches) {
  release_next();
  batch_output output = batch.outputs[blockIdx.x];
  await_previous();
  if (!is_wanted(batch, output.sampling, BY_MASS)) return;
  filter &filter = scratches[blockIdx.x].filter;
  float total = 0;
  for_each_gap(batch, logits, output, filter, [&](float, float mass) { total += mass; });
  if (!grid_reduce(scratches[blockIdx.x], total, 0.F, cooperative_groups::plus<float>())) return;
  filter.units_per_mass = MASS_UNITS / total;
  filter.prefix = 0;
  filter.target = max(__float2uint_ru(output.sampling.top_p * MASS_UNITS), 1U);
}

// Extends the prefix by the bin in which the weight reaches the target, and empties the bins.
__device__ static void choose_digit(sampler_scratch &scratch, filter filter, int shift) {
  unsigned *own = scratch.bins + threadIdx.x * BINS_PER_THREAD, weights[BINS_PER_THREAD], sum = 0;
  for (int i = 0; i < BINS_PER_THREAD; i++) sum += weights[i] = own[i];
  for (int i = 0; i < BINS_PER_THREAD; i++) own[i] = 0;
  unsigned target = min(filter.target, block_sum(sum)), before = block_sum_before(sum);
  for (int i = 0; i < BINS_PER_THREAD; before += weights[i++]) {
    if (target <= before || target > before + weights[i]) continue;
    filter.prefix += (threadIdx.x * BINS_PER_THREAD + i) << shift;
    filter.target = target - before;
    if (shift == 0) filter.max_gap = __uint_as_float(filter.prefix);
    scratch.filter = filter;
  }
}

__global__ static void digit_kernel(batch batch, logits logits, sampler_scratch *scratches,
                                    weighing weighing, int shift) {
  __shared__ unsigned bins[FILTER_BINS];
  release_next();
  batch_output output = batch.outputs[blockIdx.x];
  for (int bin = threadIdx.x; bin < FILTER_BINS; bin += SAMPLER_THREADS) bins[bin] = 0;
  __syncthreads();
  await_previous();
  if (!is_wanted(batch, output.sampling, weighing)) return;
  sampler_scratch &scratch = scratches[blockIdx.x];
  filter filter = scratch.filter;
  unsigned bin_count = shift == FIRST_SHIFT ? FILTER_BINS : 1 << DIGIT_BITS;
  for_each_gap(batch, logits, output, filter, [&](float gap, float mass) {
    unsigned bin = (__float_as_uint(gap) - filter.prefix) >> shift;
    unsigned weight = weighing == BY_MASS ? __float2uint_rn(mass * filter.units_per_mass) : 1;
    if (bin < bin_count && weight) atomicAdd(&bins[bin], weight);
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < FILTER_BINS; bin += SAMPLER_THREADS)
    if (bins[bin]) atomicAdd(&scratch.bins[bin], bins[bin]);
  if (arrive_last(&scratch.arrivals, gridDim.y)) choose_digit(scratch, filter, shift);
}

void cuda_filter(cuda_device *cuda, const batch *batch, const logits *logits) {
  dim3 grid = sampler_grid(batch, logits);
  auto select = [&](weighing weighing) {
    for (int shift = FIRST_SHIFT; shift >= 0; shift -= DIGIT_BITS)
      launch<digit_kernel>(cuda, grid, SAMPLER_THREADS, 0, *batch, *logits, cuda->scratch.samplers,
                           weighing, shift);
  };
  launch<best_kernel>(cuda, grid, SAMPLER_THREADS, 0, *batch, *logits, cuda->scratch.samplers);
  select(BY_COUNT);
  launch<mass_kernel>(cuda, grid, SAMPLER_THREADS, 0, *batch, *logits, cuda->scratch.samplers);
  select(BY_MASS);
}
