#include "worker/cli/constraint_options.h"

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/grammar/source.h"
#include "worker/rpc/rpc.h"

#define AT(field) offsetof(struct constraint_options, field)
#define KIND(NAME) LOCKSTEP__V1__STRUCTURED_OUTPUTS__KIND_##NAME

static const struct option OPTIONS[] = {
    {"--json-schema", "JSON|FILE", OPTION_TEXT, AT(schema), 0, 0, "write JSON of this schema"},
    {"--json-object", "", OPTION_FLAG, AT(wants_object), 0, 0, "or any JSON object"},
    {"--regex", "PATTERN", OPTION_TEXT, AT(regex), 0, 0, "or a text that this matches in full"},
    {"--choice", "TEXT", OPTION_TEXTS, AT(choices), 0, 0, "or one of these; may be repeated"},
};

struct option_set constraint_options_init(struct constraint_options *options) {
  *options = (struct constraint_options){.choice_list = LOCKSTEP__V1__TEXTS__INIT};
  lockstep__v1__structured_outputs__init(&options->outputs);
  return OPTION_SET(OPTIONS, options);
}

void constraint_options_free(struct constraint_options *options) {
  array_free(&options->schema_file);
}

static bool read_schema(struct constraint_options *options, struct error *error) {
  static const char MARK[] = "\xef\xbb\xbf";
  options->outputs.kind_case = KIND(JSON);
  options->outputs.json = rpc_text(options->schema);
  if (options->schema[strspn(options->schema, " \n\t\r")] == '{') return true;
  struct bytes *file = &options->schema_file;
  FILE *stream = fopen(options->schema, "rbe"); // It may be a pipe, as from <(…).
  bool is_read =
      stream ? file_read_stream(stream, MAX_SCHEMA_BYTES, file, error) : error_input(error, "%m");
  if (stream) fclose(stream);
  if (!is_read) return error_prefix(error, "--json-schema: %s", options->schema);
  size_t start =
      file->count >= strlen(MARK) && !memcmp(file->items, MARK, strlen(MARK)) ? strlen(MARK) : 0;
  options->outputs.json =
      file->count ? rpc_bytes(file->items + start, file->count - start) : rpc_text("");
  return true;
}

bool constraint_options_read(struct constraint_options *options, struct error *error) {
  Lockstep__V1__StructuredOutputs *outputs = &options->outputs;
  if (!!options->schema + !!options->regex + !!options->choices.count + options->wants_object > 1)
    return error_input(error,
                       "give only one of --json-schema, --json-object, --regex and --choice");
  if (options->wants_object) {
    outputs->kind_case = KIND(JSON_OBJECT);
    outputs->json_object = true;
  } else if (options->regex) {
    outputs->kind_case = KIND(REGEX);
    outputs->regex = rpc_text(options->regex);
  } else if (options->choices.count) {
    for (int i = 0; i < options->choices.count; i++)
      options->choice_texts[i] = rpc_text(options->choices.items[i]);
    options->choice_list.texts = options->choice_texts;
    options->choice_list.n_texts = (size_t)options->choices.count;
    outputs->kind_case = KIND(CHOICE);
    outputs->choice = &options->choice_list;
  }
  return !options->schema || read_schema(options, error);
}
