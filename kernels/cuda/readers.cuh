// How a warp turns the units of a band into operands of the tensor cores: a reader for each format.
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

// A matrix, or those of several experts. Only one that is not plain lies in memory band by band.
struct bands {
  const char *first;
  size_t stride;
  int count, per_matrix;
  int columns, unit_count;
  // Of fp8 and int4.
  int group_shift, group_count, record_bytes;
  enum dtype scale_dtype;

  __device__ const char *operator[](int band) const {
    return first + band * stride;
  }
  __device__ int group_of_unit(int unit) const {
    return unit * UNIT_COLUMNS >> group_shift;
  }
};

inline bands bands_of(const matrix &matrix, int expert_count = 1) {
  format format = matrix.format;
  return {.first = (const char *)matrix.values,
          .stride = matrix_bytes(&matrix, DTYPE_BF16, BAND_ROWS),
          .count = expert_count * CEIL_DIV(matrix.rows, BAND_ROWS),
          .per_matrix = CEIL_DIV(matrix.rows, BAND_ROWS),
          .columns = matrix.columns,
          .unit_count = CEIL_DIV(matrix.columns, UNIT_COLUMNS),
          .group_shift = format.group_columns ? __builtin_ctz(format.group_columns) : 29,
          .group_count = format_group_count(format, matrix.columns),
          .record_bytes = format_is_quantised(format) ? scaled_record_bytes(format) : 0,
          .scale_dtype = format.scale_dtype};
}

// A lane's share of one, widened to 16 bits with no rounding.
using fragment = uint32_t[FRAGMENT_PAIRS];

// Which columns of a unit some fragments hold, the others being zero, and what the lane's two rows
// of their products must be multiplied by.
struct unit_part {
  int first_column, group;
  float2 scales;
};

template <int BITS> struct unit_words {
  static constexpr int COUNT = BITS / UNIT_FRAGMENTS;
  alignas(16) uint32_t of_fragment[UNIT_FRAGMENTS][COUNT];

  __device__ explicit unit_words(const char *vector) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) ((uint4 *)of_fragment)[i] = ((const uint4 *)vector)[i * WARP];
  }
};

// A reader is opened on a band, at the first unit that it may read. `read` takes the lane's first
// vector of the unit `index`, and the record of the unit's first group. Indices must rise. For each
// part of the unit it calls `use(widen, part)`, where `widen(fragments, first, count)` gives some
// of the unit's fragments, in rising order.

// Strays are mended in the registers, so what is multiplied is the very weights.
struct packed_reader {
  using operand = __nv_bfloat16;
  static constexpr bool HAS_SCALES = false;
  static constexpr int UNIT_BYTES = BAND_ROWS * UNIT_COLUMNS * PACKED_BITS / 8;

  uint32_t bases[2]; // Of the lane's two rows.
  uint32_t stray;    // The next one, in every lane.
  // Each lane holds one of the present 32, and one of those after.
  uint32_t held, held_later;
  const uint32_t *list;
  int taken_count, room;

  __device__ void open(const bands &bands, int band, int first_unit) {
    auto *lowest = (const uint8_t *)bands[band] + bands.unit_count * UNIT_BYTES;
    for (int i = 0; i < 2; i++) bases[i] = packed_base(lowest[pair_row(lane_index(), i)]);
    list = (const uint32_t *)(lowest + BAND_ROWS) + lane_index();
    taken_count = 0, room = packed_stray_room(bands.columns);
    held_later = *list;
    do take_stray();
    while (stray_fragment(stray) < first_unit * UNIT_FRAGMENTS);
  }

  __device__ void read(const bands &, const char *vector, const char *, int index, auto use) {
    unit_words<PACKED_BITS> words(vector);
    use(
        [&](fragment *fragments, int first, int count) {
#pragma unroll
          for (int f = 0; f < count; f++)
            for (int i = 0; i < FRAGMENT_PAIRS; i++)
              fragments[f][i] =
                  fragment_pair(words.of_fragment[first + f], PACKED_BITS, i) + bases[i % 2];
          mend(fragments, index * UNIT_FRAGMENTS + first, count);
        },
        unit_part{.scales = {1, 1}});
  }

private:
  __device__ void take_stray() {
    if (taken_count % WARP == 0) {
      held = held_later;
      held_later = taken_count + WARP < room ? list[taken_count + WARP] : NO_STRAY;
    }
    stray = __shfl_sync(~0U, held, taken_count++);
  }

