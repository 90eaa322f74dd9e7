// Running a `for`.
#include "worker/chat/jinja/library/loop.h"
#include "worker/chat/jinja/render/render.h"

// The items that pass a loop's `if`. Each is tried only when it is needed, since the body may have
// changed what the condition reads.
struct passing {
  struct generator generator;
  struct cursor source;
  const struct node *node;
  struct frame *frame;
};

static bool next_passing(struct run *run, struct generator *generator, struct value *item) {
  struct passing *passing = (struct passing *)generator;
  while (cursor_next(run, &passing->source, item)) {
    frame_assign(passing->frame, passing->node->left, *item);
    if (!value_is_true(render_expression(passing->frame, passing->node->condition))) continue;
    *item = render_expression(passing->frame, passing->node->left);
    return true;
  }
  return false;
}

static struct value keep_passing(const struct frame *frame, const struct node *node,
                                 struct value source) {
  struct passing *passing = RUN_NEW(frame->run, struct passing, 1);
  *passing = (struct passing){{next_passing},
                              cursor_open(frame->run, source),
                              node,
                              frame_open(frame, node->condition_scope)};
  return value_generator(&passing->generator);
}

enum flow render_loop(const struct frame *frame, const struct node *node, struct value source,
                      int depth, struct buffer *output) {
  struct run *run = frame->run;
  struct loop *loop = loop_start(run, node->condition ? keep_passing(frame, node, source) : source);
  loop->node = node;
  loop->frame = frame;
  loop->depth = depth;
  struct frame *inner = frame_open(frame, node->scope);
  // As in jinja2, a turn that `break` or `continue` cuts short does not count against `else`.
  bool has_whole_turn = false;
  for (enum flow flow = FLOW_ON; flow != FLOW_BREAK && loop_advance(run, loop);) {
    frame_reset(inner);
    frame_assign(inner, node->left, loop->current);
    frame_assign(inner, node->items, (struct value){.kind = KIND_LOOP, .loop = loop});
    flow = render_statements(inner, node->body, output);
    has_whole_turn |= flow == FLOW_ON;
  }
  inner->has_ended = true;
  if (has_whole_turn || !node->otherwise) return FLOW_ON;
  inner = frame_open(frame, node->otherwise_scope);
  enum flow flow = render_statements(inner, node->otherwise, output);
  inner->has_ended = true;
  return flow;
}

struct value render_loop_again(struct run *run, const struct loop *loop,
                               struct arguments arguments) {
  if (!loop->node->is_recursive) run_fail(run, "only a recursive loop can be called");
  if (arguments.positional.count != 1 || arguments.named.count)
    run_fail(run, "'loop' takes one argument");
  struct buffer output = {0};
  render_loop(loop->frame, loop->node, arguments.positional.items[0], loop->depth + 1, &output);
  return value_string(buffer_text(output));
}
