// lockstep tokenize
#include "worker/base/file.h"
#include "worker/cli/commands.h"
#include "worker/hub/hub.h"
#include "worker/text/tokenizer.h"

#define MAX_INPUT_BYTES GIB

static const struct option OPTIONS[] = {
    {"--model", "M", OPTION_TEXT, 0, 0, 0, "a folder with tokenizer.json, or a hub name"},
};

static bool print_ids(const struct tokenizer *tokenizer, struct error *error) {
  struct bytes text = {0};
  struct token_ids ids = {0};
  bool encoded = file_read_stream(stdin, MAX_INPUT_BYTES, &text, error) &&
                 tokenizer_encode(tokenizer, text.items, text.count, false, &ids, error);
  if (encoded) {
    putchar('[');
    for (size_t i = 0; i < ids.count; i++) printf(i ? ", %d" : "%d", ids.items[i]);
    puts("]");
  }
  array_free(&text);
  array_free(&ids);
  return encoded || error_prefix(error, "standard input");
}

bool tokenize_command(const struct invocation *invocation, struct error *error) {
  const char *model = NULL;
  if (!options_parse(invocation, &OPTION_SET(OPTIONS, &model), 1, error)) return false;
  char *folder = hub_resolve(model, HUB_TOKENIZER, error);
  struct tokenizer *tokenizer = folder ? tokenizer_load(folder, error) : NULL;
  free(folder);
  if (!tokenizer) return false;
  bool printed = print_ids(tokenizer, error);
  tokenizer_free(tokenizer);
  return printed;
}
