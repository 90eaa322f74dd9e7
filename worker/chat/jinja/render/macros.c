// Calling a macro.
#include "worker/chat/jinja/render/render.h"

// Takes from `arguments` those that the parameters receive. A named one is left there, absent.
static void pass_arguments(struct frame *frame, const struct node *macro,
                           struct arguments *arguments) {
  struct list *positional = &arguments->positional;
  for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
    struct value value;
    if (positional->count) {
      value = *positional->items++;
      positional->count--;
    } else {
      value = arguments_take(frame->run, arguments, parameter->left->name);
    }
    frame_assign(frame, parameter->left, value);
  }
}

static void pass_extras(struct frame *frame, const struct node *macro, struct arguments rest) {
  struct run *run = frame->run;
  struct node *const *extras = macro->extras;
  if (extras[EXTRA_CALLER])
    frame_assign(frame, extras[EXTRA_CALLER], arguments_take(run, &rest, TEXT("caller")));
  struct value kwargs = extras[EXTRA_KWARGS] ? dict_create(run, KIND_DICT) : VALUE_ABSENT;
  for (size_t i = 0; i < rest.named.count; i++) {
    const struct value *entry = rest.named.entries[i];
    if (entry[1].kind == KIND_ABSENT) continue;
    if (!extras[EXTRA_KWARGS])
      run_fail(run, "the macro '%.*s' takes no argument '%.*s'", TEXT_SHOWN(macro->name),
               TEXT_SHOWN(entry[0].text));
    dict_set(run, kwargs.dict, entry[0], entry[1]);
  }
  if (extras[EXTRA_KWARGS]) frame_assign(frame, extras[EXTRA_KWARGS], kwargs);
  if (extras[EXTRA_VARARGS])
    frame_assign(frame, extras[EXTRA_VARARGS],
                 (struct value){.kind = KIND_TUPLE, .list = rest.positional});
  else if (rest.positional.count)
    run_fail(run, "the macro '%.*s' has too many arguments", TEXT_SHOWN(macro->name));
}

struct value render_macro(struct run *run, const struct closure *macro,
                          struct arguments arguments) {
  const struct node *node = macro->node;
  if (macro->frame->has_ended) run_refuse(run, "calling a macro after the end of its block");
  struct frame *frame = frame_open(macro->frame, node->scope);
  pass_arguments(frame, node, &arguments);
  pass_extras(frame, node, arguments);
  for (const struct node *parameter = node->items; parameter; parameter = parameter->next)
    if (parameter->right && frame_get(frame, parameter->left->variable).kind == KIND_ABSENT)
      frame_assign(frame, parameter->left, render_expression(frame, parameter->right));
  struct value result = render_to_string(frame, node->body);
  frame->has_ended = true;
  return result;
}
