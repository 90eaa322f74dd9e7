// lockstep download
#include <stdio.h>
#include <stdlib.h>

#include "worker/cli/commands.h"
#include "worker/hub/hub.h"

static const struct option OPTIONS[] = {{"--model", "M", OPTION_TEXT, 0, 0, 0, "a hub name"}};

bool download_command(const struct invocation *invocation, struct error *error) {
  const char *model = NULL;
  if (!options_parse(invocation, &OPTION_SET(OPTIONS, &model), 1, error)) return false;
  char *folder = hub_resolve(model, HUB_CONFIG | HUB_TOKENIZER | HUB_WEIGHTS, error);
  if (!folder) return false;
  puts(folder);
  free(folder);
  return true;
}
