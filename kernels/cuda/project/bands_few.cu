// A projection of up to 16 tokens through a matrix that is not plain, with its norm, bias and
// finish in one kernel. Its speed is the rate at which it streams weights.
//
// A block owns as many bands as make the matrix two blocks for each SM. As each ends, one of the
// next kernel's takes its place, and keeps memory busy while that kernel must wait. A warp
// multiplies one band, or a slice of each of its stages where the block has few.
#include <algorithm>

#include "kernels/cuda/project/fused.cuh"
#include "kernels/cuda/project/lookahead.cuh"
#include "kernels/cuda/project/ring.cuh"

constexpr int MAX_CONSUMERS = 8, FEEDERS = 2, BAND_PAIRS = BAND_ROWS / 2;
constexpr int MAX_THREADS = (MAX_CONSUMERS + FEEDERS) * WARP;

// A block of an expert can fetch nothing until it has found its group, so more share an SM.
constexpr int blocks_per_sm(bool is_grouped) {
  return is_grouped ? 3 : 2;
}

struct few_plan {
  ring_shape ring;
  int slice_count, slice_units; // The warps that share a band, and the units of each in a stage.
  int pitch;                    // Of a stage's inputs, in bytes: the tokens', then the norm's.
  lookahead next;
};

// What a warp has gathered for eight tokens.
struct alignas(16) token_sums {
  float products[4];
  float squares[4]; // The inputs times themselves, of which the diagonal counts.
};

template <typename Reader>
__device__ static void feed_weights(weight_feeder<Reader> feeder, band_tile tile,
                                    const lookahead &next) {
  feeder.feed(tile, READ_ONCE);
  if (!next.piece_count) return;
  await_previous();
  feeder.await_all_but(0);
  next.fetch();
}

template <typename T>
__device__ static void feed_inputs(ring &ring, const few_plan &plan, char *stages,
                                   const projection &op, band_tile tile) {
  int columns = op.weight.columns;
  prefetch(op.norm, columns * sizeof(T));
  await_previous();
  if (lane_index() == 0) ring.previous_ended.arrive();
  ring_place place;
  for (int unit = 0; unit < tile.end_unit; unit += plan.ring.unit_count) {
    int width = tile.units_from(unit, plan.ring) * UNIT_COLUMNS;
    ring.await_room(place);
    for (int at = lane_index() * PIECE; at < width; at += WARP * PIECE) {
      bool real = unit * UNIT_COLUMNS + at < columns;
      int column = real ? unit * UNIT_COLUMNS + at : 0;
      char *to = stages + place.offset + at * sizeof(T);
      const T *from = (const T *)op.in + column;
#pragma unroll 4
      for (int token = 0; token < op.token_count; token++, to += plan.pitch, from += columns)
        copy_piece<READ_BY_ALL>(to, from, real);
      if (op.norm) copy_piece<READ_BY_ALL>(to, (const T *)op.norm + column, real);
    }
    ring.inputs[place.stage].arrive_with_pieces();
    place.advance(plan.ring);
  }
}

// All warps apply the norm's weights. Those of the block's first band also sum the squares.
enum norm_duty { NO_NORM, WEIGHS, WEIGHS_AND_SQUARES };

// Where this lane points `load_matrices` in the first stage, for its unit `start`.
template <int TILES> struct input_rows {
  int tokens[TILES], norm;

  __device__ input_rows(const projection &op, const few_plan &plan, char *stages, int start) {
    int first = shared_address(stages) + start * UNIT_COLUMNS * sizeof(__half) +
                lane_index() / 8 * sizeof(uint4);
    for (int t = 0; t < TILES; t++)
      tokens[t] = kept(first + min(8 * t + lane_index() % 8, op.token_count - 1) * plan.pitch);
    norm = kept(first + op.token_count * plan.pitch);
  }
};

template <typename T, bool HAS_SCALES, norm_duty DUTY, int TILES>
__device__ static void multiply_unit(token_sums (&sums)[TILES], auto widen, unit_part part,
                                     const input_rows<TILES> &rows, int offset) {
  fragment weights[UNIT_FRAGMENTS];
  widen(weights, 0, UNIT_FRAGMENTS);
  float unscaled[TILES][4] = {};
#pragma unroll
  for (int f = 0; f < UNIT_FRAGMENTS; f += 2, offset += 4 * sizeof(uint4)) {
    uint32_t norm[4], x[4];
    if (DUTY) load_matrices(norm, shared_pointer(rows.norm + offset));
    if (DUTY && NORM_SCALES_MATRIX<T>)
      for (int i = 0; i < 2 * FRAGMENT_PAIRS; i++)
        weights[f + i / 4][i % 4] = multiply_pairs<T>(weights[f + i / 4][i % 4], norm[i / 2]);
#pragma unroll
    for (int t = 0; t < TILES; t++) {
      load_matrices(x, shared_pointer(rows.tokens[t] + offset));
      if (DUTY == WEIGHS_AND_SQUARES && part.first_column == 0)
        for (int i = 0; i < 4; i += 2)
          multiply_tiles<T>(sums[t].squares, {x[i], 0, x[i + 1], 0}, x[i], x[i + 1]);
      if (DUTY && !NORM_SCALES_MATRIX<T>)
        for (int i = 0; i < 4; i++) x[i] = multiply_pairs<T>(x[i], norm[i]);
      auto &products = HAS_SCALES ? unscaled[t] : sums[t].products;
      multiply_tiles<T>(products, weights[f], x[0], x[1]);
      multiply_tiles<T>(products, weights[f + 1], x[2], x[3]);
    }
  }
  for (int t = 0; HAS_SCALES && t < TILES; t++)
    for (int i = 0; i < 4; i++)
      sums[t].products[i] += unscaled[t][i] * (i < 2 ? part.scales.x : part.scales.y);
}

