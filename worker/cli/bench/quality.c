// lockstep bench quality: a model's perplexity over a text, and what its lossy options cost.
// A process has one group in its life, so the model without those options runs first in a child.
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/base/file.h"
#include "worker/base/utf8.h"
#include "worker/cli/bench/comparison.h"
#include "worker/cli/bench/perplexity.h"
#include "worker/cli/commands.h"
#include "worker/cli/output.h"
#include "worker/serve/tokenizing.h"

// Set in the child, for the ranks that it spawns: their command line has the lossy options.
#define EXACT_VARIABLE "LOCKSTEP_SPAWNED_EXACT"

enum { MAX_TEXT_BYTES = 64 << 20, DEFAULT_KL_MEMORY_MIB = 1024 };

struct result {
  int window;
  size_t scored_tokens;
  double perplexity;
  struct comparison comparison;
  struct error error; // The child's.
};

struct bench {
  const char *text_path;
  int kl_memory_mib;
  bool prints_json;
  struct group_options group_options;
  char **argv;

  struct bytes text;
  // With a lossy option. The child shares both.
  FILE *record;
  struct result *exact;
  bool is_child;
};

#define AT(field) offsetof(struct bench, field)

static const struct option OPTIONS[] = {
    {"--text", "FILE", OPTION_TEXT, AT(text_path), 0, 0,
     "UTF-8 text, which is scored in windows of --max-context tokens"},
    {"--kl-memory", "MIB", OPTION_INTEGER, AT(kl_memory_mib), 1, 1 << 20,
     "for the exact model's logits; KL is taken at as many positions as fit"},
    {"--json", "", OPTION_FLAG, AT(prints_json), 0, 0, "print a line of JSON"},
};

static bool read_text(struct bench *bench, struct error *error) {
  struct bytes *text = &bench->text;
  if (!bench->text_path) return error_input(error, "--text is missing: the file to score");
  if (!file_read(bench->text_path, MAX_TEXT_BYTES, text, error))
    return error_prefix(error, "%s", bench->text_path);
  size_t valid = utf8_valid_bytes(text->items, text->count);
  return valid == text->count ||
         error_input(error, "%s: is not UTF-8 at byte %zu; save it in that encoding",
                     bench->text_path, valid);
}

