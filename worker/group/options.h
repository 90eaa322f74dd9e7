// The options of every command that starts a group.
#pragma once

#include "collective/policy.h"
#include "worker/base/format.h"
#include "worker/control/launch.h"
#include "worker/options/access.h"

struct monitor;

enum device_choice { CHOOSE_AUTO, CHOOSE_CUDA, CHOOSE_CPU };
enum packing_choice { PACK_AUTO, PACK_ON, PACK_OFF };
enum rounding_choice { ROUND_NEVER, ROUND_TO_FP8, ROUND_TO_INT4 };
enum kv_choice { KV_AUTO, KV_FP8 };

// A zero limit is for the group to choose.
struct group_options {
  const char *model, *adapter, *served_model_name, *reload_root;
  const char *chat_template_path, *call_format_name;
  const char *drafter;
  int draft_count;
  int draft_rounding; // enum rounding_choice
  int rank_count;
  int device;     // enum device_choice
  int all_reduce; // enum all_reduce_choice
  int packing;    // enum packing_choice
  int rounding;   // enum rounding_choice
  int kv_type;    // enum kv_choice
  bool shares_gpu, no_graph, repeatable, random_weights;
  bool no_prefix_reuse;
  int log_level; // enum log_level
  int max_batch, max_context, max_queue, kv_tokens, prefill_tokens;
  double gpu_memory_share;
  double rank_timeout_s, join_timeout_s, step_timeout_s;
  const char *graph_dot_path;
  int node_count, node_rank;
  const char *leader;
  struct access cluster;

  // Set by the command.
  bool needs_no_text;
  struct monitor *monitor; // If there is one, a follower reports to it and closes it.
  // If it is set, a fatal error calls it, on any thread, with the message.
  void (*on_fatal)(const char *message);
  double connect_timeout_s; // For NCCL to connect the GPUs, if not --join-timeout.
  int lone_rank_count;      // The default of --tp where there is no launcher.
  int shard_of; // Above 1: run as the first of so many ranks, alone and with no collectives.

  // Set by team_find_place.
  struct launch launch;
  bool is_spawned;
};

enum group_option_flag {
  NEEDS_NO_MODEL = 1, // A team without a model has it too.
  SIZES_MEMORY = 2,   // `lockstep plan` takes it.
  RANKS_AGREE = 4,    // It must be the same on every rank.
};
enum { ALL_GROUP_OPTIONS = 0, GROUP_MAX_OPTIONS = 64 };

// Sets the defaults, and returns the options that have all of `flags`. A process calls it once.
struct option_set group_options_init(struct group_options *options, unsigned flags);

// The values on which the ranks must agree. Returns their count.
size_t group_options_list_traits(const struct group_options *options,
                                 struct trait traits[GROUP_MAX_OPTIONS]);

// What --quantization asks for, or FORMAT_PLAIN.
enum format_kind group_options_rounding(const struct group_options *options);

// The same for any such choice.
enum format_kind rounding_format(enum rounding_choice choice);

bool group_options_speculate(const struct group_options *options);

// Whether any of them changes the model's answers, and the same options without those.
bool group_options_are_lossy(const struct group_options *options);
struct group_options group_options_exact(const struct group_options *options);

// Tells a device how to hold weights and KV.
void group_options_apply(const struct group_options *options, struct device *device);
