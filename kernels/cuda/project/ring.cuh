// The ring of stages in shared memory through which a block reads its bands. One warp feeds it the
// weights, which need not wait for the previous kernel, another the inputs, and the rest consume.
#pragma once

#include "kernels/cuda/arrivals.cuh"
#include "kernels/cuda/boxes.cuh"
#include "kernels/cuda/readers.cuh"

constexpr int RING_MAX_STAGES = 12;
// The weights that a block has in flight. While the previous kernel runs, more would only lengthen
// the queues in which its last loads and stores wait. A block whose ring is not yet full after that
// has started late, and must catch up. Later, an SM's blocks share SM_FLIGHT_BYTES.
constexpr int EARLY_FLIGHT_BYTES = 16 << 10, LATE_FLIGHT_BYTES = 64 << 10;
constexpr int SM_FLIGHT_BYTES = 64 << 10;

// A stage holds its inputs, the same units of each of the block's bands, and their groups' records.
struct ring_shape {
  int stage_count, stage_bytes;
  int band_count, unit_count, group_count; // In a stage.
  int units_at, records_at;
  int early_depth, late_depth, depth; // The most stages of weights in flight.
  // Whether units come in twos that share a record, and then how far on the next two's is.
  bool in_twos;
  int record_step;
};

struct band_maps {
  CUtensorMap units, records;
  bool exist;
};

struct ring_place {
  int stage = 0, round = 0, offset = 0;

  __device__ void advance(const ring_shape &shape) {
    offset += shape.stage_bytes;
    if (++stage == shape.stage_count) stage = offset = 0, round++;
  }
};

struct ring {
  arrivals weights[RING_MAX_STAGES], inputs[RING_MAX_STAGES], consumed[RING_MAX_STAGES];
  arrivals previous_ended;

  // By the whole block, with a barrier after it. Boxes are copied by one thread, and pieces by a
  // warp.
  __device__ void init(bool weights_in_boxes, bool inputs_in_boxes, int consumer_count) {
    if (threadIdx.x == RING_MAX_STAGES) previous_ended.init();
    if (threadIdx.x < RING_MAX_STAGES) {
      weights[threadIdx.x].init(weights_in_boxes ? 1 : WARP);
      inputs[threadIdx.x].init(inputs_in_boxes ? 1 : WARP);
      consumed[threadIdx.x].init(consumer_count);
    }
  }
  __device__ void await_room(ring_place place) {
    if (place.round) consumed[place.stage].await(place.round - 1);
  }
  // The same ring, by an address that stays in a register.
  __device__ ring &kept() {
    return *(ring *)shared_pointer(::kept(shared_address(this)));
  }
  __device__ void await_stage(ring_place place) {
    weights[place.stage].await(place.round);
    inputs[place.stage].await(place.round);
  }
};

// Some units of the bands from `first_band` on.
struct band_tile {
  int first_band, first_unit, end_unit;

  __device__ int units_from(int unit, const ring_shape &shape) const {
    return min(shape.unit_count, end_unit - unit);
  }
};

// A consuming warp's way to its band in each stage, from the stage's unit `start` on.
template <typename Reader> struct staged_band {
  Reader reader;
  int start;
  int vectors, records; // Their addresses in the first stage.

  __device__ staged_band(const bands &bands, const ring_shape &shape, char *stages, int band,
                         int start = 0)
      : start(start),
        vectors(kept(shared_address(stages) + shape.units_at + lane_index() * sizeof(uint4) +
                     (band * shape.unit_count + start) * Reader::UNIT_BYTES)),
        records(kept(shared_address(stages) + shape.records_at +
                     band * shape.group_count * bands.record_bytes)) {}

  // Reads `count` units of the stage at `offset`, whose first is the band's `first`. `use` is also
  // told which of them it gets. Reading in twos takes fewer instructions, and more registers.
  template <bool IN_TWOS>
  __device__ void read(const bands &bands, const ring_shape &shape, int offset, int first,
                       int count, auto use) {
    int vector = vectors + offset, record = records + offset;
    if constexpr (IN_TWOS) {
      record += start / 2 * shape.record_step;
#pragma unroll 1
      for (int i = 0; i < count; i += 2) {
        reader.read_two(bands, shared_pointer(vector), shared_pointer(record), first + start + i,
                        [&](auto widen, unit_part part, int j) { use(widen, part, i + j); });
        vector += 2 * Reader::UNIT_BYTES, record += shape.record_step;
      }
    } else {
#pragma unroll 1
      for (int i = 0; i < count; i++, vector += Reader::UNIT_BYTES) {
        int groups = bands.group_of_unit(first + start + i) - bands.group_of_unit(first);
        reader.read(bands, shared_pointer(vector),
                    shared_pointer(record + groups * bands.record_bytes), first + start + i,
                    [&](auto widen, unit_part part) { use(widen, part, i); });
      }
    }
  }
};

