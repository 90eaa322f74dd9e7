// The operations of a forward pass, cut where a back end can fuse them. Each is queued on the
// device's stream and may be several kernels. Untyped pointers hold the activation type.
#pragma once

#include "kernels/batch.h"
#include "kernels/device.h"
#include "worker/base/format.h"

enum { KERNELS_MAX_DECODES = 1024, KERNELS_MAX_EXPERTS = 512, KERNELS_MAX_CHOICES = 32 };

// The most that any operation will be asked for.
struct kernel_limits {
  int token_count, decode_count, output_count;
  int hidden_size, ffn_width;
  int draft_hidden_size; // Of a draft model, or 0.
  int expert_count, choice_count;
  int sharer_count; // Ranks that run on the device at once; 0 counts as 1.
};

// [outputs][inputs]. A plain one is row-major, in the device's weight type; formats/ has the
// others.
struct matrix {
  const void *values;
  int rows, columns;
  struct format format;
};

struct embedding {
  struct matrix table;
  const float *rope_frequencies; // [head_size / 2]
  float rope_scale;
  int head_size;
  void *out; // [token][table.columns]
  // As in the attention that follows, whose work a back end may share out here.
  int head_count, kv_head_count, group_size;
  bool has_fp8_cache;
};

enum projection_finish {
  PROJECT_STORE,  // out[token][row] = y
  PROJECT_ADD,    // out[token][row] += y
  PROJECT_GATE,   // out[token][i] = silu(y[2 * i]) * y[2 * i + 1]
  PROJECT_LOGITS, // As PROJECT_STORE, in fp32.
};

// y = weight * rms_norm(in) + bias
struct projection {
  const void *in; // [token][weight.columns]
  int token_count;
  const void *norm; // NULL for none.
  float norm_epsilon;
  struct matrix weight;
  const void *bias; // NULL for none.
  enum projection_finish finish;
  void *out;
  const struct matrix *next; // Of a projection that soon follows, to be fetched early; or NULL.
};

enum { NO_EXPERT = -1 }; // Where a token only pads the batch.

struct expert_route {
  int32_t expert;
  float weight;
};

// Scores the experts by router * rms_norm(in), in fp32, and chooses each token's best: the first,
// of those that tie. The same input must give the same bits on every rank.
struct routing {
  const void *in; // [token][router.columns]
  const void *norm;
  float norm_epsilon;
  struct matrix router; // A row for each expert.
  int choice_count;
  // A weight is a share of the softmax over all scores, or over the chosen; or a sigmoid.
  bool renormalises, uses_sigmoid;
  struct expert_route *routes; // [token][choice]
  uint32_t *checksum;          // Takes in the routes, as by `checksum`.
  // As in the grouped projections that follow, whose work a back end may share out here.
  int first_expert, expert_count;
  uint64_t expert_bytes, *read_bytes; // This grows by that for each of those that has a route.
};

// The matrices of some experts, of one shape and format, one after another.
struct expert_matrices {
  struct matrix first;
  uint64_t stride_bytes;
  int first_expert, expert_count;
};

// A projection for each route of the last routing, through its expert's matrix. Routes to other
// experts are skipped. The first has PROJECT_GATE and a norm, takes [token][columns], and writes
// [token * choice][rows / 2] in an order of the back end's own. The second takes those, and stores
// or adds the sum over each token's routes.
struct grouped_projection {
  const void *in;
  int token_count;
  const void *norm;
  float norm_epsilon;
  struct expert_matrices weights;
  const struct expert_route *routes;
  int choice_count;
  bool weighs; // Multiplies the input, after its norm, by the route's weight.
  enum projection_finish finish;
  void *out;
};

struct attention {
  void *qkv; // [token][query heads, key heads, value heads][head_size]; used as scratch.
  int layer;
  int head_count, kv_head_count, head_size;
  // Query head h attends with KV head (h + group_offset) / group_size. A rank's heads may start
  // and end in the middle of a group.
  int group_size, group_offset;
  int window; // A token sees this many positions; 0 for all.
  // The last so many channels of a head do not turn: 0, all, or what leaves a multiple of 4.
  int unrotated_size;
  const void *query_norm, *key_norm; // [head_size], or NULL.
  float norm_epsilon;
  // If it is set, the cache holds E4M3: keys divided by the first of these, and values by the
  // second.
  const float *kv_scales;
  void *out; // [token][head_count][head_size]; zero for padding.

  // Llama 4's.
  int chunk;               // A token sees nothing before the last multiple of this. 0: no chunks.
  bool rotates_neighbours; // Channels 2i and 2i + 1 turn together, rather than a head's halves.
  bool norms_rotated;      // An RMS norm with no weights follows a rotation of all channels.
  // Queries are multiplied by 1 + query_growth * ln(1 + (position + 1) / query_growth_step), the
  // quotient rounded down. A step of 0 is none.
  float query_growth;
  int query_growth_step;

  // Draft heads'. For them, a NULL `out` only has the keys and values stored.
  bool hides_first_position; // From all later ones.
  // The batch is all rows. A window counts back from before a row's first token; and unless that is
  // causal, a token sees its whole row.
  bool in_blocks, has_causal_window;
};