  __device__ void mend(fragment *fragments, int first, int count) {
#pragma unroll 1
    for (; __builtin_expect(stray < stray_at(first + count, 0, 0, 0, 0), false); take_stray()) {
      if (stray_fragment(stray) < first) continue;
      uint32_t flips = stray_lane(stray) == lane_index() ? stray_flips(stray) : 0;
      int place = (stray_fragment(stray) - first) * FRAGMENT_PAIRS + stray_pair(stray);
#pragma unroll
      for (int i = 0; i < count * FRAGMENT_PAIRS; i++)
        if (place == i) fragments[i / FRAGMENT_PAIRS][i % FRAGMENT_PAIRS] ^= flips;
    }
  }
};

// Scales are left to the sums, which are fp32. A unit of several groups is multiplied once for
// each. Finding a group's scales takes a warp as long as widening a unit, so `read_two` takes two
// units of one group, and tells `use` which it gets.
template <typename T, int BITS> struct scaled_reader {
  using operand = T;
  static constexpr bool HAS_SCALES = true;
  static constexpr int UNIT_BYTES = BAND_ROWS * UNIT_COLUMNS * BITS / 8;

  int row_pair;

  __device__ void open(const bands &, int, int) {
    row_pair = kept(lane_index() / 4);
  }

  __device__ void read(const bands &bands, const char *vector, const char *record, int index,
                       auto use) {
    unit_words<BITS> words(vector);
    int width = 1 << bands.group_shift, group = bands.group_of_unit(index);
    auto use_from = [&](int first_column, bool is_whole) {
      use(widener(words, read_zeros(bands, record), first_column, is_whole ? 0 : width),
          unit_part{first_column, group, read_scales(record, bands.scale_dtype)});
    };
    if (width >= UNIT_COLUMNS) return use_from(0, true);
#pragma unroll 1
    for (int first = 0; first < UNIT_COLUMNS && group < bands.group_count; first += width) {
      use_from(first, false);
      group++, record += bands.record_bytes;
    }
  }

  __device__ void read_two(const bands &bands, const char *vector, const char *record, int index,
                           auto use) {
    unit_words<BITS> first(vector);
    uint32_t zeros = read_zeros(bands, record);
    unit_part part = {0, bands.group_of_unit(index), read_scales(record, bands.scale_dtype)};
    unit_words<BITS> second(vector + UNIT_BYTES);
    use(widener(first, zeros, 0, 0), part, 0);
    use(widener(second, zeros, 0, 0), part, 1);
  }

  __device__ float2 read_scales(const char *record, enum dtype dtype) const {
    if (dtype == DTYPE_F32) return ((const float2 *)record)[row_pair];
    uint32_t pair = ((const uint32_t *)record)[row_pair];
    return dtype == DTYPE_F16 ? unpack<__half>(pair) : unpack<__nv_bfloat16>(pair);
  }

private:
  // Of the `width` columns from `first_column` on, or with a width of 0 of all.
  __device__ static auto widener(const unit_words<BITS> &words, uint32_t zeros, int first_column,
                                 int width) {
    return [=, &words](fragment *fragments, int first, int count) {
#pragma unroll
      for (int f = 0; f < count; f++)
        for (int i = 0; i < FRAGMENT_PAIRS; i++) {
          unsigned column = pair_column(lane_index(), first + f, i) - first_column;
          fragments[f][i] =
              !width || column < width ? widen(words.of_fragment[first + f], i, zeros) : 0;
        }
    };
  }

  __device__ static uint32_t widen(const uint32_t *words, int pair, uint32_t zeros) {
    if (BITS == 8) return widen_e4m3<T>(words[pair % 2], pair < 2);
    // From this power of two on, a mantissa counts in ones.
    constexpr uint32_t WHOLE = IS_FP16<T> ? 0x64006400 : 0x43004300;
    return subtract_pairs<T>(mask_into(*words >> 4 * pair, 0x000f000f, WHOLE),
                             __byte_perm(zeros, WHOLE, pair % 2 ? 0x5151 : 0x5050));
  }

  __device__ uint32_t read_zeros(const bands &bands, const char *record) const {
    return BITS == 4 ? ((const uint16_t *)(record + bands.record_bytes - BAND_ROWS))[row_pair] : 0;
  }
};

