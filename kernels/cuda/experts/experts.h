// Mixtures of experts on a GPU. Routing gives each of this rank's routes a row, with an expert's
// rows together. The projections' own kernels then take a group of rows for their tokens.
#pragma once

#include "kernels/cuda/project/project.h"

enum { LEAST_GROUP_ROWS = 8 }; // That a group has room for, unless the step has fewer tokens.

struct expert_scratch {
  float *scores;      // [token][expert], in pairs.
  int32_t *turns;     // [route]: its row among its expert's.
  int32_t *starts;    // [this rank's expert]: its first row.
  int32_t *counts;    // [this rank's expert], zero between kernels.
  unsigned *arrivals; // Likewise.
  struct route_group *groups;
  int32_t *group_count;
  void *rows; // [row][hidden_size]: what goes into the experts, and then what comes out.
};

static inline struct expert_scratch experts_allot(struct allotter *allotter,
                                                  const struct kernel_limits *limits) {
  size_t experts = (size_t)ROUND_UP(limits->expert_count, 2);
  int routes = limits->token_count * limits->choice_count;
  struct expert_scratch scratch = {.scores = NULL};
  if (!experts) return scratch;
  scratch.scores = (float *)allot(allotter, limits->token_count * experts * sizeof(float));
  scratch.turns = (int32_t *)allot(allotter, routes * sizeof(int32_t));
  scratch.starts = (int32_t *)allot(allotter, experts * sizeof(int32_t));
  scratch.counts = (int32_t *)allot_zeros(allotter, experts * sizeof(int32_t));
  scratch.arrivals = (unsigned *)allot_zeros(allotter, sizeof(unsigned));
  scratch.groups = (struct route_group *)allot(allotter, (experts + routes / LEAST_GROUP_ROWS) *
                                                             sizeof(struct route_group));
  scratch.group_count = (int32_t *)allot(allotter, sizeof(int32_t));
  scratch.rows =
      allot_activations(allotter, routes, MAX(limits->hidden_size, limits->draft_hidden_size));
  return scratch;
}

void cuda_route(struct device *device, const struct batch *batch, const struct routing *op);
void cuda_project_grouped(struct device *device, const struct grouped_projection *op);

// Their parts. The first turns the scratch's scores into routes, rows and groups.
void cuda_choose_experts(struct cuda_device *cuda, const struct batch *batch,
                         const struct routing *op);
// To the scratch's rows, normed and weighed; and from them, weighed and summed.
void cuda_gather_rows(struct cuda_device *cuda, const struct grouped_projection *op);
void cuda_combine_rows(struct cuda_device *cuda, const struct grouped_projection *op);
