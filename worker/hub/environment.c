#include "worker/hub/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "worker/base/array.h"
#include "worker/base/environment.h"
#include "worker/base/numbers.h"

enum { DEFAULT_STALL_TIMEOUT_S = 30, MAX_STALL_TIMEOUT_S = 3600, MAX_TOKEN_FILE_BYTES = 8192 };

static bool is_true(const char *value) {
  static const char *const SPELLINGS[] = {"1", "on", "yes", "true"};
  for (size_t i = 0; i < COUNT_OF(SPELLINGS); i++)
    if (strcasecmp(value, SPELLINGS[i]) == 0) return true;
  return false;
}

static const char *user_home(void) {
  const char *home = environment_text("HOME", NULL);
  if (home) return home;
  const struct passwd *user = getpwuid(getuid());
  return user ? user->pw_dir : "";
}

// Appends the folder that a leading ~ or ~USER stands for, and returns the rest of `path`.
static const char *expand_home(const char *path, struct bytes *expanded) {
  if (*path != '~') return path;
  size_t size = strcspn(path, "/");
  char *name = string_format("%.*s", (int)size - 1, path + 1);
  const struct passwd *user = *name ? getpwnam(name) : NULL;
  const char *home = !*name ? user_home() : user ? user->pw_dir : NULL;
  free(name);
  if (!home) return path;
  array_append(expanded, home, strlen(home));
  return path + size;
}

// Appends the value of the $NAME or ${NAME} that `text` starts with, and returns what follows.
// Where it starts with none, or the variable is not set, its first byte is taken as it is.
static const char *expand_variable(const char *text, struct bytes *expanded) {
  char *name = NULL;
  int size = 0;
  if (sscanf(text, "${%m[^}]}%n", &name, &size) < 1)
    (void)sscanf(text, "$%m[A-Za-z0-9_]%n", &name, &size);
  const char *value = size ? getenv(name) : NULL;
  free(name);
  array_append(expanded, value ? value : text, value ? strlen(value) : 1);
  return text + (value ? size : 1);
}

// `path`, expanded as huggingface_hub expands it, or where that is NULL, `parent`/`name`.
// wordexp would also split it at spaces, and drop quotes and variables that are not set.
static char *path_or(const char *path, const char *parent, const char *name) {
  if (!path) return string_format("%s/%s", parent, name);
  struct bytes expanded = {0};
  for (path = expand_home(path, &expanded); *path;) path = expand_variable(path, &expanded);
  array_push(&expanded, '\0');
  return expanded.items;
}

// NULL where there is none.
static char *first_word(const char *text) {
  text += strspn(text, " \t\r\n");
  return *text ? string_format("%.*s", (int)strcspn(text, " \t\r\n"), text) : NULL;
}

static char *read_token(const char *hub_home) {
  char *token =
      first_word(environment_text("HF_TOKEN", environment_text("HUGGING_FACE_HUB_TOKEN", "")));
  if (token) return token;
  char *path = path_or(environment_text("HF_TOKEN_PATH", NULL), hub_home, "token");
  FILE *stream = fopen(path, "re");
  free(path);
  if (!stream) return NULL;
  char text[MAX_TOKEN_FILE_BYTES];
  text[fread(text, 1, sizeof text - 1, stream)] = '\0';
  fclose(stream);
  return first_word(text);
}

static char *read_endpoint(void) {
  const char *url = environment_text("HF_ENDPOINT", "https://huggingface.co");
  size_t size = strlen(url);
  while (size > 0 && url[size - 1] == '/') size--;
  return string_format("%.*s", (int)size, url);
}

struct hub_environment hub_environment_read(void) {
  char *caches = path_or(environment_text("XDG_CACHE_HOME", NULL), user_home(), ".cache");
  char *hub_home = path_or(environment_text("HF_HOME", NULL), caches, "huggingface");
  const char *cache_folder =
      environment_text("HF_HUB_CACHE", environment_text("HUGGINGFACE_HUB_CACHE", NULL));
  long timeout_s = strtol(environment_text("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
  struct hub_environment environment = {
      .endpoint = read_endpoint(),
      .cache_folder = path_or(cache_folder, hub_home, "hub"),
      .token = read_token(hub_home),
      .offline =
          is_true(environment_text("HF_HUB_OFFLINE", environment_text("TRANSFORMERS_OFFLINE", ""))),
      .stall_timeout_s =
          timeout_s > 0 ? MIN(timeout_s, MAX_STALL_TIMEOUT_S) : DEFAULT_STALL_TIMEOUT_S,
  };
  free(caches);
  free(hub_home);
  return environment;
}

void hub_environment_free(struct hub_environment *environment) {
  free(environment->endpoint);
  free(environment->cache_folder);
  free(environment->token);
}
