// What each statement does.
#include "worker/chat/jinja/render/render.h"
#include "worker/chat/jinja/values/print.h"

static void render_output(struct frame *frame, const struct node *node, struct buffer *output) {
  print_str(frame->run, output, render_expression(frame, node->left));
  if (output->size > JINJA_MAX_OUTPUT_BYTES)
    run_fail(frame->run, "it writes more than %d MiB", JINJA_MAX_OUTPUT_BYTES >> 20);
}

static enum flow render_with(struct frame *frame, const struct node *node, struct buffer *output) {
  struct frame *inner = frame_open(frame, node->scope);
  for (const struct node *pair = node->items; pair; pair = pair->next)
    frame_assign(inner, pair->left, render_expression(frame, pair->right));
  enum flow flow = render_statements(inner, node->body, output);
  inner->has_ended = true;
  return flow;
}

static enum flow render_statement(struct frame *frame, const struct node *node,
                                  struct buffer *output) {
  switch (node->kind) {
  case NODE_OUTPUT: render_output(frame, node, output); return FLOW_ON;
  case NODE_SET:
    frame_assign(frame, node->left, render_expression(frame, node->right));
    return FLOW_ON;
  case NODE_IF: {
    bool holds = value_is_true(render_expression(frame, node->condition));
    return render_statements(frame, holds ? node->body : node->otherwise, output);
  }
  case NODE_FOR: return render_loop(frame, node, render_expression(frame, node->right), 0, output);
  case NODE_WITH: return render_with(frame, node, output);
  case NODE_BREAK: return FLOW_BREAK;
  default: return FLOW_CONTINUE;
  }
}

enum flow render_statements(struct frame *frame, const struct node *first, struct buffer *output) {
  enum flow flow = FLOW_ON;
  run_descend(frame->run);
  for (const struct node *node = first; node && flow == FLOW_ON; node = node->next)
    flow = render_statement(frame, node, output);
  run_ascend(frame->run);
  return flow;
}

struct value render_to_string(struct frame *frame, const struct node *first) {
  struct buffer output = {0};
  render_statements(frame, first, &output);
  return value_string(buffer_text(output));
}