// Part p of output o is values[p][o][0...width), for the ids from first_id + p * width on. Ids
// beyond the vocabulary are ignored.
struct logits {
  const float *values;
  int part_count, width, first_id;
  // A draft head may have a vocabulary of its own. Then those are indices of its `id_count` ids.
  const int32_t *ids;
  int id_count;
};

// The winner of some of the vocabulary, with what its log-probability needs.
struct candidate {
  float score, logit;
  int32_t id;
  float max_logit, sum; // The sum of exp(logit - max_logit); NaN if a logit is not finite.
};

struct penalty_entry {
  int32_t id;
  struct penalty_state state;
};

// In speculation.h.
struct speculation;
struct feature_join;

struct kernels {
  // Sets scratch memory aside, once, before any other operation. Refuses shapes it cannot run.
  bool (*reserve)(struct device *device, const struct kernel_limits *limits, struct error *error);

  // Opens a step: updates the page tables, and looks up each token's embedding and rotations.
  void (*embed)(struct device *device, const struct batch *batch, const struct embedding *op);
  void (*project)(struct device *device, const struct projection *op);
  // No shape depends on the routes, so one graph serves all.
  void (*route)(struct device *device, const struct batch *batch, const struct routing *op);
  void (*project_grouped)(struct device *device, const struct grouped_projection *op);
  // Normalises and rotates queries and keys, stores keys and values, and attends causally.
  void (*attend)(struct device *device, const struct batch *batch, const struct attention *op);

  // sum[i] += term[i]. It may follow a collective.
  void (*add)(struct device *device, void *sum, const void *term, size_t count);
  // values[i] *= factor, in the activation type or in fp32.
  void (*scale)(struct device *device, void *values, enum dtype dtype, size_t count, float factor);
  // out[output] = in[the output's token], for rows of `width` values.
  void (*select_outputs)(struct device *device, const struct batch *batch, void *out,
                         const void *in, int width);
  // Adds the 32-bit words of `data`, the i-th times 2 * i + 1, to `*sum`.
  void (*checksum)(struct device *device, uint32_t *sum, const void *data, size_t bytes);

  // Clears a slot's penalties, and sets those of `entries`, whose ids differ. They are in pinned
  // memory, and must stay as they are until the step has ended.
  void (*set_penalties)(struct device *device, struct penalty_state *of_slot, int vocab_size,
                        const struct penalty_entry *entries, int count);

  // The sampler has two tails. Both write the batch's results, and keep each sampled id and its
  // count for the slot. In the first, each rank nominates one candidate an output from its own
  // logits, and all elect among candidates[rank][output]. It ignores filters and alternatives.
  void (*nominate)(struct device *device, const struct batch *batch, const struct logits *logits,
                   struct candidate *candidates);
  void (*elect)(struct device *device, const struct batch *batch,
                const struct candidate *candidates, int rank_count);
  // The second takes the whole vocabulary's logits.
  void (*sample)(struct device *device, const struct batch *batch, const struct logits *logits);

  // The rest are for speculation. Before `embed`, this writes the tokens and outputs of the batch's
  // rounds from the slots' states.
  void (*place_drafts)(struct device *device, const struct batch *batch,
                       const struct speculation *op);
  // After the sampler: keeps the batch's ids in their pages, accepts each round's drafts as far as
  // they equal what was drawn, and moves the slots on, with no drafts.
  void (*verify_drafts)(struct device *device, const struct batch *batch,
                        const struct speculation *op);
  // Then this drafts from n-grams.
  void (*look_up_drafts)(struct device *device, const struct batch *batch,
                         const struct speculation *op);
  // Or these write the input of a draft model's passes. This one, for the rounds' backlog.
  void (*place_backlog)(struct device *device, const struct batch *pass,
                        const struct speculation *op);
  // For each round, an output for its first draft, sampled as in `batch`; and a row of its tokens
  // from the one that it began with to the one last sampled. A short row takes the last of those.
  void (*begin_drafts)(struct device *device, const struct batch *pass,
                       const struct speculation *op, const struct batch *batch);
  // Takes a pass's results as drafts, and makes them the tokens of the next.
  void (*extend_drafts)(struct device *device, const struct batch *pass,
                        const struct speculation *op);
  // After begin_drafts, a row for each round that has an output: its last token, and then masks.
  // The output tokens are [draft][round], from each block's `first_row` on.
  void (*place_blocks)(struct device *device, const struct batch *pass,
                       const struct speculation *op, int32_t mask_id, int first_row);

  // For draft heads. These copy features[token] to the token's page, and back from `lag` positions
  // before it. Padding, and what lies before the first position, gives zeros.
  void (*keep_features)(struct device *device, const struct batch *batch,
                        const struct speculation *op, const void *features);
  void (*fetch_features)(struct device *device, const struct batch *pass,
                         const struct speculation *op, int lag, void *features);
  void (*join_features)(struct device *device, const struct feature_join *op, int token_count);
  // As `add`, in fp32.
  void (*add_logits)(struct device *device, float *sum, const float *term, size_t count);
};
