// Projections on a GPU. A plain matrix has fused kernels for a few tokens, and cuBLASLt for more.
// The formats that come in bands have a kernel for a few and one for many. That one also takes
// plain experts, whose groups cuBLASLt cannot know.
#pragma once

#include "kernels/allotter.h"
#include "kernels/formats/unit.h"
#include "kernels/kernels.h"

struct cuda_device;

enum { FUSED_MAX_TOKENS = 16, ONE_TOKEN_MAX_COLUMNS = 8192, PIECE_VALUES = 8 };
// Beyond this, FP8 weights are multiplied by inputs that are rounded to FP8 too.
enum { UNROUNDED_MAX_TOKENS = 64, TILE_MAX_TOKENS = 256 };

// The next length of a tile of tokens.
#define NEXT_TILE_TOKENS(tokens) ((tokens) + MIN(tokens, 64))

// What cuBLAS asks for on Hopper. Without one of ours it would allocate inside the graph.
#define CUBLAS_WORKSPACE_BYTES (32 * MIB)
#define WIDENED_BYTES (16 * MIB)

struct project_scratch {
  void *normed;  // [token][hidden_size]
  void *ungated; // [token][2 * ffn_width], or else rounded inputs.
  size_t ungated_bytes;
  void *workspace, *widened;
  float *token_scales; // Of rounded inputs, with room for a tile beyond the last.
};

static inline struct project_scratch project_allot(struct allotter *allotter,
                                                   const struct kernel_limits *limits) {
  struct project_scratch scratch;
  scratch.normed = allot_activations(allotter, limits->token_count,
                                     MAX(limits->hidden_size, limits->draft_hidden_size));
  scratch.ungated_bytes =
      (size_t)limits->token_count * 2 * limits->ffn_width * allotter->value_bytes;
  scratch.ungated = allot(allotter, scratch.ungated_bytes);
  scratch.workspace = allot(allotter, CUBLAS_WORKSPACE_BYTES);
  scratch.widened = allot(allotter, WIDENED_BYTES);
  scratch.token_scales =
      (float *)allot(allotter, (limits->token_count + TILE_MAX_TOKENS) * sizeof(float));
  return scratch;
}

// The bytes of a token's rounded inputs.
static inline int rounded_pitch(const struct projection *op) {
  return ROUND_UP(op->weight.columns, UNIT_COLUMNS);
}

// Some routes to one of this rank's experts, whose rows lie together.
struct __attribute__((aligned(16))) route_group {
  int32_t expert, first_row, row_count;
};

// Makes a projection one for each group, through its expert's matrix. Those follow each other.
struct grouping {
  const struct route_group *groups; // NULL: all tokens are one group, of the first expert.
  const int32_t *group_count;
  int most_groups, most_rows, expert_count;
  int slice_rows; // The most of a group's that a kernel for a few takes at a time.
  // Then all rows have the same input, and the routing may not have ended when the kernel starts.
  bool is_of_one_token;
};

static inline struct grouping ungrouped(const struct projection *op) {
  struct grouping grouping = {NULL, NULL, 1, op->token_count, 1, FUSED_MAX_TOKENS, false};
  return grouping;
}

void cuda_project(struct device *device, const struct projection *op);

// Its parts. The fused kernels need columns in eights, and write rows in pairs. That for one token
// also needs Hopper, and at most ONE_TOKEN_MAX_COLUMNS. Those for a few read the weights again for
// every slice. That for many needs warpgroups, and leaves out the norm.
void cuda_project_one(struct cuda_device *cuda, const struct projection *op);
void cuda_project_few(struct cuda_device *cuda, const struct projection *op,
                      struct grouping grouping);
void cuda_project_few_bands(struct cuda_device *cuda, const struct projection *op,
                            struct grouping grouping);
void cuda_project_many_bands(struct cuda_device *cuda, const struct projection *op,
                             struct grouping grouping);
void cuda_round_inputs(struct cuda_device *cuda, void *out, const struct projection *op);
void cuda_project_rounded(struct cuda_device *cuda, const struct projection *op);
void cuda_rms_norm(struct cuda_device *cuda, void *out, const struct projection *op);
void cuda_gate(struct cuda_device *cuda, void *out, const void *in, size_t out_count);

// `out` is the matrix's values, row-major, rounded if they have scales.
void cuda_widen(struct cuda_device *cuda, void *out, const struct matrix *matrix);

// The projection of a plain matrix, without its norm or gate. A token's outputs lie `out_pitch`
// values after the last one's.
struct cublas_state *cublas_open(void);
void cublas_close(struct cublas_state *state);
void cublas_project(struct cuda_device *cuda, const struct projection *op, int out_pitch);
