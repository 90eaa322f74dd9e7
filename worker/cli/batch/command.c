// lockstep batch
#include <libgen.h>

#include "worker/base/log.h"
#include "worker/cli/batch/entry.h"
#include "worker/cli/batch/runner.h"
#include "worker/cli/commands.h"
#include "worker/group/group.h"

#define AT(field) offsetof(struct ledger, field)

static const struct option OPTIONS[] = {
    {"--input", "FILE", OPTION_TEXT, AT(input_path), 0, 0,
     "OpenAI's batch JSONL: a request a line"},
    {"--output", "FILE", OPTION_TEXT, AT(output_path), 0, 0,
     "gets an answer a line; a second run adds those that it lacks"},
};

static bool answer(struct ledger *ledger, const struct group_options *options, char **argv,
                   struct error *error) {
  if (ledger->answer_count)
    log_info("resuming: %s has %zu of %zu answers", ledger->output_path, ledger->answer_count,
             ledger->request_count);
  // Even with nothing to do, since a launcher's other ranks are waiting to join.
  struct group *group = group_start(options, argv, error);
  if (!group) return false;
  // A second batch waits, tokenized, for the slots of the first.
  size_t max_open = MIN(2 * (size_t)group->limits.slot_count, group->service.max_requests);
  return group_stop(group, runner_run(&group->service, ledger, max_open, error), error);
}

bool batch_command(const struct invocation *invocation, struct error *error) {
  struct ledger ledger = {.input.max_bytes = MAX_ENTRY_BYTES};
  struct group_options options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &ledger),
                              group_options_init(&options, ALL_GROUP_OPTIONS)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  if (!options.model || !ledger.input_path || !ledger.output_path)
    return error_input(error, "give --model, --input and --output");
  if (!team_find_place(&options, error)) return false;
  if (options.launch.rank != 0) group_start(&options, invocation->argv, error); // Never returns.
  char *model = string_format("%s", options.model);
  ledger.model_name = basename(model); // Which another machine's path for it ends in too.
  bool succeeded =
      ledger_open(&ledger, error) && answer(&ledger, &options, invocation->argv, error);
  succeeded = ledger_close(&ledger, succeeded, error);
  free(model);
  return succeeded;
}