template <typename T, norm_duty DUTY, bool IN_TWOS, typename Reader, int TILES>
__device__ static void consume(token_sums (&sums)[TILES], staged_band<Reader> &band,
                               const input_rows<TILES> &rows, ring &ring, const few_plan &plan,
                               const bands &bands) {
  if constexpr (IN_TWOS)
    if (!plan.ring.in_twos) return consume<T, DUTY, false>(sums, band, rows, ring, plan, bands);
  ring_place place;
  for (int first = 0; first < bands.unit_count; first += plan.ring.unit_count) {
    ring.await_stage(place);
    int count = min(plan.slice_units, bands.unit_count - first - band.start);
    band.template read<IN_TWOS>(
        bands, plan.ring, place.offset, first, count, [&](auto widen, unit_part part, int i) {
          multiply_unit<T, Reader::HAS_SCALES, DUTY>(sums, widen, part, rows,
                                                     place.offset + i * UNIT_COLUMNS * sizeof(T));
        });
    ring.consumed[place.stage].arrive(); // Each lane for itself, which racecheck can follow.
    place.advance(plan.ring);
  }
}

// The consumers' sums on their way to the threads that finish them.
template <int TILES> struct spilled_sums {
  float2 products[MAX_CONSUMERS][8 * TILES][BAND_PAIRS];
  float squares[MAX_CONSUMERS][8 * TILES];

  __device__ void take(const token_sums (&sums)[TILES]) {
    int warp = warp_index(), row_pair = lane_index() / 4;
#pragma unroll
    for (int t = 0; t < TILES; t++)
      for (int i = 0; i < 2; i++) {
        int token = lane_index() % 4 * 2 + i;
        products[warp][8 * t + token][row_pair] = {sums[t].products[i], sums[t].products[2 + i]};
        if (token == row_pair) squares[warp][8 * t + token] = sums[t].squares[i];
      }
  }
};

template <typename T, typename Reader, int TILES, bool GROUPED>
__global__ __launch_bounds__(MAX_THREADS, blocks_per_sm(GROUPED)) static void few_bands_kernel(
    projection op, grouping grouping, bands bands, few_plan plan,
    const __grid_constant__ band_maps maps) {
  extern __shared__ __align__(128) char stages[];
  __shared__ ring ring;
  int warp = uniform_warp_index(), band_count = plan.ring.band_count;
  int consumer_count = band_count * plan.slice_count;
  route_group group = open_slice<T, GROUPED>(op, grouping);
  if (GROUPED && op.token_count <= 0) return;
  int first_band = blockIdx.x * band_count;
  band_tile tile = {group.expert * bands.per_matrix + first_band, 0, bands.unit_count};
  ring.init(maps.exist, false, consumer_count * WARP);
  __syncthreads();
  if (warp == consumer_count)
    return feed_weights<Reader>({ring, plan.ring, bands, maps, stages}, tile, plan.next);
  if (warp > consumer_count) return feed_inputs<T>(ring, plan, stages, op, tile);

  // A warp finishes its own band, for four tokens at a time.
  int band = warp % band_count, slice = warp / band_count,
      token = slice * 4 + lane_index() / BAND_PAIRS;
  int row = (first_band + band) * BAND_ROWS + lane_index() % BAND_PAIRS * 2;
  auto finishes = [&] { return token < op.token_count && row < op.weight.rows; };
  staged_band<Reader> staged(bands, plan.ring, stages, band, slice * plan.slice_units);
  staged.reader.open(bands, min(tile.first_band + band, bands.count - 1), 0);
  input_rows<TILES> rows(op, plan, stages, staged.start);
  await_previous();
  row_pair<T> pair;
  if (finishes()) pair.fetch(op, group.first_row + token, row);
  token_sums sums[TILES] = {};
  constexpr bool IN_TWOS = Reader::HAS_SCALES && (TILES == 1 || !GROUPED);
  if (!op.norm)
    consume<T, NO_NORM, IN_TWOS>(sums, staged, rows, ring.kept(), plan, bands);
  else if (band)
    consume<T, WEIGHS, IN_TWOS>(sums, staged, rows, ring.kept(), plan, bands);
  else
    consume<T, WEIGHS_AND_SQUARES, IN_TWOS>(sums, staged, rows, ring.kept(), plan, bands);

  auto &spilled = *(spilled_sums<TILES> *)stages;
  synchronize_first_warps(consumer_count);
  spilled.take(sums);
  synchronize_first_warps(consumer_count);
  while (finishes()) {
    float2 y = {};
    float squares = 0;
#pragma unroll 2
    for (int other = 0; other < plan.slice_count; other++) {
      float2 part = spilled.products[other * band_count + band][token][lane_index() % BAND_PAIRS];
      y = {y.x + part.x, y.y + part.y};
      squares += spilled.squares[other * band_count][token];
    }
    pair.finish(op, y, squares);
    token += 4 * plan.slice_count;
    if (finishes()) pair.fetch(op, group.first_row + token, row);
  }
}

