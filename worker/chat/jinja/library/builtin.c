#include "worker/chat/jinja/library/builtin.h"

struct value arguments_take(struct run *run, struct arguments *arguments, struct text name) {
  if (!arguments->named.count) return VALUE_ABSENT;
  struct value value = dict_get(run, &arguments->named, value_string(name));
  if (value.kind != KIND_ABSENT) dict_set(run, &arguments->named, value_string(name), VALUE_ABSENT);
  return value;
}

const struct builtin *builtin_find(const struct builtin *table, struct text name) {
  for (; table->names; table++)
    if (text_is_among(name, table->names)) return table;
  return NULL;
}

static void match_arguments(const struct builtin *builtin, struct call *call) {
  struct list positional = call->all.positional;
  size_t index = 0, named_count = 0;
  bool lacks_some = false;
  for (const char *rest = builtin->parameters; *rest; index++) {
    struct text name = {rest, strcspn(rest, " ")};
    rest += name.size + (rest[name.size] == ' ');
    bool is_optional = text_skip(&name, "?");
    struct value *argument = &call->arguments[index];
    if (index < positional.count) {
      *argument = positional.items[index];
    } else {
      *argument = dict_get(call->run, &call->all.named, value_string(name));
      named_count += argument->kind != KIND_ABSENT;
      lacks_some |= argument->kind == KIND_ABSENT && !is_optional;
    }
  }
  if (lacks_some || positional.count > index || named_count < call->all.named.count)
    run_fail(call->run, "wrong arguments for '%.*s'", (int)strcspn(builtin->names, " "),
             builtin->names);
}

struct value builtin_call(struct run *run, const struct builtin *builtin, struct value self,
                          struct arguments arguments) {
  if (!builtin->function) run_refuse(run, "'%s'", builtin->names);
  struct call call = {.run = run, .self = self, .all = arguments, .variant = builtin->variant};
  run_spend(run, 4);
  if (*builtin->parameters != '*') match_arguments(builtin, &call);
  return builtin->function(&call);
}
