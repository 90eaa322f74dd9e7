// How long a sum takes.
#pragma once

#include "collective/collective.h"

// Of one sum of `count` activations into `residual`, among many in a row, replayed from a graph
// where the device has them. All ranks call it together. It drops the device's graphs.
double collective_time_sum_s(struct collective *collective, void *residual, size_t count);
