// A projection of many tokens, with its bias and finish, on Hopper. Two warps feed a ring with
// weights and inputs, and eight multiply a band each.
#include "kernels/cuda/project/tile_finish.cuh"
#include "kernels/cuda/project/tile_products.cuh"

#ifdef HAS_WARPGROUPS
// By one thread. What lies beyond the tokens or the columns arrives as zeros.
template <typename Reader, int TOKENS>
__device__ static void feed_inputs(ring &ring, const many_plan &plan, char *stages,
                                   const bands &bands, const CUtensorMap *inputs) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(inputs));
  ring_place place;
  for (int index = blockIdx.y; index < plan.tile_count(); index += gridDim.y) {
    tile tile = plan.at(index, bands, plan.ring.unit_count);
    await_previous();
    if (index == blockIdx.y) ring.previous_ended.arrive();
    for (int unit = tile.first_unit; unit < tile.end_unit; unit += plan.ring.unit_count) {
      int unit_count = IS_ROUNDED<Reader> ? plan.ring.unit_count : tile.units_from(unit, plan.ring);
      arrivals &arrivals = ring.inputs[place.stage];
      ring.await_room(place);
      arrivals.expect(unit_count * UNIT_INPUT_BYTES<Reader, TOKENS>);
      for (int i = 0; i < unit_count; i++) {
        char *to = stages + place.offset + i * UNIT_INPUT_BYTES<Reader, TOKENS>;
        int column = (unit + i) * UNIT_COLUMNS, token = tile.first_token;
        if (plan.sharers == 1)
          arrivals.copy_box(to, inputs, {column, token}, evict_normally());
        else
          arrivals.copy_box_to_both(to + blockIdx.x * UNIT_INPUT_BYTES<Reader, TOKENS / 2>, inputs,
                                    {column, token + (int)blockIdx.x * TOKENS / 2});
      }
      place.advance(plan.ring);
    }
  }
}

template <typename T, typename Reader, int TOKENS>
__device__ static void consume(ring &ring, arrivals &sent, const many_plan &plan, char *stages,
                               const bands &bands, const projection &op) {
  staged_band<Reader> staged(bands, plan.ring, stages, warp_index());
  auto open = [&](int index) {
    tile tile = plan.at(index, bands, plan.ring.unit_count);
    staged.reader.open(bands, min(tile.first_band + warp_index(), bands.count - 1),
                       tile.first_unit);
    return tile;
  };
  tile tile = open(blockIdx.y);
  await_previous();
  ring_place place;
  for (int index = blockIdx.y; index < plan.tile_count();) {
    int row = tile.first_row + warp_index() * BAND_ROWS + pair_row(lane_index(), 0);
    int token = tile.first_token + lane_index() % 4 * 2, end_token = tile.end_token;
    uint32_t bias = op.bias && row < op.weight.rows ? ((const uint32_t *)op.bias)[row / 2] : 0;
    float sums[TOKENS / 8][4] = {};
    if constexpr (IS_ROUNDED<Reader>) {
      multiply_rounded_tile<TOKENS>(sums, staged, ring, plan, place, stages, bands, tile);
      scale_tokens(sums, plan.token_scales + token);
    } else {
      multiply_tile<TOKENS>(sums, staged, ring, plan, place, stages, bands, tile);
    }
    if ((index += gridDim.y) < plan.tile_count()) tile = open(index);
    float4 *parts = (float4 *)stages + threadIdx.x;
    if (plan.split > 1) send_parts(sums, sent, parts, plan.split);
#define FINISH(how)                                                                                \
  case how:                                                                                        \
    finish_tile(lane_output<T, how>(op, row, token, end_token, bias), sums, parts, plan.split);    \
    break
    switch (op.finish) {
      FINISH(PROJECT_STORE);
      FINISH(PROJECT_ADD);
      FINISH(PROJECT_GATE);
      FINISH(PROJECT_LOGITS);
    }
#undef FINISH
  }
  // A block must outlive its sharer's last arrival.
  if (plan.sharers > 1) await_cluster();
}
#endif

template <typename T, typename Reader, int TOKENS>
__global__ __launch_bounds__(THREADS, blocks_per_sm(TOKENS)) static void many_bands_kernel(
    projection op, bands bands, many_plan plan, const __grid_constant__ band_maps maps,
    const __grid_constant__ CUtensorMap inputs) {
#ifdef HAS_WARPGROUPS
  extern __shared__ __align__(1024) char stages[];
  __shared__ ring ring;
  __shared__ arrivals sent;
  release_next();
  if (plan.groups) {
    await_previous();
    plan.token_tile_count = *plan.group_count;
    if (blockIdx.y >= plan.tile_count()) return;
  }
  if (threadIdx.x == 0) sent.init();
  ring.init(true, true, plan.sharers * TILE_BANDS);
  if (plan.sharers > 1)
    cooperative_groups::this_cluster().sync();
  else
    __syncthreads();
  // The feeders give their registers to the consumers.
  if (threadIdx.x < CONSUMERS) {
    asm volatile(
        "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(blocks_per_sm(TOKENS) == 2 ? 96 : 232));
    consume<T, Reader, TOKENS>(ring.kept(), sent, plan, stages, bands, op);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp_index() == TILE_BANDS) {
      weight_feeder<Reader> feeder = {ring, plan.ring, bands, maps, stages};
      for (int index = blockIdx.y; index < plan.tile_count(); index += gridDim.y)
        feeder.feed(plan.at(index, bands, plan.ring.unit_count),
                    plan.token_tile_count == 1 || plan.groups ? READ_ONCE : READ_AGAIN);
    } else if (threadIdx.x == CONSUMERS + WARP) {
      feed_inputs<Reader, TOKENS>(ring, plan, stages, bands, &inputs);
    }
  }
#else
  __trap();
#endif
}

