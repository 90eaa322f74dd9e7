// lockstep status
#include <inttypes.h>
#include <stdio.h>

#include "worker/cli/client.h"
#include "worker/cli/commands.h"
#include "worker/cli/output.h"

static const struct option OPTIONS[] = {{"--json", "", OPTION_FLAG, 0, 0, 0, "print JSON"}};

static json_t *string_of(ProtobufCBinaryData text) {
  return output_string(text.data, text.len);
}

static void print_json(void *context, const void *message) {
  (void)context;
  const Lockstep__V1__Status *status = message;
  json_t *ranks = json_array();
  for (size_t i = 0; i < status->n_ranks; i++) {
    const Lockstep__V1__Rank *rank = status->ranks[i];
    json_array_append_new(ranks, json_pack("{si so si so sI sI sI}", "rank", rank->rank, "host",
                                           string_of(rank->host), "pid", rank->pid, "device",
                                           string_of(rank->device), "weight_bytes",
                                           (json_int_t)rank->weight_bytes, "steps",
                                           (json_int_t)rank->steps, "graph_replays",
                                           (json_int_t)rank->graph_replays));
  }
  output_json(json_pack(
      "{so so si si so si si si sI sI sI so sI sI sI}", "model", string_of(status->model),
      "version", string_of(status->version), "max_context", status->max_context, "vocab_size",
      status->vocab_size, "ranks", ranks, "running_requests", status->running_requests,
      "waiting_requests", status->waiting_requests, "open_calls", status->open_calls,
      "kv_tokens_total", (json_int_t)status->kv_tokens_total, "kv_tokens_used",
      (json_int_t)status->kv_tokens_used, "preemptions", (json_int_t)status->preemptions,
      "checkpoint", string_of(status->checkpoint), "reloads", (json_int_t)status->reloads,
      "drafted_tokens", (json_int_t)status->drafted_tokens, "accepted_tokens",
      (json_int_t)status->accepted_tokens));
}

// A server's text must not command the terminal.
static void print_padded(ProtobufCBinaryData text, size_t width) {
  for (size_t i = 0; i < MAX(text.len, width); i++)
    putchar(i >= text.len ? ' ' : text.data[i] < ' ' || text.data[i] == 0x7f ? '?' : text.data[i]);
}

static void print_table(void *context, const void *message) {
  (void)context;
  enum { HOST_COLUMNS = 20 };
  const Lockstep__V1__Status *status = message;
  fputs("model     ", stdout);
  print_padded(status->model, 0);
  printf(" (context %u, vocabulary %u)\nweights   ", status->max_context, status->vocab_size);
  print_padded(status->checkpoint, 0);
  printf(" (%" PRIu64 " reloads so far)\nversion   ", status->reloads);
  print_padded(status->version, 0);
  printf("\nrequests  %u running, %u waiting; %u open calls\n", status->running_requests,
         status->waiting_requests, status->open_calls);
  if (status->drafted_tokens)
    printf("drafts    %" PRIu64 " of %" PRIu64 " accepted so far\n", status->accepted_tokens,
           status->drafted_tokens);
  printf("KV cache  %" PRIu64 " of %" PRIu64 " tokens used, %" PRIu64 " preemptions so far\n\n",
         status->kv_tokens_used, status->kv_tokens_total, status->preemptions);
  printf("rank  %-*s %8s %11s %10s %14s  device\n", HOST_COLUMNS, "host", "pid", "weights MB",
         "steps", "graph replays");
  for (size_t i = 0; i < status->n_ranks; i++) {
    const Lockstep__V1__Rank *rank = status->ranks[i];
    printf("%4u  ", rank->rank);
    print_padded(rank->host, HOST_COLUMNS);
    printf(" %8u %11.1f %10" PRIu64 " %14" PRIu64 "  ", rank->pid, (double)rank->weight_bytes / 1e6,
           rank->steps, rank->graph_replays);
    print_padded(rank->device, 0);
    putchar('\n');
  }
}

bool status_command(const struct invocation *invocation, struct error *error) {
  bool prints_json = false;
  struct client client = {.server = PORT_DEFAULT_ADDRESS};
  struct option_set sets[] = {client_options(&client), access_options_of_client(&client.access),
                              OPTION_SET(OPTIONS, &prints_json)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error) ||
      !client_open(&client, invocation->argv, error))
    return false;
  bool answered = client_get_status(&client, prints_json ? print_json : print_table, NULL, error);
  return client_close(&client, answered, error);
}
