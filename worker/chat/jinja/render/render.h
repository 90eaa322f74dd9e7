// Walks a template's tree, and writes its text.
#pragma once

#include "worker/chat/jinja/library/library.h"
#include "worker/chat/jinja/syntax/syntax.h"

// The variables of one visit to a scope.
struct frame {
  struct run *run;
  const struct dict *variables; // The request's.
  const struct frame *outer;
  const struct scope *scope;
  bool has_ended;
  struct value values[];
};

struct frame *frame_open(const struct frame *outer, const struct scope *scope);
// Gives each variable the value that it starts with, as for a loop's next turn.
void frame_reset(struct frame *frame);
struct value frame_get(const struct frame *frame, struct place place);
// `target` is a name, a tuple of targets, or a namespace's attribute.
void frame_assign(struct frame *frame, const struct node *target, struct value value);

// How a list of statements has ended.
enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

enum flow render_statements(struct frame *frame, const struct node *first, struct buffer *output);
struct value render_to_string(struct frame *frame, const struct node *first);
struct value render_expression(struct frame *frame, const struct node *node);

// `depth` counts the recursive calls that have led here.
enum flow render_loop(const struct frame *frame, const struct node *node, struct value source,
                      int depth, struct buffer *output);
// `loop(items)`
struct value render_loop_again(struct run *run, const struct loop *loop,
                               struct arguments arguments);

// A macro, with the variables that it can see.
struct closure {
  const struct node *node;
  const struct frame *frame;
};

struct value render_macro(struct run *run, const struct closure *macro, struct arguments arguments);
