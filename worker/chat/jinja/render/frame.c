// Reading and assigning variables.
#include "worker/chat/jinja/render/render.h"
#include "worker/chat/jinja/values/cursor.h"

struct frame *frame_open(const struct frame *outer, const struct scope *scope) {
  struct frame *frame =
      run_allocate(outer->run, 1, sizeof *frame + scope->count * sizeof *frame->values);
  *frame = (struct frame){outer->run, outer->variables, outer, scope, false};
  frame_reset(frame);
  return frame;
}

static struct value find_in_request(const struct frame *frame, struct text name) {
  struct value value = dict_get(frame->run, frame->variables, value_string(name));
  return value.kind == KIND_ABSENT ? library_global(name) : value;
}

void frame_reset(struct frame *frame) {
  run_spend(frame->run, frame->scope->count);
  for (int i = 0; i < frame->scope->count; i++) {
    const struct variable *variable = &frame->scope->variables[i];
    switch (variable->start) {
    case STARTS_UNSET: frame->values[i] = VALUE_ABSENT; break;
    case STARTS_FROM_REQUEST: frame->values[i] = find_in_request(frame, variable->name); break;
    case STARTS_FROM_OUTER: frame->values[i] = frame_get(frame, variable->outer); break;
    }
  }
}

struct value frame_get(const struct frame *frame, struct place place) {
  run_spend(frame->run, place.distance / 4);
  for (int i = 0; i < place.distance; i++) frame = frame->outer;
  return frame->values[place.index];
}

void frame_assign(struct frame *frame, const struct node *target, struct value value) {
  struct run *run = frame->run;
  run_descend(run);
  if (target->kind == NODE_NAME) {
    ASSERT(target->variable.distance == 0);
    frame->values[target->variable.index] = value;
  } else if (target->kind == NODE_ATTRIBUTE) {
    struct value owner = render_expression(frame, target->left);
    if (owner.kind != KIND_NAMESPACE) value_fail(run, "set an attribute of", owner);
    dict_set(run, owner.dict, value_string(target->name), value);
  } else {
    size_t count = 0;
    for (const struct node *item = target->items; item; item = item->next) count++;
    const struct value *values = value_unpack(run, value, count);
    for (const struct node *item = target->items; item; item = item->next)
      frame_assign(frame, item, *values++);
  }
  run_ascend(run);
}