// By a warp.
template <typename Reader> struct weight_feeder {
  ::ring &ring;
  const ring_shape &shape;
  const ::bands &bands;
  const band_maps &maps;
  char *stages;
  ring_place place, oldest;
  int in_flight;

  __device__ void feed(band_tile tile, reuse reuse) {
    for (int unit = tile.first_unit; unit < tile.end_unit; unit += shape.unit_count) {
      await_all_but(most_in_flight() - 1);
      ring.await_room(place);
      __syncwarp();
      if (maps.exist)
        copy_boxes(tile.first_band, unit, reuse);
      else
        copy_pieces(tile.first_band, unit);
      place.advance(shape);
      in_flight++;
    }
  }

  __device__ void await_all_but(int stage_count) {
    for (; in_flight > stage_count; in_flight--) {
      ring.weights[oldest.stage].await(oldest.round);
      oldest.advance(shape);
    }
  }

private:
  __device__ int most_in_flight() {
    if (place.round) return shape.depth;
    return ring.previous_ended.has_passed(0) ? shape.late_depth : shape.early_depth;
  }

  __device__ void copy_boxes(int band, int unit, reuse reuse) {
#ifdef HAS_BULK_COPIES
    if (lane_index() != 0) return;
    char *stage = stages + place.offset;
    arrivals &arrivals = ring.weights[place.stage];
    arrivals.expect(shape.band_count * (shape.unit_count * Reader::UNIT_BYTES +
                                        shape.group_count * bands.record_bytes));
    int3 at = {0, unit, band};
    if (IS_PLAIN<Reader>)
      at = {unit * UNIT_COLUMNS, band % bands.per_matrix * BAND_ROWS, band / bands.per_matrix};
    arrivals.copy_box(stage + shape.units_at, &maps.units, at,
                      reuse == READ_ONCE ? evict_first() : evict_normally());
    if (Reader::HAS_SCALES)
      arrivals.copy_box(stage + shape.records_at, &maps.records,
                        {0, bands.group_of_unit(unit), band}, evict_normally());
#endif
  }

  __device__ void copy_pieces(int first_band, int unit) {
    char *stage = stages + place.offset;
    auto copy = [&](int at, int band, int offset, int first, int end, int room, int bytes) {
      const char *from = bands[first_band + band] + offset + first * bytes;
#pragma unroll 4
      for (int i = lane_index() * sizeof(uint4); i < min(room, end - first) * bytes;
           i += WARP * sizeof(uint4))
        copy_piece<READ_ONCE>(stage + at + band * room * bytes + i, from + i, true);
    };
    for (int band = 0; band < min(shape.band_count, bands.count - first_band); band++) {
      copy(shape.units_at, band, 0, unit, bands.unit_count, shape.unit_count, Reader::UNIT_BYTES);
      if (Reader::HAS_SCALES)
        copy(shape.records_at, band, bands.unit_count * Reader::UNIT_BYTES,
             bands.group_of_unit(unit), bands.group_count, shape.group_count, bands.record_bytes);
    }
    ring.weights[place.stage].arrive_with_pieces();
  }
};

// Stages start at multiples of their width, and so may start within a group.
inline int most_groups_in(const bands &bands, int unit_count) {
  int width = unit_count * UNIT_COLUMNS, group = 1 << bands.group_shift;
  return MIN(CEIL_DIV(width + group - MIN(width & -width, group), group), bands.group_count);
}

// The shared memory of each of so many blocks in an SM, but for its barriers and the driver's
// share.
inline size_t ring_room(const cuda_device *cuda, int blocks_per_sm) {
  return cuda->sm_shared_bytes / blocks_per_sm - 2048;
}

// As many stages as fit in `room`, which is at most that.
template <typename Reader>
ring_shape ring_shape_for(const bands &bands, int band_count, int unit_count, int input_bytes,
                          int stage_alignment, int blocks_per_sm, int room) {
  ring_shape shape = {.band_count = band_count,
                      .unit_count = unit_count,
                      .group_count = most_groups_in(bands, unit_count)};
  int weight_bytes = band_count * unit_count * Reader::UNIT_BYTES;
  shape.units_at = ROUND_UP(input_bytes, BOX_ALIGNMENT);
  shape.records_at = shape.units_at + weight_bytes;
  shape.stage_bytes = ROUND_UP(
      shape.records_at + band_count * shape.group_count * bands.record_bytes, stage_alignment);
  shape.stage_count = MIN(room / shape.stage_bytes, RING_MAX_STAGES);
  ASSERT(shape.stage_count > 0);

  auto depth_for = [&](int bytes) { return MIN(CEIL_DIV(bytes, weight_bytes), shape.stage_count); };
  shape.early_depth = depth_for(EARLY_FLIGHT_BYTES);
  shape.late_depth = depth_for(LATE_FLIGHT_BYTES);
  shape.depth = depth_for(SM_FLIGHT_BYTES / MIN(blocks_per_sm, 2));

  bool has_one_group = shape.group_count == 1;
  shape.in_twos = unit_count % 2 == 0 && bands.unit_count % 2 == 0 &&
                  (has_one_group || 1 << bands.group_shift == 2 * UNIT_COLUMNS);
  shape.record_step = has_one_group ? 0 : bands.record_bytes;
  return shape;
}

template <typename Reader>
band_maps map_bands(const cuda_device *cuda, const bands &bands, const ring_shape &shape) {
  auto map = [&](size_t offset, unsigned bytes, unsigned count, unsigned box_count) {
    return map_boxes({bands.first + offset,
                      {bytes / 8, count, (unsigned)bands.count},
                      {bytes, bands.stride},
                      {bytes / 8, box_count, (unsigned)shape.band_count}},
                     CU_TENSOR_MAP_DATA_TYPE_UINT64, CU_TENSOR_MAP_SWIZZLE_NONE);
  };
  band_maps maps = {.exist = cuda->is_hopper_or_later};
  if (!maps.exist) return maps;
  maps.units = map(0, Reader::UNIT_BYTES, bands.unit_count, shape.unit_count);
  if (Reader::HAS_SCALES)
    maps.records = map((size_t)bands.unit_count * Reader::UNIT_BYTES, bands.record_bytes,
                       bands.group_count, shape.group_count);
  return maps;
}
