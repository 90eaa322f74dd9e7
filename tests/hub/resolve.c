// For hub_test.py: `resolve MODEL [config] [tokenizer] [weights] [adapter]` prints the folder.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/hub/hub.h"

int main(int count, char **arguments) {
  ASSERT(count >= 2);
  unsigned files = 0;
  for (int i = 2; i < count; i++) {
    if (strcmp(arguments[i], "config") == 0) files |= HUB_CONFIG;
    if (strcmp(arguments[i], "tokenizer") == 0) files |= HUB_TOKENIZER;
    if (strcmp(arguments[i], "weights") == 0) files |= HUB_WEIGHTS;
    if (strcmp(arguments[i], "adapter") == 0) files |= HUB_ADAPTER;
  }
  struct error error;
  char *folder = hub_resolve(arguments[1], files, &error);
  if (!folder) {
    fprintf(stderr, "%s\n", error.message);
    return (int)error.kind;
  }
  puts(folder);
  free(folder);
  return 0;
}
