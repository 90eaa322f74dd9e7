#include "worker/api/monitor/metrics.h"

#include <math.h>

#include "worker/base/utf8.h"
#include "worker/base/version.h"
#include "worker/engine/engine.h"

struct page {
  FILE *out;
  char *model;      // The label that all of a group's samples have.
  const char *name; // Of the family being written.
};

// NAME="VALUE", to be freed.
static char *label(const char *name, const char *value) {
  struct bytes escaped = {0};
  for (; *value; value++) {
    if (strchr("\\\"\n", *value)) array_push(&escaped, '\\');
    array_push(&escaped, *value == '\n' ? 'n' : *value);
  }
  array_push(&escaped, '\0');
  char *text = string_format("%s=\"%s\"", name, utf8_repair(escaped.items));
  array_free(&escaped);
  return text;
}

static void begin(struct page *page, const char *type, const char *name, const char *help) {
  page->name = name;
  fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

// Takes over `labels`, which may be NULL.
static void sample(struct page *page, const char *suffix, char *labels, double value) {
  fprintf(page->out, "%s%s{%s%s%s} %.15g\n", page->name, suffix, page->model, labels ? "," : "",
          labels ? labels : "", value);
  free(labels);
}

static void gauge(struct page *page, const char *name, const char *help, double value) {
  begin(page, "gauge", name, help);
  sample(page, "", NULL, value);
}

static void counter(struct page *page, const char *name, const char *help, uint64_t value) {
  begin(page, "counter", name, help);
  sample(page, "", NULL, (double)value);
}

static void histogram(struct page *page, const char *name, const char *help,
                      const struct histogram *durations) {
  begin(page, "histogram", name, help);
  uint64_t count = 0;
  for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
    double bound_s = HISTOGRAM_BOUNDS_S[i];
    count += durations->counts[i];
    sample(page, "_bucket",
           isinf(bound_s) ? label("le", "+Inf") : string_format("le=\"%g\"", bound_s),
           (double)count);
  }
  sample(page, "_sum", NULL, durations->sum_s);
  sample(page, "_count", NULL, (double)count);
}

static void write_load(struct page *page, struct engine_load load) {
  gauge(page, "lockstep_requests_running", "Requests in the batch.", load.running_requests);
  gauge(page, "lockstep_requests_waiting", "Requests in the queue.", load.waiting_requests);
  gauge(page, "lockstep_kv_used_tokens", "KV cache that live requests hold.",
        (double)load.kv_tokens_used);
  gauge(page, "lockstep_kv_capacity_tokens", "The size of the KV cache.",
        (double)load.kv_tokens_total);
  counter(page, "lockstep_steps_total", "Steps that the group has run.", load.steps);
  counter(page, "lockstep_preemptions_total", "Times that a request has had to give up its KV.",
          load.preemptions);

  gauge(page, "vllm:num_requests_running", "Requests in the batch.", load.running_requests);
  gauge(page, "vllm:num_requests_waiting", "Requests in the queue.", load.waiting_requests);
  gauge(page, "vllm:kv_cache_usage_perc", "The share of the KV cache in use, from 0 to 1.",
        (double)load.kv_tokens_used / (double)load.kv_tokens_total);
}

static void write_traffic(struct page *page, const struct request_meter *meter) {
  counter(page, "lockstep_prompt_tokens_total", "Prompt tokens of the requests that have started.",
          meter->prompt_tokens);
  counter(page, "lockstep_cached_tokens_total", "Prompt tokens that were reused from the cache.",
          meter->cached_tokens);
  counter(page, "lockstep_generated_tokens_total", "Tokens generated.", meter->generated_tokens);
  histogram(page, "lockstep_queue_time_seconds", "From a request's arrival to its first step.",
            &meter->queue_times);
  histogram(page, "lockstep_time_to_first_token_seconds",
            "From a request's arrival to its first token.", &meter->first_token_times);
  histogram(page, "lockstep_time_between_tokens_seconds", "From a request's token to its next.",
            &meter->token_gaps);
}

static void write_drafts(struct page *page, struct draft_totals drafts) {
  counter(page, "vllm:spec_decode_num_drafts_total", "Times that a request had drafts to verify.",
          drafts.rounds);
  counter(page, "vllm:spec_decode_num_draft_tokens_total", "Drafts that were verified.",
          drafts.drafted_tokens);
  counter(page, "vllm:spec_decode_num_accepted_tokens_total", "Drafts that were accepted.",
          drafts.accepted_tokens);
}

// The label that an outcome is counted under. lockstep_refusals_total tells more of them apart.
static enum outcome broader(enum outcome outcome) {
  switch (outcome) {
  case OUTCOME_CUT_OFF: return OUTCOME_CANCELLED;
  case OUTCOME_TOO_LONG:
  case OUTCOME_UNSUPPORTED: return OUTCOME_INVALID;
  case OUTCOME_INTAKE_FULL: return OUTCOME_QUEUE_FULL;
  default: return outcome;
  }
}

static void write_calls(struct page *page, const struct service *service) {
  gauge(page, "lockstep_open_calls", "Generate calls that are admitted, and have output to come.",
        roster_open_count(service->roster));

  uint64_t counts[OUTCOME_COUNT] = {0};
  for (enum outcome i = 0; i < OUTCOME_COUNT; i++) counts[broader(i)] += service->outcomes[i];
  begin(page, "counter", "lockstep_generate_calls_total", "Generate calls that have ended.");
  for (enum outcome i = 0; i < OUTCOME_COUNT; i++)
    if (broader(i) == i) sample(page, "", label("outcome", outcome_name(i)), (double)counts[i]);

  begin(page, "counter", "lockstep_refusals_total", "Calls that were refused.");
  for (enum outcome i = 0; i < OUTCOME_COUNT; i++)
    if (outcome_is_refusal(i))
      sample(page, "", label("cause", outcome_name(i)), (double)service->refusals[i]);
}

static void write_ranks(struct page *page, const struct service *service) {
  begin(page, "counter", "lockstep_rank_step_seconds_total", "The time of all of a rank's steps.");
  for (int i = 0; i < service->rank_count; i++) {
    char *host = label("host", service->ranks[i].host);
    sample(page, "", string_format("rank=\"%d\",%s", i, host),
           engine_rank_work(service->engine, i).time_s);
    free(host);
  }
}

void metrics_write(FILE *out, bool is_ready, const struct service *service) {
  struct page page = {.out = out};
  begin(&page, "gauge", "lockstep_build_info", "The program's version.");
  fprintf(out, "%s{version=\"%s\"} 1\n", page.name, LOCKSTEP_VERSION);
  begin(&page, "gauge", "lockstep_ready", "1 while /ready succeeds.");
  fprintf(out, "%s %d\n", page.name, is_ready);
  if (!service) return;
  page.model = label("model_name", service->model_name);
  struct request_meter meter = engine_meter(service->engine);
  write_load(&page, engine_load(service->engine));
  write_traffic(&page, &meter);
  write_drafts(&page, meter.drafts);
  write_calls(&page, service);
  write_ranks(&page, service);
  free(page.model);
}
