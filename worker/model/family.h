// The families of models that share our forward pass. Each is a row of data: what transformers
// assumes where its config.json is silent, and which of that file's switches it has.
#pragma once

#include "worker/model/settings.h"

// Which layers have the window, unless the file lists them.
enum window_rule {
  WINDOW_NEVER,
  WINDOW_IN_ALL_LAYERS,
  WINDOW_IN_ALL_LAYERS_IF_USED,  // With use_sliding_window.
  WINDOW_IN_LATER_LAYERS,        // With use_sliding_window, from max_window_layers on.
  WINDOW_IN_LAYERS_WITHOUT_ROPE, // With use_sliding_window.
};

enum mixture_kind { MIXTURE_NONE, MIXTURE_MIXTRAL, MIXTURE_QWEN, MIXTURE_LLAMA4 };

struct family {
  const char *model_type, *architecture;
  const char *older_architecture; // May be NULL.

  int layer_count, hidden_size, ffn_size, vocab_size, max_context;
  int head_count;
  int kv_head_count, head_size; // 0: follows from the number of heads.
  int window;                   // 0: none.
  int eos_id;                   // -1: none.
  int trained_context;          // 0: max_context.
  int no_rope_interval;         // Every so many layers, one has no RoPE. 0: all have it.
  int expert_count, choice_count;
  double norm_epsilon, rope_theta;
  bool ties_embeddings;

  enum window_rule window_rule;
  enum mixture_kind mixture_kind;
  bool reads_attention_bias, reads_mlp_bias;
  bool reads_multipliers, reads_partial_rotary;
  bool has_qkv_bias, has_qk_norm, has_fused_projections;
  bool calls_longrope_yarn, has_llama4_attention;
  bool scales_far_queries; // Those beyond the trained length, which is then all that we serve.
};

// The family of the text model that `file` describes. `text` gets that model's settings: the file
// itself, or a section of it in a multimodal checkpoint. After a refusal, this is Llama.
const struct family *family_read(struct settings file, struct settings *text);
