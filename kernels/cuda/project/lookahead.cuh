// Between the last loads of one projection and the first of the next, memory would idle for some
// microseconds. So each block's last act is to ask for a part of the next matrix to come into L2.
//
// The part is spread over the whole of each band. The next kernel then runs a little faster
// throughout, whereas it could not take a run of hits fast enough to keep memory busy meanwhile.
#pragma once

#include "kernels/cuda/arrivals.cuh"
#include "kernels/cuda/readers.cuh"

struct lookahead {
  static constexpr int PIECE_BYTES = 2048;
  const char *first;
  size_t stride;
  int band_count, piece_count, pitch; // The pieces are a band's.

  // By a warp of each block.
  __device__ void fetch() const {
#ifdef HAS_BULK_COPIES
    for (int i = blockIdx.x + lane_index() * gridDim.x; i < band_count * piece_count;
         i += WARP * gridDim.x)
      bulk_prefetch(first + i % band_count * stride + i / band_count * pitch, PIECE_BYTES);
#endif
  }
};

// About so many bytes of `next`, if that comes in bands.
inline lookahead lookahead_of(const matrix *next, size_t bytes) {
  constexpr int LINE_BYTES = 128;
  if (!next || next->format.kind == FORMAT_PLAIN) return {};
  bands bands = bands_of(*next);
  int piece_count = MIN(CEIL_DIV(bytes / bands.count, lookahead::PIECE_BYTES),
                        bands.stride / lookahead::PIECE_BYTES);
  int pitch = bands.stride / MAX(piece_count, 1) / LINE_BYTES * LINE_BYTES;
  return {bands.first, bands.stride, bands.count, piece_count, pitch};
}
