// The subcommands. Each reads its command line, does its work, and says whether that succeeded.
#pragma once

#include "worker/options/options.h"

bool serve_command(const struct invocation *invocation, struct error *error);
bool generate_command(const struct invocation *invocation, struct error *error);
bool batch_command(const struct invocation *invocation, struct error *error);
bool status_command(const struct invocation *invocation, struct error *error);
bool reload_command(const struct invocation *invocation, struct error *error);
bool check_command(const struct invocation *invocation, struct error *error);
bool plan_command(const struct invocation *invocation, struct error *error);
bool download_command(const struct invocation *invocation, struct error *error);
bool tokenize_command(const struct invocation *invocation, struct error *error);
bool render_command(const struct invocation *invocation, struct error *error);
bool bench_decode_command(const struct invocation *invocation, struct error *error);
bool bench_prefill_command(const struct invocation *invocation, struct error *error);
bool bench_quality_command(const struct invocation *invocation, struct error *error);
bool bench_all_reduce_command(const struct invocation *invocation, struct error *error);
bool bench_control_command(const struct invocation *invocation, struct error *error);
bool bench_serve_command(const struct invocation *invocation, struct error *error);
