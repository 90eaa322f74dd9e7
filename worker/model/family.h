// The families of models that share our forward pass. Each is a row of data: what transformers
// assumes where its config.json is silent, and which of that file's switches it has.
#pragma once

#include "worker/model/settings.h"

enum window_rule {
  WINDOW_NEVER,
  WINDOW_IN_ALL_LAYERS,
  WINDOW_IN_LATER_LAYERS, // With use_sliding_window, from max_window_layers on.
};

struct family {
  const char *model_type, *architecture;

  int layer_count, hidden_size, ffn_size, vocab_size, max_context;
  int head_count;
  int kv_head_count, head_size; // 0: follows from the number of heads.
  int window;                   // 0: none.
  int eos_id;                   // -1: none.
  double norm_epsilon, rope_theta;

  enum window_rule window_rule;
  bool reads_attention_bias, reads_mlp_bias;
  bool has_qkv_bias, has_qk_norm;
};

// The family of the text model that `file` describes. `text` gets that model's settings: the file
// itself, or a section of it in a multimodal checkpoint. After a refusal, this is Llama.
const struct family *family_read(struct settings file, struct settings *text);
