#include "worker/group/options.h"

#include <limits.h>
#include <stdio.h>

#include "kernels/kernels.h"
#include "worker/base/log.h"

#define AT(field) offsetof(struct group_options, field)

enum { MAX_PREFILL_TOKENS = 16384 };

// Places in the table.
enum { FIRST_CLUSTER_OPTION = 9, TEAM_OPTION_COUNT = 13 };

static const struct option OPTIONS[] = {
    {"--tp", "N", OPTION_INTEGER, AT(rank_count), 1, CONTROL_MAX_RANKS,
     "ranks: one process and one GPU each (default: the launched processes, else 1)"},
    {"--device", "auto|cuda|cpu", OPTION_CHOICE, AT(device), 0, 0,
     "the back end; cuda never falls back"},
    {"--share-gpu", "", OPTION_FLAG, AT(shares_gpu), 0, 0, "let ranks share a GPU, for testing"},
    {"--rank-timeout", "S", OPTION_NUMBER, AT(rank_timeout_s), 0.1, OPTION_MAX_TIMEOUT_S,
     "silence after which a rank counts as lost"},
    {"--join-timeout", "S", OPTION_NUMBER, AT(join_timeout_s), 0.1, OPTION_MAX_TIMEOUT_S,
     "the wait for all ranks to connect"},
    {"--step-timeout", "S", OPTION_NUMBER, AT(step_timeout_s), 0.1, OPTION_MAX_TIMEOUT_S,
     "the longest that a step may take"},
    {"--nodes", "P", OPTION_INTEGER, AT(node_count), 1, CONTROL_MAX_RANKS,
     "launched processes, which each start N/P ranks (default: the launcher's, else 1)"},
    {"--node-rank", "I", OPTION_INTEGER, AT(node_rank), 0, CONTROL_MAX_RANKS - 1,
     "which of them this is (default: the launcher's)"},
    {"--leader", "HOST:PORT", OPTION_TEXT, AT(leader), 0, 0,
     "where ranks join the first of them (default: the launcher's; port 29555)"},
    {"--cluster-token-file", "PATH", OPTION_TEXT, AT(cluster.secret_path), 0, 0,
     "holds the token that admits a rank (default: LOCKSTEP_CLUSTER_TOKEN)"},
    {"--cluster-tls-cert", "PATH", OPTION_TEXT, AT(cluster.tls.certificate_path), 0, 0,
     "join over TLS, with the same PEM certificate chain on every node"},
    {"--cluster-tls-key", "PATH", OPTION_TEXT, AT(cluster.tls.key_path), 0, 0,
     "and its private key, which only rank 0 reads"},
    {"--log-level", "error|warning|info|debug", OPTION_CHOICE, AT(log_level), 0, 0,
     "the least that every rank logs; debug adds a line for each request"},
    {"--model", "M", OPTION_TEXT, AT(model), 0, 0,
     "a Hugging Face checkpoint folder, or a hub name"},
    {"--served-model-name", "NAME", OPTION_TEXT, AT(served_model_name), 0, 0,
     "what clients see (default: the hub name, or the folder's)"},
    {"--max-batch", "N", OPTION_INTEGER, AT(max_batch), 1, KERNELS_MAX_DECODES,
     "requests that run at once"},
    {"--max-context", "N", OPTION_INTEGER, AT(max_context), 2, INT_MAX,
     "tokens in a request (default: the model's, or what fits)"},
    {"--max-queue", "N", OPTION_INTEGER, AT(max_queue), 0, 1e6, "requests that wait"},
    {"--kv-tokens", "N", OPTION_INTEGER, AT(kv_tokens), PAGE_TOKENS, 1e9,
     "the size of the KV cache (default: what fits, up to four full batches)"},
    {"--prefill-tokens", "N", OPTION_INTEGER, AT(prefill_tokens), 1, MAX_PREFILL_TOKENS,
     "prompt tokens in a step; a quarter beside decodes (default: 4096, on the CPU 256)"},
    {"--no-prefix-reuse", "", OPTION_FLAG, AT(no_prefix_reuse), 0, 0,
     "share no KV between requests"},
    {"--no-graph", "", OPTION_FLAG, AT(no_graph), 0, 0, "launch every kernel eagerly"},
    {"--dump-graph", "PATH", OPTION_TEXT, AT(graph_dot_path), 0, 0,
     "draw rank 0's decode graph for Graphviz"},
    {"--allreduce", "auto|nccl|peer", OPTION_CHOICE, AT(all_reduce), 0, 0,
     "how GPUs sum; auto takes the fastest way that proves itself"},
    {"--repeatable", "", OPTION_FLAG, AT(repeatable), 0, 0,
     "choose no kernel by timing, so that every start rounds alike"},
    {"--random-weights", "", OPTION_FLAG, AT(random_weights), 0, 0,
     "for benchmarks: needs only config.json"},
};

struct option_set group_options_init(struct group_options *options) {
  *options = (struct group_options){.node_rank = -1,
                                    .cluster = {.options = &OPTIONS[FIRST_CLUSTER_OPTION],
                                                .variable = "LOCKSTEP_CLUSTER_TOKEN",
                                                .tls.is_pinned = true},
                                    .log_level = LOG_INFO,
                                    .max_batch = 256,
                                    .max_queue = 1024,
                                    .rank_timeout_s = 10,
                                    .join_timeout_s = 300,
                                    .step_timeout_s = 300,
                                    .lone_rank_count = 1,
                                    .shard_of = 1};
  return OPTION_SET(OPTIONS, options);
}

struct option_set group_options_init_for_team(struct group_options *options) {
  struct option_set set = group_options_init(options);
  set.count = TEAM_OPTION_COUNT;
  return set;
}

static struct trait word_trait(const char *name, const char *value) {
  struct trait trait = {.name = name};
  snprintf(trait.value, sizeof trait.value, "%s", value);
  return trait;
}

static struct trait limit_trait(const char *name, int value) {
  struct trait trait = word_trait(name, "the default");
  if (value) snprintf(trait.value, sizeof trait.value, "%d", value);
  return trait;
}

void group_options_list_shared(const struct group_options *options,
                               struct trait traits[GROUP_SHARED_OPTION_COUNT]) {
  const struct trait shared[GROUP_SHARED_OPTION_COUNT] = {
      limit_trait("--max-batch", options->max_batch),
      limit_trait("--max-context", options->max_context),
      limit_trait("--kv-tokens", options->kv_tokens),
      limit_trait("--prefill-tokens", options->prefill_tokens),
      word_trait("--allreduce", (const char *[]){"auto", "nccl", "peer"}[options->all_reduce]),
      word_trait("--share-gpu", options->shares_gpu ? "on" : "off"),
      word_trait("--no-graph", options->no_graph ? "on" : "off"),
      word_trait("--repeatable", options->repeatable ? "on" : "off"),
      word_trait("--random-weights", options->random_weights ? "on" : "off")};
  memcpy(traits, shared, sizeof shared);
}
