// lockstep download
#include <stdio.h>

#include "worker/cli/commands.h"
#include "worker/hub/sources.h"

static const struct option OPTIONS[] = {{"--model", "M", OPTION_TEXT, 0, 0, 0, "a hub name"}};

bool download_command(const struct invocation *invocation, struct error *error) {
  const char *model = NULL;
  if (!options_parse(invocation, &OPTION_SET(OPTIONS, &model), 1, error)) return false;
  struct model_sources sources;
  bool found =
      sources_resolve(model, NULL, HUB_CONFIG | HUB_TOKENIZER | HUB_WEIGHTS, &sources, error);
  if (found) puts(sources_top(&sources));
  sources_free(&sources);
  return found;
}