static bool tokenize(const struct bench *bench, const struct service *service,
                     struct token_ids *ids, struct error *error) {
  const struct bytes *text = &bench->text;
  size_t mark = text->count >= 3 && memcmp(text->items, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  return tokenizing_encode(service, text->items + mark, text->count - mark, true, SIZE_MAX, ids,
                           error) &&
         tokenizing_check_ids(service, "--text", ids->items, ids->count, error) &&
         (ids->count > 1 ||
          error_input(error, "%s: has no token to score after the first", bench->text_path));
}

static bool score(const struct bench *bench, struct group *group, const struct token_ids *ids,
                  struct result *result, struct error *error) {
  bool records = bench->is_child;
  int context = group->service.max_context;
  result->window = bench->exact && !records ? bench->exact->window : context;
  result->scored_tokens = ids->count - 1;
  if (result->window > context)
    return error_input(error, "the two models fit other contexts; give --max-context %d", context);
  if (!bench->exact)
    return perplexity_measure(group, ids, context, (struct logits_tap){0}, &result->perplexity,
                              error);
  result->comparison = comparison_start(bench->record, group->config.vocab_size, ids->count - 1,
                                        (uint64_t)bench->kl_memory_mib * MIB);
  struct logits_tap tap = {records ? comparison_record : comparison_compare, &result->comparison};
  bool scored = perplexity_measure(group, ids, result->window, tap, &result->perplexity, error);
  comparison_free(&result->comparison);
  bool is_whole = fflush(bench->record) == 0 && !ferror(bench->record) && !feof(bench->record);
  return scored && (is_whole || error_failure(error, "cannot keep the exact model's logits; lower "
                                                     "--kl-memory"));
}

// Only the leader returns.
static bool measure(const struct bench *bench, struct group_options options, struct result *result,
                    struct error *error) {
  struct group *group =
      team_find_place(&options, error) ? group_start(&options, bench->argv, error) : NULL;
  if (!group) return false;
  struct token_ids ids = {0};
  bool scored =
      tokenize(bench, &group->service, &ids, error) && score(bench, group, &ids, result, error);
  array_free(&ids);
  return group_stop(group, scored, error);
}

static _Noreturn void be_child(struct bench *bench, pid_t parent) {
  bench->is_child = true;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setenv(EXACT_VARIABLE, "1", 1);
  struct result *exact = bench->exact;
  _exit(getppid() != parent ||
        !measure(bench, group_options_exact(&bench->group_options), exact, &exact->error));
}

static bool measure_exact(struct bench *bench, struct error *error) {
  bench->record = fdopen(memfd_create("exact logits", MFD_CLOEXEC), "w+");
  bench->exact =
      mmap(NULL, sizeof *bench->exact, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT(bench->exact && bench->exact != MAP_FAILED);
  pid_t parent = getpid(), child = bench->record ? fork() : -1;
  if (child == 0) be_child(bench, parent);
  int status;
  if (child < 0 || waitpid(child, &status, 0) != child)
    return error_failure(error, "cannot run the exact model: %s", strerror(errno));
  rewind(bench->record);
  if (status == 0) return true;
  *error = bench->exact->error;
  if (error->kind == ERROR_NONE)
    error_failure(error, "its process has ended with %s %d",
                  WIFEXITED(status) ? "status" : "signal",
                  WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  return error_prefix(error, "without the lossy options");
}

static double mean_kl(const struct result *result) {
  return result->comparison.kl_sum / (double)result->comparison.kl_count;
}

static double agreement(const struct result *result) {
  return (double)result->comparison.agreements / (double)result->scored_tokens;
}

static void print_json(const struct result *result, const struct result *exact) {
  json_t *line = json_pack("{sI si sf}", "tokens", (json_int_t)result->scored_tokens, "window",
                           result->window, "perplexity", result->perplexity);
  if (exact)
    json_object_update_new(line, json_pack("{sf sf sI sf}", "exact_perplexity", exact->perplexity,
                                           "kl", mean_kl(result), "kl_tokens",
                                           (json_int_t)result->comparison.kl_count,
                                           "top1_agreement", agreement(result)));
  output_json(line);
}

static void print_text(const struct result *result, const struct result *exact) {
  printf("perplexity       %.4f over %zu tokens, in windows of %d\n", result->perplexity,
         result->scored_tokens, result->window);
  if (!exact) return;
  printf("exact model's    %.4f\n", exact->perplexity);
  printf("KL divergence    %.6f nats, the mean over %zu tokens\n", mean_kl(result),
         result->comparison.kl_count);
  printf("top-1 agreement  %.2f%%\n", 100 * agreement(result));
}

bool bench_quality_command(const struct invocation *invocation, struct error *error) {
  struct bench bench = {.kl_memory_mib = DEFAULT_KL_MEMORY_MIB, .argv = invocation->argv};
  struct group_options *options = &bench.group_options;
  struct option_set sets[] = {OPTION_SET(OPTIONS, &bench),
                              group_options_init(options, ALL_GROUP_OPTIONS)};
  options->max_batch = 1;
  if (!options_parse(invocation, sets, COUNT_OF(sets), error)) return false;
  struct result result = {0};
  if (spawn_read_order(&(struct spawn_order){0}))
    return measure(&bench, getenv(EXACT_VARIABLE) ? group_options_exact(options) : *options,
                   &result, error);

  bool measured = read_text(&bench, error) &&
                  (!group_options_are_lossy(options) || measure_exact(&bench, error)) &&
                  measure(&bench, *options, &result, error);
  if (measured) (bench.prints_json ? print_json : print_text)(&result, bench.exact);
  if (bench.record) fclose(bench.record);
  array_free(&bench.text);
  return measured;
}
