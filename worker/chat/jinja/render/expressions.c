// What each expression gives.
#include "worker/chat/jinja/render/render.h"
#include "worker/chat/jinja/values/arithmetic.h"
#include "worker/chat/jinja/values/compare.h"
#include "worker/chat/jinja/values/cursor.h"
#include "worker/chat/jinja/values/slice.h"

static struct value make_sequence(struct frame *frame, enum kind kind, const struct node *first) {
  struct buffer items = {0};
  for (const struct node *item = first; item; item = item->next)
    buffer_push(frame->run, &items, render_expression(frame, item));
  return value_sequence(kind, items);
}

static struct value make_dict(struct frame *frame, const struct node *first) {
  struct value result = dict_create(frame->run, KIND_DICT);
  for (const struct node *pair = first; pair; pair = pair->next) {
    struct value key = render_expression(frame, pair->left);
    dict_set(frame->run, result.dict, key, render_expression(frame, pair->right));
  }
  return result;
}

static struct value make_macro(struct frame *frame, const struct node *node) {
  struct closure *closure = RUN_NEW(frame->run, struct closure, 1);
  *closure = (struct closure){node, frame};
  return (struct value){.kind = KIND_MACRO, .macro = closure};
}

static struct value capture(struct frame *frame, const struct node *node) {
  struct frame *inner = frame_open(frame, node->scope);
  frame_assign(inner, node->left, render_to_string(inner, node->body));
  struct value result = render_expression(inner, node->right);
  inner->has_ended = true;
  return result;
}

static void add_named(struct run *run, struct dict *named, struct value name, struct value value) {
  struct text text = value_as_text(run, name);
  size_t count = named->count;
  dict_set(run, named, name, value);
  if (named->count == count) run_fail(run, "the argument '%.*s' comes twice", TEXT_SHOWN(text));
}

static struct arguments gather_arguments(struct frame *frame, const struct node *first) {
  struct run *run = frame->run;
  struct buffer positional = {0};
  struct dict named = {0};
  for (const struct node *node = first; node; node = node->next) {
    if (node->kind == NODE_KEYWORD) {
      add_named(run, &named, value_string(node->name), render_expression(frame, node->left));
    } else if (node->kind == NODE_SPREAD) {
      struct list more = value_to_list(run, render_expression(frame, node->left)).list;
      buffer_append(run, &positional, more.items, more.count * sizeof *more.items);
    } else if (node->kind == NODE_SPREAD_NAMED) {
      struct value more = render_expression(frame, node->left);
      if (more.kind != KIND_DICT) value_fail(run, "take named arguments from", more);
      for (size_t i = 0; i < more.dict->count; i++)
        add_named(run, &named, more.dict->entries[i][0], more.dict->entries[i][1]);
    } else {
      buffer_push(run, &positional, render_expression(frame, node));
    }
  }
  return (struct arguments){value_sequence(KIND_TUPLE, positional).list, named};
}

// Calls `left`, or passes it to a filter or test.
static struct value apply(struct frame *frame, const struct node *node, struct value left) {
  struct run *run = frame->run;
  struct arguments arguments = gather_arguments(frame, node->items);
  run->line = node->line;
  if (node->kind != NODE_CALL) {
    if (node->builtin) return builtin_call(run, node->builtin, left, arguments);
    run_fail(run, "there is no %s '%.*s'", node->kind == NODE_TEST ? "test" : "filter",
             TEXT_SHOWN(node->name));
  }
  if (left.kind == KIND_MACRO) return render_macro(run, left.macro, arguments);
  if (left.kind == KIND_LOOP) return render_loop_again(run, left.loop, arguments);
  if (left.kind != KIND_FUNCTION) value_fail(run, "call", left);
  return library_call(run, left, arguments);
}

static struct value slice(struct frame *frame, struct value source, const struct node *bounds) {
  struct value start = render_expression(frame, bounds);
  struct value stop = render_expression(frame, bounds->next);
  return value_slice(frame->run, source, start, stop, render_expression(frame, bounds->next->next));
}

static bool all_hold(struct frame *frame, struct value left, const struct node *first) {
  for (const struct node *comparand = first; comparand; comparand = comparand->next) {
    struct value right = render_expression(frame, comparand->left);
    if (!value_compare(frame->run, comparand->operation, left, right)) return false;
    left = right;
  }
  return true;
}

// For the nodes that start by evaluating their `left`.
static struct value go_on_from(struct frame *frame, const struct node *node, struct value left) {
  struct run *run = frame->run;
  switch (node->kind) {
  case NODE_ATTRIBUTE: return library_attribute(run, left, node->name);
  case NODE_ITEM: return library_item(run, left, render_expression(frame, node->right));
  case NODE_SLICE: return slice(frame, left, node->items);
  case NODE_NEGATE: return value_negate(run, left);
  case NODE_AFFIRM: return value_affirm(run, left);
  case NODE_NOT: return value_boolean(!value_is_true(left));
  case NODE_AND: return value_is_true(left) ? render_expression(frame, node->right) : left;
  case NODE_OR: return value_is_true(left) ? left : render_expression(frame, node->right);
  case NODE_OPERATE:
    return value_operate(run, node->operation, left, render_expression(frame, node->right));
  case NODE_COMPARE: return value_boolean(all_hold(frame, left, node->items));
  default: return apply(frame, node, left);
  }
}

static struct value evaluate(struct frame *frame, const struct node *node) {
  switch (node->kind) {
  case NODE_CONSTANT: return node->constant;
  case NODE_NAME: {
    struct value value = frame_get(frame, node->variable);
    return value.kind == KIND_ABSENT ? value_undefined(node->name) : value;
  }
  case NODE_LIST: return make_sequence(frame, KIND_LIST, node->items);
  case NODE_TUPLE: return make_sequence(frame, KIND_TUPLE, node->items);
  case NODE_DICT: return make_dict(frame, node->items);
  case NODE_MACRO: return make_macro(frame, node);
  case NODE_CAPTURE: return capture(frame, node);
  case NODE_CHOOSE:
    if (value_is_true(render_expression(frame, node->condition)))
      return render_expression(frame, node->left);
    return node->right ? render_expression(frame, node->right) : value_undefined(TEXT("else"));
  default: return go_on_from(frame, node, render_expression(frame, node->left));
  }
}

struct value render_expression(struct frame *frame, const struct node *node) {
  frame->run->line = node->line;
  run_descend(frame->run);
  struct value value = evaluate(frame, node);
  run_ascend(frame->run);
  return value;
}
