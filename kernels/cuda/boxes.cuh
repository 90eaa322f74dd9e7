// Hopper's copy engine takes some 60 ns to be told of a copy, so it is given few and large ones:
// boxes of an array of three dimensions. What a box has beyond the array arrives as zeros.
#pragma once

#include <cuda.h>

#include "kernels/cuda/cuda.h"

constexpr int BOX_ALIGNMENT = 128, BOX_MAX_SIZE = 256;

struct box_shape {
  const void *first;
  cuuint64_t sizes[3], strides[2]; // The strides are in bytes.
  cuuint32_t box[3];
};

inline CUtensorMap map_boxes(const box_shape &shape, CUtensorMapDataType type,
                             CUtensorMapSwizzle swizzle) {
  static const auto encode = [] {
    void *function;
#if CUDART_VERSION >= 12050
    CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, 0));
#else
    CUDA_CHECK(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, 0));
#endif
    return (decltype(&cuTensorMapEncodeTiled))function;
  }();
  cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  CUresult status = encode(&map, type, 3, (void *)shape.first, shape.sizes, shape.strides,
                           shape.box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  ASSERT(status == CUDA_SUCCESS);
  return map;
}
