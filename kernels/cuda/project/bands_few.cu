// A projection of up to 16 tokens through a matrix that is not plain, with its norm, bias and
// finish in one kernel. Its speed is the rate at which it streams weights.
//
// Two warps feed a ring with a tile's weights and inputs. Each of the others multiplies one band,
// or a slice of each of its stages where the tile has few.
#include "kernels/cuda/project/few_tiling.cuh"

constexpr int FEEDERS = 2, BAND_PAIRS = BAND_ROWS / 2;
constexpr int MAX_THREADS = (MAX_CONSUMERS + FEEDERS) * WARP;

// What a warp has gathered for eight tokens.
struct alignas(16) token_sums {
  float products[4];
  float squares[4]; // The inputs times themselves, of which the diagonal counts.
};

template <typename Reader>
__device__ static void feed_weights(weight_feeder<Reader> feeder, const auto &tiles) {
  tiles.for_each([&](few_tile tile) { feeder.feed(tile, READ_ONCE); });
  if (!tiles.plan.next.piece_count) return;
  await_previous();
  feeder.await_all_but(0);
  tiles.plan.next.fetch();
}

template <typename T>
__device__ static void feed_inputs(ring &ring, char *stages, const auto &tiles) {
  const projection &op = tiles.op;
  const few_plan &plan = tiles.plan;
  int columns = op.weight.columns;
  prefetch(op.norm, columns * sizeof(T));
  ring_place place;
  tiles.for_each([&](few_tile tile) {
    await_previous();
    if (lane_index() == 0 && !place.round && !place.stage) ring.previous_ended.arrive();
    const T *inputs = inputs_of<T>(op, tiles.grouping, tile.tokens);
    for (int unit = 0; unit < tile.end_unit; unit += plan.ring.unit_count) {
      int width = tile.units_from(unit, plan.ring) * UNIT_COLUMNS;
      ring.await_room(place);
      for (int at = lane_index() * PIECE; at < width; at += WARP * PIECE) {
        bool real = unit * UNIT_COLUMNS + at < columns;
        int column = real ? unit * UNIT_COLUMNS + at : 0;
        char *to = stages + place.offset + at * sizeof(T);
        const T *from = inputs + column;
#pragma unroll 4
        for (int i = 0; i < tile.tokens.row_count; i++, to += plan.pitch, from += columns)
          copy_piece<READ_BY_ALL>(to, from, real);
        if (op.norm) copy_piece<READ_BY_ALL>(to, (const T *)op.norm + column, real);
      }
      ring.inputs[place.stage].arrive_with_pieces();
      place.advance(plan.ring);
    }
  });
  await_previous(); // There may have been no tile.
}

// All warps apply the norm's weights. Those of the tile's first band also sum the squares.
enum norm_duty { NO_NORM, WEIGHS, WEIGHS_AND_SQUARES };

// Where this lane points `load_matrices` in the first stage, for its unit `start`.
template <int EIGHTS> struct input_rows {
  int tokens[EIGHTS], norm;

  __device__ input_rows(int token_count, const few_plan &plan, char *stages, int start) {
    int first = shared_address(stages) + start * UNIT_COLUMNS * sizeof(__half) +
                lane_index() / 8 * sizeof(uint4);
    for (int t = 0; t < EIGHTS; t++)
      tokens[t] = kept(first + min(8 * t + lane_index() % 8, token_count - 1) * plan.pitch);
    norm = kept(first + token_count * plan.pitch);
  }
};

