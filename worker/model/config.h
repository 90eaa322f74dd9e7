// A model's shape and defaults, from config.json and generation_config.json.
#pragma once

#include "worker/base/dtype.h"
#include "worker/base/error.h"
#include "worker/model/generation.h"
#include "worker/model/quantization.h"

enum { MODEL_MAX_HEAD_SIZE = 256 };

enum {
  MODEL_MAX_LAYERS = 1024,
  MODEL_MAX_HEADS = 1024,
  MODEL_MAX_HIDDEN_SIZE = 1 << 16,
  MODEL_MAX_FFN_SIZE = 1 << 20,
  MODEL_MAX_EXPERTS = 512,
  MODEL_MAX_CHOICES = 32,
  MODEL_MAX_VOCAB_SIZE = 1 << 22,
  MODEL_MAX_CONTEXT = 1 << 24, // Beyond this a float no longer tells positions apart.
};

// LongRoPE's second table, which takes the place of the first in a long context.
struct long_rope {
  int short_context; // The most that the first is for. 0: there is no second.
  float frequencies[MODEL_MAX_HEAD_SIZE / 2];
  float scale;
};

// How a checkpoint names, and stores, what follows attention.
enum ffn_naming { NAMING_USUAL, NAMING_MIXTRAL, NAMING_LLAMA4, NAMING_COUNT };

// Feed-forward networks that take the place of a layer's dense one. A router chooses a few for each
// token.
struct mixture {
  int expert_count; // 0 in a dense model.
  int choice_count;
  int ffn_size; // Of each expert.
  bool in_layer[MODEL_MAX_LAYERS];
  bool has_shared_expert; // One more, that every token passes through.
  // A route's weight is its share of a softmax over all experts, or over the chosen ones, and
  // multiplies the expert's output. Or it is the sigmoid of its score, and multiplies the input.
  bool renormalises, uses_sigmoid;
};

enum { DRAFT_HEAD_MAX_FEATURES = 8 };

enum draft_head_kind { DRAFT_HEAD_NONE, DRAFT_HEAD_EAGLE, DRAFT_HEAD_BLOCK };

// What sets apart a drafter that reads its target's hidden states: EAGLE-3, or the block drafters
// DFlash and DSpark. Its vocab_size is that of its drafts. All zero in a whole model.
struct draft_head {
  enum draft_head_kind kind;
  int feature_count;
  int feature_layers[DRAFT_HEAD_MAX_FEATURES]; // The target's, whose inputs it reads.
  int target_vocab_size;
  // From the target, as is usual for such a config. Where there are weights, they decide.
  bool borrows_embedding, borrows_lm_head;

  bool norms_each_feature, norms_residual, norms_output; // EAGLE's.

  int block_size, mask_id;
  int first_draft_row;    // 0 if a block's rows each predict the next position, and 1 if their own.
  bool has_causal_window; // In a layer with a window, no row of a block sees a later one.
  int markov_rank;        // Of the bias that a draft gets from the token before it. 0 for none.
};

struct model_config {
  int layer_count, hidden_size, vocab_size;
  int ffn_size; // Of the dense layers; 0 if there are none.
  int head_count, kv_head_count, head_size;
  int max_context;
  float norm_epsilon;
  enum dtype dtype; // As declared. Where there are weights, checkpoint_dtype decides.
  bool tied_embeddings;
  bool has_fused_projections; // One tensor holds Q, K and V, and one gate and up.
  bool only_drafts;           // For another model, whose answers it cannot change.
  bool is_nested;             // The text model of a multimodal checkpoint.
  enum ffn_naming ffn_naming;
  struct mixture mixture;
  struct draft_head draft_head;
  bool qkv_bias, out_bias, ffn_bias;
  bool qk_norm; // An RMS norm over each query and key head, before RoPE.

  // In each layer, a token sees only this many positions, its own included. 0: all.
  int windows[MODEL_MAX_LAYERS];
  // Or it sees only its own chunk of the sequence, of this many positions. 0: there are no chunks.
  int chunks[MODEL_MAX_LAYERS];
  bool lacks_rope[MODEL_MAX_LAYERS];
  // Where there is RoPE, it may pair neighbouring channels, and an RMS norm without weights may
  // follow it. Where there is none, queries may grow as in struct attention.
  bool rotates_neighbours, norms_rotated;
  float query_growth;
  int query_growth_step;

  // The last `unrotated_size` channels of a head do not turn. Of the n before them, i and i + n / 2
  // turn by position * rope_frequencies[i], any scaling applied, and the sine and cosine are
  // multiplied by `rope_scale`.
  int unrotated_size;
  float rope_frequencies[MODEL_MAX_HEAD_SIZE / 2];
  float rope_scale;
  struct long_rope long_rope;

  // Factors on each token's embedding and on the logits. 0: none.
  float embedding_scale, logit_scale;

  unsigned caveats; // For model_config_log_caveats.
  struct quantization quantization;
  struct generation_settings generation;
};

// Reads the files in `folder`. A setting that would change the result and is not implemented is
// refused by name.
bool model_config_load(const char *folder, struct model_config *config, struct error *error);

// The part of that which comes from config.json, or from a section like it, into a zeroed config.
void model_config_read(struct settings file, const char *folder, struct model_config *config);

// Chooses between LongRoPE's tables, for all requests, by the context that the user asks for. With
// 0, or one that the first table suits, max_context falls to that table's.
void model_config_fit_context(struct model_config *config, int context);

// Warns of each setting that is not applied, although another program would apply it.
void model_config_log_caveats(const struct model_config *config);