// The inputs as boxes of one unit's columns, swizzled as `wgmma` reads them.
static CUtensorMap map_inputs(const projection *op, bool are_rounded, unsigned box_tokens) {
  cuuint64_t columns = are_rounded ? rounded_pitch(op) : op->weight.columns;
  cuuint64_t tokens = op->token_count, pitch = columns * (are_rounded ? 1 : sizeof(__half));
  return map_boxes(
      {op->in, {columns, tokens, 1}, {pitch, tokens * pitch}, {UNIT_COLUMNS, box_tokens, 1}},
      are_rounded ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
      are_rounded ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B);
}

// Plain matrices as boxes of one unit from each of a tile's bands.
static band_maps map_plain(const matrix &matrix, const bands &bands) {
  cuuint64_t columns = matrix.columns, rows = matrix.rows, pitch = columns * sizeof(__half);
  box_shape shape = {matrix.values,
                     {columns, rows, (cuuint64_t)bands.count / bands.per_matrix},
                     {pitch, rows * pitch},
                     {UNIT_COLUMNS, TILE_BANDS * BAND_ROWS, 1}};
  return {.units = map_boxes(shape, CU_TENSOR_MAP_DATA_TYPE_UINT16, CU_TENSOR_MAP_SWIZZLE_128B),
          .exist = true};
}

template <typename Reader>
constexpr int SHORTEST = IS_ROUNDED<Reader> ? 2 * UNROUNDED_MAX_TOKENS : MIN_TOKENS;

template <typename T, typename Reader, int TOKENS = SHORTEST<Reader>>
static void launch_tiling(cuda_device *cuda, const projection *op, const bands &bands,
                          tiling tiling, int at_once) {
  if constexpr (TOKENS < MAX_TOKENS)
    if (tiling.tokens > TOKENS)
      return launch_tiling<T, Reader, NEXT_TILE_TOKENS(TOKENS)>(cuda, op, bands, tiling, at_once);
  constexpr int SWIZZLE_ALIGNMENT = 1024;
  int stage_units = most_groups_in(bands, 1) <= 2 ? STAGE_UNITS<Reader, TOKENS> : 1;
  size_t room = ring_room(cuda, blocks_per_sm(TOKENS));
  many_plan plan = {tiling,
                    ring_shape_for<Reader>(bands, TILE_BANDS, stage_units,
                                           stage_units * UNIT_INPUT_BYTES<Reader, TOKENS>,
                                           SWIZZLE_ALIGNMENT, blocks_per_sm(TOKENS), room),
                    cuda->scratch.project.token_scales};
  int cluster_size = tiling.split * tiling.sharers;
  int cluster_count = CEIL_DIV(tiling.tile_count(), CEIL_DIV(tiling.tile_count(), at_once));
  launch_clusters<many_bands_kernel<T, Reader, TOKENS>>(
      cuda, dim3(cluster_size, cluster_count), cluster_size, THREADS, room, *op, bands, plan,
      IS_PLAIN<Reader> ? map_plain(op->weight, bands) : map_bands<Reader>(cuda, bands, plan.ring),
      map_inputs(op, IS_ROUNDED<Reader>, TOKENS / tiling.sharers));
}

template <typename T, typename Reader>
static void launch_best(cuda_device *cuda, const projection *op, const grouping &grouping) {
  constexpr auto WIDEST_KERNEL = many_bands_kernel<T, Reader, MAX_TOKENS>;
  bands bands = bands_of(op->weight, grouping.expert_count);
  tiling tiling = grouping.groups
                      ? tiling_of(bands, grouping)
                      : choose_tiling<WIDEST_KERNEL>(cuda, bands, op->token_count, SHORTEST<Reader>,
                                                     IS_ROUNDED<Reader>);
  launch_tiling<T, Reader>(cuda, op, bands, tiling, clusters_at_once<WIDEST_KERNEL>(cuda, tiling));
}

void cuda_project_many_bands(cuda_device *cuda, const projection *op, grouping grouping) {
  if (op->weight.format.kind == FORMAT_PLAIN)
    WITH_ACTIVATION_TYPE(cuda, launch_best<T, plain_reader<T>>(cuda, op, grouping));
  else
    WITH_READER(cuda, op->weight, launch_best<T, Reader>(cuda, op, grouping));
}

void cuda_project_rounded(cuda_device *cuda, const projection *op) {
  WITH_ACTIVATION_TYPE(cuda, launch_best<T, fp8_reader>(cuda, op, ungrouped(op)));
}
