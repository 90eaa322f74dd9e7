// The hub's settings, from the environment variables that huggingface_hub reads.
#pragma once

#include <stdbool.h>

struct hub_environment {
  char *endpoint;     // Without a slash at the end.
  char *cache_folder; // Holds all models.
  char *token;        // NULL where there is none.
  bool offline;
  long stall_timeout_s;
};

struct hub_environment hub_environment_read(void);
void hub_environment_free(struct hub_environment *environment);
