// Finds the subcommand, and turns its outcome into an exit status.
#include <stdio.h>
#include <string.h>

#include "worker/base/log.h"
#include "worker/base/numbers.h"
#include "worker/base/version.h"
#include "worker/cli/commands.h"

#define MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

static const struct command {
  const char *name;
  bool (*run)(const struct invocation *invocation, struct error *error);
  const char *summary, *example;
} COMMANDS[] = {
    {"serve", serve_command, "Serve a model over gRPC until SIGTERM or SIGINT.",
     "--model " MODEL " --tp 2"},
    {"generate", generate_command, "Stream a completion from a server, or from a group of its own.",
     "--model " MODEL " --prompt 'The sea is'"},
    {"batch", batch_command, "Answer a file of OpenAI requests, and resume if it was stopped.",
     "--model " MODEL " --input requests.jsonl --output answers.jsonl"},
    {"status", status_command, "Show a server's ranks, devices, load and KV use.",
     "--server 127.0.0.1:50051"},
    {"reload", reload_command, "Replace a server's weights with a checkpoint's of the same shape.",
     "--server 127.0.0.1:50051 --model runs/checkpoint-500"},
    {"plan", plan_command, "Show each rank's shard and memory, and how many tokens of KV fit.",
     "--model " MODEL " --tp 2 --gpu-memory 80G"},
    {"check", check_command, "Try this machine's devices and collectives, with no model.",
     "--tp 8"},
    {"download", download_command,
     "Fetch a model into the Hugging Face cache, and print its folder.", "--model " MODEL},
    {"tokenize", tokenize_command, "Turn standard input into a JSON list of token ids.",
     "--model " MODEL " < text.txt"},
    {"render", render_command, "Turn a chat request on standard input into the prompt's text.",
     "--model " MODEL " < request.json"},
    {"bench decode", bench_decode_command, "Time decode steps, with graphs and without.",
     "--model " MODEL " --batch 1,8 --context 256"},
    {"bench prefill", bench_prefill_command, "Time one prompt.", "--model " MODEL " --context 512"},
    {"bench quality", bench_quality_command,
     "Measure perplexity over a text, and what a lossy option costs.",
     "--model " MODEL " --text book.txt"},
    {"bench allreduce", bench_all_reduce_command, "Check and time each way that ranks can sum.",
     "--tp 8"},
    {"bench control", bench_control_command, "Time the messages between ranks that a step needs.",
     "--tp 8"},
    {"bench serve", bench_serve_command, "Load a server over gRPC, and time what its clients see.",
     "--server 127.0.0.1:50051 --concurrency 16"},
};

static void print_usage(void) {
  puts("Lockstep " LOCKSTEP_VERSION ": tensor-parallel LLaMA inference.\n\n"
       "usage: lockstep COMMAND [OPTIONS]\n");
  for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
    printf("  %-16s %s\n", COMMANDS[i].name, COMMANDS[i].summary);
  puts("\n`lockstep COMMAND --help` lists a command's options.");
}

// The number of words in `name`, or 0 if the arguments do not start with those.
static int match_name(const char *name, char **arguments) {
  int count = 0;
  while (*name) {
    const char *word = arguments[count++];
    size_t size = strcspn(name, " ");
    if (!word || strlen(word) != size || strncmp(word, name, size) != 0) return 0;
    name += size + (name[size] == ' ');
  }
  return count;
}

static bool run(int argc, char **argv, struct error *error) {
  for (const struct command *command = COMMANDS; command < COMMANDS + COUNT_OF(COMMANDS);
       command++) {
    int word_count = match_name(command->name, argv + 1);
    struct invocation invocation = {command->name, command->summary, command->example,
                                    argv + 1 + word_count, argv};
    if (word_count) return command->run(&invocation, error);
  }
  const char *last = argv[argc - 1];
  if (argc == 1) return error_input(error, "no command given; see `lockstep --help`");
  if (strcmp(last, "--version") == 0)
    puts("lockstep " LOCKSTEP_VERSION);
  else if (strcmp(last, "--help") == 0 || strcmp(last, "-h") == 0 || strcmp(argv[1], "help") == 0)
    print_usage();
  else if (strcmp(argv[1], "bench") == 0)
    return error_input(error,
                       "say what to bench: decode, prefill, quality, allreduce, control or serve");
  else
    return error_input(error, "'%s' is not a command; see `lockstep --help`", argv[1]);
  return true;
}

int main(int argc, char **argv) {
  struct error error = {0};
  bool succeeded = run(argc, argv, &error);
  if (succeeded && (fflush(stdout) != 0 || ferror(stdout)))
    succeeded = error_failure(&error, "cannot write to standard output");
  if (succeeded) return 0;
  log_error("%s", error.message);
  return (int)error.kind;
}
