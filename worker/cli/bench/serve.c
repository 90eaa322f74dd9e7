// lockstep bench serve: a load of Generate calls, timed at the client.
#include <math.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/random.h"
#include "worker/cli/bench/workload.h"
#include "worker/cli/client.h"
#include "worker/cli/commands.h"
#include "worker/cli/output.h"
#include "worker/cli/sampling_options.h"

struct times ARRAY_OF(double);

struct load {
  int request_count, concurrency, prompt_tokens, output_tokens, prefix_tokens;
  double rate;
  bool prints_json;
  struct sampling_options sampling;
  struct client client;
  int vocab_size;

  pthread_mutex_t lock; // Guards the rest.
  pthread_cond_t changed;
  int open_count, streaming_count;
  struct error failure; // The first.
  struct times first_token_s, between_tokens_s;
  double token_count, cached_tokens;
  // While `concurrency` calls are all past their first token.
  double steady_s, steady_tokens, last_token_s;
};

#define AT(field) offsetof(struct load, field)

static const struct option OPTIONS[] = {
    {"--requests", "N", OPTION_INTEGER, AT(request_count), 1, 1e8,
     "calls in all (default: four times the concurrency, or 64)"},
    {"--concurrency", "N", OPTION_INTEGER, AT(concurrency), 1, 1e5,
     "calls open at once (default: 1, or with --rate no limit)"},
    {"--rate", "R", OPTION_NUMBER, AT(rate), 1e-3, 1e6, "start calls at random, R a second"},
    {"--prompt-tokens", "N", OPTION_INTEGER, AT(prompt_tokens), 1, 1 << 24, "each call's own"},
    {"--prefix-tokens", "N", OPTION_INTEGER, AT(prefix_tokens), 0, 1 << 24,
     "before those, and the same in every call"},
    {"--output-tokens", "N", OPTION_INTEGER, AT(output_tokens), 1, 1 << 24, "for each call"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print a line of JSON"},
};

struct stream {
  struct load *load;
  double latest_s; // Its start, then its latest message with tokens.
  bool is_streaming;
};

static void note_tokens(struct load *load, struct stream *stream, size_t count) {
  double now_s = clock_now_s(), gap_s = now_s - stream->latest_s;
  if (load->streaming_count == load->concurrency) {
    load->steady_s += now_s - load->last_token_s;
    load->steady_tokens += (double)count;
  }
  // Tokens that come in one message count as the client sees them: one gap, then none.
  for (size_t i = 0; i < count; i++) {
    struct times *times = stream->is_streaming ? &load->between_tokens_s : &load->first_token_s;
    array_push(times, i == 0 ? gap_s : 0);
    load->streaming_count += !stream->is_streaming;
    stream->is_streaming = true;
  }
  load->token_count += (double)count;
  load->last_token_s = stream->latest_s = now_s;
}

static void on_message(void *context, struct rpc_call *call, void *message) {
  (void)call;
  struct stream *stream = context;
  struct load *load = stream->load;
  const Lockstep__V1__GenerateResponse *reply = message;
  pthread_mutex_lock(&load->lock);
  if (reply->n_token_ids) note_tokens(load, stream, reply->n_token_ids);
  if (reply->usage) load->cached_tokens += reply->usage->cached_tokens;
  pthread_mutex_unlock(&load->lock);
  rpc_message_free(message);
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call;
  struct stream *stream = context;
  struct load *load = stream->load;
  pthread_mutex_lock(&load->lock);
  if (code != RPC_OK && !load->failure.kind) client_fail(&load->client, code, why, &load->failure);
  load->open_count--;
  load->streaming_count -= stream->is_streaming;
  pthread_cond_signal(&load->changed);
  pthread_mutex_unlock(&load->lock);
  free(stream);
}

static void start_call(struct load *load, const struct token_ids *prompt) {
  static const struct rpc_method GENERATE = {.path = INFERENCE_PATH("Generate"),
                                             .incoming =
                                                 &lockstep__v1__generate_response__descriptor,
                                             .on_message = on_message,
                                             .on_close = on_close};
  Lockstep__V1__Sampling sampling = sampling_options_message(&load->sampling);
  Lockstep__V1__TokenIds ids = LOCKSTEP__V1__TOKEN_IDS__INIT;
  ids.ids = (uint32_t *)prompt->items;
  ids.n_ids = prompt->count;
  Lockstep__V1__GenerateRequest request;
  lockstep__v1__generate_request__init(&request);
  request.prompt_case = LOCKSTEP__V1__GENERATE_REQUEST__PROMPT_TOKENS;
  request.tokens = &ids;
  request.max_tokens = (uint32_t)load->output_tokens;
  request.ignore_eos = true;
  request.sampling = &sampling;
  struct stream *stream = NEW(struct stream, 1);
  *stream = (struct stream){.load = load, .latest_s = clock_now_s()};
  rpc_call_release(rpc_channel_call(load->client.channel, &GENERATE, stream, &request, INFINITY));
}

// Waits until fewer than `limit` calls are open, and then opens `more`. False once one has failed.
static bool await_room(struct load *load, int limit, int more) {
  pthread_mutex_lock(&load->lock);
  while (load->open_count >= limit) pthread_cond_wait(&load->changed, &load->lock);
  bool healthy = !load->failure.kind;
  if (healthy) load->open_count += more;
  pthread_mutex_unlock(&load->lock);
  return healthy;
}

static void report(struct load *load, double elapsed_s) {
  const struct times *first = &load->first_token_s, *between = &load->between_tokens_s;
  double first_ms[] = {workload_quantile(first->items, first->count, 0.5) * 1e3,
                       workload_quantile(first->items, first->count, 0.99) * 1e3};
  double between_ms[] = {workload_quantile(between->items, between->count, 0.5) * 1e3,
                         workload_quantile(between->items, between->count, 0.99) * 1e3};
  double rate = load->token_count / elapsed_s;
  double steady_rate = load->steady_s > 0 ? load->steady_tokens / load->steady_s : 0;
  if (load->prints_json) {
    output_json(json_pack(
        "{si sf sf sf sf sf sf sf sf}", "requests", load->request_count, "elapsed_s", elapsed_s,
        "tokens_per_s", rate, "steady_tokens_per_s", steady_rate, "first_token_median_ms",
        first_ms[0], "first_token_p99_ms", first_ms[1], "between_tokens_median_ms", between_ms[0],
        "between_tokens_p99_ms", between_ms[1], "cached_tokens", load->cached_tokens));
    return;
  }
  printf("%d requests in %.2f s, with %.0f prompt tokens reused\n", load->request_count, elapsed_s,
         load->cached_tokens);
  printf("time to first token   median %9.3f ms   p99 %9.3f ms\n", first_ms[0], first_ms[1]);
  printf("time between tokens   median %9.3f ms   p99 %9.3f ms\n", between_ms[0], between_ms[1]);
  printf("tokens a second       %.1f", rate);
  if (steady_rate > 0) printf(", and %.1f with all %d streaming", steady_rate, load->concurrency);
  putchar('\n');
}

static bool run_load(struct load *load, struct error *error) {
  struct token_ids prompt = {0};
  workload_add_prompt(&prompt, load->prefix_tokens, load->vocab_size);
  double started_s = clock_now_s(), due_s = started_s;
  for (int i = 0; i < load->request_count && await_room(load, load->concurrency, 1); i++) {
    prompt.count = (size_t)load->prefix_tokens;
    workload_add_prompt(&prompt, load->prompt_tokens, load->vocab_size);
    if (due_s > clock_now_s()) clock_sleep_s(due_s - clock_now_s());
    start_call(load, &prompt);
    // Exponential gaps make a Poisson process.
    if (load->rate > 0) due_s -= log1p(-(double)(random_fresh() >> 11) * 0x1p-53) / load->rate;
  }
  bool healthy = await_room(load, 1, 0);
  if (healthy) report(load, clock_now_s() - started_s);
  *error = load->failure;
  array_free(&prompt);
  array_free(&load->first_token_s);
  array_free(&load->between_tokens_s);
  return healthy;
}

static void on_status(void *context, const void *status) {
  ((struct load *)context)->vocab_size = (int)((const Lockstep__V1__Status *)status)->vocab_size;
}

bool bench_serve_command(const struct invocation *invocation, struct error *error) {
  struct load load = {.prompt_tokens = 128,
                      .output_tokens = 128,
                      .vocab_size = 1,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
  struct client *client = &load.client;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &load), sampling_options_init(&load.sampling),
                              client_options(client), access_options_of_client(&client->access),
                              group_options_init(&client->group_options, ALL_GROUP_OPTIONS)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;

  if (!load.request_count) load.request_count = load.concurrency ? 4 * load.concurrency : 64;
  if (!load.concurrency) load.concurrency = load.rate > 0 ? load.request_count : 1;
  if (!client_open(client, invocation->argv, error)) return false;
  bool timed = client_get_status(client, on_status, &load, error) && run_load(&load, error);
  return client_close(client, timed, error);
}
