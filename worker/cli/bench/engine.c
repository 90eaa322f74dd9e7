// lockstep bench decode, lockstep bench prefill: the real engine, with no network in front of it.
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/cli/bench/workload.h"
#include "worker/cli/commands.h"
#include "worker/cli/output.h"
#include "worker/group/group.h"

enum { WARM_STEPS = 4, PREFILL_RUNS = 5 };
static const double POLL_S = 0.005;

struct bench {
  struct option_integers batches, contexts;
  int step_count;
  bool prints_json;
  struct group_options group_options;

  struct group *group;
  double read_bytes_per_s;
};

#define AT(field) offsetof(struct bench, field)

static const struct option OPTIONS[] = {
    {"--context", "N,...", OPTION_INTEGERS, AT(contexts), 1, 1 << 24,
     "tokens in a sequence; in decode, the mean over the timed steps"},
    {"--shard-of", "N", OPTION_INTEGER, AT(group_options.shard_of), 1, CONTROL_MAX_RANKS,
     "time one rank of N alone, with no collectives"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print a line of JSON for each row"},
};

static const struct option DECODE_OPTIONS[] = {
    {"--batch", "N,...", OPTION_INTEGERS, AT(batches), 1, KERNELS_MAX_DECODES,
     "sequences in a step"},
    {"--steps", "N", OPTION_INTEGER, AT(step_count), 1, 1e5, "steps to time"},
};

struct row {
  const char *mode;
  int batch, token_count;
  double context, time_s;
  double expert_bytes; // As the device counted them.
};

static void print_row(const struct bench *bench, struct row row) {
  const struct group *group = bench->group;
  struct rank_sizes sizes = rank_sizes(group->rank);
  double bytes = (double)sizes.streamed_weight_bytes + row.expert_bytes +
                 row.batch * row.context * (double)sizes.page_bytes / PAGE_TOKENS;
  double share = bytes / row.time_s / bench->read_bytes_per_s;
  if (!bench->prints_json) {
    printf("%-9s %6d %8.0f %10.3f %10.1f %9.3f %9.1f%%\n", row.mode, row.batch, row.context,
           row.time_s * 1e3, row.token_count / row.time_s, bytes / 1e9, share * 100);
    fflush(stdout);
    return;
  }
  const char *name = group->service.model_name;
  output_json(json_pack(
      "{so ss si sb si ss si sf sf sf sf sf sf}", "model", output_string(name, strlen(name)),
      "device", group->service.ranks[0].device, "tp", group->service.rank_count, "shared_device",
      group->team.placement.group_shares_devices, "shard_of", bench->group_options.shard_of, "mode",
      row.mode, "batch", row.batch, "context", row.context, "step_ms", row.time_s * 1e3,
      "tokens_per_s", row.token_count / row.time_s, "bytes", bytes, "read_gb_per_s",
      bench->read_bytes_per_s / 1e9, "bandwidth_share", share));
}

static void print_heading(const struct bench *bench) {
  const struct group *group = bench->group;
  printf("%s, which reads %.0f GB/s; ", group->service.ranks[0].device,
         bench->read_bytes_per_s / 1e9);
  if (bench->group_options.shard_of > 1)
    printf("one rank of %d, with its collectives left out\n", bench->group_options.shard_of);
  else
    printf("--tp %d%s\n", group->service.rank_count,
           group->team.placement.group_shares_devices ? ", the ranks sharing one device" : "");
  puts("mode       batch  context         ms   tokens/s   GB read  bandwidth");
}

// Two moments in the life of one request, each with the tokens that all had been given by then.
struct stopwatch {
  const struct rank *rank;
  int all_tokens, own_tokens;
  struct {
    int at_own_token, all_tokens;
    double time_s;
    uint64_t expert_bytes;
  } laps[2];
};

static void on_other_token(void *context) {
  ((struct stopwatch *)context)->all_tokens++;
}

static void on_own_token(void *context) {
  struct stopwatch *watch = context;
  watch->all_tokens++;
  watch->own_tokens++;
  for (int i = 0; i < 2; i++)
    if (watch->own_tokens == watch->laps[i].at_own_token) {
      watch->laps[i].time_s = clock_now_s();
      watch->laps[i].all_tokens = watch->all_tokens;
      watch->laps[i].expert_bytes = rank_counters(watch->rank).expert_read_bytes;
    }
}

// Runs the requests until the last one ends, and releases them.
static bool run_requests(struct bench *bench, struct request **requests, int count,
                         struct error *error) {
  struct engine *engine = bench->group->service.engine;
  ASSERT(engine_submit(engine, requests, (size_t)count));
  struct request_output output = {0};
  while (output.end == REQUEST_RUNNING) {
    clock_sleep_s(POLL_S);
    request_take_output(requests[count - 1], &output);
  }
  request_output_free(&output);
  for (int i = 0; i < count; i++) request_abandon(requests[i]);
  engine_await_idle(engine);
  return output.end == REQUEST_LENGTH || error_failure(error, "the model's logits are not finite");
}

static bool check_room(const struct bench *bench, int batch, int length, struct error *error) {
  const struct service *service = &bench->group->service;
  unsigned long long needed = (unsigned long long)batch * (length + 2 * PAGE_TOKENS);
  unsigned long long room = engine_load(service->engine).kv_tokens_total;
  if (length > service->max_context)
    return error_input(error, "this row needs a context of %d, and the group has %d", length,
                       service->max_context);
  return batch == 1 || needed <= room ||
         error_input(error, "this row needs %llu tokens of KV cache, and there are %llu", needed,
                     room);
}

// The clock runs on the last request, once all are decoding. The earlier ones decode while the
// later prompts are read, so their own prompts are that much shorter.
static bool time_decode(struct bench *bench, const char *mode, int batch, int context,
                        struct error *error) {
  const struct service *service = &bench->group->service;
  int steps = bench->step_count, last_prompt = MAX(context - WARM_STEPS - steps / 2, 1);
  if (!check_room(bench, batch, last_prompt + WARM_STEPS + steps + 1, error)) return false;
  struct stopwatch watch = {bench->group->rank, .laps = {{.at_own_token = WARM_STEPS},
                                                         {.at_own_token = WARM_STEPS + steps}}};
  struct request **requests = NEW(struct request *, batch);
  int prompt_sum = 0;
  for (int i = batch - 1; i >= 0; i--) {
    bool is_last = i == batch - 1;
    int length = MAX(last_prompt - prompt_sum / bench->group->limits.mixed_prefill_tokens, 1);
    requests[i] = request_create(is_last ? on_own_token : on_other_token, &watch);
    workload_add_prompt(&requests[i]->prompt, length, service->config->vocab_size);
    requests[i]->max_tokens = is_last ? WARM_STEPS + steps : service->max_context - length;
    prompt_sum += length;
  }
  bool ran = run_requests(bench, requests, batch, error);
  free(requests);
  if (!ran) return false;
  if (watch.laps[1].all_tokens - watch.laps[0].all_tokens != batch * steps)
    return error_failure(error, "not all %d sequences ran in every timed step", batch);
  double mean_tokens = (watch.laps[0].all_tokens + watch.laps[1].all_tokens - batch) / 2.0;
  double expert_bytes = (double)(watch.laps[1].expert_bytes - watch.laps[0].expert_bytes);
  print_row(bench, (struct row){mode, batch, batch, (prompt_sum + mean_tokens) / batch,
                                (watch.laps[1].time_s - watch.laps[0].time_s) / steps,
                                expert_bytes / steps});
  return true;
}

static bool time_all_decodes(struct bench *bench, int context, struct error *error) {
  for (int i = 0; i < bench->batches.count; i++)
    for (int replays = bench->group->has_graphs; replays >= 0; replays--) {
      engine_set_replays_graphs(bench->group->service.engine, replays);
      if (!time_decode(bench, replays ? "graph" : "no-graph", bench->batches.items[i], context,
                       error))
        return false;
    }
  return true;
}

// From submitting a prompt to its first token: the median of several, after one to warm up.
static bool time_prefill(struct bench *bench, int context, struct error *error) {
  if (!check_room(bench, 1, context + 1, error)) return false;
  double times_s[1 + PREFILL_RUNS];
  const struct rank *rank = bench->group->rank;
  uint64_t earlier_bytes = rank_counters(rank).expert_read_bytes;
  for (size_t run = 0; run < COUNT_OF(times_s); run++) {
    struct stopwatch watch = {rank, .laps = {{.at_own_token = 1}}};
    struct request *request = request_create(on_own_token, &watch);
    workload_add_prompt(&request->prompt, context, bench->group->config.vocab_size);
    request->max_tokens = 1;
    double started_s = clock_now_s();
    if (!run_requests(bench, &request, 1, error)) return false;
    times_s[run] = watch.laps[0].time_s - started_s;
  }
  double expert_bytes = (double)(rank_counters(rank).expert_read_bytes - earlier_bytes);
  print_row(bench, (struct row){"prefill", 1, context, context,
                                workload_quantile(times_s + 1, PREFILL_RUNS, 0.5),
                                expert_bytes / (1 + PREFILL_RUNS)});
  return true;
}

static bool run_bench(const struct invocation *invocation, bool decodes, struct error *error) {
  struct bench bench = {.batches = {1, {1}}, .contexts = {1, {256}}, .step_count = 64};
  struct group_options *options = &bench.group_options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &bench),
                              {DECODE_OPTIONS, decodes ? COUNT_OF(DECODE_OPTIONS) : 0, &bench},
                              group_options_init(options, ALL_GROUP_OPTIONS)};
  options->max_batch = 1;
  options->needs_no_text = true;
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  for (int i = 0; i < bench.batches.count; i++)
    options->max_batch = MAX(options->max_batch, bench.batches.items[i]);
  options->max_queue = options->max_batch;
  if (!team_find_place(options, error)) return false;
  if (options->shard_of > 1 && options->rank_count > 1)
    return error_input(error, "--shard-of runs one rank alone, so it does not go with --tp");
  if (decodes && group_options_speculate(options))
    return error_input(error,
                       "bench decode times steps of one token; for --speculate, use bench serve");

  bench.group = group_start(options, invocation->argv, error);
  if (!bench.group) return false;
  bench.read_bytes_per_s = rank_measure_read_bandwidth(bench.group->rank);
  if (!bench.prints_json) print_heading(&bench);
  bool timed = true;
  for (int i = 0; i < bench.contexts.count && timed; i++)
    timed = (decodes ? time_all_decodes : time_prefill)(&bench, bench.contexts.items[i], error);
  return group_stop(bench.group, timed, error);
}

bool bench_decode_command(const struct invocation *invocation, struct error *error) {
  return run_bench(invocation, true, error);
}

bool bench_prefill_command(const struct invocation *invocation, struct error *error) {
  return run_bench(invocation, false, error);
}