// For Hopper's FP8 products, whose operand is a lane's vector as it lies.
struct fp8_reader : scaled_reader<__half, 8> {
  using operand = uint8_t;
};

// For a plain matrix, whose units the copy engine cuts out. Their rows are 128 bytes, swizzled.
template <typename T> struct plain_reader {
  using operand = T;
  static constexpr bool HAS_SCALES = false;
  static constexpr int ROW_BYTES = UNIT_COLUMNS * sizeof(T), UNIT_BYTES = BAND_ROWS * ROW_BYTES;

  __device__ void open(const bands &, int, int) {}

  __device__ void read(const bands &, const char *vector, const char *, int, auto use) {
    int lane = lane_index(), pair = lane / 8, row = pair_row(lane % 8 * 4, pair);
    const uint4 *pieces = (const uint4 *)(vector + row * ROW_BYTES) - lane;
    use(
        [&](fragment *fragments, int first, int count) {
#pragma unroll
          for (int f = 0; f < count; f++)
            load_matrices(fragments[f],
                          pieces + (pair_column(0, first + f, pair) / PIECE ^ row % 8));
        },
        unit_part{.scales = {1, 1}});
  }
};

template <typename Reader>
constexpr bool IS_PLAIN = std::is_same_v<Reader, plain_reader<typename Reader::operand>>;

// Runs the statement with T as the device's 16-bit type, and Reader as that of a matrix which is
// not plain.
#define WITH_READER(cuda, matrix, ...)                                                             \
  do {                                                                                             \
    if ((matrix).format.kind == FORMAT_PACKED) {                                                   \
      using T = __nv_bfloat16;                                                                     \
      using Reader = packed_reader;                                                                \
      __VA_ARGS__;                                                                                 \
    } else if ((matrix).format.kind == FORMAT_FP8) {                                               \
      WITH_ACTIVATION_TYPE(cuda, using Reader = scaled_reader<T, 8>; __VA_ARGS__);                 \
    } else {                                                                                       \
      WITH_ACTIVATION_TYPE(cuda, using Reader = scaled_reader<T, 4>; __VA_ARGS__);                 \
    }                                                                                              \
  } while (0)

// Calls `visit` with the row, the column and the bits of each value of a band, by a whole block.
// Values with scales are rounded.
template <typename T, typename Reader>
__device__ void visit_band(const bands &bands, int band, auto visit) {
  Reader reader;
  reader.open(bands, band, 0);
  const char *records = bands[band] + bands.unit_count * Reader::UNIT_BYTES;
  for (int index = warp_index(); index < bands.unit_count; index += warp_count())
    reader.read(bands, bands[band] + index * Reader::UNIT_BYTES + lane_index() * sizeof(uint4),
                records + bands.group_of_unit(index) * bands.record_bytes, index,
                [&](auto widen, unit_part part) {
                  fragment fragments[UNIT_FRAGMENTS];
                  widen(fragments, 0, UNIT_FRAGMENTS);
#pragma unroll
                  for (int f = 0; f < UNIT_FRAGMENTS; f++)
                    for (int i = 0; i < FRAGMENT_PAIRS; i++) {
                      int column = index * UNIT_COLUMNS + pair_column(lane_index(), f, i);
                      uint32_t pair = fragments[f][i];
                      if (Reader::HAS_SCALES) {
                        if (column >> bands.group_shift != part.group) continue;
                        float2 codes = unpack<T>(pair);
                        float scale = i % 2 ? part.scales.y : part.scales.x;
                        pair = pack<T>(codes.x * scale, codes.y * scale);
                      }
                      for (int half = 0; half < 2 && column + half < bands.columns; half++)
                        visit(band * BAND_ROWS + pair_row(lane_index(), i), column + half,
                              (uint16_t)(pair >> 16 * half));
                    }
                });
}
