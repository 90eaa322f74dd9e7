#include "worker/group/reload_text.h"

#include "worker/base/file.h"
#include "worker/base/utf8.h"
#include "worker/model/layout.h"
#include "worker/model/successor.h"
#include "worker/text/detokenizer.h"

enum { SAMPLED_TOKENS = 4096 };

// What normalizers and pre-tokenizers disagree on.
static const char SAMPLE_TEXT[] =
    " It's 1234567, I'LL  say:\r\n\n\tcafe\u0301 \uFB01 \u65E5\u672C.  ";
static const char SAMPLE_CHAT[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"},"
                                  " {\"role\": \"assistant\", \"content\": \"b\"},"
                                  " {\"role\": \"user\", \"content\": \"c\"}]}";

#define ARE_EQUAL(one, other)                                                                      \
  ((one).count == (other).count &&                                                                 \
   (!(one).count || memcmp((one).items, (other).items, (one).count * sizeof *(one).items) == 0))

// Also adds tokens from all over the vocabulary to `sample`, to try the merges on.
static bool compare_tokens(const struct group *group, const struct tokenizer *next,
                           struct bytes *sample, struct error *error) {
  int vocab_size = group->config.vocab_size, stride = CEIL_DIV(vocab_size, SAMPLED_TOKENS);
  struct bytes ours = {0}, theirs = {0};
  bool are_alike = true;
  for (int id = 0; are_alike && id < vocab_size; id++) {
    ours.count = theirs.count = 0;
    detokenizer_spell(group->tokenizer, id, true, &ours);
    detokenizer_spell(next, id, true, &theirs);
    are_alike = ARE_EQUAL(ours, theirs) ||
                error_input(error, "token %d of its tokenizer is not the group's", id);
    if (id % stride == 0)
      array_append(sample, ours.items, utf8_valid_bytes(ours.items, ours.count));
  }
  array_free(&ours);
  array_free(&theirs);
  return are_alike;
}

static bool compare_encodings(const struct group *group, const struct tokenizer *next,
                              const struct bytes *sample, struct error *error) {
  struct token_ids ours = {0}, theirs = {0};
  bool are_alike =
      tokenizer_encode(group->tokenizer, sample->items, sample->count, true, &ours, error) &&
      tokenizer_encode(next, sample->items, sample->count, true, &theirs, error) &&
      (ARE_EQUAL(ours, theirs) ||
       error_input(error, "its tokenizer gives a text other ids than the group's does"));
  array_free(&ours);
  array_free(&theirs);
  return are_alike;
}

static bool check_tokenizer(const struct group *group, const struct tokenizer *next,
                            struct error *error) {
  struct bytes sample = {0};
  array_append(&sample, SAMPLE_TEXT, strlen(SAMPLE_TEXT));
  bool is_alike =
      compare_tokens(group, next, &sample, error) && compare_encodings(group, next, &sample, error);
  array_free(&sample);
  return is_alike;
}

static bool check_generation(const struct group *group, const char *folder,
                             struct model_config config, const struct tokenizer *tokenizer,
                             struct error *error) {
  generation_add_rules(folder, tokenizer ? tokenizer_eos_id(tokenizer) : -1, &config);
  return successor_check_generation(&group->config.generation, &config.generation, error);
}

// The sample shows the special tokens, which a source only names.
static bool are_alike(const struct chat_template *served, const struct chat_template *next) {
  json_t *chat = json_loads(SAMPLE_CHAT, 0, NULL);
  struct bytes ours = {0}, theirs = {0};
  struct error ignored;
  bool alike = strcmp(chat_template_source(served), chat_template_source(next)) == 0 &&
               chat_template_render(served, chat, &ours, &ignored) ==
                   chat_template_render(next, chat, &theirs, &ignored) &&
               ARE_EQUAL(ours, theirs);
  array_free(&ours);
  array_free(&theirs);
  json_decref(chat);
  return alike;
}

static bool check_template(const struct group *group, const char *folder, struct error *error) {
  if (!group->chat_template || group->team.options.chat_template_path) return true;
  struct chat_template *next = chat_template_load(folder, NULL, error);
  bool passes = chat_template_refusal(next) || are_alike(group->chat_template, next);
  chat_template_free(next);
  return passes || error_input(error, "its chat template is not the group's");
}

bool reload_text_check(const struct group *group, const char *folder, const char *base,
                       const struct model_config *config, struct error *error) {
  struct tokenizer *own = NULL;
  if (group->tokenizer && file_exists(folder, "tokenizer.json") &&
      !(own = tokenizer_load(folder, error)))
    return false;
  bool is_alike = (!own || check_tokenizer(group, own, error)) &&
                  check_template(group, folder, error) &&
                  check_generation(group, file_exists(folder, GENERATION_FILE) ? folder : base,
                                   *config, own ? own : group->tokenizer, error);
  if (own) tokenizer_free(own);
  return is_alike;
}
