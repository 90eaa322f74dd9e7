#include "worker/options/help.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "worker/base/utf8.h"

enum { NAME_COLUMNS = 28, MAX_NAME_BYTES = 64, MAX_TYPOS = 2, MIN_PREFIX_BYTES = 5 };

// What people who come from vLLM will type.
static const struct {
  const char *theirs, *ours;
} VLLM_NAMES[] = {
    {"--tensor-parallel-size", "--tp"},
    {"--max-model-len", "--max-context"},
    {"--max-num-seqs", "--max-batch"},
    {"--max-num-batched-tokens", "--prefill-tokens"},
    {"--enforce-eager", "--no-graph"},
    {"--no-enable-prefix-caching", "--no-prefix-reuse"},
    {"--speculative-config", "--speculate"},
    {"--host", "--listen"},
    {"--port", "--listen"},
};

void help_print(const struct invocation *invocation, const struct option_set *sets,
                size_t set_count) {
  printf("%s\n\nexample: lockstep %s %s\n", invocation->summary, invocation->name,
         invocation->example);
  for (const struct option_set *set = sets; set < sets + set_count; set++) {
    if (set->count) putchar('\n');
    for (const struct option *option = set->options; option < set->options + set->count; option++) {
      int used = printf("  %s %s", option->name, option->value_name);
      printf("%*s %s", MAX(NAME_COLUMNS - used, 0), "", option->help);
      char value[MAX_NAME_BYTES];
      if (option->kind != OPTION_FLAG && option_show(option, set->values, value, sizeof value))
        printf(" (default: %s)", value);
      putchar('\n');
    }
  }
}

static int edit_distance(const char *known, const char *typed, int typed_size) {
  int row[MAX_NAME_BYTES + 1] = {0};
  for (int j = 1; j <= typed_size; j++) row[j] = j;
  for (int i = 1; known[i - 1]; i++) {
    int diagonal = row[0]++;
    for (int j = 1; j <= typed_size; j++) {
      int replaced = diagonal + (known[i - 1] != tolower((unsigned char)typed[j - 1]));
      diagonal = row[j];
      row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
    }
  }
  return row[typed_size];
}

// The start of a name, or vLLM's name for the same thing, is nearer than any typo.
static int count_typos(const char *known, const char *typed, int typed_size) {
  size_t size = (size_t)typed_size;
  if (size >= MIN_PREFIX_BYTES && strncmp(known, typed, size) == 0) return 0;
  for (size_t i = 0; i < COUNT_OF(VLLM_NAMES); i++)
    if (strcmp(VLLM_NAMES[i].ours, known) == 0 && strlen(VLLM_NAMES[i].theirs) == size &&
        strncmp(VLLM_NAMES[i].theirs, typed, size) == 0)
      return 0;
  return edit_distance(known, typed, typed_size);
}

bool help_refuse_unknown(const struct invocation *invocation, const struct option_set *sets,
                         size_t set_count, const char *name, int size, struct error *error) {
  const char *nearest = NULL;
  int least = MAX_TYPOS + 1;
  size = (int)utf8_valid_bytes(name, (size_t)MIN(size, MAX_NAME_BYTES));
  for (const struct option_set *set = sets; set < sets + set_count; set++)
    for (const struct option *option = set->options; option < set->options + set->count; option++) {
      int distance = count_typos(option->name, name, size);
      if (distance < least) least = distance, nearest = option->name;
    }
  if (nearest)
    return error_input(error, "'%.*s' is not an option; did you mean %s?", size, name, nearest);
  return error_input(error, "'%.*s' is not an option; see `lockstep %s --help`", size, name,
                     invocation->name);
}
