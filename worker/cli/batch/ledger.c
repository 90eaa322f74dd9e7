#include "worker/cli/batch/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/base/numbers.h"

#define ID_START "batch_req_"
#define ANSWER_START "{\"id\":\"" ID_START

// Without O_NONBLOCK, opening a named pipe would wait for ever.
static FILE *open_regular(const char *path, int flags, const char *mode, struct error *error) {
  int descriptor = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
  struct stat status;
  if (descriptor < 0 || fstat(descriptor, &status) != 0)
    error_input(error, "%s: %s", path, strerror(errno));
  else if (!S_ISREG(status.st_mode))
    error_input(error, "%s is not a regular file, which a batch needs in order to resume", path);
  else
    return fdopen(descriptor, mode);
  if (descriptor >= 0) close(descriptor);
  return NULL;
}

static bool check_stream(FILE *stream, const char *path, struct error *error) {
  return !ferror(stream) || error_failure(error, "%s: %s", path, strerror(errno));
}

static bool list_requests(struct ledger *ledger, struct error *error) {
  struct lines *input = &ledger->input;
  while (lines_next(input)) {
    array_push(&ledger->lines, (struct ledger_line){input->hash, .is_due = !input->is_blank});
    ledger->request_count += !input->is_blank;
  }
  if (!check_stream(input->stream, ledger->input_path, error)) return false;
  rewind(input->stream);
  input->number = 0;
  return true;
}

static char *make_id(const struct ledger *ledger, size_t line_number) {
  uint64_t hash = ledger->lines.items[line_number - 1].hash;
  for (const char *at = ledger->model_name; *at; at++) hash = hash_step(hash, (uint8_t)*at);
  return string_format(ID_START "%zu_%016" PRIx64, line_number, hash);
}

// The number of the due line that `text` is the answer to, or may be the start of it. Else 0.
static size_t find_line(const struct ledger *ledger, const struct bytes *text) {
  char *start = string_format("%.*s", (int)MIN(text->count, 80), text->items);
  bool has_id = strncmp(start, ANSWER_START, strlen(ANSWER_START)) == 0;
  size_t number = has_id ? strtoull(start + strlen(ANSWER_START), NULL, 10) : 0;
  if (number > ledger->lines.count || (number && !ledger->lines.items[number - 1].is_due))
    number = 0;
  if (number) {
    char *id = make_id(ledger, number);
    const char *found = start + strlen(ANSWER_START) - strlen(ID_START);
    if (strncmp(found, id, MIN(strlen(found), strlen(id))) != 0) number = 0;
    free(id);
  }
  free(start);
  return number;
}

static void count_answer(struct ledger *ledger, size_t line_number, bool is_error) {
  ledger->lines.items[line_number - 1].is_due = false;
  ledger->answer_count++;
  ledger->error_count += is_error;
}

static bool take_answer(struct ledger *ledger, const struct lines *output) {
  size_t number = find_line(ledger, &output->text);
  json_t *answer = json_loadb(output->text.items, output->text.count,
                              JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
  bool is_answer = number && (answer || output->is_too_long);
  if (is_answer) count_answer(ledger, number, json_is_object(json_object_get(answer, "error")));
  json_decref(answer);
  return is_answer;
}

// After a whole answer the file is known to be ours, so what follows with no newline is torn.
static bool is_torn_answer(const struct ledger *ledger, const struct bytes *text) {
  bool is_before_number = text->count <= strlen(ANSWER_START);
  return ledger->answer_count || (is_before_number ? !memcmp(text->items, ANSWER_START, text->count)
                                                   : find_line(ledger, text) != 0);
}

static bool list_answers(struct ledger *ledger, struct error *error) {
  struct lines output = {.stream = ledger->output, .max_bytes = ledger->input.max_bytes};
  off_t whole_bytes = 0;
  bool is_ours = true;
  while (is_ours && lines_next(&output)) {
    if (output.has_newline) whole_bytes = ftello(output.stream);
    is_ours = output.has_newline ? output.is_blank || take_answer(ledger, &output)
                                 : is_torn_answer(ledger, &output.text);
  }
  array_free(&output.text);
  if (!is_ours)
    return error_input(error,
                       "line %zu of %s is not an answer of this model to a line of %s; name "
                       "another --output, or remove that line or the file",
                       output.number, ledger->output_path, ledger->input_path);
  return check_stream(ledger->output, ledger->output_path, error) &&
         (ftruncate(fileno(ledger->output), whole_bytes) == 0 ||
          error_failure(error, "%s: %s", ledger->output_path, strerror(errno)));
}

bool ledger_open(struct ledger *ledger, struct error *error) {
  ledger->input.stream = open_regular(ledger->input_path, O_RDONLY, "r", error);
  if (!ledger->input.stream || !list_requests(ledger, error)) return false;
  ledger->output = open_regular(ledger->output_path, O_RDWR | O_CREAT | O_APPEND, "r+", error);
  if (!ledger->output) return false;
  // Some network file systems have no locks, and a batch is of use there too.
  if (flock(fileno(ledger->output), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return error_input(error, "another batch is writing %s", ledger->output_path);
  return list_answers(ledger, error);
}

bool ledger_close(struct ledger *ledger, bool succeeded, struct error *error) {
  if (succeeded && fsync(fileno(ledger->output)) != 0)
    succeeded = error_failure(error, "%s: %s", ledger->output_path, strerror(errno));
  if (ledger->output) fclose(ledger->output);
  if (ledger->input.stream) fclose(ledger->input.stream);
  array_free(&ledger->input.text);
  array_free(&ledger->lines);
  return succeeded;
}

bool ledger_next(struct ledger *ledger, bool *is_found, struct error *error) {
  struct lines *input = &ledger->input;
  *is_found = false;
  while (!*is_found && input->number < ledger->lines.count) {
    const struct ledger_line *line = &ledger->lines.items[input->number];
    if (!lines_next(input) || input->hash != line->hash)
      return check_stream(input->stream, ledger->input_path, error) &&
             error_input(error, "line %zu of %s has changed while the batch ran", input->number,
                         ledger->input_path);
    *is_found = line->is_due;
  }
  return true;
}

bool ledger_write(struct ledger *ledger, size_t line_number, const struct bytes *members,
                  bool is_error, struct error *error) {
  char *id = make_id(ledger, line_number);
  fprintf(ledger->output, "{\"id\":\"%s\",", id);
  fwrite(members->items, 1, members->count, ledger->output);
  fputs("}\n", ledger->output);
  fflush(ledger->output);
  free(id);
  count_answer(ledger, line_number, is_error);
  return check_stream(ledger->output, ledger->output_path, error);
}