template <typename Reader>
static few_plan plan_for(const cuda_device *cuda, const projection *op, const grouping &grouping,
                         const bands &bands) {
  constexpr int STAGE_WEIGHT_BYTES = 16 * MAX(Reader::UNIT_BYTES, 1024), LEAST_STAGES = 3;
  int sm_count = CEIL_DIV(cuda->sm_count, cuda->sharer_count);
  int places = blocks_per_sm(grouping.groups) * sm_count;
  int room = ring_room(cuda, blocks_per_sm(grouping.groups));
  int read_count = grouping.most_groups * bands.per_matrix;
  int wave_count = CEIL_DIV(read_count, places * MAX_CONSUMERS);
  int band_count = CEIL_DIV(read_count, wave_count * places);
  // How many groups there are is not known here, so the last wave may be nearly empty.
  if (grouping.groups && wave_count > 1) band_count = MAX_CONSUMERS / 2;
  // Such a matrix follows attention, and is read while that runs. It makes do with half the places,
  // and leaves the others to the next kernel.
  bool is_brief = !op->norm && !grouping.groups && bands.stride <= (size_t)room;
  if (is_brief && read_count > sm_count) band_count = MAX(band_count, 2);
  int row_count = most_tokens(grouping) + !!op->norm, unit_groups = most_groups_in(bands, 1);
  int unit_bytes = band_count * (Reader::UNIT_BYTES + unit_groups * bands.record_bytes) +
                   row_count * UNIT_COLUMNS * sizeof(__half);
  int most_units = std::min({STAGE_WEIGHT_BYTES / (band_count * Reader::UNIT_BYTES),
                             MAX(room / LEAST_STAGES / unit_bytes, 1), BOX_MAX_SIZE / unit_groups,
                             bands.unit_count});

  few_plan plan = {.slice_count = MIN(MAX_CONSUMERS / band_count, most_units)};
  plan.slice_units = most_units / plan.slice_count;
  if (Reader::HAS_SCALES && plan.slice_units > 1) plan.slice_units &= ~1; // To be read in twos.
  int unit_count = plan.slice_count * plan.slice_units;
  plan.pitch = padded(unit_count * UNIT_COLUMNS) * sizeof(__half);
  plan.ring = ring_shape_for<Reader>(cuda, bands, band_count, unit_count, row_count * plan.pitch,
                                     BOX_ALIGNMENT, blocks_per_sm(grouping.groups));
  plan.ring.in_twos &= plan.slice_units % 2 == 0;
  // For each place, what memory brings while a brief kernel multiplies, or between two others.
  plan.next = lookahead_of(op->next, places * (is_brief ? 54 << 10 : 24 << 10));
  return plan;
}

// Blocks that stream take their whole share of shared memory, or they would crowd onto the SMs that
// come free first. Those that hold all their weights at once leave room for a later kernel's.
template <typename T, typename Reader, int TILES, bool GROUPED>
static void launch_tiles(cuda_device *cuda, const projection *op, const grouping &grouping) {
  bands bands = bands_of(op->weight, grouping.expert_count);
  few_plan plan = plan_for<Reader>(cuda, op, grouping, bands);
  size_t whole_bytes =
      (size_t)CEIL_DIV(bands.unit_count, plan.ring.unit_count) * plan.ring.stage_bytes;
  launch<few_bands_kernel<T, Reader, TILES, GROUPED>>(
      cuda, grid_of(CEIL_DIV(bands.per_matrix, plan.ring.band_count), grouping),
      (plan.ring.band_count * plan.slice_count + FEEDERS) * WARP,
      MIN(MAX(whole_bytes, sizeof(spilled_sums<TILES>)),
          ring_room(cuda, blocks_per_sm(grouping.groups))),
      *op, grouping, bands, plan, map_bands<Reader>(cuda, bands, plan.ring));
}

template <bool GROUPED>
static void launch_format(cuda_device *cuda, const projection *op, const grouping &grouping) {
  WITH_READER(cuda, op->weight,
              (grouping.most_rows <= 8 ? launch_tiles<T, Reader, 1, GROUPED>
                                       : launch_tiles<T, Reader, 2, GROUPED>)(cuda, op, grouping));
}

void cuda_project_few_bands(cuda_device *cuda, const projection *op, grouping grouping) {
  (grouping.groups ? launch_format<true> : launch_format<false>)(cuda, op, grouping);
}
