// A warp's way along a tile's columns: its band is the register operand of `wgmma`, and the tokens
// are the shared one.
#pragma once

#include "kernels/cuda/project/tiling.cuh"
#include "kernels/cuda/warpgroup.cuh"

template <typename Reader> constexpr bool IS_ROUNDED = sizeof(typename Reader::operand) == 1;

template <typename Reader, int TOKENS>
constexpr int UNIT_INPUT_BYTES = sizeof(typename Reader::operand) * TOKENS *UNIT_COLUMNS;

// Waiting for a stage costs a warp more, beside its work, the narrower the units are. A box of
// a plain matrix has room for only one.
template <typename Reader, int TOKENS>
constexpr int STAGE_UNITS = IS_PLAIN<Reader> || UNIT_INPUT_BYTES<Reader, TOKENS> > 16 << 10 ? 1
                            : TOKENS <= 64 && Reader::UNIT_BYTES <= 512                     ? 4
                                                                                            : 2;

struct many_plan : tiling {
  ring_shape ring;
  const float *token_scales; // Of rounded inputs.
};

#ifdef HAS_WARPGROUPS
// The sums are kept in multiples of the scales of the group that is being added to them, so that
// no weight is rounded. A scale too small to divide by is as good as zero.
struct running_scales {
  float2 now = {1, 1};
  int group = -1;

  template <int COUNT> __device__ void change(float (&sums)[COUNT][4], float2 scales) {
    constexpr float LEAST = 0x1p-64F;
    scales = {fabsf(scales.x) < LEAST ? LEAST : scales.x,
              fabsf(scales.y) < LEAST ? LEAST : scales.y};
    float2 ratios = {now.x * quick_inverse(scales.x), now.y * quick_inverse(scales.y)};
    await_products(sums);
#pragma unroll
    for (int n = 0; n < COUNT; n++)
      for (int i = 0; i < 4; i++) sums[n][i] *= i < 2 ? ratios.x : ratios.y;
    now = scales;
  }
};

// Goes through a tile's stages. `multiply(first, free_used)` starts the products of the one at
// `place`, and calls `free_used` once those of the stage before have ended.
template <int COUNT>
__device__ void for_each_stage(float (&sums)[COUNT][4], ring &ring, const many_plan &plan,
                               ring_place &place, band_tile tile, auto multiply) {
  int lane = kept(lane_index()), used = -1;
  auto free_used = [&] {
    if (used >= 0 && lane < plan.sharers)
      ring.consumed[used].arrive_in_block(plan.sharers > 1 ? lane : blockIdx.x);
    used = -1;
  };
  for (int first = tile.first_unit; first < tile.end_unit; first += plan.ring.unit_count) {
    ring.await_stage(place);
    multiply(first, free_used);
    used = place.stage;
    place.advance(plan.ring);
  }
  await_products(sums);
  free_used();
}

// Half a unit is widened while the tensor cores work on the half before.
template <int TOKENS, typename Reader,
          bool IN_TWOS = Reader::HAS_SCALES &&STAGE_UNITS<Reader, TOKENS> != 1>
__device__ void multiply_tile(float (&sums)[TOKENS / 8][4], staged_band<Reader> &band, ring &ring,
                              const many_plan &plan, ring_place &place, panel stages,
                              const bands &bands, band_tile tile) {
  using T = typename Reader::operand;
  constexpr int HALF = UNIT_FRAGMENTS / 2;
  if constexpr (IN_TWOS)
    if (!plan.ring.in_twos)
      return multiply_tile<TOKENS, Reader, false>(sums, band, ring, plan, place, stages, bands,
                                                  tile);
  running_scales scales;
  for_each_stage(sums, ring, plan, place, tile, [&](int first, auto free_used) {
    band.template read<IN_TWOS>(
        bands, plan.ring, place.offset, first, tile.units_from(first, plan.ring),
        [&](auto widen, unit_part part, int i) {
          panel inputs = stages.after(place.offset).after(i * UNIT_INPUT_BYTES<Reader, TOKENS>);
#pragma unroll
          for (int f = 0; f < UNIT_FRAGMENTS; f += HALF) {
            fragment weights[HALF];
            widen(weights, f, HALF);
            if (Reader::HAS_SCALES && part.group != scales.group) scales.change(sums, part.scales);
            scales.group = part.group;
            begin_products(sums);
            for (int k = 0; k < HALF; k++)
              multiply_panel<T, false, TOKENS>(sums, weights[k],
                                               inputs.after((f + k) * 16 * sizeof(T)), true);
            commit_products();
            await_older_products<1>();
            if (f == 0) free_used();
          }
        });
  });
  if (Reader::HAS_SCALES) scales.change(sums, {1, 1});
}

// FP8 products are so short that the loop around them must be too. A stage is two units of one
// group, and zeros beyond the matrix's end.
template <int TOKENS>
__device__ void multiply_rounded_tile(float (&sums)[TOKENS / 8][4], staged_band<fp8_reader> &band,
                                      ring &ring, const many_plan &plan, ring_place &place,
                                      panel stages, const bands &bands, band_tile tile) {
  static_assert(STAGE_UNITS<fp8_reader, TOKENS> == 2);
  running_scales scales;
  for_each_stage(sums, ring, plan, place, tile, [&](int first, auto free_used) {
    auto *vectors = (const uint4 *)shared_pointer(band.vectors + place.offset);
#pragma unroll
    for (int i = 0; i < 2; i++) {
      uint4 low = vectors[2 * i * WARP], high = vectors[(2 * i + 1) * WARP];
      if (i == 0 && bands.group_of_unit(first) != scales.group) {
        const char *record = shared_pointer(band.records + place.offset);
        scales.change(sums, band.reader.read_scales(record, bands.scale_dtype));
        scales.group = bands.group_of_unit(first);
      }
      panel inputs = stages.after(place.offset).after(i * UNIT_INPUT_BYTES<fp8_reader, TOKENS>);
      begin_products(sums);
      multiply_panel<uint8_t, false, TOKENS>(sums, {low.x, low.y, low.z, low.w}, inputs, true);
      multiply_panel<uint8_t, false, TOKENS>(sums, {high.x, high.y, high.z, high.w},
                                             inputs.after(UNIT_COLUMNS / 2), true);
      commit_products();
      await_older_products<1>();
      if (i == 0) free_used();
    }
  });
  scales.change(sums, {1, 1});
}

template <int EIGHTS> __device__ void scale_tokens(float (&sums)[EIGHTS][4], const float *scales) {
#pragma unroll
  for (int n = 0; n < EIGHTS; n++) {
    float2 two = *(const float2 *)(scales + 8 * n);
    for (int i = 0; i < 4; i++) sums[n][i] *= i % 2 ? two.y : two.x;
  }
}
#endif
