"""The kinds of checkpoint that the program reads, as changes to the generated one."""

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MISTRAL = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
QWEN2 = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
QWEN3 = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "head_dim": 32}


def heads(query_count, kv_count, size):
    return {"num_attention_heads": query_count, "num_key_value_heads": kv_count, "head_dim": size}


# By name: a number of ranks, and arguments for write_checkpoint.
CASES = {
    "fp32": (1, {}),
    "bf16 in three files": (2, {"torch_dtype": "bfloat16", "file_count": 3}),
    "fp16": (3, {"torch_dtype": "float16"}),
    "tied": (2, {"tie_word_embeddings": True}),
    "no grouping": (3, heads(4, 4, 16)),
    "one KV head": (4, heads(4, 1, 16)),
    "32 heads on 3 ranks": (3, heads(32, 8, 8)),
    "28 heads on 8 ranks": (8, {**heads(28, 4, 8), "hidden_size": 56, "vocab_size": 32001}),
    "odd sizes": (5, {**heads(6, 3, 10), "hidden_size": 54, "intermediate_size": 3}),
    "llama3 RoPE": (2, {"rope_scaling": LLAMA3_ROPE, "rope_theta": 500000.0}),
    "biases": (3, {"attention_bias": True, "mlp_bias": True}),
    "QKV bias, no window": (2, {**QWEN2, "sliding_window": 8, "use_sliding_window": False}),
    "QK norm": (2, QWEN3),
    "window": (2, {**MISTRAL, "sliding_window": 21}),
    "window in the last layer": (
        1,
        {**QWEN2, "sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1},
    ),
}
