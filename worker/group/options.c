#include "worker/group/options.h"

#include <limits.h>
#include <string.h>

#include "kernels/kernels.h"
#include "worker/base/drafts.h"
#include "worker/base/log.h"

#define AT(field) offsetof(struct group_options, field)

enum { MAX_PREFILL_TOKENS = 16384 };

// An option is a row here and a field of struct group_options, and is listed nowhere else.
static const struct row {
  struct option option;
  unsigned flags; // Of enum group_option_flag.
} ROWS[] = {
    {{"--tp", "N", OPTION_INTEGER, AT(rank_count), 1, CONTROL_MAX_RANKS,
      "ranks: one process and one GPU each (default: the launched processes, else 1)"},
     NEEDS_NO_MODEL | SIZES_MEMORY},
    {{"--device", "auto|cuda|cpu", OPTION_CHOICE, AT(device), 0, 0,
      "the back end; cuda never falls back"},
     NEEDS_NO_MODEL | SIZES_MEMORY},
    {{"--share-gpu", "", OPTION_FLAG, AT(shares_gpu), 0, 0, "let ranks share a GPU, for testing"},
     NEEDS_NO_MODEL | SIZES_MEMORY | RANKS_AGREE},
    {{"--rank-timeout", "S", OPTION_NUMBER, AT(rank_timeout_s), 0.1, OPTION_MAX_TIMEOUT_S,
      "silence after which a rank counts as lost"},
     NEEDS_NO_MODEL},
    {{"--join-timeout", "S", OPTION_NUMBER, AT(join_timeout_s), 0.1, OPTION_MAX_TIMEOUT_S,
      "the wait for all ranks to connect"},
     NEEDS_NO_MODEL},
    {{"--step-timeout", "S", OPTION_NUMBER, AT(step_timeout_s), 0.1, OPTION_MAX_TIMEOUT_S,
      "the longest that a step may take"},
     NEEDS_NO_MODEL},
    {{"--nodes", "P", OPTION_INTEGER, AT(node_count), 1, CONTROL_MAX_RANKS,
      "launched processes, which each start N/P ranks (default: the launcher's, else 1)"},
     NEEDS_NO_MODEL},
    {{"--node-rank", "I", OPTION_INTEGER, AT(node_rank), 0, CONTROL_MAX_RANKS - 1,
      "which of them this is (default: the launcher's)"},
     NEEDS_NO_MODEL},
    {{"--leader", "HOST:PORT", OPTION_TEXT, AT(leader), 0, 0,
      "where ranks join the first of them (default: the launcher's; port 29555)"},
     NEEDS_NO_MODEL},
    {{"--cluster-token-file", "PATH", OPTION_TEXT, AT(cluster.secret_path), 0, 0,
      "holds the token that admits a rank (default: LOCKSTEP_CLUSTER_TOKEN)"},
     NEEDS_NO_MODEL},
    {{"--cluster-tls-cert", "PATH", OPTION_TEXT, AT(cluster.tls.certificate_path), 0, 0,
      "join over TLS, with the same PEM certificate chain on every node"},
     NEEDS_NO_MODEL},
    {{"--cluster-tls-key", "PATH", OPTION_TEXT, AT(cluster.tls.key_path), 0, 0,
      "and its private key, which only rank 0 reads"},
     NEEDS_NO_MODEL},
    {{"--log-level", "error|warning|info|debug", OPTION_CHOICE, AT(log_level), 0, 0,
      "the least that every rank logs; debug adds a line for each request"},
     NEEDS_NO_MODEL},
    {{"--model", "M", OPTION_TEXT, AT(model), 0, 0,
      "a Hugging Face checkpoint folder, or a hub name"},
     SIZES_MEMORY},
    {{"--adapter", "A", OPTION_TEXT, AT(adapter), 0, 0,
      "a PEFT LoRA to merge while loading, as a folder or a hub name"},
     SIZES_MEMORY},
    {{"--reload-root", "FOLDER", OPTION_TEXT, AT(reload_root), 0, 0,
      "let `reload` read checkpoints under it (default: reloads are refused)"},
     0},
    {{"--pack-weights", "auto|on|off", OPTION_CHOICE, AT(packing), 0, 0,
      "hold bf16 in 12 bits with no loss; auto does so on Hopper, where it is faster"},
     SIZES_MEMORY},
    {{"--quantization", "auto|fp8|int4", OPTION_CHOICE, AT(rounding), 0, 0,
      "round the layers' matrices while loading, which is lossy; auto keeps the checkpoint's "
      "format"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--kv-cache-dtype", "auto|fp8", OPTION_CHOICE, AT(kv_type), 0, 0,
      "fp8 is lossy; auto is the activations' type"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--served-model-name", "NAME", OPTION_TEXT, AT(served_model_name), 0, 0,
      "what clients see (default: the hub name, or the folder's)"},
     0},
    {{"--chat-template", "FILE", OPTION_TEXT, AT(chat_template_path), 0, 0,
      "the Jinja that makes a chat's prompt (default: the checkpoint's)"},
     0},
    {{"--tool-call-parser", "NAME", OPTION_TEXT, AT(call_format_name), 0, 0,
      "how the model writes its calls (default: as the chat template shows)"},
     0},
    {{"--max-batch", "N", OPTION_INTEGER, AT(max_batch), 1, KERNELS_MAX_DECODES,
      "requests that run at once"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--max-context", "N", OPTION_INTEGER, AT(max_context), 2, INT_MAX,
      "tokens in a request (default: the model's, or what fits)"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--max-queue", "N", OPTION_INTEGER, AT(max_queue), 0, 1e6, "requests that wait"}, 0},
    {{"--kv-tokens", "N", OPTION_INTEGER, AT(kv_tokens), PAGE_TOKENS, 1e9,
      "the size of the KV cache (default: what fits, up to four full batches)"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--gpu-memory-utilization", "F", OPTION_NUMBER, AT(gpu_memory_share), 0.001, 1,
      "the most of each card's memory to take (default: what fits)"},
     SIZES_MEMORY},
    {{"--prefill-tokens", "N", OPTION_INTEGER, AT(prefill_tokens), 1, MAX_PREFILL_TOKENS,
      "prompt tokens in a step; a quarter beside decodes (default: 4096, on the CPU 256)"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--no-prefix-reuse", "", OPTION_FLAG, AT(no_prefix_reuse), 0, 0,
      "share no KV between requests"},
     0},
    {{"--speculate", "off|ngram|MODEL", OPTION_TEXT, AT(drafter), 0, 0,
      "draft tokens from the text so far, or with a small model or a draft head"},
     SIZES_MEMORY},
    {{"--speculate-tokens", "N", OPTION_INTEGER, AT(draft_count), 1, MAX_DRAFTS,
      "the most drafts for a request in a step (default: 7 for ngram, 4 for a model, or a block)"},
     SIZES_MEMORY},
    {{"--draft-quantization", "auto|fp8|int4", OPTION_CHOICE, AT(draft_rounding), 0, 0,
      "round the draft model while loading, which changes no answer"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--no-graph", "", OPTION_FLAG, AT(no_graph), 0, 0, "launch every kernel eagerly"},
     SIZES_MEMORY | RANKS_AGREE},
    {{"--dump-graph", "PATH", OPTION_TEXT, AT(graph_dot_path), 0, 0,
      "draw rank 0's decode graph for Graphviz"},
     0},
    {{"--allreduce", "auto|nccl|peer", OPTION_CHOICE, AT(all_reduce), 0, 0,
      "how GPUs sum; auto takes the fastest way that proves itself"},
     RANKS_AGREE},
    {{"--repeatable", "", OPTION_FLAG, AT(repeatable), 0, 0,
      "choose no kernel by timing, so that every start rounds alike"},
     RANKS_AGREE},
    {{"--random-weights", "", OPTION_FLAG, AT(random_weights), 0, 0,
      "for benchmarks: needs only config.json"},
     RANKS_AGREE},
};
_Static_assert(COUNT_OF(ROWS) <= GROUP_MAX_OPTIONS, "too many options");

struct option_set group_options_init(struct group_options *options, unsigned flags) {
  *options = (struct group_options){
      .drafter = "off",
      .node_rank = -1,
      .cluster = {.variable = "LOCKSTEP_CLUSTER_TOKEN", .tls.is_pinned = true},
      .log_level = LOG_INFO,
      .max_batch = 256,
      .max_queue = 1024,
      .rank_timeout_s = 10,
      .join_timeout_s = 300,
      .step_timeout_s = 300,
      .lone_rank_count = 1,
      .shard_of = 1};
  static struct option chosen[COUNT_OF(ROWS)];
  size_t count = 0;
  for (const struct row *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++) {
    if ((row->flags & flags) != flags) continue;
    if (row->option.offset == AT(cluster.secret_path)) options->cluster.options = &chosen[count];
    chosen[count++] = row->option;
  }
  return (struct option_set){chosen, count, options};
}

size_t group_options_list_traits(const struct group_options *options,
                                 struct trait traits[GROUP_MAX_OPTIONS]) {
  size_t count = 0;
  for (const struct row *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++) {
    if (!(row->flags & RANKS_AGREE)) continue;
    struct trait *trait = &traits[count++];
    *trait = (struct trait){.name = row->option.name, .value = "the default"};
    option_show(&row->option, options, trait->value, sizeof trait->value);
  }
  return count;
}

enum format_kind rounding_format(enum rounding_choice choice) {
  static const enum format_kind KINDS[] = {FORMAT_PLAIN, FORMAT_FP8, FORMAT_INT4};
  return KINDS[choice];
}

enum format_kind group_options_rounding(const struct group_options *options) {
  return rounding_format(options->rounding);
}

bool group_options_speculate(const struct group_options *options) {
  return strcmp(options->drafter, "off") != 0;
}

bool group_options_are_lossy(const struct group_options *options) {
  return options->rounding != ROUND_NEVER || options->kv_type != KV_AUTO;
}

struct group_options group_options_exact(const struct group_options *options) {
  struct group_options exact = *options;
  exact.rounding = ROUND_NEVER;
  exact.kv_type = KV_AUTO;
  return exact;
}

void group_options_apply(const struct group_options *options, struct device *device) {
  if (options->packing != PACK_AUTO) device->packs_weights = options->packing == PACK_ON;
  device->narrows_kv = options->kv_type == KV_FP8;
}
