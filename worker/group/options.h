// The options of every command that starts a group.
#pragma once

#include "collective/policy.h"
#include "worker/control/launch.h"
#include "worker/options/access.h"

struct monitor;

enum device_choice { CHOOSE_AUTO, CHOOSE_CUDA, CHOOSE_CPU };

// A zero limit is for the group to choose.
struct group_options {
  const char *model, *served_model_name;
  int rank_count;
  int device;     // enum device_choice
  int all_reduce; // enum all_reduce_choice
  bool shares_gpu, no_graph, repeatable, random_weights;
  bool no_prefix_reuse;
  int log_level; // enum log_level
  int max_batch, max_context, max_queue, kv_tokens, prefill_tokens;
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
  int lone_rank_count; // The default of --tp where there is no launcher.
  int shard_of;        // Above 1: run as the first of so many ranks, alone and with no collectives.

  // Set by team_find_place.
  struct launch launch;
  bool is_spawned;
};

// Sets the defaults, and returns the options that change them.
struct option_set group_options_init(struct group_options *options);

// The same, with only the options that need no model.
struct option_set group_options_init_for_team(struct group_options *options);

// The values of the options that all ranks must have alike.
enum { GROUP_SHARED_OPTION_COUNT = 9 };
void group_options_list_shared(const struct group_options *options,
                               struct trait traits[GROUP_SHARED_OPTION_COUNT]);
