#include "worker/group/text.h"

#include "worker/base/file.h"
#include "worker/base/thread.h"

struct text_loading {
  struct group *group;
  bool has_failed;
  struct error error;
};

static bool needs_text(const struct group *group) {
  return group->team.rank == 0 && !group->team.options.needs_no_text;
}

static bool load_chat(struct group *group, struct error *error) {
  const struct group_options *options = &group->team.options;
  group->chat_template =
      chat_template_load(group->sources.tokenizer, options->chat_template_path, error);
  if (!group->chat_template) return false;
  const char *source = chat_template_source(group->chat_template);
  group->reply_syntax = reply_syntax_of_template(source, strlen(source));
  return !options->call_format_name ||
         call_format_by_name(options->call_format_name, &group->reply_syntax.calls, error) ||
         error_prefix(error, "--tool-call-parser");
}

static void *load_tokenizer(void *argument) {
  struct text_loading *loading = argument;
  struct group *group = loading->group;
  const struct group_options *options = &group->team.options;
  bool may_lack =
      options->random_weights && !file_exists(group->sources.tokenizer, "tokenizer.json");
  if (!needs_text(group)) return NULL;
  if (!may_lack) group->tokenizer = tokenizer_load(group->sources.tokenizer, &loading->error);
  loading->has_failed = (!may_lack && !group->tokenizer) || !load_chat(group, &loading->error);
  return NULL;
}

bool group_place_and_load_text(struct group *group, struct error *error) {
  struct text_loading loading = {.group = group};
  pthread_t thread = thread_start(load_tokenizer, &loading);
  bool placed = team_place(&group->team, error);
  pthread_join(thread, NULL);
  if (placed && loading.has_failed) *error = loading.error;
  if (placed && !loading.has_failed && needs_text(group))
    generation_add_rules(group->sources.generation,
                         group->tokenizer ? tokenizer_eos_id(group->tokenizer) : -1,
                         &group->config);
  return placed && group_agree(group, !loading.has_failed, error);
}
