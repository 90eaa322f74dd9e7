// NVTX ranges, which a profiler such as Nsight Systems shows. With none attached they cost a
// branch, and a build without CUDA has none.
#pragma once

#include <stdint.h>

// Returns what trace_end takes. Ranges may overlap.
uint64_t trace_begin(const char *name, uint64_t number);
void trace_end(uint64_t range);
