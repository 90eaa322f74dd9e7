#include "worker/options/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/options/help.h"

// Reads a number that ends with the text or at a comma, and moves `*text` to that end.
static bool read_number(const struct option *option, const char **text, double *number,
                        struct error *error) {
  char *end;
  *number = strtod(*text, &end);
  bool is_whole = option->kind != OPTION_NUMBER;
  bool ends_well = !*end || (*end == ',' && option->kind == OPTION_INTEGERS);
  if (end == *text || !ends_well || !(*number >= option->min && *number <= option->max) ||
      (is_whole && *number != (int)*number))
    return error_input(error, "%s takes a %snumber from %.10g to %.10g, not '%s'", option->name,
                       is_whole ? "whole " : "", option->min, option->max, *text);
  *text = end;
  return true;
}

static bool read_integers(const struct option *option, const char *text,
                          struct option_integers *list, struct error *error) {
  for (list->count = 0; list->count < OPTION_MAX_VALUES; text++) {
    double number;
    if (!read_number(option, &text, &number, error)) return false;
    list->items[list->count++] = (int)number;
    if (!*text) return true;
  }
  return error_input(error, "%s takes at most %d values", option->name, OPTION_MAX_VALUES);
}

static bool read_choice(const struct option *option, const char *text, int *index,
                        struct error *error) {
  const char *choice = option->value_name;
  for (*index = 0; *choice; ++*index) {
    size_t size = strcspn(choice, "|");
    if (strlen(text) == size && strncmp(text, choice, size) == 0) return true;
    choice += size + (choice[size] == '|');
  }
  return error_input(error, "%s takes %s, not '%s'", option->name, option->value_name, text);
}

static bool read_seed(const struct option *option, const char *text, struct option_seed *seed,
                      struct error *error) {
  errno = 0;
  *seed = (struct option_seed){true, strtoull(text, NULL, 10)};
  return (*text && !errno && strspn(text, "0123456789") == strlen(text)) ||
         error_input(error, "%s takes a whole number from 0 to 2^64 - 1, not '%s'", option->name,
                     text);
}

static bool read_value(const struct option *option, const char *text, void *field,
                       struct error *error) {
  struct option_texts *texts = field;
  double number;
  switch (option->kind) {
  case OPTION_FLAG: return error_input(error, "%s takes no value", option->name);
  case OPTION_TEXT: *(const char **)field = text; return true;
  case OPTION_TEXTS:
    if (texts->count == OPTION_MAX_VALUES)
      return error_input(error, "%s may be given at most %d times", option->name,
                         OPTION_MAX_VALUES);
    texts->items[texts->count++] = text;
    return true;
  case OPTION_CHOICE: return read_choice(option, text, field, error);
  case OPTION_INTEGER:
    if (!read_number(option, &text, &number, error)) return false;
    *(int *)field = (int)number;
    return true;
  case OPTION_INTEGERS: return read_integers(option, text, field, error);
  case OPTION_NUMBER: return read_number(option, &text, field, error);
  default: return read_seed(option, text, field, error);
  }
}

static const struct option *find(const struct option_set *sets, size_t set_count, const char *name,
                                 size_t size, void **field) {
  for (const struct option_set *set = sets; set < sets + set_count; set++)
    for (const struct option *option = set->options; option < set->options + set->count; option++)
      if (strlen(option->name) == size && strncmp(option->name, name, size) == 0) {
        *field = (char *)set->values + option->offset;
        return option;
      }
  return NULL;
}

// An option's value, as in `--prompt -h`, does not count.
static bool asks_for_help(char **arguments, const struct option_set *sets, size_t set_count) {
  for (bool is_value = false; *arguments; arguments++) {
    const char *name = is_value ? "" : *arguments;
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) return true;
    void *field;
    const struct option *option = find(sets, set_count, name, strlen(name), &field);
    is_value = option && option->kind != OPTION_FLAG;
  }
  return false;
}

bool options_parse(const struct invocation *invocation, const struct option_set *sets,
                   size_t set_count, struct error *error) {
  // Before any option is read, while the fields still hold their defaults.
  if (asks_for_help(invocation->arguments, sets, set_count)) {
    help_print(invocation, sets, set_count);
    exit(0);
  }
  for (char **argument = invocation->arguments; *argument; argument++) {
    const char *name = *argument;
    int size = (int)strcspn(name, "=");
    void *field;
    const struct option *option = find(sets, set_count, name, (size_t)size, &field);
    if (!option) return help_refuse_unknown(invocation, sets, set_count, name, size, error);
    if (option->kind == OPTION_FLAG && !name[size]) {
      *(bool *)field = true;
      continue;
    }
    const char *value = name[size] ? name + size + 1 : *++argument;
    if (!value) return error_input(error, "%s needs a value: %s", name, option->value_name);
    if (!read_value(option, value, field, error)) return false;
  }
  return true;
}

static bool show_number(const struct option *option, double number, char *text, size_t size) {
  return number >= option->min && snprintf(text, size, "%.10g", number);
}

bool option_show(const struct option *option, const void *values, char *text, size_t size) {
  const void *field = (const char *)values + option->offset;
  const struct option_integers *list = field;
  const char *word = option->value_name;
  switch (option->kind) {
  case OPTION_FLAG: return snprintf(text, size, *(const bool *)field ? "on" : "off");
  case OPTION_TEXT:
    word = *(const char *const *)field;
    return word && snprintf(text, size, "%s", word);
  case OPTION_CHOICE:
    for (int i = 0; i < *(const int *)field; i++) word += strcspn(word, "|") + 1;
    return snprintf(text, size, "%.*s", (int)strcspn(word, "|"), word);
  case OPTION_INTEGER: return show_number(option, *(const int *)field, text, size);
  case OPTION_INTEGERS: return list->count && show_number(option, list->items[0], text, size);
  case OPTION_NUMBER: return show_number(option, *(const double *)field, text, size);
  default: return false;
  }
}
