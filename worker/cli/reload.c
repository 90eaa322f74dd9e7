// lockstep reload
#include <math.h>
#include <unistd.h>

#include "worker/base/log.h"
#include "worker/cli/client.h"
#include "worker/cli/commands.h"

struct reload_options {
  const char *model;
  double timeout_s;
};

#define AT(field) offsetof(struct reload_options, field)

static const struct option OPTIONS[] = {
    {"--model", "FOLDER", OPTION_TEXT, AT(model), 0, 0,
     "a checkpoint under the group's --reload-root"},
    {"--timeout", "S", OPTION_NUMBER, AT(timeout_s), 0.001, OPTION_MAX_TIMEOUT_S,
     "give up after this long (default: never)"},
};

// The group has another working folder. It takes a relative path to start at its reload root.
static char *path_for_group(const char *model) {
  char *here = *model != '/' && access(model, F_OK) == 0 ? getcwd(NULL, 0) : NULL;
  char *path = here ? string_format("%s/%s", here, model) : string_format("%s", model);
  free(here);
  return path;
}

static void log_reply(void *context, const void *message) {
  (void)context;
  const Lockstep__V1__ReloadResponse *reply = message;
  log_info("%.*s serves, after %.2f s for the running requests and %.2f s to load",
           RPC_TEXT_ARGUMENTS(reply->checkpoint), reply->wait_s, reply->load_s);
}

bool reload_command(const struct invocation *invocation, struct error *error) {
  struct reload_options own = {.timeout_s = INFINITY};
  struct client client = {.server = PORT_DEFAULT_ADDRESS};
  struct option_set sets[] = {client_options(&client), OPTION_SET(OPTIONS, &own),
                              access_options_of_client(&client.access)};
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  if (!own.model) return error_input(error, "give the checkpoint's folder with --model");
  if (!client_open(&client, invocation->argv, error)) return false;
  char *path = path_for_group(own.model);
  Lockstep__V1__ReloadRequest request = LOCKSTEP__V1__RELOAD_REQUEST__INIT;
  request.model = rpc_text(path);
  bool has_reloaded = client_call(&client, INFERENCE_PATH("Reload"), &request,
                                  &lockstep__v1__reload_response__descriptor, own.timeout_s,
                                  log_reply, NULL, error);
  free(path);
  return client_close(&client, has_reloaded, error);
}