template <typename T, bool HAS_SCALES, norm_duty DUTY, int EIGHTS>
__device__ static void multiply_unit(token_sums (&sums)[EIGHTS], auto widen, unit_part part,
                                     const input_rows<EIGHTS> &rows, int offset) {
  fragment weights[UNIT_FRAGMENTS];
  widen(weights, 0, UNIT_FRAGMENTS);
  float unscaled[EIGHTS][4] = {};
#pragma unroll
  for (int f = 0; f < UNIT_FRAGMENTS; f += 2, offset += 4 * sizeof(uint4)) {
    uint32_t norm[4], x[4];
    if (DUTY) load_matrices(norm, shared_pointer(rows.norm + offset));
    if (DUTY && NORM_SCALES_MATRIX<T>)
      for (int i = 0; i < 2 * FRAGMENT_PAIRS; i++)
        weights[f + i / 4][i % 4] = multiply_pairs<T>(weights[f + i / 4][i % 4], norm[i / 2]);
#pragma unroll
    for (int t = 0; t < EIGHTS; t++) {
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
  for (int t = 0; HAS_SCALES && t < EIGHTS; t++)
    for (int i = 0; i < 4; i++)
      sums[t].products[i] += unscaled[t][i] * (i < 2 ? part.scales.x : part.scales.y);
}

template <typename T, norm_duty DUTY, typename Reader, int EIGHTS,
          bool IN_TWOS = Reader::HAS_SCALES>
__device__ static void consume(token_sums (&sums)[EIGHTS], staged_band<Reader> &band,
                               const input_rows<EIGHTS> &rows, ring &ring, ring_place &place,
                               const few_plan &plan, const bands &bands) {
  if constexpr (IN_TWOS)
    if (!plan.ring.in_twos)
      return consume<T, DUTY, Reader, EIGHTS, false>(sums, band, rows, ring, place, plan, bands);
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
template <int EIGHTS> struct spilled_sums {
  float2 products[MAX_CONSUMERS][8 * EIGHTS][BAND_PAIRS];
  float squares[MAX_CONSUMERS][8 * EIGHTS];

  __device__ void take(const token_sums (&sums)[EIGHTS]) {
    int warp = warp_index(), row_pair = lane_index() / 4;
#pragma unroll
    for (int t = 0; t < EIGHTS; t++)
      for (int i = 0; i < 2; i++) {
        int token = lane_index() % 4 * 2 + i;
        products[warp][8 * t + token][row_pair] = {sums[t].products[i], sums[t].products[2 + i]};
        if (token == row_pair) squares[warp][8 * t + token] = sums[t].squares[i];
      }
  }
};

// By the consumers. A warp finishes its own band, for four tokens at a time.
template <typename T, typename Reader, int EIGHTS>
__device__ static void project_tile(few_tile tile, int warp, ring &ring, ring_place &place,
                                    char *stages, const projection &op, const bands &bands,
                                    const few_plan &plan) {
  int band_count = plan.ring.band_count, consumer_count = band_count * plan.slice_count;
  int band = warp % band_count, slice = warp / band_count,
      token = slice * 4 + lane_index() / BAND_PAIRS;
  int row = tile.first_row + band * BAND_ROWS + lane_index() % BAND_PAIRS * 2;
  auto finishes = [&] { return token < tile.tokens.row_count && row < op.weight.rows; };
  staged_band<Reader> staged(bands, plan.ring, stages, band, slice * plan.slice_units);
  staged.reader.open(bands, min(tile.first_band + band, bands.count - 1), 0);
  input_rows<EIGHTS> rows(tile.tokens.row_count, plan, stages, staged.start);
  await_previous();
  row_pair<T> pair;
  if (finishes()) pair.fetch(op, tile.tokens.first_row + token, row);
  token_sums sums[EIGHTS] = {};
  if (!op.norm)
    consume<T, NO_NORM>(sums, staged, rows, ring.kept(), place, plan, bands);
  else if (band)
    consume<T, WEIGHS>(sums, staged, rows, ring.kept(), place, plan, bands);
  else
    consume<T, WEIGHS_AND_SQUARES>(sums, staged, rows, ring.kept(), place, plan, bands);

  auto &spilled = *(spilled_sums<EIGHTS> *)(stages + plan.spill_at);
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
    if (finishes()) pair.fetch(op, tile.tokens.first_row + token, row);
  }
}

// Its registers allow for the most blocks that any of its plans puts on an SM.
template <typename T, typename Reader, int EIGHTS, bool GROUPED,
          int PER_SM = blocks_per_sm(EIGHTS == 1 && GROUPED)>
__global__ __launch_bounds__(MAX_THREADS, PER_SM) static void few_bands_kernel(
    projection op, grouping grouping, bands bands, few_plan plan,
    const __grid_constant__ band_maps maps) {
  extern __shared__ __align__(128) char stages[];
  __shared__ ring ring;
  int warp = uniform_warp_index(), consumer_count = plan.ring.band_count * plan.slice_count;
  if (GROUPED && grouping.is_of_one_token) await_previous();
  release_next();
  ring.init(maps.exist, false, consumer_count * WARP);
  __syncthreads();
  block_tiles<GROUPED> tiles = {op, grouping, bands, plan};
  if (warp == consumer_count)
    return feed_weights<Reader>({ring, plan.ring, bands, maps, stages}, tiles);
  if (warp > consumer_count) return feed_inputs<T>(ring, stages, tiles);
  ring_place place;
  tiles.for_each([&](few_tile tile) {
    project_tile<T, Reader, EIGHTS>(tile, warp, ring, place, stages, op, bands, plan);
  });
}

template <typename T, typename Reader, int EIGHTS, bool GROUPED>
static void launch_eights(cuda_device *cuda, const projection *op, const grouping &grouping) {
  bands bands = bands_of(op->weight, grouping.expert_count);
  few_plan plan = plan_for<Reader>(cuda, op, grouping, bands, sizeof(spilled_sums<EIGHTS>));
  launch<few_bands_kernel<T, Reader, EIGHTS, GROUPED>>(
      cuda, dim3(plan.block_count, slices_of_group(grouping)),
      (plan.ring.band_count * plan.slice_count + FEEDERS) * WARP, plan.shared_bytes, *op, grouping,
      bands, plan, map_bands<Reader>(cuda, bands, plan.ring));
}

template <bool GROUPED>
static void launch_format(cuda_device *cuda, const projection *op, const grouping &grouping) {
  WITH_READER(cuda, op->weight,
              (grouping.most_rows <= 8 ? launch_eights<T, Reader, 1, GROUPED>
                                       : launch_eights<T, Reader, 2, GROUPED>)(cuda, op, grouping));
}

void cuda_project_few_bands(cuda_device *cuda, const projection *op, grouping grouping) {
  (grouping.groups ? launch_format<true> : launch_format<false>)(cuda, op, grouping);
}
