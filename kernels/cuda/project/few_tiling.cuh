// How a projection of a few tokens is cut into tiles of some bands, and those dealt to the blocks.
//
// A dense matrix makes two blocks for each SM, with one tile each. As each ends, one of the next
// kernel's takes its place, and keeps memory busy while that kernel must wait.
//
// Only the device knows how many tiles the experts have. As many blocks take one after another, and
// their feeders run on from each into the next.
#pragma once

#include <algorithm>

#include "kernels/cuda/project/fused.cuh"
#include "kernels/cuda/project/lookahead.cuh"
#include "kernels/cuda/project/ring.cuh"

constexpr int MAX_CONSUMERS = 8;

// One token's experts are soon read, so it pays to have room for the next kernel's blocks at once.
constexpr int blocks_per_sm(bool has_experts_of_one_token) {
  return has_experts_of_one_token ? 3 : 2;
}

struct few_plan {
  ring_shape ring;
  int slice_count, slice_units; // The warps that share a band, and the units of each in a stage.
  int pitch;                    // Of a stage's inputs, in bytes: the tokens', then the norm's.
  int tile_count, block_count;  // The tiles are those of one matrix.
  int shared_bytes, spill_at;
  lookahead next;
};

// Some bands of a matrix, and the tokens that go through them.
struct few_tile : band_tile {
  int first_row;
  route_group tokens;
};

template <bool GROUPED> struct block_tiles {
  const projection &op;
  const ::grouping &grouping;
  const ::bands &bands;
  const few_plan &plan;

  __device__ void for_each(auto visit) const {
    if (!GROUPED) return visit(at(blockIdx.x, {0, 0, op.token_count}));
    auto group_of = [&](unsigned index) {
      return load_group(grouping, min(index / plan.tile_count, grouping.most_groups - 1));
    };
    route_group next = group_of(blockIdx.x);
    unsigned count = __ldcg(grouping.group_count) * plan.tile_count;
    for (unsigned index = blockIdx.x; index < count; index += gridDim.x) {
      route_group tokens = slice_of(next, grouping);
      next = group_of(index + gridDim.x);
      if (tokens.row_count > 0) visit(at(index % plan.tile_count, tokens));
    }
  }

private:
  __device__ few_tile at(int index, route_group tokens) const {
    int band = index * plan.ring.band_count;
    return {
        {tokens.expert * bands.per_matrix + band, 0, bands.unit_count}, band * BAND_ROWS, tokens};
  }
};

inline int bands_in_tile(const bands &bands, const grouping &grouping, int places) {
  constexpr size_t SHORT_BAND_BYTES = 32 << 10;
  int read_count = grouping.most_groups * bands.per_matrix;
  int wave_count = CEIL_DIV(read_count, places * MAX_CONSUMERS);
  if (!grouping.groups || wave_count == 1) return CEIL_DIV(read_count, wave_count * places);
  // Small tiles keep the blocks even, but each takes microseconds to open and to finish.
  return bands.stride < SHORT_BAND_BYTES ? MAX_CONSUMERS : MAX_CONSUMERS / 2;
}

// All of a plan that concerns its stages.
template <typename Reader>
few_plan plan_stages(const bands &bands, int band_count, int input_count, int room, int per_sm) {
  constexpr int STAGE_WEIGHT_BYTES = 16 * MAX(Reader::UNIT_BYTES, 1024), LEAST_STAGES = 3;
  int unit_groups = most_groups_in(bands, 1);
  int unit_bytes = band_count * (Reader::UNIT_BYTES + unit_groups * bands.record_bytes) +
                   input_count * UNIT_COLUMNS * sizeof(__half);
  int most_units = std::min({STAGE_WEIGHT_BYTES / (band_count * Reader::UNIT_BYTES),
                             MAX(room / LEAST_STAGES / unit_bytes, 1), BOX_MAX_SIZE / unit_groups,
                             bands.unit_count});

  few_plan plan = {.slice_count = MIN(MAX_CONSUMERS / band_count, most_units)};
  plan.slice_units = most_units / plan.slice_count;
  if (Reader::HAS_SCALES && plan.slice_units > 1) plan.slice_units &= ~1; // To be read in twos.
  int unit_count = plan.slice_count * plan.slice_units;
  plan.pitch = padded(unit_count * UNIT_COLUMNS) * sizeof(__half);
  plan.ring = ring_shape_for<Reader>(bands, band_count, unit_count, input_count * plan.pitch,
                                     BOX_ALIGNMENT, per_sm, room);
  plan.ring.in_twos &= plan.slice_units % 2 == 0;
  return plan;
}

// A tile's sums take `spill_bytes`: of the ring, unless that is being filled for another tile.
template <typename Reader>
few_plan plan_for(const cuda_device *cuda, const projection *op, const grouping &grouping,
                  const bands &bands, int spill_bytes) {
  int sm_count = CEIL_DIV(cuda->sm_count, cuda->sharer_count);
  int per_sm = blocks_per_sm(grouping.groups && grouping.most_rows == 1);
  int places = per_sm * sm_count, room = ring_room(cuda, per_sm);
  int band_count = bands_in_tile(bands, grouping, places);
  // Such a matrix follows attention, and is read while that runs. It makes do with half the places,
  // and leaves the others to the next kernel.
  bool is_brief = !op->norm && !grouping.groups && bands.stride <= (size_t)room;
  if (is_brief && bands.count > sm_count) band_count = MAX(band_count, 2);
  int tile_count = CEIL_DIV(bands.per_matrix, band_count);
  bool repeats = grouping.groups && tile_count * grouping.most_groups > places;

  few_plan plan = plan_stages<Reader>(bands, band_count, most_tokens(grouping) + !!op->norm,
                                      repeats ? room - spill_bytes : room, per_sm);
  plan.tile_count = tile_count;
  plan.block_count = repeats ? places : tile_count * grouping.most_groups;
  plan.spill_at = repeats ? plan.ring.stage_count * plan.ring.stage_bytes : 0;
  // Blocks that stream take their whole share of shared memory, or they would crowd onto the SMs
  // that come free first. Those that hold all their weights at once leave room for a later
  // kernel's.
  int whole_bytes = CEIL_DIV(bands.unit_count, plan.ring.unit_count) * plan.ring.stage_bytes;
  plan.shared_bytes = repeats ? room : MIN(MAX(whole_bytes, spill_bytes), room);
  // For each place, what memory brings while a brief kernel multiplies, or between two others.
  plan.next = lookahead_of(op->next, places * (is_brief ? 54 << 10 : 24 << 10));
  return plan;
}
